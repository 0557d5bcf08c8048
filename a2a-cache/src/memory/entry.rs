//! One answer, as the process holds it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use super::InvalidationToken;
use crate::key::Key;
use crate::policy::{Spending, Unit};
use crate::stats::{AgentCounters, Columns};
use crate::util::clock::unix_millis;
use crate::util::sync::Unpoison;
use crate::value::{ErasedValue, WeighedValue, allocation};

/// Hits stop counting here until they are collected, so a hot entry is only read.
const MAX_HITS: u8 = 15;

/// What the tables and allocations around an entry take, apart from its key, tags and value.
const OVERHEAD: usize = 928;
/// The same for each tag.
const TAG_OVERHEAD: usize = 96;

pub(crate) struct Entry {
    pub key: Arc<Key>,
    pub value: Box<dyn ErasedValue>,
    pub freshness: Freshness,
    /// The times of `freshness` in [`unix_millis`], which hits compare faster.
    created_ms: u64,
    pub received_ms: u64,
    pub agent: Arc<AgentCounters>,
    /// What its run reported spending, if anything.
    price: Option<Box<Price>>,
    pub token: Arc<InvalidationToken>,
    /// The memory that the entry occupies, with everything that exists for its sake.
    pub(super) weight: usize,
    pub(super) eviction: EvictionState,
}

struct Price {
    spending: Spending,
    columns: Columns,
}

/// When an answer was made, what it cost, and how long it lasts.
#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    pub created: SystemTime,
    /// When this process got it.
    pub received: SystemTime,
    /// How long the handler ran.
    pub cost: Duration,
    pub ttl: Duration,
    /// Whether the run chose `ttl` itself, so that a reader's shorter TTL does not apply.
    pub ttl_is_own: bool,
    /// How long past `ttl` the answer may still be served as a stale one.
    pub grace: Duration,
}

/// How old an answer a call accepts.
#[derive(Clone, Copy)]
pub(crate) struct MaxAge {
    /// The handler's TTL. It applies unless the answer's run chose its own.
    pub ttl: Duration,
    /// What the caller asked for. It always applies.
    pub limit: Duration,
}

impl MaxAge {
    #[inline]
    pub(crate) fn for_ttl(ttl: Duration) -> Self {
        Self { ttl, limit: Duration::MAX }
    }
}

impl Freshness {
    /// `None` if the clock was set back, so that the age is unknown.
    #[inline]
    pub(crate) fn age(&self, now: SystemTime) -> Option<Duration> {
        now.duration_since(self.created).ok()
    }

    /// How long the answer is fresh for a call.
    #[inline]
    pub(crate) fn ttl_for(&self, max_age: MaxAge) -> Duration {
        let ttl = if self.ttl_is_own { self.ttl } else { self.ttl.min(max_age.ttl) };
        ttl.min(max_age.limit)
    }

    /// Whether it is in the last `ahead` of its TTL, and in the second half.
    pub(crate) fn is_due(&self, max_age: MaxAge, ahead: Duration, now: SystemTime) -> bool {
        let ttl = self.ttl_for(max_age);
        self.age(now).is_some_and(|age| age >= ttl.saturating_sub(ahead.min(ttl / 2)))
    }

    /// When it stops being fresh for a call with that TTL. `None` for never.
    pub(crate) fn expires(&self, ttl: Duration) -> Option<SystemTime> {
        self.created.checked_add(self.ttl_for(MaxAge::for_ttl(ttl)))
    }

    /// Whether it is too old to be served even as a stale answer.
    pub(crate) fn is_over(&self, now: SystemTime) -> bool {
        self.age(now).is_some_and(|age| age >= self.ttl.saturating_add(self.grace))
    }
}

impl Entry {
    pub(crate) fn new(
        value: WeighedValue,
        freshness: Freshness,
        spending: Spending,
        agent: Arc<AgentCounters>,
        token: Arc<InvalidationToken>,
    ) -> Self {
        let key = token.key.clone();
        let tags = token.tags.iter().map(|tag| TAG_OVERHEAD + allocation(tag.len()));
        let units = spending.iter().len();
        let price_weight = [
            size_of::<Price>(),
            units * size_of::<(Unit, f64)>(),
            units * size_of::<(usize, f64)>(),
        ];
        let price =
            (units > 0).then(|| Box::new(Price { columns: agent.columns(&spending), spending }));
        let weight = OVERHEAD
            + price.as_ref().map_or(0, |_| price_weight.map(allocation).iter().sum())
            + key.allocations().map(allocation).iter().sum::<usize>()
            + tags.sum::<usize>()
            + value.weight;
        Self {
            key,
            value: value.value,
            freshness,
            created_ms: unix_millis(freshness.created),
            received_ms: unix_millis(freshness.received),
            agent,
            price,
            token,
            weight,
            eviction: EvictionState::default(),
        }
    }

    /// What its run reported spending, with the cached calls that the run made.
    #[inline]
    pub(crate) fn spending(&self) -> &Spending {
        const NOTHING: &Spending = &Spending::NONE;
        self.price.as_ref().map_or(NOTHING, |price| &price.spending)
    }

    /// Counts its spending as saved once.
    #[inline]
    pub(crate) fn count_saved(&self) {
        if let Some(price) = &self.price {
            self.agent.count_saved(&price.columns);
        }
    }

    /// Whether it is fresh for a call at `time`, in [`unix_millis`].
    #[inline]
    pub(crate) fn is_fresh(&self, max_age: MaxAge, time: u64) -> bool {
        time.checked_sub(self.created_ms)
            .is_some_and(|age| Duration::from_millis(age) < self.freshness.ttl_for(max_age))
    }
}

/// What eviction knows of an entry.
#[derive(Default)]
pub(super) struct EvictionState {
    pub hits: AtomicU8,
    /// Only touched through [`Queues`], so its lock is never contended.
    pub rank: Mutex<Rank>,
}

impl EvictionState {
    /// Hits at the same moment may count as one.
    #[inline]
    pub(super) fn count_hit(&self) {
        let hits = self.hits.load(Relaxed);
        if hits < MAX_HITS {
            self.hits.store(hits + 1, Relaxed);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Rank {
    pub serial: u64,
    pub cost_per_byte: f64,
    pub demand: f64,
    /// An index into [`Queues::units`].
    pub unit: usize,
    /// The hits that the backend has not been told of.
    pub unreported: u32,
    pub is_proven: bool,
    pub is_recent: bool,
}

impl Rank {
    pub(super) fn of(entry: &Entry) -> Self {
        *entry.eviction.rank.lock().unpoison()
    }

    pub(super) fn worth(self) -> f64 {
        self.cost_per_byte + self.demand
    }

    #[expect(clippy::cast_possible_truncation, reason = "only the order matters")]
    pub(super) fn place(self) -> (i64, u64) {
        ((self.worth() * 1e6) as i64, self.serial)
    }
}
