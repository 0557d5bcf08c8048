//! Notices the retries that a dry run sees, where nothing keeps them from running again.

use std::hash::BuildHasher;
use std::sync::{Mutex, Once};

use a2a_cache::command::util::Unpoison;
use foldhash::quality::RandomState;
use hashlink::LruCache;

use super::record::SendId;

const MAX_SENDS: usize = 100_000;

pub(crate) struct Repeats {
    hasher: RandomState,
    seen: Mutex<LruCache<u64, ()>>,
}

impl Default for Repeats {
    fn default() -> Self {
        Self { hasher: RandomState::default(), seen: Mutex::new(LruCache::new(MAX_SENDS)) }
    }
}

impl Repeats {
    /// Returns whether it is a retry.
    pub(crate) fn note(&self, id: &SendId) -> bool {
        static WARNING: Once = Once::new();
        let is_retry =
            self.seen.lock().unpoison().insert(self.hasher.hash_one(&id.key), ()).is_some();
        if is_retry {
            metrics::counter!("a2a_cache_gateway_repeated_sends_total").increment(1);
            WARNING.call_once(|| {
                tracing::warn!("a caller sent the same message again, and it went to the agent again; add --safe-retries to run each send once");
            });
        }
        is_retry
    }
}
