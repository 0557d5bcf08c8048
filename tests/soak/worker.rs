//! A process that calls, refreshes, cancels and invalidates at random, and records what it sees.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{process, thread};

use a2a_cache::{CacheManager, InMemoryBackend, Target, a2a_cached, arefresh, refresh};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::history::{
    Answer, Call, Event, Handler, Health, Invalidation, Question, Scope, Span, TTL, now,
};
use crate::{batches, streams};

const LANES: usize = 6;
const DOCS: u8 = 16;
pub(crate) const RUN_TIME: Duration = Duration::from_millis(15);

static LOG: OnceLock<File> = OnceLock::new();

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub url: String,
    pub log: PathBuf,
    pub seed: u64,
    /// Plants a fault for each rule: a key without the caller, too long a TTL, invalidations and
    /// refreshes that do nothing, a call that never ends, and leaks of memory and files.
    /// `streams` and `batches` plant their own.
    pub is_faulty: bool,
}

/// In one write, so that lines never mix.
pub(crate) fn record(event: &Event) {
    let line = serde_json::to_string(event).unwrap() + "\n";
    LOG.get().unwrap().write_all(line.as_bytes()).unwrap();
}

pub(crate) fn finish_run(question: Question, began: Duration) -> Answer {
    let answer = Answer { question, worker: process::id(), run: Span::since(began) };
    record(&Event::Run(answer));
    answer
}

#[a2a_cached(agent_id = "sync", tags(question.doc.to_string()))]
fn answer(question: Question) -> Answer {
    let began = now();
    thread::sleep(RUN_TIME);
    finish_run(question, began)
}

#[a2a_cached(agent_id = "async", skip(question), key(question.doc, question.once), tags(question.doc.to_string()))]
async fn answer_later(question: Question, _caller: Option<u8>) -> Answer {
    let began = now();
    tokio::time::sleep(RUN_TIME).await;
    finish_run(question, began)
}

#[a2a_cached(agent_id = "async", detach, tags(question.doc.to_string()))]
async fn answer_detached(question: Question) -> Answer {
    let began = now();
    tokio::time::sleep(RUN_TIME).await;
    finish_run(question, began)
}

#[a2a_cached]
async fn never() {
    std::future::pending::<()>().await;
}

struct Worker {
    is_faulty: bool,
    runtime: Runtime,
    /// When each lane began its step.
    steps: Mutex<[Duration; LANES]>,
}

impl Worker {
    fn invalidate(&self, rng: &mut Rng) {
        let (scope, target) = match rng.u8(..40) {
            0 => (Scope::All, Target::all()),
            1..4 => {
                let handler = rng.choice(Handler::ALL).unwrap();
                (Scope::AgentOf(handler), Target::agent(handler.agent_id()))
            }
            other => (Scope::Doc(other % DOCS), Target::tag((other % DOCS).to_string())),
        };
        let began = now();
        let is_acknowledged = self.is_faulty || CacheManager::current().invalidate(target).is_ok();
        let event = if is_acknowledged { Event::Invalidation } else { Event::Unacknowledged };
        record(&event(Invalidation { worker: process::id(), span: Span::since(began), scope }));
    }

    fn call(&self, rng: &mut Rng) {
        let (handler, once) =
            (rng.choice(Handler::ALL).unwrap(), (rng.u8(..10) == 0).then(|| rng.u64(..)));
        let question =
            Question { handler, caller: rng.u8(..3), doc: rng.u8(..DOCS), item: 0, once };
        match handler {
            Handler::Sync | Handler::Async => self.call_plain(question, rng),
            Handler::LiveStream | Handler::ReplayedStream => {
                self.runtime.block_on(streams::call(question, self.is_faulty, rng));
            }
            Handler::SyncBatch | Handler::AsyncBatch => {
                batches::call(&self.runtime, question, self.is_faulty, rng);
            }
        }
    }

    fn call_plain(&self, question: Question, rng: &mut Rng) {
        // A short run must meet the planted refresh, so it comes far more often than a real one.
        let kind = if self.is_faulty && rng.u8(..5) == 0 { 0 } else { rng.u8(..100) };
        let later = async || match question.caller {
            2 => answer_detached(question).await,
            caller => answer_later(question, (!self.is_faulty).then_some(caller)).await,
        };
        let began = now();
        let answered = match (question.handler == Handler::Async, kind) {
            (false, 0) if !self.is_faulty => Some(refresh(|| answer(question))),
            (false, _) => Some(answer(question)),
            (true, 0) => Some(self.runtime.block_on(arefresh(later()))),
            (true, 1..20) => self.runtime.block_on(async {
                tokio::time::timeout(Duration::from_millis(rng.u64(..20)), later()).await.ok()
            }),
            (true, _) => Some(self.runtime.block_on(later())),
        };
        if let Some(answer) = answered {
            record(&Event::Call(Call {
                worker: process::id(),
                span: Span::since(began),
                question,
                is_refresh: kind == 0,
                answer,
            }));
        }
    }

    fn work(&self, lane: usize, mut rng: Rng) -> ! {
        if self.is_faulty && lane == 0 {
            self.runtime.block_on(never());
        }
        loop {
            self.steps.lock().unwrap()[lane] = now();
            if rng.u8(..100) == 0 {
                self.invalidate(&mut rng);
            } else {
                self.call(&mut rng);
            }
            thread::sleep(Duration::from_millis(rng.u64(..40)));
        }
    }

    fn watch(&self) -> ! {
        loop {
            if self.is_faulty {
                let files = [(); 4].map(|()| LOG.get().unwrap().try_clone().unwrap());
                std::mem::forget((vec![1_u8; 1 << 20], files));
            }
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let resident = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1);
            record(&Event::Health(Health {
                worker: process::id(),
                waiting: now()
                    .saturating_sub(self.steps.lock().unwrap().into_iter().min().unwrap()),
                resident_kib: resident.unwrap().parse().unwrap(),
                open_files: fs::read_dir("/proc/self/fd").unwrap().count(),
            }));
            thread::sleep(Duration::from_millis(250));
        }
    }
}

/// Works until stdin closes.
pub(crate) fn serve(orders: &Orders) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));
    let ttl = if orders.is_faulty { TTL * 10 } else { TTL };
    // Small enough to be full early on, after which any growth is a leak.
    let memory = InMemoryBackend::new().max_bytes(1 << 20);
    CacheManager::builder().url(&orders.url).memory(memory).ttl(ttl).build().unwrap().install();
    LOG.set(File::options().append(true).open(&orders.log).unwrap()).unwrap();
    let worker = Arc::new(Worker {
        is_faulty: orders.is_faulty,
        runtime: Runtime::new().unwrap(),
        steps: Mutex::new([now(); LANES]),
    });
    let mut rng = Rng::with_seed(orders.seed);
    for lane in 0..LANES {
        let (worker, rng) = (worker.clone(), rng.fork());
        thread::spawn(move || worker.work(lane, rng));
    }
    thread::spawn(move || worker.watch());
    std::io::stdin().lines().for_each(drop);
}
