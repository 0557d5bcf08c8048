//! Closing a manager finishes what it was doing in the background.

use std::time::Duration;

use a2a_cache::{CacheManager, RedisBackend, Source, Target};
use a2a_cache_tests::{Redis, eventually};

use crate::{Store, acall, bare, bare_by_default, call, is_caching, on_both};

on_both! {
    a_closed_manager_runs_every_call_and_refuses_to_invalidate,
}

fn a_closed_manager_runs_every_call_and_refuses_to_invalidate(store: &Store) {
    let cache = store.cache();
    call(&cache, 1);
    cache.close().unwrap();
    cache.close().unwrap();
    assert_eq!([1, 1, 2, 2].map(|n| call(&cache, n)), [Source::Handler; 4]);
    assert!(cache.invalidate(Target::all()).unwrap_err().to_string().contains("has been closed"));
    assert_eq!([1, 2].map(|n| call(&store.cache(), n)), [Source::Shared, Source::Handler]);
}

#[tokio::test]
async fn closing_stores_the_results_that_were_waiting_for_redis() {
    let redis = Redis::start();
    let cache = bare_by_default(&redis.url());
    while acall(&cache, 100).await != Source::Shared {}
    redis.signal("STOP");
    for n in 0..20 {
        assert_eq!(acall(&cache, n).await, Source::Handler);
    }
    redis.signal("CONT");
    cache.aclose().await.unwrap();
    assert_eq!(redis.keys("*:entry:*").len(), 21);
}

#[test]
fn closing_gives_up_on_a_redis_that_stays_away_and_says_so() {
    let mut redis = Redis::start();
    let backend = RedisBackend::new(&redis.url()).unwrap().with_timeout(Duration::from_millis(100));
    let cache = CacheManager::builder().backend(backend).without_memory().build().unwrap();
    eventually(|| is_caching(&cache));
    redis.kill();
    call(&cache, 1);
    assert!(cache.close().unwrap_err().to_string().contains("unfinished"));
}

#[test]
fn closing_sweeps_what_the_manager_invalidated() {
    let redis = Redis::start();
    let cache = bare(&redis.url());
    (0..3).for_each(|n| _ = call(&cache, n));
    cache.invalidate(Target::tag("n:1")).unwrap();
    cache.close().unwrap();
    assert_eq!(redis.keys("*:entry:*").len(), 2);
}

#[test]
fn a_copy_of_a_closed_disk_cache_has_its_answers() {
    let (store, copy) = (Store::disk(), Store::disk());
    let cache = store.cache();
    (0..20).for_each(|n| _ = call(&cache, n));
    cache.close().unwrap();
    let path = |store: &Store| store.url().replace("disk://", "");
    std::fs::copy(path(&store), path(&copy)).unwrap();
    let reader = copy.cache();
    assert!((0..20).all(|n| call(&reader, n) == Source::Shared));
}
