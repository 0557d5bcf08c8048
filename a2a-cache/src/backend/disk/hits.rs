//! Hits that this process has counted and not yet written, since a read must not write.

use std::sync::Mutex;

use crate::util::sync::Unpoison;

/// While this many entries wait, the hits on others are not counted.
const MAX_ENTRIES: usize = 1 << 16;

/// By the id of an entry.
#[derive(Debug, Default)]
pub(super) struct Hits(Mutex<foldhash::HashMap<i64, u32>>);

impl Hits {
    pub(super) fn add(&self, id: i64, hits: u32) {
        let mut counts = self.0.lock().unpoison();
        if counts.len() < MAX_ENTRIES || counts.contains_key(&id) {
            let count = counts.entry(id).or_default();
            *count = count.saturating_add(hits);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().unpoison().is_empty()
    }

    pub(super) fn take(&self, id: i64) -> Option<u32> {
        self.0.lock().unpoison().remove(&id)
    }

    pub(super) fn take_some(&self, entries: usize) -> Vec<(i64, u32)> {
        self.0.lock().unpoison().extract_if(|_, _| true).take(entries).collect()
    }
}
