//! What became of the answers that memory does not hold, in order to say why a call missed.

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::time::SystemTime;

use super::Entry;
use super::token::{InvalidationToken, Label};
use crate::key::Key;
use crate::policy::{MissCause, Target};
use crate::util::sync::Unpoison;

/// At least this many notes are kept, and at most twice as many.
const NOTES: usize = 3500;

/// Only logs and reports read this. It never decides whether a call hits.
#[derive(Default)]
pub(crate) struct MissHistory {
    hasher: foldhash::fast::RandomState,
    notes: Mutex<Notes>,
}

#[derive(Clone, Copy)]
enum Removal {
    Known(MissCause),
    /// It was valid when last seen, and the backend may have it.
    Evicted {
        expires: Option<SystemTime>,
    },
}

/// By the hash of a key or of an invalidation's target, each with its serial number.
#[derive(Default)]
struct Notes {
    newer: foldhash::HashMap<u64, (u64, Removal)>,
    older: foldhash::HashMap<u64, (u64, Removal)>,
    written: u64,
}

impl Notes {
    fn write(&mut self, hash: u64, removal: Removal) {
        if self.newer.len() == NOTES {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.written += 1;
        self.newer.insert(hash, (self.written, removal));
    }

    fn read(&self, hash: u64) -> Option<(u64, Removal)> {
        self.newer.get(&hash).or_else(|| self.older.get(&hash)).copied()
    }
}

impl MissHistory {
    fn write(&self, hash: u64, removal: Removal) {
        self.notes.lock().unpoison().write(hash, removal);
    }

    pub(crate) fn record(&self, key: &Key, cause: MissCause) {
        self.write(key.hash, Removal::Known(cause));
    }

    pub(crate) fn record_eviction(&self, entry: &Entry) {
        if entry.token.is_revoked() {
            return self.record(&entry.key, MissCause::Invalidated);
        }
        let expires = entry.freshness.created.checked_add(entry.freshness.ttl);
        self.write(entry.key.hash, Removal::Evicted { expires });
    }

    /// Forgets a key for which memory has a fresh answer again.
    pub(crate) fn clear(&self, key: &Key) {
        let notes = &mut *self.notes.lock().unpoison();
        notes.newer.remove(&key.hash);
        notes.older.remove(&key.hash);
    }

    pub(crate) fn record_invalidation(&self, target: &Target) {
        self.write(self.hasher.hash_one(Label::of(target)), Removal::Known(MissCause::Invalidated));
    }

    /// Why there is no answer for the run that holds `token`.
    pub(crate) fn explain(&self, token: &InvalidationToken, now: SystemTime) -> MissCause {
        let notes = self.notes.lock().unpoison();
        let (serial, expires) = match notes.read(token.key.hash) {
            None => return MissCause::NewKey,
            Some((_, Removal::Known(cause))) => return cause,
            Some((serial, Removal::Evicted { expires })) => (serial, expires),
        };
        let targets = token.labels().map(Some).chain([None]);
        let mut invalidations = targets.filter_map(|label| notes.read(self.hasher.hash_one(label)));
        if invalidations.any(|(later, _)| later > serial) {
            MissCause::Invalidated
        } else if expires.is_some_and(|expires| now >= expires) {
            MissCause::Expired
        } else {
            MissCause::Evicted
        }
    }
}
