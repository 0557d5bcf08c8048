//! Inherited tags in a shared backend. Each manager here stands for a process.

use a2a_cache::{CacheManager, Source, Target, a2a_cached, observe};
use a2a_cache_tests::{Redis, eventually};

use crate::{Store, bare, call, double, on_both};

on_both! {
    an_outer_answer_is_a_hit_elsewhere_until_an_inner_tag_is_invalidated,
    an_invalidation_elsewhere_after_the_inner_call_keeps_the_outer_out,
    an_outer_answer_is_not_shared_on_a_memory_hit_that_is_already_invalidated,
    an_invalidation_before_the_inner_call_does_not_keep_the_outer_out,
}

#[a2a_cached(skip(body), tags("outer"))]
fn outer(_number: u64, body: &dyn Fn()) {
    body();
}

fn call_outer(cache: &CacheManager, number: u64, body: impl Fn()) -> Source {
    cache.scope(|| observe(|| outer(number, &body))).1.unwrap().source
}

fn invalidate(cache: &CacheManager, n: u64) {
    cache.invalidate(Target::tag(format!("n:{n}"))).unwrap();
}

fn an_outer_answer_is_a_hit_elsewhere_until_an_inner_tag_is_invalidated(store: &Store) {
    let (writer, reader, other) = (store.cache(), store.cache(), bare(&store.url()));
    // The inner call is a miss, a memory hit, and a shared hit.
    call(&writer, 2);
    call(&other, 3);
    for n in 1..=3 {
        call_outer(&writer, n, || outer(n + 10, &|| _ = double(n)));
        assert_eq!(call_outer(&reader, n, || ()), Source::Shared);
        assert_eq!(call_outer(&reader, n, || ()), Source::Memory);
        assert_eq!(call_outer(&other, n + 20, || outer(n, &|| ())), Source::Handler);
        invalidate(&other, n);
        for number in [n, n + 10, n + 20] {
            assert_eq!(call_outer(&other, number, || ()), Source::Handler);
        }
        for cache in [&writer, &reader] {
            eventually(|| call_outer(cache, n, || ()) == Source::Shared);
        }
    }
}

fn an_invalidation_elsewhere_after_the_inner_call_keeps_the_outer_out(store: &Store) {
    let (cache, other) = (store.cache(), bare(&store.url()));
    for (n, invalidator) in [(1, &other), (2, &cache)] {
        call_outer(&cache, n, || {
            double(n);
            invalidate(invalidator, n);
            // A newer answer under the same key does not vouch for the one that was used.
            std::thread::scope(|threads| _ = threads.spawn(|| call(&other, n)));
        });
        assert_eq!(call_outer(&other, n, || ()), Source::Handler);
        assert_eq!(call_outer(&cache, n, || ()), Source::Shared);
    }
}

fn an_outer_answer_is_not_shared_on_a_memory_hit_that_is_already_invalidated(store: &Store) {
    let (cache, second, other) = (store.cache(), store.cache(), bare(&store.url()));
    let mut numbers = 0..;
    for inner in [&cache, &second] {
        // Tries until the inner call comes before its manager hears the news.
        eventually(|| {
            let (n, was_old) = (numbers.next().unwrap(), std::cell::Cell::new(false));
            call(inner, n);
            invalidate(&other, n);
            call_outer(&cache, n, || was_old.set(call(inner, n) == Source::Memory));
            assert!(!was_old.get() || call_outer(&other, n, || ()) == Source::Handler);
            was_old.get()
        });
    }
}

fn an_invalidation_before_the_inner_call_does_not_keep_the_outer_out(store: &Store) {
    let (cache, other) = (store.cache(), bare(&store.url()));
    for (n, invalidator) in (0..12).zip([&other, &cache].into_iter().cycle()) {
        call_outer(&cache, n, || {
            invalidate(invalidator, n);
            // The inner call is a miss, a shared hit or a memory hit.
            if let Some(first) = [None, Some(&other), Some(&cache)][usize::try_from(n % 3).unwrap()]
            {
                std::thread::scope(|threads| _ = threads.spawn(|| call(first, n)));
            }
            double(n);
        });
        assert_eq!(call_outer(&other, n, || ()), Source::Shared, "{n}");
    }
}

#[test]
fn a_plain_miss_is_two_scripts_with_one_read() {
    let redis = Redis::start();
    let cache = bare(&redis.url());
    call(&cache, 0);
    redis.run("CONFIG RESETSTAT");
    (1..=100).for_each(|n| _ = call(&cache, n));
    let stats: String = redis.query("INFO commandstats");
    let calls = |command: &str| -> u32 {
        let (_, rest) = stats.split_once(&format!("cmdstat_{command}:calls=")).unwrap();
        rest.split_once(',').unwrap().0.parse().unwrap()
    };
    // The lease's script reads the lease once. The scripts past 200 are the polls for news.
    assert_eq!((calls("mget"), calls("hmget")), (100, 200));
    assert!(calls("evalsha") < 300, "{stats}");
}
