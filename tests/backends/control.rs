//! What a run says of itself holds in other processes too.

use std::time::Duration;

use a2a_cache::backend::Slot;
use a2a_cache::{CacheManager, CachedRun, Source, Target, TestClock, a2a_cached, observe};
use a2a_cache_tests::eventually;

use crate::{Store, bare, on_both};

on_both! {
    a_ttl_that_a_run_sets_outlasts_its_handlers,
    a_tag_that_a_run_adds_is_invalidated_from_another_process,
    a_run_that_keeps_itself_out_is_not_shared,
}

#[a2a_cached(ttl = "1m", skip(control))]
fn controlled(control: &dyn Fn(CachedRun)) -> u8 {
    control(CachedRun::current());
    1
}

fn call(cache: &CacheManager, control: impl Fn(CachedRun)) -> Source {
    cache.scope(|| observe(|| controlled(&control))).1.unwrap().source
}

fn a_ttl_that_a_run_sets_outlasts_its_handlers(store: &Store) {
    call(&store.cache(), |run| run.ttl(Duration::from_hours(1)));
    let clock = TestClock::new();
    let reader = store.builder().without_memory().clock(clock.clone()).build().unwrap();
    clock.advance(Duration::from_mins(30));
    assert_eq!(call(&reader, drop), Source::Shared);
    clock.advance(Duration::from_mins(31));
    assert_eq!(call(&reader, drop), Source::Handler);
}

fn a_tag_that_a_run_adds_is_invalidated_from_another_process(store: &Store) {
    let (writer, other) = (store.cache(), bare(&store.url()));
    let invalidate = || other.invalidate(Target::tag("doc")).unwrap();
    call(&writer, |run| {
        invalidate();
        run.tags("doc");
    });
    assert_eq!(call(&other, |run| run.do_not_cache()), Source::Handler);
    eventually(|| call(&writer, |run| run.tags("doc")) != Source::Handler);
    assert_eq!(call(&other, drop), Source::Shared);
    invalidate();
    assert_eq!(call(&other, drop), Source::Handler);
}

fn a_run_that_keeps_itself_out_is_not_shared(store: &Store) {
    call(&store.cache(), |run| run.do_not_cache());
    assert_eq!(call(&store.cache(), drop), Source::Handler);
}

#[test]
fn a_slot_that_a_backends_author_builds_has_its_tags_sorted() {
    let key = format!("agent:{}", "0".repeat(64)).parse().unwrap();
    assert_eq!(Slot::new("app", key, ["b", "a", "b"]).tags, ["a", "b"]);
}
