//! Warnings for two mistakes in a program's set-up that would otherwise go unnoticed.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::call::Components;

pub(super) const URL_VARIABLE: &str = "A2A_CACHE_URL";

static URL_WAS_READ: AtomicBool = AtomicBool::new(false);

/// The URL in the environment, unless it is blank.
fn url_in_environment() -> Option<String> {
    std::env::var(URL_VARIABLE).ok().map(|url| url.trim().to_owned()).filter(|url| !url.is_empty())
}

/// Notes that a manager was given `url`, which a program may have read from the environment itself.
pub(super) fn note_url(url: &str) {
    if url_in_environment().is_some_and(|set| set == url.trim()) {
        URL_WAS_READ.store(true, Relaxed);
    }
}

/// Called on each miss. Warns once if answers stay in memory though the environment names a backend.
#[cold]
pub(super) fn check_url_is_read(cache: &Components) {
    static CHECKED: Once = Once::new();
    if !cache.has_backend() && !cache.settings.disabled {
        CHECKED.call_once(|| {
            if !URL_WAS_READ.load(Relaxed) && url_in_environment().is_some() {
                tracing::warn!(
                    "{URL_VARIABLE} is set, but no manager has read it, so answers stay in this \
                     process's memory; write `CacheManager::from_env()?.install()` in `main`"
                );
            }
        });
    }
}

/// Called on each invalidation through a manager other than the current one. Warns once if it can't reach any answer.
pub(super) fn check_is_used(cache: &Components) {
    static WARNED: Once = Once::new();
    if !cache.has_backend() && !cache.settings.disabled && cache.agents.is_empty() {
        WARNED.call_once(|| {
            tracing::warn!(
                "this invalidation drops nothing: its manager has no shared backend, and no handler has \
                 used it; invalidate through `CacheManager::current()`, or give it the handlers' backend"
            );
        });
    }
}
