//! The macro and the runtime, on the memory backend.

#![allow(clippy::unused_async, clippy::unnecessary_wraps, clippy::needless_pass_by_value)]

mod adapter;
mod concurrency;
mod drop_order;
mod expiry;
mod forms;
mod keys;
mod manager;
mod memory;
mod results;

use a2a_cache::{CacheManager, Source, observe};

/// Runs `test` with a cache of its own.
fn scoped<R>(test: impl FnOnce() -> R) -> R {
    CacheManager::default().scope(test)
}

async fn ascoped<F: Future>(test: F) -> F::Output {
    CacheManager::default().ascope(test).await
}

fn source<R>(call: impl FnOnce() -> R) -> Source {
    observe(call).1.unwrap().source
}

#[test]
fn each_misuse_gives_one_error_that_says_what_to_write() {
    trybuild::TestCases::new().compile_fail("core/ui/*.rs");
}
