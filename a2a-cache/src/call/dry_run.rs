//! What [`Mode::DryRun`](crate::Mode::DryRun) changes in a call.
//!
//! A call takes the usual steps, under a name that no other mode uses, so the real TTLs, bounds and
//! invalidations decide what it finds. It then runs its handler in any case.
//!
//! | The call finds | It counts as | Its result is |
//! |---|---|---|
//! | nothing | a miss | stored |
//! | an answer | a would-be hit | compared with that answer |
//! | an identical call's flight | a would-be hit if that gives an answer, and else a miss | compared with that answer |
//! | another process's lease | a would-be hit | not compared |
//! | that an enclosing call would have hit | nothing, as it would not have been made | not stored |

use std::time::{Duration, Instant};

use super::flight::answer_of;
use super::outcome::{Attempt, Outcome, RunPermit, WouldHit};
use super::tally::Tally;
use super::{CachedRun, Call};
use crate::policy::{CacheKey, Spending};
use crate::util::sync::Unpoison;
use crate::value::ErasedValue;

impl Call {
    pub(super) fn is_dry_run(&self) -> bool {
        self.cache.settings.mode.only_counts()
    }

    /// Never waits, and always gives the right to run.
    pub(super) async fn acquire_for_dry_run(&self, attempt: &mut Attempt) -> Outcome<RunPermit> {
        attempt.waits_if_busy = false;
        let found = match self.lead_or_follow(attempt).await {
            Outcome::Answer(answer) => WouldHit::Entry(answer.entry),
            Outcome::Busy => {
                attempt.busy_with.take().map_or(WouldHit::OtherProcess, WouldHit::Flight)
            }
            outcome => return outcome,
        };
        Outcome::Run(RunPermit::WouldHit(found))
    }

    /// The key that the call has in every other mode.
    pub(super) fn reported_key(&self) -> CacheKey {
        if self.is_dry_run() { self.key.name.dry_run_twin() } else { self.key.name.clone() }
    }
}

/// The run of a call that would have hit. Dropping it counts the call, however the run has ended.
pub(super) struct WouldHitRun {
    found: WouldHit,
    run: CachedRun,
    started: Instant,
    tally: Option<Tally>,
}

impl WouldHitRun {
    pub(super) fn begin(found: WouldHit, call: &Call, run: CachedRun) -> Self {
        run.mark_would_hit();
        let tally = Tally {
            agent: call.agent.clone(),
            compared: call.handler.compared,
            limits: call.cache.settings.limits,
            has_ended: false,
            result: None,
            time: None,
            cost: Spending::NONE,
        };
        Self { found, run, started: Instant::now(), tally: Some(tally) }
    }

    /// `result` is `None` if the run gave nothing that could have been stored.
    pub(super) fn end(mut self, result: Option<&dyn ErasedValue>, time: Duration) {
        if let Some(tally) = &mut self.tally {
            tally.has_ended = true;
            (tally.result, tally.time) = (result.and_then(|it| tally.digest(it)), Some(time));
        }
    }
}

impl Drop for WouldHitRun {
    fn drop(&mut self) {
        let Some(mut tally) = self.tally.take() else { return };
        tally.cost = self.run.cost();
        tally.time.get_or_insert_with(|| self.started.elapsed());
        match &self.found {
            WouldHit::Entry(entry) => tally.count_hit(Some(entry)),
            WouldHit::OtherProcess => tally.count_hit(None),
            WouldHit::Flight(flight) => {
                // The flight takes this lock after it has ended, so it counts all that is added here.
                let mut waiting = flight.work.would_join.lock().unpoison();
                let Some(ending) = flight.ending() else { return waiting.push(tally) };
                drop(waiting);
                tally.count_join(answer_of(&ending));
            }
        }
    }
}
