//! The work that a manager does between calls, and the threads that it takes.

use std::sync::{Arc, RwLock};
use std::thread::sleep;
use std::time::Duration;

use a2a_cache::backend::{Backend, BackendError, Changes, Claim, Invalidation, Release, Slot};
use a2a_cache::{CacheManager, RedisBackend};

use super::{PAST_A_LEASE, SECOND, SHORT_TERM, Scene};

/// Redis, except that `changes` hangs while the test holds `hang` for writing.
struct HangsInChanges {
    redis: RedisBackend,
    hang: Arc<RwLock<()>>,
}

impl Backend for HangsInChanges {
    fn get(&self, slot: &Slot) -> Result<Option<Vec<u8>>, BackendError> {
        self.redis.get(slot)
    }

    fn claim(&self, slot: &Slot, holder: &str, term: Duration) -> Result<Claim, BackendError> {
        self.redis.claim(slot, holder, term)
    }

    fn renew(&self, slot: &Slot, holder: &str, term: Duration) -> Result<(), BackendError> {
        self.redis.renew(slot, holder, term)
    }

    fn release(&self, slot: &Slot, holder: &str, how: Release<'_>) -> Result<bool, BackendError> {
        self.redis.release(slot, holder, how)
    }

    fn invalidate(&self, namespace: &str, invalidation: &Invalidation) -> Result<(), BackendError> {
        self.redis.invalidate(namespace, invalidation)
    }

    fn changes(&self, namespace: &str, cursor: Option<&str>) -> Result<Changes, BackendError> {
        drop(self.hang.read());
        self.redis.changes(namespace, cursor)
    }
}

#[test]
fn a_backend_that_hangs_in_changes_still_has_its_leases_renewed() {
    let (scene, hang) = (Scene::new(), Arc::new(RwLock::new(())));
    let redis = RedisBackend::new(&scene.redis.url()).unwrap();
    let backend = HangsInChanges { redis, hang: hang.clone() };
    let holder = CacheManager::builder().backend(backend).lease_term(SHORT_TERM).build().unwrap();
    scene.await_contact(&holder);
    let run = scene.start(&holder, 0..1);
    scene.await_leases(1);
    let hanging = hang.write().unwrap();
    let waiter = scene.start(&scene.bystander(), 0..1);
    sleep(PAST_A_LEASE + SECOND);
    assert_eq!(scene.runs.count(), 1, "the waiter took the lease over");
    drop(hanging);
    assert_eq!(run.finish(), waiter.finish());
}

#[cfg(target_os = "linux")]
mod threads {
    use a2a_cache::CacheManager;
    use a2a_cache_tests::{eventually, isolated};
    use futures::future::join_all;

    use crate::{Store, acall, call};

    fn a_hundred_idle_managers_hold_few_threads(store: &Store) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let after_a_burst = |number| {
            let builder = CacheManager::builder().namespace(format!("app-{number}"));
            let cache = builder.url(&store.url()).build().unwrap();
            call(&cache, 0);
            runtime.block_on(join_all((0..32).map(|n| acall(&cache, n))));
            cache
        };
        let _managers: Vec<_> = (0..100).map(after_a_burst).collect();
        eventually(|| std::fs::read_dir("/proc/self/task").unwrap().count() < 40);
    }

    #[test]
    fn a_hundred_idle_managers_on_redis_hold_under_forty_threads() {
        isolated(&[], || a_hundred_idle_managers_hold_few_threads(&Store::redis()));
    }

    #[test]
    fn a_hundred_idle_managers_on_disk_hold_under_forty_threads() {
        isolated(&[], || a_hundred_idle_managers_hold_few_threads(&Store::disk()));
    }
}

#[test]
fn a_lease_lasts_eight_seconds_unless_the_builder_says_otherwise() {
    let scene = Scene::new();
    let _run = scene.start(&scene.bystander(), 0..1);
    scene.await_leases(1);
    let left: u64 = scene.redis.query(&format!("PTTL {}", scene.redis.keys("*:lease:paid:*")[0]));
    assert!((1..=8000).contains(&left), "{left}");
    let too_short = CacheManager::builder().lease_term(SECOND / 2).build().unwrap_err();
    assert!(too_short.to_string().contains("lease_term"), "{too_short}");
}
