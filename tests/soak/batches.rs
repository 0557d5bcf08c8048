//! A worker's batches: overlapping, in any order, with repeats, and some failed or cancelled.

use std::collections::HashSet;
use std::time::Duration;
use std::{process, thread};

use a2a_cache::{a2a_cached, arefresh, refresh};
use fastrand::Rng;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::history::{Answer, Batch, Event, Handler, Question, Span, now};
use crate::worker::{RUN_TIME, finish_run, record};

/// Few docs and items, so that the batches of different processes often overlap.
const DOCS: u8 = 2;
const ITEMS: u8 = 8;
const LONGEST: usize = 12;

/// What the body does, if it runs for this caller.
#[derive(Clone, Copy, PartialEq)]
enum Plan {
    Finish,
    Fail,
    /// The planted fault.
    Reverse,
}

fn finish(questions: &[Question], began: Duration, plan: Plan) -> Vec<Answer> {
    let distinct = questions.iter().collect::<HashSet<_>>().len();
    assert!(distinct > 0 && distinct == questions.len(), "the body got {questions:?}");
    let mut answers: Vec<_> = questions.iter().map(|it| finish_run(*it, began)).collect();
    if plan == Plan::Reverse {
        answers.reverse();
    }
    answers
}

#[a2a_cached(agent_id = "batch", each = questions, skip(plan), tags(doc.to_string()))]
fn answer_all(doc: u8, questions: &[Question], plan: Plan) -> Vec<Answer> {
    let began = now();
    thread::sleep(RUN_TIME);
    finish(questions, began, plan)
}

#[a2a_cached(agent_id = "batch", each = questions, skip(plan), tags(doc.to_string()))]
async fn answer_all_later(
    doc: u8,
    questions: Vec<Question>,
    plan: Plan,
) -> anyhow::Result<Vec<Answer>> {
    let began = now();
    sleep(RUN_TIME).await;
    anyhow::ensure!(plan != Plan::Fail, "the run failed");
    Ok(finish(&questions, began, plan))
}

fn call_once(runtime: &Runtime, template: Question, is_faulty: bool, rng: &mut Rng) {
    let doc = template.doc % DOCS;
    let questions: Vec<_> = (0..rng.usize(..=LONGEST))
        .map(|_| Question { doc, item: rng.u8(..ITEMS), ..template })
        .collect();
    let plan = match rng.u8(..10) {
        0 => Plan::Fail,
        1 if is_faulty => Plan::Reverse,
        _ => Plan::Finish,
    };
    let (kind, began) = (rng.u8(..100), now());
    let later = async || match answer_all_later(doc, questions.clone(), plan).await {
        Err(_) if plan == Plan::Fail => None,
        // Another caller's failure must not become this one's.
        answers => Some(answers.unwrap()),
    };
    let answered = match (template.handler == Handler::AsyncBatch, kind) {
        (false, 0) => Some(refresh(|| answer_all(doc, &questions, plan))),
        (false, _) => Some(answer_all(doc, &questions, plan)),
        (true, 0) => runtime.block_on(arefresh(later())),
        (true, 1..20) => runtime.block_on(async {
            timeout(Duration::from_millis(rng.u64(..20)), later()).await.ok().flatten()
        }),
        (true, _) => runtime.block_on(later()),
    };
    if let Some(answers) = answered {
        let (worker, span) = (process::id(), Span::since(began));
        record(&Event::Batch(Batch { worker, span, questions, is_refresh: kind == 0, answers }));
    }
}

/// Asks for some items of `template`, and half the time for others on a second thread as well.
pub(crate) fn call(runtime: &Runtime, template: Question, is_faulty: bool, rng: &mut Rng) {
    thread::scope(|threads| {
        if rng.bool() {
            let mut rng = rng.fork();
            threads.spawn(move || {
                thread::sleep(Duration::from_millis(rng.u64(..10)));
                call_once(runtime, template, is_faulty, &mut rng);
            });
        }
        call_once(runtime, template, is_faulty, rng);
    });
}
