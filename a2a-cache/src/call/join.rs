//! Step 3: decides who runs the handler for a call that missed memory, and who waits for whom.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Call;
use super::answer::Answer;
use super::flight::{self, CallFlight, CallLeader, CallWork, FlightOutcome, WaitRecord};
use super::guard::Run;
use super::read_or_lease::Found;
use super::stall::STALL;
use crate::memory::Entry;
use crate::policy::{MissCause, Target};
use crate::shared::Budget;
use crate::stats::Source;
use crate::util::single_flight::{Ending, Role};
use crate::util::sync::within;

/// What a miss comes to.
pub(super) enum Step {
    Answer(Arc<Entry>),
    Run(Box<Run>),
}

/// What came of following another caller's flight.
enum Followed {
    Answered(Answer),
    JoinAgain,
    RunAlone(MissCause),
}

/// The flights that a caller has followed so far.
struct WaitHistory {
    since: Instant,
    flights: u32,
    panics: u32,
    /// Whether it took over from a stalled run, which may still hold the lease.
    took_over: bool,
}

impl Call {
    pub(super) async fn join(self) -> Step {
        if flight::reenters(self.context.inside.as_ref(), &self.key) {
            return Step::Run(Run::reentered(self));
        }
        let mut budget = self.shared().map(|shared| shared.budget()).unwrap_or_default();
        if self.context.refresh {
            let target = Target::Key(self.key.name.clone());
            match self.shared() {
                Some(shared) => shared.invalidate_for_refresh(&target, &mut budget).await,
                None => self.cache.local.invalidate(&target),
            }
        }
        let mut history =
            WaitHistory { since: Instant::now(), flights: 0, panics: 0, took_over: false };
        let (leader, cause) = loop {
            let followed = match self.cache.flights.join(self.work()) {
                Role::Lead(leader) => {
                    break (leader, self.context.refresh.then_some(MissCause::Refresh));
                }
                Role::Follow(_) if self.context.refresh => Followed::RunAlone(MissCause::Refresh),
                Role::Follow(flight) => self.follow(&flight, &mut history).await,
            };
            match followed {
                Followed::Answered(answer) => return self.answer_with(answer),
                Followed::JoinAgain => {}
                Followed::RunAlone(cause) => {
                    break (self.cache.flights.lead_alone(self.work()), Some(cause));
                }
            }
        };
        let is_first_to_lead = cause.is_none() && !history.took_over;
        let max_wait = if is_first_to_lead { self.time_left(&history) } else { Duration::ZERO };
        self.lead(leader, cause, budget, max_wait).await
    }

    fn work(&self) -> CallWork {
        let token = self.cache.local.issue_token(self.key.clone(), &self.tags);
        CallWork::new(token, self.context.inside.clone(), self.stall.clone())
    }

    fn answer_with(&self, answer: Answer) -> Step {
        Step::Answer(answer.deliver(&self.context, &self.cache))
    }

    fn time_left(&self, history: &WaitHistory) -> Duration {
        self.max_wait.saturating_sub(history.since.elapsed())
    }

    /// Looks in memory once more and then in the backend, and otherwise starts the run.
    async fn lead(
        self,
        mut leader: CallLeader,
        cause: Option<MissCause>,
        budget: Budget,
        max_wait: Duration,
    ) -> Step {
        // Another flight may have finished between the lookup and the start of this one.
        let found = match (self.local_answer(&leader.flight, Duration::ZERO), self.shared()) {
            (Some(answer), _) => Found::Answer(answer),
            (None, Some(shared)) => {
                Box::pin(self.read_or_lease(shared, &leader.flight, budget, max_wait)).await
            }
            (None, None) => Found::Nothing { lease: None, cause: None },
        };
        let (lease, backend_cause) = match found {
            Found::Nothing { lease, cause } => (lease, cause),
            // Followers may not accept a stale answer, so they join again and decide for themselves.
            Found::Answer(answer) if answer.stale => return self.answer_with(answer),
            Found::Answer(answer) => {
                leader.finish(FlightOutcome::Answered(answer.entry.clone()));
                return self.answer_with(answer);
            }
        };
        if backend_cause == Some(MissCause::NothingShared) {
            // Our followers have waited through another process's failed run, and must not wait for ours too.
            let stale = self.local_answer(&leader.flight, self.policy.stale_if_error);
            std::mem::replace(&mut leader, self.cache.flights.lead_alone(self.work()))
                .finish(FlightOutcome::Failed);
            if let Some(answer) = stale {
                return self.answer_with(answer);
            }
        }
        let cause = cause.or(backend_cause).unwrap_or_else(|| self.explain_miss(&leader.flight));
        Step::Run(Run::leading(self, leader, lease, cause))
    }

    fn explain_miss(&self, flight: &CallFlight) -> MissCause {
        let local = &self.cache.local;
        match local.history.explain(&flight.work.token, local.clock.now()) {
            cause @ MissCause::NotStorable(_) => cause,
            _ if self.local_answer(flight, Duration::MAX).is_some() => MissCause::Expired,
            cause => cause,
        }
    }

    async fn follow(&self, flight: &Arc<CallFlight>, history: &mut WaitHistory) -> Followed {
        let Some(_waiting) = WaitRecord::new(flight, self.context.inside.as_ref()) else {
            return Followed::RunAlone(MissCause::Reentered);
        };
        let ending = loop {
            let had_stale = flight.work.stale_entry().is_some();
            if let Some(answer) = self.local_answer(flight, self.policy.stale_while_revalidate) {
                return Followed::Answered(answer);
            }
            let left = self.time_left(history);
            let has_new_stale = || !had_stale && flight.work.stale_entry().is_some();
            match within(left.min(STALL), flight.wait(has_new_stale)).await {
                Some(Some(ending)) => break ending,
                // This caller has a shorter `max_wait` than the manager, so the run stays open for others to join.
                None if left <= STALL && self.max_wait < self.cache.settings.max_wait => {
                    return Followed::RunAlone(MissCause::WaitedTooLong);
                }
                None if left <= STALL || flight.work.stall.is_stalled() => {
                    // The run may never end, and must not hold up every later caller in turn.
                    self.cache.flights.unlist(flight);
                    history.took_over = true;
                    return if left <= STALL {
                        Followed::RunAlone(MissCause::WaitedTooLong)
                    } else {
                        Followed::JoinAgain
                    };
                }
                Some(None) | None => {}
            }
        };
        history.flights += 1;
        match ending {
            // Only the first flight can be older than this call, and so miss an invalidation that
            // came before it.
            Ending::Finished(FlightOutcome::Answered(entry))
                if history.flights == 1 && entry.token.is_revoked() =>
            {
                Followed::JoinAgain
            }
            Ending::Finished(FlightOutcome::Answered(entry)) => {
                Followed::Answered(Answer { entry, source: Source::Joined, stale: false })
            }
            Ending::Finished(FlightOutcome::Failed) => self
                .local_answer(flight, self.policy.stale_if_error)
                .map_or(Followed::RunAlone(MissCause::NothingShared), Followed::Answered),
            Ending::Cancelled => Followed::JoinAgain,
            Ending::Panicked if history.panics == 0 => {
                history.panics += 1;
                Followed::JoinAgain
            }
            // Taking turns at a handler that keeps failing would make the last caller wait for all.
            Ending::Finished(FlightOutcome::NotStored) | Ending::Panicked => {
                Followed::RunAlone(MissCause::NothingShared)
            }
        }
    }
}
