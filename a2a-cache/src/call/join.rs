//! Step 3: decides who runs the handler for a call that missed memory, and who waits for whom.

use std::time::{Duration, Instant};

use super::Call;
use super::answer::Answer;
use super::flight::{self, CallFlight, CallLeader, CallWork, FlightOutcome};
use super::follow::Followed;
use super::guard::Run;
use super::outcome::{Attempt, Outcome, RunPermit, WouldHit};
use super::read_or_lease::SharedLookup;
use super::stream::Joiner;
use crate::policy::{MissCause, Mode, Target};
use crate::stats::{Counter, Report};
use crate::util::single_flight::Role;

impl Call {
    /// If the call may not wait for another's run, and would have to, it comes back as the error.
    pub(super) async fn join(self, may_wait: bool) -> Result<Outcome<Box<Run>>, Self> {
        let mut attempt = Attempt { waits_if_busy: may_wait, ..self.begin().await };
        match self.acquire(&mut attempt).await {
            Some(outcome) => Ok(outcome.map(|permit| self.run(permit))),
            None => Err(self),
        }
    }

    /// Drops the old answer if the call is a refresh.
    pub(super) async fn begin(&self) -> Attempt {
        let mut budget =
            self.shared().map(|shared| shared.budget(&self.dispatch)).unwrap_or_default();
        if self.context.refresh && !self.reenters() {
            let target = Target::Key(self.key.name.clone());
            match self.shared() {
                Some(shared) => shared.invalidate_for_refresh(&target, &mut budget).await,
                None => self.cache.local.invalidate(&target),
            }
        }
        Attempt {
            waits_if_busy: true,
            runs_alone: self.context.refresh.then_some(MissCause::Refresh),
            busy_with: None,
            budget,
            since: Instant::now(),
            flights: 0,
            panics: 0,
            took_over: false,
        }
    }

    /// `None` if another call is running it, and this one may not wait.
    pub(super) async fn acquire(&self, attempt: &mut Attempt) -> Option<Outcome<RunPermit>> {
        match self.cache.settings.mode {
            Mode::Replay => Some(Box::pin(self.find_recording(attempt.budget)).await),
            Mode::DryRun => Some(Box::pin(self.acquire_for_dry_run(attempt)).await),
            Mode::Normal | Mode::Record => self.lead_or_follow(attempt).await,
        }
    }

    pub(super) async fn lead_or_follow(&self, attempt: &mut Attempt) -> Option<Outcome<RunPermit>> {
        if self.reenters() {
            return Some(Outcome::Run(RunPermit::Reentered));
        }
        let (leader, cause) = loop {
            let join = || self.cache.flights.join(self.work());
            let followed = match attempt.busy_with.take().map_or_else(join, Role::Follow) {
                Role::Lead(leader) => break (leader, attempt.runs_alone),
                Role::Follow(_) if let Some(cause) = attempt.runs_alone => {
                    Followed::RunAlone(cause)
                }
                Role::Follow(flight) => self.follow(&flight, attempt).await,
            };
            match followed {
                Followed::Answered(answer) => return Some(self.answer_with(answer)),
                Followed::Live(joiner) => return Some(self.read_live(joiner)),
                Followed::JoinAgain => {}
                Followed::RunAlone(cause) => {
                    break (self.cache.flights.lead_alone(self.work()), Some(cause));
                }
                Followed::Busy => return None,
            }
        };
        let is_first_to_lead = cause.is_none() && !attempt.took_over;
        let max_wait = if is_first_to_lead { self.time_left(attempt) } else { Duration::ZERO };
        self.lead(leader, cause, attempt, max_wait).await
    }

    pub(super) fn run(self, permit: RunPermit) -> Box<Run> {
        match permit {
            RunPermit::Reentered => Run::reentered(self),
            RunPermit::WouldHit(found) => Run::would_hit(self, found),
            RunPermit::Leading { lease, leader, cause } => Run::leading(self, leader, lease, cause),
        }
    }

    fn reenters(&self) -> bool {
        flight::reenters(self.context.inside.as_ref(), &self.key)
    }

    pub(super) fn work(&self) -> CallWork {
        let token = self.cache.local.issue_token(self.key.clone(), &self.tags);
        let work = CallWork::new(token, self.context.inside.clone(), self.stall.clone());
        if self.is_item { work.for_item() } else { work }
    }

    pub(super) fn answer_with(&self, answer: Answer) -> Outcome<RunPermit> {
        if self.is_dry_run() {
            return Outcome::Run(RunPermit::WouldHit(WouldHit::Entry(answer.entry)));
        }
        Outcome::Answer(answer.deliver(&self.context, &self.cache))
    }

    fn read_live(&self, joiner: Box<dyn Joiner>) -> Outcome<RunPermit> {
        self.agent.count(Counter::Joined);
        self.context.report(|| Report::joined(self.key.name.clone()));
        Outcome::Live(joiner)
    }

    /// Looks in memory once more and then in the backend, and otherwise has the right to run.
    async fn lead(
        &self,
        mut leader: CallLeader,
        cause: Option<MissCause>,
        attempt: &Attempt,
        max_wait: Duration,
    ) -> Option<Outcome<RunPermit>> {
        let Attempt { budget, waits_if_busy, .. } = *attempt;
        // Another flight may have finished between the lookup and the start of this one.
        let found = match (self.local_answer(&leader.flight, Duration::ZERO), self.shared()) {
            (Some(answer), _) => SharedLookup::Answer(answer),
            (None, Some(shared)) => {
                Box::pin(self.read_or_lease(
                    shared,
                    &leader.flight,
                    budget,
                    max_wait,
                    waits_if_busy,
                ))
                .await
            }
            (None, None) => SharedLookup::Nothing { lease: None, cause: None },
        };
        let (lease, backend_cause) = match found {
            SharedLookup::Nothing { lease, cause } => (lease, cause),
            SharedLookup::Busy => return None,
            // Followers may not accept a stale answer, so they join again and decide for themselves.
            SharedLookup::Answer(answer) if answer.stale => return Some(self.answer_with(answer)),
            SharedLookup::Answer(answer) => {
                leader.finish(FlightOutcome::Answered(answer.entry.clone()));
                return Some(self.answer_with(answer));
            }
        };
        if backend_cause == Some(MissCause::NothingShared) {
            // Our followers have waited through another process's failed run, and must not wait for ours too.
            let stale = self.local_answer(&leader.flight, self.policy.stale_if_error);
            std::mem::replace(&mut leader, self.cache.flights.lead_alone(self.work()))
                .finish(FlightOutcome::Failed);
            if let Some(answer) = stale {
                return Some(self.answer_with(answer));
            }
        }
        let cause = cause.or(backend_cause).unwrap_or_else(|| self.explain_miss(&leader.flight));
        Some(Outcome::Run(RunPermit::Leading { lease, leader, cause }))
    }

    fn explain_miss(&self, flight: &CallFlight) -> MissCause {
        let local = &self.cache.local;
        match local.history.explain(&flight.work.token, local.clock.now()) {
            cause @ MissCause::NotStorable(_) => cause,
            _ if self.local_answer(flight, Duration::MAX).is_some() => MissCause::Expired,
            cause => cause,
        }
    }
}
