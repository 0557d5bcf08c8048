//! What a dry run counts for its report.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard};

use a2a_cache::command::util::Unpoison;
use a2a_cache::exchange::varying::Varied;
use foldhash::quality::RandomState;
use hashlink::LruCache;
use serde::Serialize;

use super::sample::{Cost, Sample};
use crate::gateway::auth::incoming::Incoming;

const MAX_CONTEXTS: usize = 250_000;
/// Callers and the agent choose the names in them.
const MAX_OBSTACLES: usize = 32;
const MAX_UNITS: usize = 16;

#[derive(Clone, Default, Serialize)]
pub(crate) struct Counts {
    pub first_turns: Turns,
    pub later_turns: Turns,
    /// They are not among the turns.
    pub retries: u64,
    pub writes: u64,
    #[serde(skip)]
    pub obstacles: BTreeMap<Obstacle, Gain>,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Turns {
    pub sends: u64,
    pub would_hit: Gain,
    /// Those that would have hit but for an [`Obstacle`].
    pub near_misses: Gain,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Gain {
    pub hits: u64,
    /// Those whose own answer was not the one that they would have got.
    pub differed: u64,
    pub seconds: f64,
    pub spent: BTreeMap<String, f64>,
}

/// What kept a send from hitting, though a recent one had asked the same.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Obstacle {
    pub parts: Vec<Varied>,
    /// The flag without which the headers of the reply forbid storing it.
    pub reply_flag: Option<String>,
}

pub(crate) struct Findings {
    hasher: RandomState,
    contexts: Mutex<LruCache<u64, ()>>,
    counts: Mutex<Counts>,
}

impl Default for Findings {
    fn default() -> Self {
        let (hasher, counts) = Default::default();
        Self { hasher, contexts: Mutex::new(LruCache::new(MAX_CONTEXTS)), counts }
    }
}

impl Gain {
    fn add(&mut self, cost: &Cost, has_differed: bool) {
        self.hits += 1;
        self.differed += u64::from(has_differed);
        self.seconds += cost.time.as_secs_f64();
        for (unit, amount) in &cost.spent {
            if self.spent.len() < MAX_UNITS || self.spent.contains_key(unit) {
                *self.spent.entry(unit.clone()).or_default() += amount;
            }
        }
    }
}

impl Counts {
    fn turns(&mut self, are_later: bool) -> &mut Turns {
        if are_later { &mut self.later_turns } else { &mut self.first_turns }
    }
}

impl Findings {
    pub(crate) fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unpoison()
    }

    /// Returns whether `context` had been seen before.
    pub(crate) fn see(&self, context: &str) -> bool {
        self.contexts.lock().unpoison().insert(self.hasher.hash_one(context), ()).is_some()
    }

    pub(crate) fn note_request(&self, incoming: &mut Incoming) {
        let a2a = &incoming.a2a;
        if incoming.is_retry {
            self.counts().retries += 1;
        } else if a2a.send().is_some() {
            incoming.is_later_turn =
                a2a.context_id().is_some_and(|id| self.see(id)) || a2a.task_id().is_some();
            self.counts().turns(incoming.is_later_turn).sends += 1;
        }
    }

    pub(crate) fn note_write(&self) {
        self.counts().writes += 1;
    }

    /// `nearest` is the most similar recent run, with the parts in which it differs.
    pub(crate) fn note_run(
        &self,
        is_later_turn: bool,
        run: &Sample,
        nearest: Option<(Vec<Varied>, Sample)>,
        reply_flag: Option<&String>,
        cost: &Cost,
    ) {
        let counts = &mut *self.counts();
        let has_differed = nearest.as_ref().is_some_and(|(_, other)| run.differs_from(other));
        if cost.would_hit {
            return counts.turns(is_later_turn).would_hit.add(cost, has_differed);
        }
        let Some((parts, _)) =
            nearest.filter(|(parts, _)| !parts.is_empty() || reply_flag.is_some())
        else {
            return;
        };
        let obstacle = Obstacle { parts, reply_flag: reply_flag.cloned() };
        if counts.obstacles.len() < MAX_OBSTACLES || counts.obstacles.contains_key(&obstacle) {
            counts.obstacles.entry(obstacle).or_default().add(cost, has_differed);
            counts.turns(is_later_turn).near_misses.add(cost, has_differed);
        }
    }
}
