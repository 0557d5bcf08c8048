//! Writes are frequent, so they must be cheap and disturb nothing else.

use a2a_cache::{CacheManager, Source, Target, a2a_cached, a2a_invalidates, observe};
use a2a_cache_tests::Redis;

use crate::{Store, bare, call, on_both};

#[a2a_invalidates(format!("n:{n}"), cache = cache)]
fn write(cache: &CacheManager, n: u64) {}

on_both!(another_process_reads_a_write_at_once);

fn another_process_reads_a_write_at_once(store: &Store) {
    let (writer, reader) = (store.cache(), bare(&store.url()));
    _ = [call(&reader, 1), call(&reader, 2)];
    for _ in 0..20 {
        write(&writer, 1);
        assert_eq!(
            [1, 1, 2].map(|n| call(&reader, n)),
            [Source::Handler, Source::Shared, Source::Shared]
        );
    }
}

#[test]
fn a_write_causes_no_scan_and_erasing_still_removes_what_it_left() {
    let redis = Redis::start();
    let cache = bare(&redis.url());
    (0..100).for_each(|n| _ = call(&cache, n));
    cache.erase(Target::tag("unused")).unwrap();
    redis.run("CONFIG RESETSTAT");
    (0..100).for_each(|n| write(&cache, n));
    // A process that starts looks for sweeps that are due.
    assert_eq!(call(&bare(&redis.url()), 0), Source::Handler);
    let stats: String = redis.query("INFO commandstats");
    assert!(!stats.contains("cmdstat_scan"), "{stats}");
    cache.erase(Target::tag("n:0")).unwrap();
    assert_eq!(redis.keys("*:entry:*").len(), 0);
}

#[test]
fn a_long_run_outlasts_more_unrelated_writes_than_the_log_holds() {
    #[a2a_cached(cache = cache, tags("n:quiet"), skip(cache, writer))]
    fn long(cache: &CacheManager, writer: &CacheManager) -> u8 {
        let writer = writer.clone();
        std::thread::spawn(move || (0..15_000).for_each(|n| write(&writer, n))).join().unwrap();
        1
    }
    let redis = Redis::start();
    let (cache, writer) = (bare(&redis.url()), bare(&redis.url()));
    let sources = [(); 2].map(|()| observe(|| long(&cache, &writer)).1.unwrap().source);
    assert_eq!(sources, [Source::Handler, Source::Shared]);
}
