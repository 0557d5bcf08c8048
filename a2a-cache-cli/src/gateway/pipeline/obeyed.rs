//! The tasks whose markers have been obeyed, so that polling or listing an old write drops nothing again.

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use a2a_cache::command::util::Unpoison;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::marker::{Marker, ReadMarker};
use a2a_cache::exchange::recording::event;
use hashlink::LruCache;

const MAX_TASKS: usize = 100_000;

pub(crate) struct Obeyed {
    hasher: std::hash::RandomState,
    digests: Mutex<LruCache<u64, ()>>,
    agent_may_write: AtomicBool,
}

impl Default for Obeyed {
    fn default() -> Self {
        Self {
            hasher: std::hash::RandomState::new(),
            digests: Mutex::new(LruCache::new(MAX_TASKS)),
            agent_may_write: AtomicBool::new(false),
        }
    }
}

impl Obeyed {
    /// Whether the agent has tagged an answer or named a write. A run of such an agent whose end is not seen may have written.
    pub(crate) fn agent_may_write(&self) -> bool {
        self.agent_may_write.load(Relaxed)
    }

    pub(crate) fn markers_in(&self, result: &mut Json) -> Vec<ReadMarker> {
        let all = Marker::all_in_json(result);
        if all.iter().flatten().any(|it| !it.tags.is_empty() || it.forbids_storing()) {
            self.agent_may_write.store(true, Relaxed);
        }
        all
    }

    /// Of all that a task holds, with or without its wrapper.
    pub(crate) fn digest(&self, caller: Option<&str>, result: &mut Json) -> u64 {
        self.hasher.hash_one((caller, event::open(result).map(|(_, task)| task.to_string())))
    }

    pub(crate) fn has(&self, digest: u64) -> bool {
        self.digests.lock().unpoison().get(&digest).is_some()
    }

    pub(crate) fn add(&self, digests: Vec<u64>) {
        self.digests.lock().unpoison().extend(digests.into_iter().map(|digest| (digest, ())));
    }
}
