//! One `CachedExecutor` inside another.

use std::sync::Arc;
use std::time::Duration;

use a2a::{Part, TaskState};
use a2a_cache::server::{CachedExecutor, CachedRun};
use a2a_cache::{CacheManager, Target, TestClock};
use a2a_cache_tests::echo::{chunk, status};
use a2a_cache_tests::{Gate, Runs};
use a2a_server::{AgentExecutor, ExecutorContext, RequestHandler};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::directives::{answer, numbered};
use crate::executor::{cached, context_for, gated, say, sdk, with};
use crate::layer::{Script, sent};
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
async fn the_outer_answer_ends_with_the_ttl_of_an_inner_run_that_has_no_key() {
    let (runs, clock) = (Runs::default(), TestClock::new());
    let inner = cached(gated(&runs, &open_gate(), |_| ())).cache(&on(&clock));
    let too_many: Vec<_> = (0..2000).map(|number| format!("tag:{number}")).collect();
    let handler = around(inner.ttl(Duration::from_mins(10)).tags(too_many), &on(&clock));
    for (minutes, expected) in [(0, 1), (5, 1), (6, 2)] {
        clock.advance(Duration::from_mins(minutes));
        answer(&handler, &[]).await;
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

#[tokio::test]
async fn an_executor_controls_its_own_run_and_not_one_beside_it_on_the_same_task() {
    let cache = CacheManager::default();
    let controls: [fn(&CachedRun); 2] = [CachedRun::do_not_cache, |run| run.tags("own")];
    for control in controls {
        let (runs, first_gate, second_gate) = (Runs::default(), Gate::default(), Gate::default());
        let on_cache = |name, inner| CachedExecutor::stateless(name, inner).cache(&cache);
        let first = on_cache("first", gated(&runs, &first_gate, control));
        let second = on_cache("second", gated(&runs, &second_gate, |_| ()));
        let context =
            || ExecutorContext { task_id: "one task".to_owned(), ..context_for(say("hi")) };
        let (ours, theirs) = (first.execute(context()), second.execute(context()));
        runs.reach(2).await;
        first_gate.open();
        ours.count().await;
        second_gate.open();
        theirs.count().await;
        cache.invalidate(Target::tag("own")).unwrap();
        first.execute(context()).count().await;
        assert_eq!(runs.count(), 3);
        cache.invalidate(Target::all()).unwrap();
    }
}

#[tokio::test]
async fn a_run_that_uses_only_the_start_of_an_inner_one_has_its_tags() {
    for tag in ["fixed", "late"] {
        let (cache, runs) = (CacheManager::default(), Runs::default());
        let counted = runs.clone();
        let inner = Script(move |context: ExecutorContext| {
            counted.tick();
            CachedRun::of(&context).tags("late");
            let first = chunk(&context, "a", vec![Part::text("data")], false);
            stream::iter([Ok(first)]).chain(stream::pending()).boxed()
        });
        let inner = Arc::new(CachedExecutor::stateless("inner", inner).cache(&cache).tags("fixed"));
        let outer = Script(move |context: ExecutorContext| {
            let done = status(&context, TaskState::Completed, "");
            inner.execute(context).take(1).chain(stream::iter([Ok(done)])).boxed()
        });
        let agent = sdk(CachedExecutor::stateless("outer", outer).cache(&cache));
        for expected in [1, 2] {
            sent(&agent, &bearer("a"), say("hi")).await;
            sent(&agent, &bearer("a"), say("hi")).await;
            assert_eq!(runs.count(), expected, "{tag}");
            cache.invalidate(Target::tag(tag)).unwrap();
        }
    }
}
