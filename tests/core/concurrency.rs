//! One run for many callers.

use std::panic::AssertUnwindSafe;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use a2a_cache::{CacheManager, Target, a2a_cached};
use a2a_cache_tests::{Gate, Runs, eventually};
use futures::future::join_all;
use futures::{FutureExt, poll};

use crate::{ascoped, scoped};

#[derive(Clone, Default)]
struct Rig {
    runs: Runs,
    gate: Gate,
}

impl Rig {
    #[a2a_cached(agent_id = "rig", skip(self), tags("tag"))]
    async fn gated(&self, _key: usize) -> usize {
        let run = self.runs.tick();
        self.gate.pass().await;
        run
    }
}

#[test]
fn a_thousand_threads_share_one_run() {
    #[a2a_cached]
    fn slow(runs: &Runs, arrived: &Runs) -> usize {
        eventually(|| arrived.count() == 1000);
        runs.tick()
    }

    let (cache, runs, arrived) = (CacheManager::default(), Runs::default(), Runs::default());
    thread::scope(|threads| {
        for _ in 0..1000 {
            threads.spawn(|| {
                arrived.tick();
                assert_eq!(cache.scope(|| slow(&runs, &arrived)), 1);
            });
        }
    });
    assert_eq!(runs.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_tasks_share_one_run() {
    let (cache, rig, arrived) = (CacheManager::default(), Rig::default(), Runs::default());
    let spawn = |_| {
        let (rig, arrived) = (rig.clone(), arrived.clone());
        tokio::spawn(cache.ascope(async move {
            let mut call = Box::pin(rig.gated(0));
            assert!(poll!(&mut call).is_pending());
            arrived.tick();
            call.await
        }))
    };
    let tasks: Vec<_> = (0..1000).map(spawn).collect();
    arrived.reach(1000).await;
    rig.gate.open();
    assert!(join_all(tasks).await.into_iter().all(|answer| answer.unwrap() == 1));
    let stats = cache.stats().agent("rig");
    assert_eq!((stats.misses, stats.joined), (1, 999));
}

#[test]
fn different_calls_run_side_by_side() {
    #[a2a_cached(skip(all_running))]
    fn meet(n: usize, all_running: &Barrier) -> usize {
        all_running.wait();
        n
    }

    let (cache, barrier) = (&CacheManager::default(), &Barrier::new(200));
    thread::scope(|threads| {
        for n in 0..200 {
            threads.spawn(move || assert_eq!(cache.scope(|| meet(n, barrier)), n));
        }
    });
}

#[tokio::test]
async fn a_hit_never_waits_for_a_run() {
    let (open, shut) = (Rig::default(), Rig::default());
    open.gate.open();
    ascoped(async {
        open.gated(0).await;
        let mut running = Box::pin(join_all((1..200).map(|key| shut.gated(key))));
        assert!(poll!(&mut running).is_pending());
        assert_eq!(shut.gated(0).now_or_never(), Some(1));
    })
    .await;
}

#[tokio::test]
async fn one_waiter_takes_over_from_a_cancelled_leader() {
    let rig = Rig::default();
    ascoped(async {
        let mut leader = Box::pin(rig.gated(0));
        let mut waiters = Box::pin(join_all((0..20).map(|_| rig.gated(0))));
        assert!(poll!(&mut leader).is_pending() && poll!(&mut waiters).is_pending());
        drop(leader);
        assert!(poll!(&mut waiters).is_pending());
        rig.gate.open();
        assert_eq!(waiters.await, [2; 20]);
    })
    .await;
}

#[tokio::test]
async fn one_waiter_takes_over_from_a_leader_that_panics() {
    #[a2a_cached]
    async fn fragile(runs: &Runs) -> usize {
        let run = runs.tick();
        tokio::task::yield_now().await;
        assert!(run > 1, "the first run panics");
        run
    }

    let runs = Runs::default();
    let calls = (0..20).map(|_| AssertUnwindSafe(fragile(&runs)).catch_unwind().map(Result::ok));
    let answers = ascoped(join_all(calls)).await;
    assert_eq!((answers[0], &answers[1..]), (None, [Some(2); 19].as_slice()));
}

/// Each run past the first `alone` waits for all the others, which it could not if they took turns.
async fn all_the_rest_run_at_once(runs: &Runs, alone: usize) {
    if runs.tick() <= alone {
        tokio::time::sleep(Duration::from_millis(50)).await;
    } else {
        runs.reach(100).await;
    }
}

#[tokio::test]
async fn waiters_do_not_take_turns_at_a_handler_that_fails() {
    #[a2a_cached]
    async fn failing(runs: &Runs) -> Result<(), ()> {
        all_the_rest_run_at_once(runs, 2).await;
        Err(())
    }

    let runs = Runs::default();
    assert_eq!(ascoped(join_all((0..100).map(|_| failing(&runs)))).await, [Err(()); 100]);
}

#[tokio::test]
async fn waiters_do_not_take_turns_at_a_handler_that_keeps_panicking() {
    #[a2a_cached]
    async fn panicking(runs: &Runs, finished: &Runs) {
        all_the_rest_run_at_once(runs, 2).await;
        finished.tick();
        std::panic::resume_unwind(Box::new(()));
    }

    let (runs, finished) = (Runs::default(), Runs::default());
    let calls = (0..100).map(|_| AssertUnwindSafe(panicking(&runs, &finished)).catch_unwind());
    ascoped(join_all(calls)).await;
    assert_eq!(finished.count(), 100);
}

#[tokio::test]
async fn a_call_that_reenters_its_own_key_runs_at_once() {
    #[a2a_cached]
    fn outer(runs: &Runs) -> usize {
        if runs.tick() == 1 { middle(runs) + 10 } else { 1 }
    }

    #[a2a_cached]
    fn middle(runs: &Runs) -> usize {
        outer(runs)
    }

    #[a2a_cached]
    async fn again(runs: &Runs) -> usize {
        tokio::task::yield_now().await;
        if runs.tick() == 1 { Box::pin(again(runs)).await + 10 } else { 1 }
    }

    let runs = Runs::default();
    assert_eq!(scoped(|| [outer(&runs), outer(&runs)]), [11, 11]);
    let runs = Runs::default();
    let calls = ascoped(async { [again(&runs).await, again(&runs).await] });
    assert_eq!(tokio::time::timeout(Duration::from_secs(30), calls).await, Ok([11, 11]));
}

#[test]
fn a_call_that_reenters_from_another_thread_runs_after_the_longest_wait() {
    #[a2a_cached(skip(cache), cache = cache)]
    fn hop(cache: &CacheManager, runs: &Runs) -> usize {
        if runs.tick() > 1 {
            return 1;
        }
        thread::scope(|threads| threads.spawn(|| hop(cache, runs)).join().unwrap()) + 10
    }

    let cache = CacheManager::builder().max_wait(Duration::from_millis(20)).build().unwrap();
    let runs = Runs::default();
    assert_eq!([hop(&cache, &runs), hop(&cache, &runs)], [11, 11]);
}

#[tokio::test]
async fn a_run_that_is_invalidated_is_neither_joined_nor_stored() {
    for target in [Target::tag("tag"), Target::agent("rig"), Target::all()] {
        let (cache, early) = (CacheManager::default(), Rig::default());
        let late = Rig { runs: early.runs.clone(), gate: Gate::default() };
        late.gate.open();
        let test = async {
            let mut running = Box::pin(early.gated(0));
            assert!(poll!(&mut running).is_pending());
            cache.ainvalidate(target).await.unwrap();
            assert_eq!(late.gated(0).now_or_never(), Some(2));
            early.gate.open();
            assert_eq!(running.await, 1);
            assert_eq!(late.gated(0).await, 2);
        };
        cache.ascope(test).await;
    }
}

#[tokio::test]
async fn a_leader_that_its_task_no_longer_polls_is_taken_over() {
    let rig = Rig::default();
    let test = ascoped(async {
        let mut forgotten = Box::pin(rig.gated(0));
        assert!(poll!(&mut forgotten).is_pending());
        rig.gate.open();
        (rig.gated(0).await, forgotten.await)
    });
    assert_eq!(tokio::time::timeout(Duration::from_secs(30), test).await, Ok((2, 1)));
}
