//! The live counters behind [`Stats`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use super::{AgentStats, Stats};
use crate::key::Refusal;
use crate::sync::{Padded, RwLock, Unpoison};

/// Agents beyond this many are counted together, under [`OTHERS`].
const MAX_AGENTS: usize = 1024;
const OTHERS: &str = "(others)";
/// Threads spread their counting over this many copies, so that hits don't contend.
const STRIPES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    MemoryHits,
    Joined,
    Stale,
    Misses,
    Evictions,
    SavedMicros,
}

/// What kept a call from being cached.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Subject {
    Key,
    Result,
}

pub(crate) struct Agent {
    name: String,
    stripes: [Padded<[AtomicU64; Counter::SavedMicros as usize + 1]>; STRIPES],
    errors: AtomicU64,
    entries: AtomicU64,
    bytes: AtomicU64,
}

#[inline]
fn stripe() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed));
    STRIPE.with(|stripe| stripe % STRIPES)
}

impl Agent {
    fn new(name: &str) -> Self {
        let (stripes, errors, entries, bytes) = Default::default();
        Self { name: name.to_owned(), stripes, errors, entries, bytes }
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.stripes[stripe()].0[counter as usize].fetch_add(1, Relaxed);
    }

    /// Counts a call that was spared a run of length `saved`.
    #[inline]
    pub(crate) fn count_saving(&self, counter: Counter, saved: Duration) {
        let counters = &self.stripes[stripe()].0;
        let micros =
            saved.as_secs().saturating_mul(1_000_000).saturating_add(saved.subsec_micros().into());
        counters[counter as usize].fetch_add(1, Relaxed);
        counters[Counter::SavedMicros as usize].fetch_add(micros, Relaxed);
    }

    /// Counts an error, and warns of the 1st, 2nd, 4th, 8th… so that a busy agent can't flood a log.
    pub(crate) fn refuse(&self, subject: Subject, reason: Refusal) {
        let (agent, errors) = (&self.name, self.errors.fetch_add(1, Relaxed) + 1);
        if errors.is_power_of_two() {
            tracing::warn!(agent, ?subject, %reason, errors, "not cached");
        } else {
            tracing::debug!(agent, ?subject, %reason, errors, "not cached");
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
        let sum = |counter: Counter| {
            let counts = self.stripes.iter().map(|stripe| stripe.0[counter as usize].load(Relaxed));
            counts.fold(0, u64::saturating_add)
        };
        AgentStats {
            memory_hits: sum(Counter::MemoryHits),
            joined: sum(Counter::Joined),
            stale: sum(Counter::Stale),
            misses: sum(Counter::Misses),
            errors: self.errors.load(Relaxed),
            evictions: sum(Counter::Evictions),
            entries: self.entries.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
            time_saved: Duration::from_micros(sum(Counter::SavedMicros)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Agents(RwLock<BTreeMap<String, Arc<Agent>>>);

impl Agents {
    pub(crate) fn get(&self, name: &str) -> Arc<Agent> {
        if let Some(agent) = self.0.read().unpoison().get(name) {
            return agent.clone();
        }
        let mut agents = self.0.write().unpoison();
        let name =
            if agents.len() < MAX_AGENTS || agents.contains_key(name) { name } else { OTHERS };
        agents.entry(name.to_owned()).or_insert_with(|| Arc::new(Agent::new(name))).clone()
    }

    pub(crate) fn snapshot(&self) -> Stats {
        let agents = self.0.read().unpoison();
        Stats {
            agents: agents.iter().map(|(name, agent)| (name.clone(), agent.snapshot())).collect(),
        }
    }
}
