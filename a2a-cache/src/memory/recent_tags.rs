//! The tags that were invalidated lately, for runs that learn of their own tags late.
//!
//! They are kept for as long as a run that began before them is under way, so that frequent writes spoil
//! no long run that has nothing to do with them.

use std::collections::VecDeque;
use std::sync::Arc;

const TAGS_PER_PAGE: usize = 4096;
/// About a million tags, in 35 MiB. A run that outlasts more counts as invalidated if it adds a tag.
const MAX_PAGES: usize = 256;

/// Keeps the tags that are invalidated after it was made.
pub(crate) struct TagMemory {
    _page: Arc<()>,
}

/// A time here is the number of tokens that had been issued.
pub(super) struct RecentTags {
    /// Newest first, and never empty.
    pages: VecDeque<Page>,
    /// The time of the latest tag that has been forgotten.
    forgotten: u64,
}

#[derive(Default)]
struct Page {
    /// By the tag's hash.
    times: foldhash::HashMap<u64, u64>,
    latest: u64,
    holders: Arc<()>,
}

impl Default for RecentTags {
    fn default() -> Self {
        Self { pages: [Page::default()].into(), forgotten: 0 }
    }
}

impl RecentTags {
    pub(super) fn hold(&self) -> TagMemory {
        TagMemory { _page: self.pages[0].holders.clone() }
    }

    pub(super) fn add(&mut self, hash: u64, time: u64) {
        if self.pages[0].times.len() == TAGS_PER_PAGE {
            self.pages.push_front(Page::default());
            while let count @ 3.. = self.pages.len()
                && let Some(oldest) = self
                    .pages
                    .pop_back_if(|it| count > MAX_PAGES || Arc::strong_count(&it.holders) == 1)
            {
                self.forgotten = oldest.latest;
            }
        }
        self.pages[0].times.insert(hash, time);
        self.pages[0].latest = time;
    }

    pub(super) fn has_any_since(&self, time: u64) -> bool {
        self.pages[0].latest >= time
    }

    pub(super) fn may_have_since(&self, time: u64, hashes: &[u64]) -> bool {
        let has = |page: &Page| {
            hashes.iter().any(|hash| page.times.get(hash).is_some_and(|at| *at >= time))
        };
        self.forgotten >= time || self.pages.iter().take_while(|page| page.latest >= time).any(has)
    }
}
