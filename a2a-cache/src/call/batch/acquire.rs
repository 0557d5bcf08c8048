//! Gets each item of a batch an answer, or a permit to run.
//!
//! The handler runs once, or once for each chunk, so a batch waits for the items that others are running before it runs
//! its own. It holds rights while it waits, and two batches must never wait for each other. So:
//!
//! 1. All the open items try at once, and none waits. If none is busy, that is all.
//! 2. The batch gives up the rights that come after the first busy item, in the order of their keys.
//! 3. It waits for that item as a single call would, and goes back to 1.
//!
//! A batch therefore waits only for a later key than any that it holds, in every process. Each round
//! settles an item for good, so the rounds come to an end.

use std::sync::Arc;

use super::run::{Answers, BatchRun, Chunks};
use super::together::DroppedTogether;
use crate::backend::Caller;
use crate::call::flight::{CallFlight, CallWork};
use crate::call::guard::{Run, UncachedCall};
use crate::call::outcome::{Attempt, Outcome, RunPermit};
use crate::call::{Call, Context, PendingCall, Polling, StallDetector};
use crate::policy::MissCause;
use crate::shared::Dispatch;
use crate::util::sync::Boxed;

struct Item {
    position: usize,
    call: Call,
    attempt: Attempt,
}

struct Rounds {
    answers: Answers,
    /// The items that the handler is to be given.
    held: DroppedTogether<(Box<Item>, RunPermit)>,
    dispatch: Dispatch,
}

/// The answers that others have, and the runs for the remaining items, `chunk` to each.
pub(super) async fn all(
    pending: Vec<(usize, Box<PendingCall>)>,
    caller: Caller,
    stall: Arc<StallDetector>,
    chunk: usize,
) -> (Answers, Chunks) {
    let (mut calls, mut runs, mut around) = (Vec::new(), Vec::new(), None::<Context>);
    for (position, pending) in pending {
        match *pending {
            PendingCall::Cached(call) => calls.push((position, call)),
            PendingCall::Uncached(UncachedCall { refusal: Some(failure), .. }) => failure.panic(),
            PendingCall::Uncached(call) => {
                around.get_or_insert_with(|| call.context.clone());
                runs.push((position, Run::uncached(call)));
            }
        }
    }
    let Some((_, first)) = calls.first() else {
        return (
            Vec::new(),
            BatchRun::in_chunks(runs, chunk, &Dispatch::Alone, &around.unwrap_or_default(), None),
        );
    };
    let around = first.context.clone();
    let flight = batch_flight(first, &stall);
    let dispatch = first.shared().map(|shared| Dispatch::gathered(shared, calls.len()));
    let dispatch = dispatch.unwrap_or_default();

    let polling = Polling { caller, stall, dispatch: dispatch.clone(), is_item: true };
    let begin = |(position, mut call): (usize, Call)| -> Boxed<_> {
        (call.polling, call.context.inside) = (polling.clone(), Some(flight.clone()));
        Box::pin(async move { Box::new(Item { position, attempt: call.begin().await, call }) })
    };
    let items =
        DroppedTogether::new(calls.into_iter().map(begin).collect(), &dispatch).join().await;
    let held = DroppedTogether::new(Vec::new(), &dispatch);
    let mut rounds = Rounds { answers: Vec::new(), held, dispatch };
    rounds.settle(items).await;

    let Rounds { answers, mut held, dispatch } = rounds;
    flight.set_items(held.items.iter().map(|(item, _)| item.call.key.clone()));
    runs.extend(held.items.drain(..).map(|(item, permit)| (item.position, item.call.run(permit))));
    (answers, BatchRun::in_chunks(runs, chunk, &dispatch, &around, Some(&flight)))
}

/// The flight that stands for the whole batch when deadlocks and re-entry are looked for.
fn batch_flight(first: &Call, stall: &Arc<StallDetector>) -> Arc<CallFlight> {
    let token = first.cache.local.issue_token(first.key.clone(), &[]);
    let work = CallWork::new(token, first.context.inside.clone(), stall.clone());
    CallFlight::new(work.for_batch())
}

impl Item {
    /// The same in every process.
    fn rank(&self) -> &[u8] {
        self.call.key.name.digest_bytes()
    }

    fn acquire(mut self: Box<Self>, waits_if_busy: bool) -> Boxed<(Box<Self>, Outcome<RunPermit>)> {
        self.attempt.waits_if_busy = waits_if_busy;
        Box::pin(async move {
            let acquired = self.call.acquire(&mut self.attempt).await;
            (self, acquired)
        })
    }
}

#[expect(clippy::vec_box, reason = "an item is large, and moves in and out of futures")]
impl Rounds {
    async fn settle(&mut self, mut open: Vec<Box<Item>>) {
        open.sort_unstable_by(|a, b| a.rank().cmp(b.rank()));
        while let Some(busy) = self.try_all(&mut open).await {
            let (item, acquired) = busy.acquire(true).await;
            if matches!(&acquired, Outcome::Run(permit) if permit.avoids_a_deadlock()) {
                // The other run waits for this batch, and may hold any number of its items.
                for item in &mut open {
                    item.attempt.never_wait(MissCause::Reentered);
                }
            }
            open.extend(self.keep(item, acquired));
        }
    }

    /// Returns the first busy item, and leaves in `open` those after it that have no answer.
    async fn try_all(&mut self, open: &mut Vec<Box<Item>>) -> Option<Box<Item>> {
        let futures = open.drain(..).map(|item| item.acquire(false)).collect();
        let mut tried = DroppedTogether::new(futures, &self.dispatch).join().await;
        tried.sort_unstable_by(|(a, _), (b, _)| a.rank().cmp(b.rank()));
        let (_hold, mut first_busy) = (self.dispatch.hold(), None);
        for (item, acquired) in tried {
            if first_busy.is_none() {
                first_busy = self.keep(item, acquired);
            } else if let Outcome::Answer(answer) = acquired {
                self.answers.push((item.position, answer.entry));
            } else {
                open.push(item);
            }
        }
        first_busy
    }

    /// Gives the item back if it is busy.
    fn keep(&mut self, item: Box<Item>, acquired: Outcome<RunPermit>) -> Option<Box<Item>> {
        match acquired {
            Outcome::Answer(answer) => self.answers.push((item.position, answer.entry)),
            Outcome::Run(permit) => self.held.items.push((item, permit)),
            Outcome::Busy => return Some(item),
            Outcome::NotRecorded(failure) => failure.panic(),
            Outcome::Live(_) => unreachable!("only a stream's call reads live"),
        }
        None
    }
}
