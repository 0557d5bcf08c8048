//! Counts the retries that a dry run sees, where nothing keeps them from running again.

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use a2a_cache::command::util::Unpoison;
use hashlink::LruCache;

use super::record::SendId;

const MAX_SENDS: usize = 100_000;
const ADVICE: &str = "add --safe-retries to run each send once";

pub(crate) struct Repeats {
    hasher: foldhash::quality::RandomState,
    seen: Mutex<LruCache<u64, ()>>,
    count: AtomicU64,
}

impl Default for Repeats {
    fn default() -> Self {
        let (hasher, count) = Default::default();
        Self { hasher, seen: Mutex::new(LruCache::new(MAX_SENDS)), count }
    }
}

impl Repeats {
    pub(crate) fn note(&self, id: &SendId) {
        if self.seen.lock().unpoison().insert(self.hasher.hash_one(&id.key), ()).is_some() {
            metrics::counter!("a2a_cache_gateway_repeated_sends_total").increment(1);
            if self.count.fetch_add(1, Relaxed) == 0 {
                tracing::warn!(
                    "a caller sent the same message again, and it went to the agent again; {ADVICE}"
                );
            }
        }
    }

    /// A line for the last statistics.
    pub(crate) fn summary(&self) -> Option<String> {
        let count = self.count.load(Relaxed);
        (count > 0).then(|| format!("Retries that went to the agent again: {count}; {ADVICE}."))
    }
}
