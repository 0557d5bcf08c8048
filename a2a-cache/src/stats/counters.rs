//! The live counters behind [`Stats`].

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::amounts::{Columns, Sums, Units};
use super::stripes::Stripes;
use super::{AgentStats, Meter, Series, Stats};
use crate::policy::{InvalidSpending, NotStorable, Spending};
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
    WouldHit,
    WouldDiffer,
    WouldSaveMicros,
    Evictions,
    Abandoned,
    SavedMicros,
}

const COUNTERS: usize = Counter::SavedMicros as usize + 1;

type NewMeter = fn(Series, &[(&'static str, &str)]) -> Meter;

/// An agent's series.
struct Meters {
    /// In the order of [`Counter`].
    counters: [Meter; COUNTERS],
    errors: Meter,
    unshared: Meter,
    handler: Meter,
}

impl Meters {
    fn new(agent: &str, new: NewMeter) -> Self {
        let meter = |series| new(series, &[("agent", agent)]);
        let calls = |outcome| new(Series::CALLS, &[("agent", agent), ("outcome", outcome)]);
        Self {
            counters: [
                calls("memory_hit"),
                calls("shared_hit"),
                calls("joined"),
                calls("stale"),
                calls("miss"),
                calls("bypass"),
                calls("would_hit"),
                meter(Series::WOULD_DIFFER),
                meter(Series::WOULD_SAVE_TIME),
                meter(Series::EVICTIONS),
                meter(Series::ABANDONED),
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
    counters: Stripes<COUNTERS>,
    meters: Meters,
    spent: Sums,
    saved: Sums,
    would_save: Sums,
    /// How many amounts have been ignored.
    ignored: AtomicU64,
    errors: AtomicU64,
    unshared: AtomicU64,
    /// A bit for each [`NotStorable`] that has been warned of.
    precautions: AtomicU64,
    entries: AtomicU64,
    bytes: AtomicU64,
}

impl AgentCounters {
    /// Counters that no statistic or metric shows, for what is stored but is not a call's answer.
    #[cfg(feature = "__command")]
    pub(crate) fn unlisted(name: &str) -> Arc<Self> {
        Arc::new(Self::new(name, &Arc::default(), |_, _| Meter::default()))
    }

    fn new(name: &str, units: &Arc<Units>, new_meter: NewMeter) -> Self {
        let (ignored, errors, unshared, precautions, entries, bytes) = Default::default();
        Self {
            name: name.to_owned(),
            counters: Stripes::new(),
            meters: Meters::new(name, new_meter),
            spent: Sums::new(units, Series::AMOUNT_SPENT, name),
            saved: Sums::new(units, Series::AMOUNT_SAVED, name),
            would_save: Sums::new(units, Series::WOULD_SAVE, name),
            ignored,
            errors,
            unshared,
            precautions,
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

    /// Returns whether the manager keeps count of its units.
    pub(crate) fn count_spent(&self, spending: &Spending) -> bool {
        let (columns, outcome) = self.spent.columns(spending);
        self.spent.add(&columns);
        outcome.inspect_err(|why| self.record_ignored(*why)).is_ok()
    }

    /// Prepares `spending` for [`count_saved`](Self::count_saved).
    pub(crate) fn columns(&self, spending: &Spending) -> Columns {
        self.saved.columns(spending).0
    }

    #[inline]
    pub(crate) fn count_saved(&self, spending: &Columns) {
        self.saved.add(spending);
    }

    /// Counts a call that, but for the dry run, would have been spared this spending and time.
    pub(crate) fn count_would_hit(&self, spending: &Spending, time: Duration) {
        self.count(Counter::WouldHit);
        self.add(Counter::WouldSaveMicros, u64::try_from(time.as_micros()).unwrap_or(u64::MAX));
        self.would_save.add(&self.columns(spending));
    }

    pub(crate) fn record_ignored(&self, why: InvalidSpending) {
        self.log(&self.ignored, "an amount given to `spent` was ignored", &why);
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

    /// Counts an error, and warns of each new reason, up to a few.
    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) fn record_error_once(&self, what: &str, reason: &dyn Display) {
        static WARNED: std::sync::Mutex<Vec<String>> = std::sync::Mutex::new(Vec::new());
        self.meters.errors.add(1);
        self.errors.fetch_add(1, Relaxed);
        let (mut warned, reason) = (WARNED.lock().unpoison(), reason.to_string());
        if warned.len() < 32 && !warned.contains(&reason) {
            tracing::warn!(agent = self.name, %reason, "{what}");
            warned.push(reason);
        }
    }

    /// Says why an agent's answer is not stored, once for each reason.
    pub(crate) fn record_precaution(&self, reason: NotStorable) {
        let (agent, bit) = (&self.name, 1 << reason as u32);
        if self.precautions.fetch_or(bit, Relaxed) & bit == 0 {
            tracing::warn!(agent, %reason, "an answer was not stored");
        } else {
            tracing::debug!(agent, %reason, "an answer was not stored");
        }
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

    pub(crate) fn snapshot(&self) -> AgentStats {
        let sum = |counter: Counter| self.counters.sum(counter as usize);
        AgentStats {
            memory_hits: sum(Counter::MemoryHits),
            shared_hits: sum(Counter::SharedHits),
            joined: sum(Counter::Joined),
            stale: sum(Counter::Stale),
            misses: sum(Counter::Misses),
            bypassed: sum(Counter::Bypassed),
            would_hit: sum(Counter::WouldHit),
            would_differ: sum(Counter::WouldDiffer),
            would_save_time: Duration::from_micros(sum(Counter::WouldSaveMicros)),
            errors: self.errors.load(Relaxed),
            unshared: self.unshared.load(Relaxed),
            evictions: sum(Counter::Evictions),
            abandoned: sum(Counter::Abandoned),
            entries: self.entries.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
            time_saved: Duration::from_micros(sum(Counter::SavedMicros)),
            spent: self.spent.snapshot(),
            saved: self.saved.snapshot(),
            would_save: self.would_save.snapshot(),
        }
    }
}

#[derive(Default)]
pub(crate) struct AgentTable {
    agents: RwLock<BTreeMap<String, Arc<AgentCounters>>>,
    units: Arc<Units>,
}

impl AgentTable {
    pub(crate) fn get(&self, name: &str) -> Arc<AgentCounters> {
        if let Some(agent) = self.agents.read().unpoison().get(name) {
            return agent.clone();
        }
        let mut agents = self.agents.write().unpoison();
        let name =
            if agents.len() < MAX_AGENTS || agents.contains_key(name) { name } else { OTHERS };
        agents
            .entry(name.to_owned())
            .or_insert_with(|| Arc::new(AgentCounters::new(name, &self.units, Meter::new)))
            .clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.agents.read().unpoison().is_empty()
    }

    pub(crate) fn snapshot(&self) -> Stats {
        let agents = self.agents.read().unpoison();
        Stats {
            agents: agents.iter().map(|(name, agent)| (name.clone(), agent.snapshot())).collect(),
        }
    }
}
