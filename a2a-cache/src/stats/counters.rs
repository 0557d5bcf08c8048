//! The live counters behind [`Stats`].

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::stripes::Stripes;
use super::{AgentStats, Meter, Series, Stats};
use crate::key::Lookalikes;
use crate::util::sync::{RwLock, Unpoison};

/// Agents beyond this many are counted together, under [`OTHERS`].
const MAX_AGENTS: usize = 1024;
const OTHERS: &str = "(others)";

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    MemoryHits,
    SharedHits,
    Joined,
    Stale,
    Misses,
    Bypassed,
    Evictions,
    SavedMicros,
}

const COUNTERS: usize = Counter::SavedMicros as usize + 1;

/// An agent's series.
struct Meters {
    /// In the order of [`Counter`].
    counters: [Meter; COUNTERS],
    errors: Meter,
    unshared: Meter,
    handler: Meter,
}

impl Meters {
    fn new(agent: &str) -> Self {
        let meter = |series| Meter::new(series, &[("agent", agent)]);
        let calls = |outcome| Meter::new(Series::CALLS, &[("agent", agent), ("outcome", outcome)]);
        Self {
            counters: [
                calls("memory_hit"),
                calls("shared_hit"),
                calls("joined"),
                calls("stale"),
                calls("miss"),
                calls("bypass"),
                meter(Series::EVICTIONS),
                meter(Series::SAVED),
            ],
            errors: meter(Series::ERRORS),
            unshared: meter(Series::UNSHARED),
            handler: meter(Series::HANDLER),
        }
    }
}

pub(crate) struct AgentCounters {
    name: String,
    pub lookalikes: Lookalikes,
    counters: Stripes<COUNTERS>,
    meters: Meters,
    errors: AtomicU64,
    unshared: AtomicU64,
    entries: AtomicU64,
    bytes: AtomicU64,
}

impl AgentCounters {
    fn new(name: &str) -> Self {
        let (errors, unshared, entries, bytes) = Default::default();
        Self {
            name: name.to_owned(),
            lookalikes: Lookalikes::default(),
            counters: Stripes::new(),
            meters: Meters::new(name),
            errors,
            unshared,
            entries,
            bytes,
        }
    }

    #[inline]
    fn add(&self, counter: Counter, amount: u64) {
        self.counters.add(counter as usize, amount);
        self.meters.counters[counter as usize].add(amount);
    }

    #[inline]
    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn time_run(&self, took: Duration) {
        self.meters.handler.time(took);
    }

    /// Counts a call that was spared a run of length `saved`.
    #[inline]
    pub(crate) fn count_saving(&self, counter: Counter, saved: Duration) {
        self.count(counter);
        self.count_saved_time(saved);
    }

    #[inline]
    pub(crate) fn count_saved_time(&self, saved: Duration) {
        self.add(Counter::SavedMicros, u64::try_from(saved.as_micros()).unwrap_or(u64::MAX));
    }

    /// Counts and logs an error.
    pub(crate) fn record_error(&self, what: &str, reason: &dyn Display) {
        self.meters.errors.add(1);
        self.log(&self.errors, what, reason);
    }

    /// Counts and logs an answer that is kept out of the shared tier.
    pub(crate) fn record_unshared(&self, reason: impl Display) {
        self.meters.unshared.add(1);
        self.log(&self.unshared, "a result stays in this process", &reason);
    }

    /// Warns of the 1st, 10th, 100th… so that a busy agent can't flood a log.
    fn log(&self, counter: &AtomicU64, what: &str, reason: &dyn Display) {
        let (agent, count) = (&self.name, counter.fetch_add(1, Relaxed) + 1);
        if count == 10_u64.pow(count.ilog10()) {
            tracing::warn!(agent, %reason, count, "{what}");
        } else {
            tracing::debug!(agent, %reason, count, "{what}");
        }
    }

    pub(crate) fn hold(&self, weight: usize) {
        self.entries.fetch_add(1, Relaxed);
        self.bytes.fetch_add(weight as u64, Relaxed);
    }

    pub(crate) fn release(&self, weight: usize) {
        self.entries.fetch_sub(1, Relaxed);
        self.bytes.fetch_sub(weight as u64, Relaxed);
    }

    fn snapshot(&self) -> AgentStats {
        let sum = |counter: Counter| self.counters.sum(counter as usize);
        AgentStats {
            memory_hits: sum(Counter::MemoryHits),
            shared_hits: sum(Counter::SharedHits),
            joined: sum(Counter::Joined),
            stale: sum(Counter::Stale),
            misses: sum(Counter::Misses),
            bypassed: sum(Counter::Bypassed),
            errors: self.errors.load(Relaxed),
            unshared: self.unshared.load(Relaxed),
            evictions: sum(Counter::Evictions),
            entries: self.entries.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
            time_saved: Duration::from_micros(sum(Counter::SavedMicros)),
        }
    }
}

#[derive(Default)]
pub(crate) struct AgentTable(RwLock<BTreeMap<String, Arc<AgentCounters>>>);

impl AgentTable {
    pub(crate) fn get(&self, name: &str) -> Arc<AgentCounters> {
        if let Some(agent) = self.0.read().unpoison().get(name) {
            return agent.clone();
        }
        let mut agents = self.0.write().unpoison();
        let name =
            if agents.len() < MAX_AGENTS || agents.contains_key(name) { name } else { OTHERS };
        agents.entry(name.to_owned()).or_insert_with(|| Arc::new(AgentCounters::new(name))).clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.read().unpoison().is_empty()
    }

    pub(crate) fn snapshot(&self) -> Stats {
        let agents = self.0.read().unpoison();
        Stats {
            agents: agents.iter().map(|(name, agent)| (name.clone(), agent.snapshot())).collect(),
        }
    }
}
