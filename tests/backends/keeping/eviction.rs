//! Redis loses leases, or the log of invalidations.

use std::thread::sleep;

use a2a_cache::{CacheManager, Source, Target};
use a2a_cache_tests::eventually;

use super::{SECOND, Scene};

fn a_full_redis_costs_a_process_none_of_its_runs(policy: &str) {
    let scene = Scene::with(&format!("maxmemory 8mb\nmaxmemory-policy {policy}"));
    let cache = scene.process();
    let runs = scene.start(&cache, 0..100);
    scene.await_leases(100);
    let (mut connection, filler) = (scene.redis.connect(), "x".repeat(10_000));
    for n in 0..1500 {
        redis::cmd("SET").arg((n, &filler, "EX", 3600)).exec(&mut connection).unwrap();
        // If every key went between two polls, nothing could show that no invalidation went with them.
        sleep(SECOND / 500);
    }
    assert!(!scene.redis.query::<String>("INFO stats").contains("evicted_keys:0"));
    let answers = runs.finish();
    scene.ask_each(&cache, 0..100);
    assert_eq!(scene.runs.count(), 100);
    assert_eq!(scene.ask_each(&cache, 0..100), answers);
}

#[test]
fn nothing_runs_again_in_its_process_when_redis_evicts_by_ttl() {
    a_full_redis_costs_a_process_none_of_its_runs("volatile-ttl");
}

#[test]
fn nothing_runs_again_in_its_process_when_redis_evicts_at_random() {
    a_full_redis_costs_a_process_none_of_its_runs("allkeys-random");
}

#[test]
fn a_run_whose_lease_was_evicted_is_stored() {
    let scene = Scene::new();
    let cache = scene.process();
    let runs = scene.start(&cache, 0..20);
    scene.await_leases(20);
    scene.evict("*:lease:*");
    scene.assert_paid_once(&runs.finish());
}

/// Has another process invalidate `target`, and returns the answer to `n` that `cache` then stores.
fn replace(scene: &Scene, cache: &CacheManager, target: Target, n: u64) -> usize {
    let (old, _) = scene.ask(cache, n);
    scene.bystander().invalidate(target).unwrap();
    eventually(|| scene.ask(cache, n).0 != old);
    await_stores(scene);
    scene.ask(cache, n).0
}

/// A store ends its lease.
fn await_stores(scene: &Scene) {
    scene.await_leases(0);
}

/// Evicts the log, and waits until `cache` has had its chance to overreact.
fn evict_the_log(scene: &Scene, cache: &CacheManager) {
    scene.evict("*:log");
    eventually(|| !scene.redis.keys("*:log").is_empty());
    sleep(SECOND);
    scene.await_contact(cache);
}

#[test]
fn memory_and_entries_that_never_expire_outlast_the_log() {
    let scene = Scene::new();
    let cache = scene.process();
    let answers = scene.ask_each(&cache, 0..20);
    scene.await_stored(20);
    evict_the_log(&scene, &cache);
    for (n, answer) in (0..).zip(&answers) {
        assert_eq!(scene.ask(&cache, n), (*answer, Source::Memory));
    }
    scene.assert_paid_once(&answers);
}

#[test]
fn an_entry_that_was_stored_after_an_invalidation_outlasts_the_log() {
    for target in [Target::tag("paid:0"), Target::agent("paid"), Target::all()] {
        let scene = Scene::new();
        let cache = scene.process();
        let answer = replace(&scene, &cache, target.clone(), 0);
        evict_the_log(&scene, &cache);
        assert_eq!(scene.ask(&scene.bystander(), 0), (answer, Source::Shared), "{target:?}");
        assert_eq!(scene.ask(&cache, 0), (answer, Source::Memory), "{target:?}");
    }
}

#[test]
fn what_was_invalidated_stays_gone_when_the_log_is_evicted() {
    let scene = Scene::new();
    let cache = scene.process();
    let old = scene.ask_each(&cache, 0..4);
    scene.await_stored(4);
    cache.invalidate(Target::tag("paid:0")).unwrap();
    scene.bystander().invalidate(Target::tag("paid:1")).unwrap();
    // The process hears of invalidations in order, so by this one it has heard of the last.
    replace(&scene, &cache, Target::tag("paid:2"), 2);
    evict_the_log(&scene, &cache);
    for process in [scene.bystander(), cache] {
        let new = scene.ask_each(&process, 0..4);
        assert!(new[..3].iter().all(|answer| !old.contains(answer)), "{old:?}, {new:?}");
        assert_eq!(new[3], old[3]);
    }
}

#[test]
fn an_invalidation_that_was_evicted_with_the_log_before_it_was_heard_still_reaches_memory() {
    let scene = Scene::new();
    let cache = scene.process();
    let (old, _) = scene.ask(&cache, 0);
    scene.await_stored(1);
    scene.proxy.hold();
    scene.bystander().invalidate(Target::tag("paid:0")).unwrap();
    scene.evict("*:log");
    scene.proxy.resume();
    eventually(|| scene.ask(&cache, 0).0 != old);
}

#[test]
fn a_process_repeats_just_the_invalidations_that_it_heard_and_redis_lost() {
    let mut scene = Scene::new();
    let cache = scene.process();
    let old = scene.ask_each(&cache, 0..2);
    scene.await_stored(2);
    scene.redis.run("SAVE");
    replace(&scene, &cache, Target::tag("paid:0"), 0);
    scene.redis.restart();
    scene.await_contact(&cache);
    let new = scene.ask_each(&scene.bystander(), 0..2);
    assert_ne!(new[0], old[0]);
    assert_eq!(new[1], old[1]);
}
