//! The process's own manager.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, RwLock};

use crate::CacheManager;
use crate::sync::Unpoison;

static INSTALLED: LazyLock<RwLock<CacheManager>> = LazyLock::new(RwLock::default);
static INSTALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's handle, and `INSTALLS` when it was taken. Hits then write nothing shared.
    static HANDLE: Cell<Option<(usize, CacheManager)>> = const { Cell::new(None) };
}

pub(crate) fn replace(cache: CacheManager) {
    let previous = std::mem::replace(&mut *INSTALLED.write().unpoison(), cache);
    INSTALLS.fetch_add(1, SeqCst);
    drop(previous);
}

#[inline]
pub(crate) fn with<T>(read: impl FnOnce(&CacheManager) -> T) -> T {
    let installs = INSTALLS.load(SeqCst);
    let cache = match HANDLE.try_with(Cell::take) {
        Ok(Some((seen, cache))) if seen == installs => cache,
        _ => INSTALLED.read().unpoison().clone(),
    };
    let output = read(&cache);
    _ = HANDLE.try_with(|handle| handle.set(Some((installs, cache))));
    output
}
