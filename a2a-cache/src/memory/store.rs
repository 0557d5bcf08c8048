//! The table of entries.
//!
//! Lookups go through sharded tables, while one budget covers all the shards, so that an entry may
//! be as large as the whole bound. `eviction` chooses the entries that make room.

use std::sync::Arc;
use std::time::SystemTime;

use super::eviction::Queues;
use super::{Entry, InvalidationToken};
use crate::key::KeyRef;
use crate::policy::CacheKey;
use crate::stats::Counter;
use crate::util::sync::{Mutex, Padded, RwLock, Unpoison};

const SHARDS: usize = 64;

/// Keeps answers in this process, within a bound on the memory that they occupy.
///
/// ```
/// # use a2a_cache::{CacheManager, InMemoryBackend};
/// let cache = CacheManager::builder().backend(InMemoryBackend::new().max_bytes(512 << 20)).build()?;
/// # Ok::<(), a2a_cache::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct InMemoryBackend {
    pub(crate) max_bytes: usize,
}

impl InMemoryBackend {
    /// A backend of 128 MiB.
    pub fn new() -> Self {
        Self { max_bytes: 128 << 20 }
    }

    /// Sets the bound, which covers values, keys, tags and bookkeeping.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }
}

impl Default for InMemoryBackend {
    fn default() -> Self {
        Self::new()
    }
}

/// The entry is larger than the whole bound.
pub(super) struct NoRoom;

type Shard = RwLock<foldhash::HashMap<u64, Arc<Entry>>>;

pub(super) struct Store {
    max_bytes: usize,
    shards: Box<[Padded<Shard>; SHARDS]>,
    /// Held for every change to a shard, and taken first. Hits never take it. Entries are dropped
    /// after it is released, since that runs the user's code.
    queues: Mutex<Queues>,
}

impl Store {
    pub(super) fn new(config: &InMemoryBackend) -> Self {
        let shards = Box::new(std::array::from_fn(|_| Padded::default()));
        let queues = Mutex::new(Queues::new(config.max_bytes));
        Self { max_bytes: config.max_bytes, shards, queues }
    }

    #[inline]
    fn shard(&self, hash: u64) -> &Shard {
        &self.shards[usize::from(hash.to_be_bytes()[0]) % SHARDS].0
    }

    /// The entry for `key`, fresh or not.
    #[inline]
    pub(super) fn get(&self, key: KeyRef<'_>) -> Option<Arc<Entry>> {
        let entry = self.shard(key.hash).read().unpoison().get(&key.hash)?.clone();
        if entry.key.borrowed() != key {
            return None;
        }
        entry.eviction.count_hit();
        Some(entry)
    }

    /// Stores `entry` in place of any other for its key, unless its token is revoked. Returns the
    /// entries that are out as a result.
    pub(super) fn insert(
        &self,
        entry: &Arc<Entry>,
        now: SystemTime,
    ) -> Result<Vec<Arc<Entry>>, NoRoom> {
        if entry.weight > self.max_bytes {
            return Err(NoRoom);
        }
        let mut gone = Vec::new();
        let mut queues = self.queues.lock().unpoison();
        // An invalidation revokes first and takes the lock second: it is seen here, or sees this.
        if entry.token.is_revoked() {
            return Ok(vec![entry.clone()]);
        }
        let hash = entry.key.hash;
        if let Some(replaced) = self.shard(hash).write().unpoison().insert(hash, entry.clone()) {
            queues.remove(&replaced);
            replaced.agent.release(replaced.weight);
            gone.push(replaced);
        }
        while let Some(victim) = queues.victim(entry.weight, now) {
            if !victim.freshness.is_over(now) {
                victim.agent.count(Counter::Evictions);
            }
            self.unlink(&mut queues, &victim);
            gone.push(victim);
        }
        queues.push(entry);
        entry.agent.hold(entry.weight);
        Ok(gone)
    }

    /// Removes the entry that holds `token`, if it is here.
    pub(super) fn remove(&self, token: &Arc<InvalidationToken>) {
        let hash = token.key.hash;
        let mut queues = self.queues.lock().unpoison();
        let entry = self.shard(hash).read().unpoison().get(&hash).cloned();
        if let Some(entry) = entry.as_ref().filter(|entry| Arc::ptr_eq(&entry.token, token)) {
            self.unlink(&mut queues, entry);
        }
        drop(queues);
    }

    pub(super) fn take_hits(&self) -> Vec<(CacheKey, u32)> {
        self.queues.lock().unpoison().take_hits()
    }

    fn unlink(&self, queues: &mut Queues, entry: &Arc<Entry>) {
        queues.remove(entry);
        self.shard(entry.key.hash).write().unpoison().remove(&entry.key.hash);
        entry.agent.release(entry.weight);
    }
}
