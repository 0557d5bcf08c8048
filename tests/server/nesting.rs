//! One `CachedExecutor` inside another.

use std::time::Duration;

use a2a::TaskState;
use a2a_cache::server::{CachedExecutor, CachedRun};
use a2a_cache::{CacheManager, Target, TestClock};
use a2a_cache_tests::{Gate, Runs};
use a2a_server::RequestHandler;
use serde_json::json;

use crate::directives::{answer, numbered};
use crate::executor::{cached, gated, say, sdk, with};
use crate::layer::sent;
use crate::{bearer, from, text};

fn around(inner: CachedExecutor, cache: &CacheManager) -> impl RequestHandler + use<> {
    sdk(CachedExecutor::stateless("outer", inner).cache(cache))
}

fn open_gate() -> Gate {
    let gate = Gate::default();
    gate.open();
    gate
}

fn on(clock: &TestClock) -> CacheManager {
    CacheManager::builder().clock(clock.clone()).build().unwrap()
}

#[tokio::test]
async fn what_the_executor_or_the_inner_cache_keeps_out_stays_out_of_the_outer() {
    let runs = Runs::default();
    let unwanted = cached(gated(&runs, &open_gate(), CachedRun::do_not_cache));
    for inner in [unwanted, numbered(&runs).cache_if(|_| false)] {
        let (handler, before) = (around(inner, &CacheManager::default()), runs.count());
        for _ in 0..2 {
            answer(&handler, &[]).await;
        }
        assert_eq!(runs.count(), before + 2);
    }
}

#[tokio::test]
async fn a_runs_tags_reach_the_outer_cache() {
    let (runs, cache) = (Runs::default(), CacheManager::default());
    let inner = cached(gated(&runs, &open_gate(), |run| run.tags("late"))).cache(&cache);
    let handler = around(inner.tags("fixed"), &cache);
    for (tag, expected) in [("other", 1), ("other", 1), ("late", 2), ("fixed", 3)] {
        cache.invalidate(Target::tag(tag)).unwrap();
        answer(&handler, &[]).await;
        assert_eq!(runs.count(), expected, "{tag}");
    }
}

#[tokio::test]
async fn a_runs_tags_reach_the_outer_cache_when_the_inner_one_hits() {
    let (runs, cache) = (Runs::default(), CacheManager::default());
    let inner = cached(gated(&runs, &open_gate(), |run| run.tags("late"))).cache(&cache);
    answer(&sdk(inner.clone()), &[]).await;
    let handler = around(inner, &cache);
    for (tag, expected) in [("other", 1), ("late", 2)] {
        cache.invalidate(Target::tag(tag)).unwrap();
        answer(&handler, &[]).await;
        assert_eq!(runs.count(), expected, "{tag}");
    }
}

#[tokio::test]
async fn the_outer_answer_ends_with_the_runs_ttl_whether_the_inner_ran_or_hit() {
    let (runs, clock) = (Runs::default(), TestClock::new());
    let brief = gated(&runs, &open_gate(), |run| run.ttl(Duration::from_mins(10)));
    let inner = cached(brief).cache(&on(&clock));
    let [first, second] = [(); 2].map(|()| around(inner.clone(), &on(&clock)));
    for (minutes, handler, expected) in
        [(0, &first, 1), (6, &second, 1), (6, &second, 2), (11, &first, 3)]
    {
        clock.advance(Duration::from_mins(minutes));
        answer(handler, &[]).await;
        assert_eq!(runs.count(), expected);
    }
}

#[tokio::test]
async fn a_refresh_and_a_max_age_reach_the_inner_cache() {
    let clock = TestClock::new();
    let inner = numbered(&Runs::default()).cache(&on(&clock));
    let [first, second] = [(); 2].map(|()| around(inner.clone(), &on(&clock)));
    assert_eq!(answer(&first, &[]).await, "1");
    assert_eq!(answer(&first, &[("a2a-cache-control", "no-cache")]).await, "2");
    clock.advance(Duration::from_mins(5));
    assert_eq!(answer(&second, &[]).await, "2");
    assert_eq!(answer(&second, &[("a2a-cache-control", "max-age=100")]).await, "3");
}

#[tokio::test]
async fn a_cancel_ends_the_run_in_both_and_another_request_takes_over() {
    let (runs, gate, who) = (Runs::default(), Gate::default(), &bearer("alice"));
    let handler = around(cached(gated(&runs, &gate, |_| {})), &CacheManager::default());
    let at_once = with(say("hi"), "/configuration", json!({"returnImmediately": true}));
    let leader = sent(&handler, who, at_once).await;
    let cancel = async {
        let task = handler.cancel_task(who, from(json!({"id": leader.id}))).await.unwrap();
        assert_eq!(task.status.state, TaskState::Canceled);
        runs.reach(2).await;
        gate.open();
    };
    let (other, ()) = futures::join!(sent(&handler, who, say("hi")), cancel);
    assert_eq!((&*text(&other), runs.count()), ("one two", 2));
}
