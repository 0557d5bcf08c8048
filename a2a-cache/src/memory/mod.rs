//! Answers in this process's memory, and how an invalidation finds them.

mod entry;
mod eviction;
mod history;
mod recent_tags;
mod store;
mod token;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::entry::{Entry, Freshness, MaxAge};
use self::history::MissHistory;
pub(crate) use self::recent_tags::TagMemory;
pub use self::store::InMemoryBackend;
use self::store::Store;
use self::token::InvalidationIndex;
pub(crate) use self::token::InvalidationToken;
use crate::key::{Key, KeyRef};
use crate::policy::{CacheKey, MissCause, NotStorable, Target};
use crate::util::clock::Clock;

/// What one manager knows in this process.
pub(crate) struct LocalTier {
    pub clock: Clock,
    pub history: MissHistory,
    /// `None` if every call is to read the shared backend.
    store: Option<Store>,
    settings: Option<InMemoryBackend>,
    index: Arc<InvalidationIndex>,
}

impl LocalTier {
    pub(crate) fn new(memory: Option<&InMemoryBackend>, clock: Clock) -> Self {
        Self {
            clock,
            history: MissHistory::default(),
            store: memory.map(Store::new),
            settings: memory.cloned(),
            index: Arc::default(),
        }
    }

    /// An empty tier with the same settings.
    pub(crate) fn anew(&self) -> Self {
        Self::new(self.settings.as_ref(), Clock(self.clock.0.clone()))
    }

    pub(crate) fn keeps_answers(&self) -> bool {
        self.store.is_some()
    }

    /// The token for a run or a read that begins now. `tags` must be sorted.
    pub(crate) fn issue_token(&self, key: Arc<Key>, tags: &[String]) -> Arc<InvalidationToken> {
        self.index.issue(key, tags)
    }

    /// The entry for `key`, fresh or not.
    #[inline]
    pub(crate) fn get(&self, key: KeyRef<'_>) -> Option<Arc<Entry>> {
        self.store.as_ref()?.get(key)
    }

    /// Returns whether there is memory with room for the entry.
    pub(crate) fn insert(&self, entry: &Arc<Entry>) -> bool {
        let removed =
            self.store.as_ref().map(|store| store.insert(entry, entry.freshness.received));
        let Some(Ok(removed)) = removed else {
            if self.keeps_answers() {
                entry.agent.record_error("an answer was not kept in memory", &NotStorable::NoRoom);
            }
            self.history.record_eviction(entry);
            return false;
        };
        if entry.is_fresh(MaxAge::for_ttl(Duration::MAX), entry.received_ms) {
            self.history.clear(&entry.key);
        }
        let is_replaced = |other: &Arc<Entry>| other.key == entry.key && !Arc::ptr_eq(other, entry);
        for other in removed.iter().filter(|other| !is_replaced(other)) {
            self.history.record_eviction(other);
        }
        true
    }

    /// Some of the hits that the backend has not been told of. Repeated calls cover every entry.
    pub(crate) fn take_hits(&self) -> Vec<(CacheKey, u32)> {
        self.store.as_ref().map(Store::take_hits).unwrap_or_default()
    }

    /// Drops what `target` names, and keeps runs under way from storing it here.
    pub(crate) fn invalidate(&self, target: &Target) {
        for token in self.index.revoke(target) {
            self.history.record(&token.key, MissCause::Invalidated);
            self.forget(&token);
        }
        self.history.record_invalidation(target);
    }

    /// Drops the entry that holds `token`.
    pub(crate) fn forget(&self, token: &Arc<InvalidationToken>) {
        if let Some(store) = &self.store {
            store.remove(token);
        }
    }
}
