//! Step 3: decides who runs the handler for a call that missed memory, and who waits for whom.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Call;
use super::answer::Answer;
use super::dry_run::WouldHit;
use super::flight::{self, CallFlight, CallLeader, CallWork, FlightOutcome};
use super::follow::Followed;
use super::guard::Run;
use super::read_or_lease::Found;
use super::replay::NotRecorded;
use super::stream::Joiner;
use crate::memory::Entry;
use crate::policy::{MissCause, Mode, Target};
use crate::shared::{Budget, Lease};
use crate::stats::{Counter, Report};
use crate::util::single_flight::Role;

/// What a miss comes to.
pub(super) enum Step {
    Answer(Arc<Entry>),
    Run(Box<Run>),
    /// A place in an identical call's stream, which has its first item.
    Live(Box<dyn Joiner>),
    NotRecorded(Box<NotRecorded>),
}

/// What a call has once it has asked the other calls and the backend.
pub(super) enum Acquired {
    Answer(Arc<Entry>),
    Right(Right),
    Live(Box<dyn Joiner>),
    /// Another call is running it, and this one may not wait.
    Busy,
    NotRecorded(Box<NotRecorded>),
}

/// The right to run the handler. Dropping it lets another call take over, and counts nothing.
pub(super) enum Right {
    /// The call is within a run of the same key.
    Reentered,
    /// The call runs only because this is a dry run.
    WouldHit(WouldHit),
    /// `lease` is first, so that its release is under way before a follower takes over.
    Leading { lease: Option<Lease>, leader: CallLeader, cause: MissCause },
}

impl Right {
    pub(super) fn avoids_a_deadlock(&self) -> bool {
        matches!(self, Self::Leading { cause: MissCause::Reentered, .. })
    }
}

/// How far a call has got. An item of a batch keeps this from one try to the next.
pub(super) struct Progress {
    /// If not, the call is [`Busy`](Acquired::Busy) where it would wait.
    pub waits_if_busy: bool,
    /// Why the call runs alone where it would wait, if it does.
    runs_alone: Option<MissCause>,
    /// The flight that the call was last busy with. Its answer may not be kept anywhere else.
    pub busy_with: Option<Arc<CallFlight>>,
    budget: Budget,
    pub since: Instant,
    /// How many flights it has followed to their end.
    pub flights: u32,
    pub panics: u32,
    /// Whether it took over from a run that is still going, and may still hold the lease.
    pub took_over: bool,
}

impl Progress {
    pub(super) fn never_wait(&mut self, cause: MissCause) {
        self.runs_alone.get_or_insert(cause);
    }
}

impl Call {
    /// If the call may not wait for another's run, and would have to, it comes back as the error.
    pub(super) async fn join(self, may_wait: bool) -> Result<Step, Self> {
        let mut progress = Progress { waits_if_busy: may_wait, ..self.begin().await };
        match self.acquire(&mut progress).await {
            Acquired::Answer(entry) => Ok(Step::Answer(entry)),
            Acquired::Right(right) => Ok(Step::Run(self.run(right))),
            Acquired::Live(joiner) => Ok(Step::Live(joiner)),
            Acquired::NotRecorded(failure) => Ok(Step::NotRecorded(failure)),
            Acquired::Busy => Err(self),
        }
    }

    /// Drops the old answer if the call is a refresh.
    pub(super) async fn begin(&self) -> Progress {
        let mut budget =
            self.shared().map(|shared| shared.budget(&self.dispatch)).unwrap_or_default();
        if self.context.refresh && !self.reenters() {
            let target = Target::Key(self.key.name.clone());
            match self.shared() {
                Some(shared) => shared.invalidate_for_refresh(&target, &mut budget).await,
                None => self.cache.local.invalidate(&target),
            }
        }
        Progress {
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

    pub(super) async fn acquire(&self, progress: &mut Progress) -> Acquired {
        match self.cache.settings.mode {
            Mode::Replay => Box::pin(self.find_recording(progress.budget)).await,
            Mode::DryRun => Box::pin(self.acquire_for_dry_run(progress)).await,
            Mode::Normal | Mode::Record => self.lead_or_follow(progress).await,
        }
    }

    pub(super) async fn lead_or_follow(&self, progress: &mut Progress) -> Acquired {
        if self.reenters() {
            return Acquired::Right(Right::Reentered);
        }
        let (leader, cause) = loop {
            let join = || self.cache.flights.join(self.work());
            let followed = match progress.busy_with.take().map_or_else(join, Role::Follow) {
                Role::Lead(leader) => break (leader, progress.runs_alone),
                Role::Follow(_) if let Some(cause) = progress.runs_alone => {
                    Followed::RunAlone(cause)
                }
                Role::Follow(flight) => self.follow(&flight, progress).await,
            };
            match followed {
                Followed::Answered(answer) => return self.answer_with(answer),
                Followed::Live(joiner) => return self.read_live(joiner),
                Followed::JoinAgain => {}
                Followed::RunAlone(cause) => {
                    break (self.cache.flights.lead_alone(self.work()), Some(cause));
                }
                Followed::Busy => return Acquired::Busy,
            }
        };
        let is_first_to_lead = cause.is_none() && !progress.took_over;
        let max_wait = if is_first_to_lead { self.time_left(progress) } else { Duration::ZERO };
        self.lead(leader, cause, progress, max_wait).await
    }

    pub(super) fn run(self, right: Right) -> Box<Run> {
        match right {
            Right::Reentered => Run::reentered(self),
            Right::WouldHit(found) => Run::would_hit(self, found),
            Right::Leading { lease, leader, cause } => Run::leading(self, leader, lease, cause),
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

    pub(super) fn answer_with(&self, answer: Answer) -> Acquired {
        if self.is_dry_run() {
            return Acquired::Right(Right::WouldHit(WouldHit::Entry(answer.entry)));
        }
        Acquired::Answer(answer.deliver(&self.context, &self.cache))
    }

    fn read_live(&self, joiner: Box<dyn Joiner>) -> Acquired {
        self.agent.count(Counter::Joined);
        self.context.report(|| Report::joined(self.key.name.clone()));
        Acquired::Live(joiner)
    }

    /// Looks in memory once more and then in the backend, and otherwise has the right to run.
    async fn lead(
        &self,
        mut leader: CallLeader,
        cause: Option<MissCause>,
        progress: &Progress,
        max_wait: Duration,
    ) -> Acquired {
        let Progress { budget, waits_if_busy, .. } = *progress;
        // Another flight may have finished between the lookup and the start of this one.
        let found = match (self.local_answer(&leader.flight, Duration::ZERO), self.shared()) {
            (Some(answer), _) => Found::Answer(answer),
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
            (None, None) => Found::Nothing { lease: None, cause: None },
        };
        let (lease, backend_cause) = match found {
            Found::Nothing { lease, cause } => (lease, cause),
            Found::Busy => return Acquired::Busy,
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
        Acquired::Right(Right::Leading { lease, leader, cause })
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
