//! Notices misses that only a hidden difference explains, in order to warn of them once.

use std::hash::BuildHasher;
use std::sync::Mutex;

use super::{KeyRef, Witness};
use crate::util::sync::Unpoison;

/// The notes start afresh at this many.
const MAX_NOTES: usize = 1024;

#[derive(Default)]
pub(crate) struct Lookalikes {
    hasher: foldhash::fast::RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// From a serialized key and an argument's name to that argument's last witness, all hashed.
    notes: foldhash::HashMap<u64, u64>,
    warned: foldhash::HashSet<std::any::TypeId>,
}

impl Lookalikes {
    /// Notes a miss. Once for each handler, returns an argument whose witness differs from that of an
    /// earlier miss that serialized alike.
    pub(crate) fn note(&self, key: KeyRef<'_>, witness: &Witness) -> Option<&'static str> {
        let serialized = self.hasher.hash_one((key.handler, key.parts));
        let State { notes, warned } = &mut *self.state.lock().unpoison();
        if warned.contains(&key.handler) {
            return None;
        }
        if notes.len() >= MAX_NOTES {
            notes.clear();
        }
        let (name, _) = witness.parts().find(|(name, bytes)| {
            let now = self.hasher.hash_one(bytes);
            notes
                .insert(self.hasher.hash_one((serialized, name)), now)
                .is_some_and(|old| old != now)
        })?;
        warned.insert(key.handler);
        Some(name)
    }
}
