//! Agents in processes of their own, which a test steers over their standard streams.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use a2a_cache::{CacheManager, Report, Target, a2a_cached, aobserve, observe, refresh};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::{Process, eventually};

/// What replicas share besides the cache: the truth that handlers read, and a count of their runs.
#[derive(Debug)]
pub struct World(TempDir);

impl Default for World {
    fn default() -> Self {
        let world = Self(TempDir::new().unwrap());
        world.set_truth("old");
        fs::write(world.path("runs"), "").unwrap();
        world
    }
}

impl World {
    /// A file in the world's directory.
    #[must_use]
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Sets what runs answer from now on.
    pub fn set_truth(&self, truth: &str) {
        fs::write(self.path("next"), truth).unwrap();
        fs::rename(self.path("next"), self.path("truth")).unwrap();
    }

    /// The runs that have begun, in all processes.
    #[must_use]
    pub fn runs(&self) -> usize {
        fs::read(self.path("runs")).unwrap().len()
    }

    /// Waits until `count` runs have begun.
    #[track_caller]
    pub fn await_runs(&self, count: usize) {
        eventually(|| self.runs() >= count);
    }

    /// Lets the runs of [`Order::Held`] end.
    pub fn release(&self) {
        fs::write(self.path("released"), "").unwrap();
    }

    /// Whether seven runs began during one that was failing.
    #[must_use]
    pub fn have_failures_overlapped(&self) -> bool {
        self.path("overlapped").exists()
    }
}

/// What a replica is told to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// One call.
    Call,
    /// One forced refresh.
    Refresh,
    /// This many calls at once, from threads and tasks, whose runs wait for [`World::release`].
    Held(usize),
    /// As `Held`, but the first run fails, and later ones wait until this many have begun.
    Failing(usize, usize),
    /// An invalidation of the target with this text.
    Invalidate(String),
    /// Stores large answers until killed.
    Churn,
}

/// What came of one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` for an error.
    pub answer: Option<String>,
    /// As `Source` prints.
    pub source: String,
    /// As `CacheKey` prints.
    pub key: String,
}

/// A running replica.
#[derive(Debug)]
pub struct Replica {
    /// Its process.
    pub process: Process,
    replies: BufReader<ChildStdout>,
}

impl Replica {
    /// Starts `program`, whose `main` is [`serve`], and waits until it has reached the backend.
    #[must_use]
    pub fn start(program: &str, url: &str, world: &World) -> Self {
        let mut command = Command::new(program);
        command
            .arg(world.path(""))
            .env("A2A_CACHE_URL", url)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let mut replica =
            Self { replies: BufReader::new(process.0.stdout.take().unwrap()), process };
        replica.reply();
        replica
    }

    /// Gives an order, without waiting for it to be carried out.
    pub fn send(&mut self, order: &Order) {
        writeln!(
            self.process.0.stdin.as_mut().unwrap(),
            "{}",
            serde_json::to_string(order).unwrap()
        )
        .unwrap();
    }

    /// Waits for the outcomes of the next order to be carried out.
    pub fn reply(&mut self) -> Vec<Outcome> {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Gives an order, and waits for its outcomes.
    pub fn ask(&mut self, order: &Order) -> Vec<Outcome> {
        self.send(order);
        self.reply()
    }

    /// Makes one call, and returns its answer and source.
    pub fn call(&mut self) -> [String; 2] {
        let Outcome { answer, source, .. } = self.ask(&Order::Call).remove(0);
        [answer.unwrap(), source]
    }
}

/// Reads the truth, and then ends as `order` says.
fn run(world: &Path, order: &Order) -> Option<String> {
    let truth = fs::read_to_string(world.join("truth")).unwrap();
    let runs = || fs::read(world.join("runs")).unwrap().len();
    let before = runs();
    fs::File::options().append(true).open(world.join("runs")).unwrap().write_all(b".").unwrap();
    match order {
        // It fails once all have begun, or after a while if it is a turn that others wait for.
        Order::Failing(_, all) if before > 0 => {
            let began = std::time::Instant::now();
            eventually(|| runs() >= *all || began.elapsed().as_secs() >= 1);
            if runs() >= before + 8 {
                fs::write(world.join("overlapped"), "").unwrap();
            }
        }
        Order::Held(_) | Order::Failing(..) => eventually(|| world.join("released").exists()),
        _ => {}
    }
    Some(truth).filter(|_| !matches!(order, Order::Failing(..)))
}

/// A named adapter gives threads and tasks one key.
fn adapter() -> a2a_cache::A2aCacheAdapter<a2a_cache::adapter::Plain, a2a_cache::adapter::Named> {
    a2a_cache::A2aCacheAdapter::new(&CacheManager::current(), "agent").named("truth").tags("tag")
}

fn outcome((answer, report): (Option<String>, Option<Report>)) -> Outcome {
    let report = report.unwrap();
    Outcome { answer, source: report.source.to_string(), key: report.key.unwrap().to_string() }
}

/// A megabyte that can be checked against its number.
#[a2a_cached]
#[must_use]
pub fn bulky(number: u32) -> String {
    format!("{number:>8}").repeat(1 << 17)
}

async fn obey(world: PathBuf, order: Order) -> Vec<Outcome> {
    let call = |task: bool| {
        let (world, order) = (world.clone(), order.clone());
        let is_refresh = matches!(order, Order::Refresh);
        let handler = move |()| run(&world, &order);
        if task {
            let handler = move |()| async move {
                tokio::task::spawn_blocking(move || handler(())).await.unwrap()
            };
            return tokio::spawn(async {
                outcome(aobserve(adapter().aprocess(handler, ())).await)
            });
        }
        let call = || adapter().process(handler, ());
        tokio::task::spawn_blocking(move || {
            outcome(observe(|| if is_refresh { refresh(call) } else { call() }))
        })
    };
    let callers = match &order {
        Order::Call | Order::Refresh => 1,
        Order::Held(callers) | Order::Failing(callers, _) => *callers,
        Order::Invalidate(target) => {
            CacheManager::current().ainvalidate(target.parse::<Target>().unwrap()).await.unwrap();
            0
        }
        Order::Churn => {
            (0..10_000).for_each(|number| _ = bulky(number));
            0
        }
    };
    futures::future::try_join_all((0..callers).map(|number| call(number % 2 == 1))).await.unwrap()
}

/// Short, so that tests of a dead or frozen replica are quick.
pub const LEASE_TERM: Duration = Duration::from_secs(3);

/// The `main` of a replica.
pub fn serve() {
    // The test would wait for ever for the reply of a task that panicked.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    let world = PathBuf::from(std::env::args().nth(1).unwrap());
    let cache = crate::patient(&std::env::var("A2A_CACHE_URL").unwrap())
        .lease_term(LEASE_TERM)
        .build()
        .unwrap();
    cache.install();
    cache.check().unwrap();
    println!("[]");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for line in std::io::stdin().lines() {
        let work = obey(world.clone(), serde_json::from_str(&line.unwrap()).unwrap());
        runtime.spawn(async { println!("{}", serde_json::to_string(&work.await).unwrap()) });
    }
    runtime.shutdown_timeout(Duration::ZERO);
}
