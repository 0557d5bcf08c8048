//! Warnings for mistakes in a program's set-up that would otherwise go unnoticed.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::call::Components;
use crate::policy::Mode;

pub(super) const URL_VARIABLE: &str = "A2A_CACHE_URL";
pub(super) const MODE_VARIABLE: &str = "A2A_CACHE_MODE";

static URL_WAS_READ: AtomicBool = AtomicBool::new(false);
static MODE_WAS_READ: AtomicBool = AtomicBool::new(false);

/// A variable's value, unless it is blank.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Notes that a manager was given `url`, which a program may have read from the environment itself.
pub(super) fn note_url(url: &str) {
    if variable(URL_VARIABLE).is_some_and(|set| set == url.trim()) {
        URL_WAS_READ.store(true, Relaxed);
    }
}

/// As [`note_url`], for a mode.
pub(super) fn note_mode(mode: Mode) {
    if variable(MODE_VARIABLE).is_some_and(|set| set.parse().ok() == Some(mode)) {
        MODE_WAS_READ.store(true, Relaxed);
    }
}

/// Called on each miss.
#[cold]
pub(super) fn check_environment_is_read(cache: &Components) {
    check_url_is_read(cache);
    check_mode_is_read(cache);
}

/// Warns once if calls are cached as usual though the environment names another mode.
fn check_mode_is_read(cache: &Components) {
    static CHECKED: Once = Once::new();
    if cache.settings.mode == Mode::Normal {
        CHECKED.call_once(|| {
            let asked =
                variable(MODE_VARIABLE).filter(|set| set.parse().ok() != Some(Mode::Normal));
            if !MODE_WAS_READ.load(Relaxed) && asked.is_some() {
                tracing::warn!(
                    "{MODE_VARIABLE} is set, but no manager has read it, so handlers run and are \
                     cached as usual; write `CacheManager::from_env()?.install()` in `main`"
                );
            }
        });
    }
}

/// Warns once if answers stay in memory though the environment names a backend.
fn check_url_is_read(cache: &Components) {
    static CHECKED: Once = Once::new();
    if !cache.has_backend() && !cache.settings.disabled {
        CHECKED.call_once(|| {
            if !URL_WAS_READ.load(Relaxed) && variable(URL_VARIABLE).is_some() {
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
