//! Decides who runs the handler for a call that missed memory, and who waits for whom.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::context::Context;
use crate::entry::Entry;
use crate::flight::{self, Flight, Landing, Lead, Role, Waiter};
use crate::handler::Policy;
use crate::key::Key;
use crate::manager::Core;
use crate::pulse::{Pulse, STALL};
use crate::run::Run;
use crate::stats::{Agent, Counter};
use crate::sync::within;
use crate::{Report, Source, Target};

pub(crate) struct Call {
    pub core: Arc<Core>,
    pub context: Context,
    pub agent: Arc<Agent>,
    pub key: Arc<Key>,
    pub tags: Vec<String>,
    pub ttl: Duration,
    pub policy: Policy,
    pub pulse: Arc<Pulse>,
}

pub(crate) enum Step {
    Answer(Arc<Entry>),
    Run(Box<Run>),
}

/// An entry on its way to a caller who did not compute it.
pub(crate) struct Answer {
    pub entry: Arc<Entry>,
    pub source: Source,
    pub age: Duration,
    pub stale: bool,
}

impl Answer {
    #[inline]
    pub(crate) fn deliver(self, context: &Context) -> Arc<Entry> {
        let counter = match self.source {
            _ if self.stale => Counter::Stale,
            Source::Joined => Counter::Joined,
            _ => Counter::MemoryHits,
        };
        self.entry.agent.count_saving(counter, self.entry.life.cost);
        self.report(context)
    }

    #[inline]
    pub(crate) fn report(self, context: &Context) -> Arc<Entry> {
        let Self { entry, source, age, stale } = self;
        tracing::trace!(key = ?entry.key.name, ?source, ?age, stale, "cache hit");
        context.report(|| Report { source, age, stale, key: Some(entry.key.name.clone()) });
        entry
    }
}

/// Why a caller runs the handler.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    NewKey,
    Expired,
    Refresh,
    /// The run that it joined gave nothing to share.
    NothingShared,
    WaitedTooLong,
    Reentered,
}

/// What came of waiting for another caller's run.
enum Wait {
    Answered(Answer),
    JoinAgain,
    RunAlone(Cause),
}

/// What a caller has been through while waiting.
struct Patience {
    since: Instant,
    flights: u32,
    panics: u32,
}

impl Call {
    pub(crate) async fn begin(self) -> Step {
        if flight::reenters(self.context.inside.as_ref(), &self.key) {
            return Step::Run(Run::unstored(self, Cause::Reentered));
        }
        if self.context.refresh {
            self.core.forget(&Target::Key(self.key.name.clone()));
        }
        let mut patience = Patience { since: Instant::now(), flights: 0, panics: 0 };
        loop {
            let flight = match self.core.flights.join(self.flight()) {
                Role::Lead(lead) => return self.lead(lead),
                Role::Follow(_) if self.context.refresh => return self.run_alone(Cause::Refresh),
                Role::Follow(flight) => flight,
            };
            match self.follow(&flight, &mut patience).await {
                Wait::Answered(answer) => return Step::Answer(answer.deliver(&self.context)),
                Wait::JoinAgain => {}
                Wait::RunAlone(cause) => return self.run_alone(cause),
            }
        }
    }

    fn flight(&self) -> Arc<Flight> {
        let ticket = self.core.tickets.issue(self.key.clone(), &self.tags);
        Flight::new(ticket, self.context.inside.clone(), self.pulse.clone())
    }

    /// The answer in memory, if it is no more than `grace` past its TTL.
    pub(crate) fn remembered(&self, grace: Duration) -> Option<Answer> {
        let entry = self.core.memory.get(self.key.borrowed())?;
        let age = entry.life.age(self.core.clock.now())?;
        let ttl = self.ttl.min(entry.life.ttl);
        let answer = Answer { entry, source: Source::Memory, age, stale: age >= ttl };
        (age < ttl.saturating_add(grace) && !self.context.refresh).then_some(answer)
    }

    fn lead(self, lead: Lead) -> Step {
        // Another flight may have landed between the lookup and the start of this one.
        let cause = match self.remembered(Duration::MAX) {
            Some(answer) if !answer.stale => {
                lead.land(Landing::Answered(answer.entry.clone()));
                return Step::Answer(answer.deliver(&self.context));
            }
            Some(_) => Cause::Expired,
            None if self.context.refresh => Cause::Refresh,
            None => Cause::NewKey,
        };
        Step::Run(Run::leading(self, lead, cause))
    }

    fn run_alone(self, cause: Cause) -> Step {
        let lead = self.core.flights.solo(self.flight());
        Step::Run(Run::leading(self, lead, cause))
    }

    async fn follow(&self, flight: &Arc<Flight>, patience: &mut Patience) -> Wait {
        if let Some(answer) = self.remembered(self.policy.stale_while_revalidate) {
            return Wait::Answered(answer);
        }
        let Some(waiter) = Waiter::new(flight, self.context.inside.as_ref()) else {
            return Wait::RunAlone(Cause::Reentered);
        };
        let landing = loop {
            let left = self.core.max_wait.saturating_sub(patience.since.elapsed());
            if let Some(landing) = within(left.min(STALL), waiter.landing()).await {
                break landing;
            }
            if left <= STALL || flight.pulse.is_stalled() {
                // The run may never end, and must not hold up every later caller in turn.
                self.core.flights.unlist(flight);
                return if left <= STALL {
                    Wait::RunAlone(Cause::WaitedTooLong)
                } else {
                    Wait::JoinAgain
                };
            }
        };
        patience.flights += 1;
        match landing {
            // Only the first flight can be older than this call, and so miss an invalidation that
            // came before it.
            Landing::Answered(entry) if patience.flights == 1 && entry.ticket.is_revoked() => {
                Wait::JoinAgain
            }
            Landing::Answered(entry) => {
                let age = entry.life.age(self.core.clock.now()).unwrap_or_default();
                Wait::Answered(Answer { entry, source: Source::Joined, age, stale: false })
            }
            Landing::Failed => self
                .remembered(self.policy.stale_if_error)
                .map_or(Wait::RunAlone(Cause::NothingShared), Wait::Answered),
            Landing::Cancelled => Wait::JoinAgain,
            Landing::Panicked if patience.panics == 0 => {
                patience.panics += 1;
                Wait::JoinAgain
            }
            // Taking turns at a handler that keeps failing would make the last caller wait for all.
            Landing::Unstorable | Landing::Panicked => Wait::RunAlone(Cause::NothingShared),
        }
    }
}
