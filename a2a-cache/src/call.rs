//! Decides who runs the handler for a call that missed memory, and who waits for whom.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use crate::backend::Caller;
use crate::cause::Cause;
use crate::clock::Clock;
use crate::context::Context;
use crate::entry::Entry;
use crate::flight::{self, Flight, Landing, Lead, News, Role, Waiter};
use crate::handler::Policy;
use crate::key::Key;
use crate::manager::Core;
use crate::pulse::{Pulse, STALL};
use crate::run::{Revision, Run};
use crate::shared::{Budget, Consulted, Shared};
use crate::stats::{Agent, Counter};
use crate::sync::within;
use crate::value::Codec;
use crate::{Report, Source, Target};

pub(crate) struct Call {
    pub core: Arc<Core>,
    pub context: Context,
    pub caller: Caller,
    pub agent: Arc<Agent>,
    pub key: Arc<Key>,
    pub tags: Vec<String>,
    pub ttl: Duration,
    pub policy: Policy,
    pub max_wait: Duration,
    pub codec: Codec,
    /// Whether the handler has no name by which other processes could know it.
    pub anonymous: bool,
    pub pulse: Arc<Pulse>,
    /// Set if the run streams its answer and may add tags. Any other run gets one when it begins.
    pub revision: Option<Arc<Mutex<Revision>>>,
}

pub(crate) enum Step {
    Answer(Arc<Entry>),
    Run(Box<Run>),
}

/// An entry on its way to a caller who did not compute it.
pub(crate) struct Answer {
    pub entry: Arc<Entry>,
    pub source: Source,
    pub stale: bool,
}

impl Answer {
    #[inline]
    pub(crate) fn deliver(self, context: &Context, clock: &Clock) -> Arc<Entry> {
        let counter = match self.source {
            _ if self.stale => Counter::Stale,
            Source::Joined => Counter::Joined,
            Source::Shared => Counter::SharedHits,
            _ => Counter::MemoryHits,
        };
        self.entry.agent.count_saving(counter, self.entry.life.cost);
        self.report(context, clock)
    }

    #[inline]
    pub(crate) fn report(self, context: &Context, clock: &Clock) -> Arc<Entry> {
        let Self { entry, source, stale } = self;
        let age = || entry.life.age(clock.now()).unwrap_or_default();
        tracing::trace!(key = ?entry.key.name, ?source, age = ?age(), stale, "cache hit");
        context.run.inherit(&entry.ticket);
        context.report(|| Report { source, age: age(), stale, key: Some(entry.key.name.clone()) });
        entry
    }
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
    /// Whether it took over from a stalled run, which may still hold the lease.
    took_over: bool,
}

impl Call {
    pub(crate) fn shared(&self) -> Option<&Arc<Shared>> {
        self.core.shared.as_ref().filter(|_| !self.anonymous)
    }

    pub(crate) async fn begin(self) -> Step {
        if flight::reenters(self.context.inside.as_ref(), &self.key) {
            return Step::Run(Run::unstored(self, Cause::Reentered));
        }
        let mut budget = self.shared().map(|shared| shared.budget()).unwrap_or_default();
        if self.context.refresh {
            let target = Target::Key(self.key.name.clone());
            match self.shared() {
                Some(shared) => shared.retire(&self.core, &target, &mut budget).await,
                None => self.core.forget(&target),
            }
        }
        let mut patience =
            Patience { since: Instant::now(), flights: 0, panics: 0, took_over: false };
        let (lead, cause) = loop {
            let wait = match self.core.flights.join(self.flight()) {
                Role::Lead(lead) => break (lead, self.context.refresh.then_some(Cause::Refresh)),
                Role::Follow(_) if self.context.refresh => Wait::RunAlone(Cause::Refresh),
                Role::Follow(flight) => self.follow(&flight, &mut patience).await,
            };
            match wait {
                Wait::Answered(answer) => {
                    return Step::Answer(answer.deliver(&self.context, &self.core.clock));
                }
                Wait::JoinAgain => {}
                Wait::RunAlone(cause) => {
                    break (self.core.flights.solo(self.flight()), Some(cause));
                }
            }
        };
        let waits = cause.is_none() && !patience.took_over;
        let limit = if waits { self.time_left(&patience) } else { Duration::ZERO };
        self.lead(lead, cause, budget, limit).await
    }

    fn flight(&self) -> Arc<Flight> {
        let ticket = self.core.tickets.issue(self.key.clone(), &self.tags);
        Flight::new(ticket, self.context.inside.clone(), self.pulse.clone())
    }

    fn time_left(&self, patience: &Patience) -> Duration {
        self.max_wait.saturating_sub(patience.since.elapsed())
    }

    /// `entry` as an answer, if it is no more than `grace` past its TTL.
    pub(crate) fn judge(
        &self,
        entry: Arc<Entry>,
        source: Source,
        now: SystemTime,
        grace: Duration,
    ) -> Option<Answer> {
        let (age, ttl) = (entry.life.age(now)?, self.ttl.min(entry.life.ttl));
        let usable = age < ttl.saturating_add(grace) && !self.context.refresh;
        usable.then(|| Answer { entry, source, stale: age >= ttl })
    }

    /// An answer from memory, or the stale one that `flight` found in the backend.
    pub(crate) fn at_hand(&self, flight: &Flight, grace: Duration) -> Option<Answer> {
        let now = self.core.clock.now();
        let remembered = self.core.recall(self.key.borrowed(), now);
        remembered.and_then(|entry| self.judge(entry, Source::Memory, now, grace)).or_else(|| {
            let offered = flight.offered().filter(|entry| !entry.ticket.is_revoked())?;
            self.judge(offered, Source::Shared, now, grace)
        })
    }

    /// Looks once more, then in the backend, where it waits for `limit` at most, and then runs.
    async fn lead(
        self,
        mut lead: Lead,
        cause: Option<Cause>,
        budget: Budget,
        limit: Duration,
    ) -> Step {
        // Another flight may have landed between the lookup and the start of this one.
        let consulted = match (self.at_hand(&lead.flight, Duration::ZERO), self.shared()) {
            (Some(answer), _) => Consulted::Answer(answer),
            (None, Some(shared)) => Box::pin(shared.consult(&self, &lead, budget, limit)).await,
            (None, None) => Consulted::Run(None, None),
        };
        let (lease, found) = match consulted {
            Consulted::Run(lease, found) => (lease, found),
            Consulted::Answer(answer) => {
                lead.land(if answer.stale {
                    Landing::Cancelled
                } else {
                    Landing::Answered(answer.entry.clone())
                });
                return Step::Answer(answer.deliver(&self.context, &self.core.clock));
            }
        };
        if found == Some(Cause::NothingShared) {
            // Our waiters sat through that failed run too, and must not sit through another.
            let stale = self.at_hand(&lead.flight, self.policy.stale_if_error);
            std::mem::replace(&mut lead, self.core.flights.solo(self.flight()))
                .land(Landing::Failed);
            if let Some(answer) = stale {
                return Step::Answer(answer.deliver(&self.context, &self.core.clock));
            }
        }
        let cause = cause.or(found).unwrap_or_else(|| {
            match self.core.departures.explain(&lead.flight.ticket, self.core.clock.now()) {
                cause @ Cause::NotStorable(_) => cause,
                _ if self.at_hand(&lead.flight, Duration::MAX).is_some() => Cause::Expired,
                cause => cause,
            }
        });
        Step::Run(Run::leading(self, lead, lease, cause))
    }

    async fn follow(&self, flight: &Arc<Flight>, patience: &mut Patience) -> Wait {
        let Some(mut waiter) = Waiter::new(flight, self.context.inside.as_ref()) else {
            return Wait::RunAlone(Cause::Reentered);
        };
        let landing = loop {
            if let Some(answer) = self.at_hand(flight, self.policy.stale_while_revalidate) {
                return Wait::Answered(answer);
            }
            let left = self.time_left(patience);
            match within(left.min(STALL), waiter.news()).await {
                Some(News::Landed(landing)) => break landing,
                // This caller's haste says nothing of the run, which others may still join.
                None if left <= STALL && self.max_wait < self.core.max_wait => {
                    return Wait::RunAlone(Cause::WaitedTooLong);
                }
                None if left <= STALL || flight.pulse.is_stalled() => {
                    // The run may never end, and must not hold up every later caller in turn.
                    self.core.flights.unlist(flight);
                    patience.took_over = true;
                    return if left <= STALL {
                        Wait::RunAlone(Cause::WaitedTooLong)
                    } else {
                        Wait::JoinAgain
                    };
                }
                Some(News::Offered) | None => {}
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
                Wait::Answered(Answer { entry, source: Source::Joined, stale: false })
            }
            Landing::Failed => self
                .at_hand(flight, self.policy.stale_if_error)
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
