//! Redis misbehaves, and calls go on. `call` checks every answer.

use std::thread::{self, sleep};
use std::time::Duration;

use a2a_cache::{CacheManager, Source, Target, TestClock, a2a_cached, refresh};
use a2a_cache_tests::{Logs, Redis, RedisCluster, RedisSentinel, Runs, eventually, isolated};
use tokio::runtime::Runtime;

use crate::{acall, bare, bare_by_default, call, is_caching};

/// Makes 400 calls. Only the first few may ask the backend, and so wait for it and count an error.
#[track_caller]
fn keeps_answering(cache: &CacheManager) {
    let (runtime, before) = (Runtime::new().unwrap(), cache.stats().total().errors);
    for n in 0..200 {
        _ = (call(cache, n), runtime.block_on(acall(cache, n)));
    }
    let waited = cache.stats().total().errors - before;
    // A Redis that is up and refuses does so at once.
    assert!(waited <= 10 || cache.check().is_ok(), "{waited} calls waited for the backend");
}

fn survives(fault: impl FnOnce(&mut Redis), cure: impl FnOnce(&mut Redis)) {
    let mut redis = Redis::start();
    let builder = CacheManager::builder().url(&redis.url()).without_memory();
    let cache =
        builder.lease_term(Duration::from_hours(1)).max_wait(crate::PATIENCE).build().unwrap();
    eventually(|| is_caching(&cache));
    fault(&mut redis);
    keeps_answering(&cache);
    cure(&mut redis);
    eventually(|| is_caching(&cache));
    let cause = |n| cache.scope(|| a2a_cache::observe(|| crate::double(n))).1.unwrap().cause;
    let is_held_up = |n| cause(n) == Some(a2a_cache::MissCause::WaitedTooLong);
    assert!(!(0..200).any(is_held_up), "a lease from the outage held a call up");
}

#[test]
fn down_at_the_start() {
    let mut redis = Redis::start();
    redis.kill();
    let cache = bare_by_default(&redis.url());
    keeps_answering(&cache);
    assert!(cache.check().is_err());
    redis.restart();
    eventually(|| is_caching(&cache));
}

#[test]
fn frozen_at_the_start() {
    let redis = Redis::start();
    redis.signal("STOP");
    let cache = bare_by_default(&redis.url());
    keeps_answering(&cache);
    redis.signal("CONT");
    eventually(|| is_caching(&cache));
}

#[test]
fn killed_and_restarted() {
    survives(Redis::kill, Redis::restart);
}

#[test]
fn frozen() {
    survives(|redis| redis.signal("STOP"), |redis| redis.signal("CONT"));
}

#[test]
fn pausing_writes() {
    survives(|redis| redis.run("CLIENT PAUSE 60000 WRITE"), |redis| redis.run("CLIENT UNPAUSE"));
}

#[test]
fn read_only() {
    let master = Redis::with("repl-diskless-sync-delay 60");
    survives(
        |redis| redis.run(&format!("REPLICAOF 127.0.0.1 {}", master.port)),
        |redis| redis.run("REPLICAOF NO ONE"),
    );
}

#[test]
fn out_of_memory() {
    survives(
        |redis| redis.run("CONFIG SET maxmemory 1"),
        |redis| redis.run("CONFIG SET maxmemory 0"),
    );
}

#[test]
fn out_of_memory_still_serves_and_invalidates() {
    let redis = Redis::start();
    let cache = bare(&redis.url());
    call(&cache, 1);
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!([call(&cache, 2), call(&cache, 1)], [Source::Handler, Source::Shared]);
    cache.invalidate(Target::agent("math")).unwrap();
    assert_eq!(call(&cache, 1), Source::Handler);
}

#[test]
fn closed_connections_and_flushed_scripts_cost_no_miss() {
    let (redis, runtime) = (Redis::start(), Runtime::new().unwrap());
    let cache = bare(&redis.url());
    let both = |n| [call(&cache, n), runtime.block_on(acall(&cache, n))];
    for (n, fault) in (0..).zip(["CLIENT KILL TYPE normal", "SCRIPT FLUSH"].repeat(3)) {
        assert_eq!([both(n), both(n)], [[Source::Handler; 2], [Source::Shared; 2]]);
        redis.run(fault);
        assert_eq!(both(n), [Source::Shared; 2]);
    }
    assert_eq!(cache.stats().total().errors, 0);
}

#[test]
fn sentinel_fails_over() {
    let mut servers = RedisSentinel::start();
    let cache = bare_by_default(&servers.url());
    eventually(|| is_caching(&cache));
    thread::scope(|threads| {
        let failover = threads.spawn(|| servers.fail_over());
        while !failover.is_finished() {
            keeps_answering(&cache);
            sleep(Duration::from_millis(200));
        }
    });
    eventually(|| is_caching(&cache));
}

#[test]
fn a_cluster_has_a_node_frozen_and_then_fails_over() {
    let mut cluster = RedisCluster::start();
    let cache = bare_by_default(&cluster.url());
    eventually(|| is_caching(&cache));
    cluster.nodes[0].signal("STOP");
    keeps_answering(&cache);
    cluster.fail_over();
    eventually(|| is_caching(&cache));
}

#[test]
fn a_restart_from_an_old_snapshot_revives_nothing() {
    let mut redis = Redis::start();
    let cache = bare(&redis.url());
    call(&cache, 1);
    redis.run("SAVE");
    cache.invalidate(Target::tag("n:1")).unwrap();
    redis.restart();
    assert_eq!(redis.keys("*:entry:*").len(), 1);
    assert_eq!(call(&cache, 1), Source::Handler);
    eventually(|| is_caching(&cache));
}

#[test]
fn after_a_restart_from_an_old_snapshot_only_what_was_invalidated_since_is_gone() {
    let mut redis = Redis::start();
    let (cache, other) = (bare(&redis.url()), crate::patient(&redis.url()).build().unwrap());
    cache.invalidate(Target::all()).unwrap();
    (1..=3).for_each(|n| _ = call(&cache, n));
    eventually(|| call(&other, 1) == Source::Memory);
    redis.run("SAVE");
    // Only the other process lives on to repeat this, from what it heard.
    cache.invalidate(Target::tag("n:1")).unwrap();
    drop(cache);
    eventually(|| other.stats().total().entries == 0);
    redis.restart();
    eventually(|| other.check().is_ok());
    let new = bare(&redis.url());
    assert_eq!([1, 2, 3].map(|n| call(&new, n)), [Source::Handler, Source::Shared, Source::Shared]);
}

#[test]
fn a_restart_that_lost_nothing_keeps_the_entries() {
    let mut redis = Redis::with("appendonly yes\nappendfsync always");
    let cache = bare(&redis.url());
    eventually(|| call(&cache, 1) == Source::Shared);
    redis.restart();
    eventually(|| is_caching(&cache));
    assert_eq!(call(&cache, 1), Source::Shared);
}

#[test]
fn an_invalidation_that_is_not_acknowledged_is_an_error_and_is_made_up_for() {
    #[a2a_cached]
    fn count(runs: &Runs) -> usize {
        runs.tick()
    }

    let (mut redis, runs) = (Redis::with("appendonly yes\nappendfsync always"), Runs::default());
    let cache = bare(&redis.url());
    eventually(|| {
        call(&cache, 1) == Source::Shared && cache.scope(|| count(&runs) == count(&runs))
    });
    let before = runs.count();
    redis.kill();
    assert!(cache.invalidate(Target::tag("n:1")).is_err());
    assert_eq!(cache.scope(|| refresh(|| count(&runs))), before + 1);
    redis.restart();
    eventually(|| is_caching(&cache));
    cache.close().unwrap();
    let other = bare(&redis.url());
    assert_eq!((call(&other, 1), other.scope(|| count(&runs))), (Source::Handler, before + 1));
}

#[test]
fn a_deaf_process_trusts_memory_for_thirty_seconds_and_again_once_it_has_caught_up() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let cache = CacheManager::builder().url(&redis.url()).clock(clock.clone()).build().unwrap();
    call(&cache, 1);
    redis.signal("STOP");
    assert_eq!([call(&cache, 2), call(&cache, 2)], [Source::Handler, Source::Memory]);
    clock.advance(Duration::from_secs(20));
    assert_eq!(call(&cache, 1), Source::Memory);
    clock.advance(Duration::from_secs(10));
    assert_eq!([call(&cache, 1), call(&cache, 1)], [Source::Handler, Source::Memory]);
    sleep(Duration::from_secs(1));
    redis.signal("CONT");
    eventually(|| call(&bare(&redis.url()), 2) == Source::Shared && cache.check().is_ok());
    assert_eq!(cache.stats().total().entries, 2);
}

#[test]
fn an_outage_logs_a_few_lines() {
    isolated(&[], || {
        let (logs, mut redis) = (Logs::capture(), Redis::with("requirepass hunter2"));
        let cache = bare_by_default(&redis.url().replace("//", "//:hunter2@"));
        eventually(|| is_caching(&cache));
        redis.kill();
        for _ in 0..5 {
            keeps_answering(&cache);
            sleep(Duration::from_millis(200));
        }
        redis.restart();
        eventually(|| is_caching(&cache));
        let text = logs.text();
        let lines = text.matches(" WARN ").count() + text.matches(" INFO ").count();
        assert!((2..=5).contains(&lines) && text.contains("the backend is back"), "{lines} lines");
        assert!(!text.contains("hunter2"));
    });
}

#[test]
fn a_refused_handshake_is_tried_again() {
    let redis = Redis::start();
    let mut only = redis.connect();
    redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).exec(&mut only).unwrap();
    let cache = bare_by_default(&format!("{}/1", redis.url()));
    eventually(|| cache.check().is_err_and(|error| error.to_string().contains("max number")));
    redis::cmd("CONFIG").arg(&["SET", "maxclients", "100"]).exec(&mut only).unwrap();
    eventually(|| is_caching(&cache));
}
