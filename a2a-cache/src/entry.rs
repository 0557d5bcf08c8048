//! One answer, as the process holds it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::backend::memory::Residency;
use crate::clock::unix_millis;
use crate::key::Key;
use crate::stats::Agent;
use crate::ticket::Ticket;
use crate::value::{Held, Stored};
use crate::weight::allocation;

/// What the tables and allocations around an entry take, apart from its key, tags and value.
const OVERHEAD: usize = 768;
/// The same for each tag.
const TAG_OVERHEAD: usize = 96;

pub(crate) struct Entry {
    pub key: Arc<Key>,
    pub value: Box<dyn Stored>,
    pub life: Life,
    /// The times of `life` in [`unix_millis`], which hits compare faster.
    born: u64,
    pub arrived: u64,
    pub agent: Arc<Agent>,
    pub ticket: Arc<Ticket>,
    /// The memory that the entry occupies, with everything that exists for its sake.
    pub weight: usize,
    pub residency: Residency,
}

/// When an answer was made, what it cost, and how long it lasts.
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub born: SystemTime,
    /// When this process got it.
    pub arrived: SystemTime,
    /// How long the handler ran.
    pub cost: Duration,
    pub ttl: Duration,
    /// How long past `ttl` the answer may still be served as a stale one.
    pub grace: Duration,
}

impl Life {
    /// `None` if the clock was set back, so that the age is unknown.
    #[inline]
    pub(crate) fn age(&self, now: SystemTime) -> Option<Duration> {
        now.duration_since(self.born).ok()
    }

    pub(crate) fn is_over(&self, now: SystemTime) -> bool {
        self.age(now).is_some_and(|age| age >= self.ttl.saturating_add(self.grace))
    }
}

impl Entry {
    pub(crate) fn new(held: Held, life: Life, agent: Arc<Agent>, ticket: Arc<Ticket>) -> Self {
        let key = ticket.key.clone();
        let tags = ticket.tags.iter().map(|tag| TAG_OVERHEAD + allocation(tag.len()));
        let weight = OVERHEAD
            + allocation(key.borrowed().bytes.len())
            + allocation(key.borrowed().witness.map_or(0, <[u8]>::len))
            + allocation(key.name.agent().len())
            + tags.sum::<usize>()
            + held.weight;
        Self {
            key,
            value: held.value,
            life,
            born: unix_millis(life.born),
            arrived: unix_millis(life.arrived),
            agent,
            ticket,
            weight,
            residency: Residency::default(),
        }
    }

    /// Whether it is within its own TTL and `ttl` at `time`, in [`unix_millis`].
    #[inline]
    pub(crate) fn is_fresh(&self, ttl: Duration, time: u64) -> bool {
        time.checked_sub(self.born)
            .is_some_and(|age| Duration::from_millis(age) < ttl.min(self.life.ttl))
    }
}
