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

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::flight::FlightOutcome;
use super::outcome::{Attempt, Outcome, RunPermit, WouldHit};
use super::{CachedRun, Call};
use crate::key::{Encoder, catch_panic};
use crate::memory::Entry;
use crate::policy::{CacheKey, Limits, Mode, Spending};
use crate::stats::{AgentCounters, Counter};
use crate::util::single_flight::Ending;
use crate::util::sync::Unpoison;
use crate::value::ErasedValue;

/// Picks what is compared of a stored value, leaving out the ids and times that differ in each run.
pub(crate) type Compared = fn(&dyn Any) -> serde_json::Value;

impl Call {
    pub(super) fn is_dry_run(&self) -> bool {
        self.cache.settings.mode == Mode::DryRun
    }

    /// Never waits, and always gives the right to run.
    pub(super) async fn acquire_for_dry_run(&self, attempt: &mut Attempt) -> Outcome<RunPermit> {
        attempt.waits_if_busy = false;
        self.lead_or_follow(attempt).await.unwrap_or_else(|| {
            let found = attempt.busy_with.take().map_or(WouldHit::OtherProcess, WouldHit::Flight);
            Outcome::Run(RunPermit::WouldHit(found))
        })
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
            compared: call.compared,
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
                tally.count_join(&ending);
            }
        }
    }
}

/// What is counted for one call, once both its own result and the other are known.
pub(super) struct Tally {
    agent: Arc<AgentCounters>,
    compared: Option<Compared>,
    limits: Limits,
    /// Whether the run came to its end, and was not dropped.
    has_ended: bool,
    /// A digest of the call's own result, unless that could not have been stored.
    result: Option<[u8; 32]>,
    time: Option<Duration>,
    cost: Spending,
}

impl Tally {
    pub(super) fn count_join(&self, ending: &Ending<FlightOutcome>) {
        match ending {
            Ending::Finished(FlightOutcome::Answered(entry)) => self.count_hit(Some(entry)),
            _ => self.agent.count(Counter::Misses),
        }
    }

    fn count_hit(&self, answer: Option<&Entry>) {
        self.agent.count_would_hit(&self.cost, self.time.unwrap_or_default());
        if let Some(answer) = answer.filter(|_| self.has_ended)
            && self.digest(&*answer.value) != self.result
        {
            self.agent.count(Counter::WouldDiffer);
            tracing::debug!(key = ?answer.key.name.dry_run_twin(), "a hit would have differed");
        }
    }

    fn digest(&self, value: &dyn ErasedValue) -> Option<[u8; 32]> {
        let mut encoder = Encoder::default();
        encoder.reset(self.limits);
        let outcome = catch_panic(|| match self.compared {
            Some(compared) => encoder.serialized(&compared(value)),
            None => value.encode(&mut encoder),
        });
        outcome.ok().map(|()| Sha256::digest(encoder.bytes()).into())
    }
}
