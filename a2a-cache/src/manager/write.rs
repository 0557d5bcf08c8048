//! The two ways for Rust code to say that it changes something.

use super::CacheManager;
use crate::call::{CachedRun, Write};
use crate::policy::{Tags, Target};

fn targets<T: Tags + ?Sized>(tags: &T) -> impl Iterator<Item = Target> + use<T> {
    let mut all = Vec::new();
    tags.append_to(&mut all);
    all.into_iter().map(Target::Tag)
}

/// One call of a function with `#[a2a_invalidates]`. Dropping it invalidates its tags, and blocks for that.
pub struct WriteGuard(Write);

impl WriteGuard {
    /// A write on `cache`, or else on the current manager. No run that makes it is stored.
    #[must_use]
    pub fn new(cache: Option<&CacheManager>) -> Self {
        CachedRun::current().do_not_cache();
        let tiers = |cache: &CacheManager| cache.components.in_this_process().tiers();
        Self(Write::new(cache.map_or_else(|| tiers(&CacheManager::current()), tiers)))
    }

    /// Adds to what it invalidates.
    pub fn tag<T: Tags + ?Sized>(&self, tags: &T) {
        self.0.add(targets(tags));
    }

    /// Invalidates without blocking.
    pub async fn end(self) {
        self.0.drop_answers(true).await;
    }
}

impl CachedRun {
    /// Says that this run changes what the answers with these tags were made from.
    ///
    /// Neither this run nor those that called it are stored. The tags are invalidated when it ends, however
    /// it ends, so call this before the change is made. In a `CachedExecutor` they are also invalidated
    /// before the next event goes out. Outside a run they are invalidated at once.
    ///
    /// A handler's thread blocks until the backend has acknowledged that. To wait without blocking, move the
    /// change to an async function with [`#[a2a_invalidates]`](crate::a2a_invalidates).
    pub fn invalidates(&self, tags: impl Tags) {
        self.do_not_cache();
        match self.write() {
            Some(write) if write.add(targets(&tags)) => {}
            Some(write) => write.end_now(),
            None => WriteGuard::new(None).tag(&tags),
        }
    }
}
