//! The table of entries, and their eviction.
//!
//! Lookups go through sharded tables, while one budget covers all the shards, so that an entry may
//! be as large as the whole bound. New entries wait in one queue, and those used again move to a
//! second that a scan of one-off calls can't flush.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::SystemTime;

use crate::key::KeyRef;
use crate::memory::{Entry, InvalidationToken};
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

/// What eviction knows of an entry.
#[derive(Default)]
pub(super) struct EvictionState {
    used: AtomicBool,
    /// The entry's place in its queue. Only touched under the queues' lock.
    place: AtomicU64,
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

#[derive(Default)]
struct Queues {
    new: Queue,
    proven: Queue,
    places: u64,
}

#[derive(Default)]
struct Queue {
    entries: BTreeMap<u64, Arc<Entry>>,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, entry: Arc<Entry>, places: &mut u64) {
        *places += 1;
        entry.eviction.place.store(*places, Relaxed);
        self.bytes += entry.weight;
        self.entries.insert(*places, entry);
    }

    fn remove(&mut self, entry: &Entry) {
        if self.entries.remove(&entry.eviction.place.load(Relaxed)).is_some() {
            self.bytes -= entry.weight;
        }
    }

    fn oldest(&self) -> Option<&Arc<Entry>> {
        self.entries.values().next()
    }
}

impl Queues {
    fn remove(&mut self, entry: &Entry) {
        self.new.remove(entry);
        self.proven.remove(entry);
    }

    /// The next entry to go so that `room` bytes are enough: an expired one even if they are.
    fn victim(&mut self, room: usize, now: SystemTime) -> Option<Arc<Entry>> {
        // Hits may mark entries as fast as this clears them, so the second chances are counted.
        let mut chances = self.new.entries.len() + self.proven.entries.len();
        loop {
            let mut oldest = self.new.oldest().into_iter().chain(self.proven.oldest());
            if let Some(expired) = oldest.find(|entry| entry.freshness.is_over(now)) {
                return Some(expired.clone());
            }
            if self.new.bytes + self.proven.bytes <= room {
                return None;
            }
            let queue = if self.new.bytes >= self.proven.bytes { &self.new } else { &self.proven };
            let entry = queue.oldest()?.clone();
            if chances == 0 || !entry.eviction.used.swap(false, Relaxed) {
                return Some(entry);
            }
            chances -= 1;
            self.remove(&entry);
            self.proven.push(entry, &mut self.places);
        }
    }
}

impl Store {
    pub(super) fn new(config: &InMemoryBackend) -> Self {
        let shards = Box::new(std::array::from_fn(|_| Padded::default()));
        Self { max_bytes: config.max_bytes, shards, queues: Mutex::default() }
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
        if !entry.eviction.used.load(Relaxed) {
            entry.eviction.used.store(true, Relaxed);
        }
        Some(entry)
    }

    /// Stores `entry` in place of any other for its key, unless its token is revoked. Returns the
    /// entries that are out as a result.
    pub(super) fn insert(
        &self,
        entry: &Arc<Entry>,
        now: SystemTime,
    ) -> Result<Vec<Arc<Entry>>, NoRoom> {
        let room = self.max_bytes.checked_sub(entry.weight).ok_or(NoRoom)?;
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
        while let Some(victim) = queues.victim(room, now) {
            if !victim.freshness.is_over(now) {
                victim.agent.count(Counter::Evictions);
            }
            self.unlink(&mut queues, &victim);
            gone.push(victim);
        }
        let Queues { new, places, .. } = &mut *queues;
        new.push(entry.clone(), places);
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

    fn unlink(&self, queues: &mut Queues, entry: &Entry) {
        queues.remove(entry);
        self.shard(entry.key.hash).write().unpoison().remove(&entry.key.hash);
        entry.agent.release(entry.weight);
    }
}
