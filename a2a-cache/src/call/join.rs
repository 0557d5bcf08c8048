//! Step 3: decides who runs the handler for a call that missed memory, and who waits for whom.

use std::sync::Arc;
use std::time::Duration;

use super::Call;
use super::answer::Answer;
use super::flight::{self, CallFlight, CallLeader, CallWork, FlightOutcome};
use super::follow::{Followed, WaitHistory};
use super::guard::Run;
use super::read_or_lease::Found;
use super::stream::Joiner;
use crate::memory::Entry;
use crate::policy::{MissCause, Target};
use crate::shared::Budget;
use crate::stats::{Counter, Report};
use crate::util::single_flight::Role;

/// What a miss comes to.
pub(super) enum Step {
    Answer(Arc<Entry>),
    Run(Box<Run>),
    /// A place in an identical call's stream, which has its first item.
    Live(Box<dyn Joiner>),
    /// Another call has the run, and this one may not wait.
    Busy(Box<Call>),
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
        let mut history = WaitHistory::new();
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
                Followed::Live(joiner) => return self.read_live(joiner),
                Followed::Busy => return Step::Busy(Box::new(self)),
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

    fn read_live(&self, joiner: Box<dyn Joiner>) -> Step {
        self.agent.count(Counter::Joined);
        self.context.report(|| Report::joined(self.key.name.clone()));
        Step::Live(joiner)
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
                let max_wait = if self.may_wait { max_wait } else { Duration::ZERO };
                Box::pin(self.read_or_lease(shared, &leader.flight, budget, max_wait)).await
            }
            (None, None) => Found::Nothing { lease: None, cause: None },
        };
        let (lease, backend_cause) = match found {
            Found::Nothing { lease: Some(lease), .. }
                if !self.may_wait && !max_wait.is_zero() && lease.was_refused() =>
            {
                return Step::Busy(Box::new(self));
            }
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
}
