//! An answer on its way to a caller who did not compute it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::flight::CallFlight;
use super::{Call, Components, Context};
use crate::memory::Entry;
use crate::stats::{Counter, Report, Source};
use crate::value::ErasedValue;

pub(super) struct Answer {
    pub entry: Arc<Entry>,
    pub source: Source,
    pub stale: bool,
    /// The TTL of the call that gets it.
    pub ttl: Duration,
}

impl Answer {
    /// Counts the hit, and [reports](Self::report) it.
    #[inline]
    pub(super) fn deliver(&self, context: &Context, cache: &Components) {
        let counter = match self.source {
            _ if self.stale => Counter::Stale,
            Source::Joined => Counter::Joined,
            Source::Shared => Counter::SharedHits,
            _ => Counter::MemoryHits,
        };
        self.entry.agent.count_saving(counter, self.entry.freshness.cost);
        self.entry.count_saved();
        context.run.add_cost(self.entry.spending());
        self.report(context, cache);
    }

    /// Tells the log, the call's observers and the enclosing run of the answer.
    #[inline]
    pub(super) fn report(&self, context: &Context, cache: &Components) {
        let &Self { ref entry, source, stale, ttl } = self;
        let age = || entry.freshness.age(cache.local.clock.now()).unwrap_or_default();
        tracing::trace!(key = ?entry.key.name, ?source, age = ?age(), stale, "cache hit");
        context.report(|| Report {
            source,
            age: age(),
            stale,
            key: Some(entry.key.name.clone()),
            cause: None,
            differs_in: None,
        });
        if context.run.0.is_some() {
            context.run.build_on(entry, stale, ttl, cache);
        }
    }
}

/// An answer from the cache.
pub struct Hit<R> {
    pub(super) entry: Arc<Entry>,
    pub(super) rebuild: fn(&dyn ErasedValue) -> R,
}

impl<R> Clone for Hit<R> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), rebuild: self.rebuild }
    }
}

impl<R> Hit<R> {
    /// The handler's result, made from a clone of the stored value.
    #[inline]
    #[must_use]
    pub fn value(&self) -> R {
        (self.rebuild)(&*self.entry.value)
    }

    #[cfg(feature = "__command")]
    pub(crate) fn token(&self) -> &Arc<crate::memory::InvalidationToken> {
        &self.entry.token
    }

    /// How much longer it is fresh, if its handler's TTL is `usual`.
    #[cfg(feature = "__command")]
    pub(crate) fn time_left(&self, cache: &Components, usual: Duration) -> Option<Duration> {
        let ttl = self.entry.freshness.ttl_for(crate::memory::MaxAge::for_ttl(usual));
        (ttl != Duration::MAX).then(|| ttl.saturating_sub(self.age(cache)))
    }

    /// Hits on one entry in memory give the same pointer. No other entry gets it while it is held.
    #[cfg(feature = "__command")]
    pub(crate) fn identity(&self) -> std::sync::Weak<dyn Send + Sync> {
        Arc::<Entry>::downgrade(&self.entry)
    }

    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) fn age(&self, cache: &Components) -> Duration {
        self.entry.freshness.age(cache.local.clock.now()).unwrap_or_default()
    }
}

impl Call {
    /// `entry` as an answer, if it is no more than `grace` past its TTL.
    pub(super) fn accept(
        &self,
        entry: Arc<Entry>,
        source: Source,
        now: SystemTime,
        grace: Duration,
    ) -> Option<Answer> {
        let (age, ttl) = (entry.freshness.age(now)?, entry.freshness.ttl_for(self.times.max_age));
        let is_usable = age < ttl.saturating_add(grace) && !self.context.refresh;
        is_usable.then(|| Answer { entry, source, stale: age >= ttl, ttl: self.times.max_age.ttl })
    }

    /// Whether `refresh_ahead` asks for a run, though `entry` may be fresh.
    pub(super) fn is_due(&self, entry: &Entry) -> bool {
        let ahead =
            self.times.policy.refresh_ahead.filter(|_| self.cache.settings.mode.serves_by_ttl());
        ahead.is_some_and(|ahead| {
            entry.freshness.is_due(self.times.max_age, ahead, self.cache.local.clock.now())
        })
    }

    /// An answer from memory, or the stale one that the leader of `flight` found in the backend.
    pub(super) fn local_answer(&self, flight: &CallFlight, grace: Duration) -> Option<Answer> {
        let in_memory = self.cache.any_in_memory(self.key.borrowed());
        let now = self.cache.local.clock.now();
        in_memory.and_then(|entry| self.accept(entry, Source::Memory, now, grace)).or_else(|| {
            let stale = flight.work.stale_entry().filter(|entry| !entry.token.is_revoked())?;
            self.accept(stale, Source::Shared, now, grace)
        })
    }
}
