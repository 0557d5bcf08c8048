//! The macro and the runtime, on the memory backend.

// The handlers here are written for the sake of their signatures.
#![allow(
    clippy::extra_unused_type_parameters,
    clippy::many_single_char_names,
    clippy::needless_pass_by_value,
    clippy::trivially_copy_pass_by_ref,
    clippy::unnecessary_wraps,
    clippy::unused_async
)]

mod adapter;
mod batches;
mod causes;
mod concurrency;
mod constants;
mod control;
mod drop_order;
mod eviction;
mod expiry;
mod forms;
mod inheritance;
mod key_parts;
mod keys;
mod layers;
mod manager;
mod memory;
mod mistakes;
mod modes;
mod nesting;
mod paid_work;
mod predicates;
mod results;
mod spending;
mod streams;
mod writes;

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
