//! The modes of a `CachedExecutor`.

use std::time::Duration;

use a2a_cache::{CacheManager, Mode, TestClock};
use a2a_cache_tests::{Redis, Runs, patient};
use a2a_server::{AgentExecutor, ExecutorContext, ServiceParams};
use futures::StreamExt;

use crate::executor::{cached, context_for, headers, hits, say, sdk};
use crate::layer::{Script, burst};

fn counting(runs: &Runs) -> impl AgentExecutor + use<> {
    let runs = runs.clone();
    Script(move |context: ExecutorContext| burst(&context, runs.tick().max(2)))
}

#[tokio::test]
async fn a_run_is_recorded_before_its_last_event_and_replayed_whatever_the_caller_asks() {
    let (redis, runs, clock) = (Redis::start(), Runs::default(), TestClock::new());
    let agent = |mode| {
        let cache = patient(&redis.url()).mode(mode).clock(clock.clone());
        sdk(cached(counting(&runs)).cache(&cache.build().unwrap()).ttl(Duration::from_secs(1)))
    };
    let (record, replay) = (agent(Mode::Record), agent(Mode::Replay));
    assert!(!hits(&record, &ServiceParams::new(), say("hi")).await);
    clock.advance(Duration::from_hours(1000));
    for directive in ["max-age=1", "no-cache"] {
        assert!(hits(&replay, &headers(&[("a2a-cache-control", directive)]), say("hi")).await);
    }
    assert_eq!(runs.count(), 1);
}

#[tokio::test]
async fn a_request_that_is_not_recorded_or_is_left_out_gets_an_error() {
    let (runs, cache) = (Runs::default(), CacheManager::builder().mode(Mode::Replay).build());
    let executor = cached(counting(&runs)).cache(&cache.unwrap());
    for (executor, why) in
        [(executor.clone(), "no recording"), (executor.cache_if(|_| false), "bypass")]
    {
        let last = executor.execute(context_for(say("hi"))).collect::<Vec<_>>().await.pop();
        let message = last.unwrap().unwrap_err().message;
        for part in ["Script", r#"agent "agent""#, why, "A2A_CACHE_MODE=record"] {
            assert!(message.contains(part), "{message}");
        }
    }
    assert_eq!(runs.count(), 0);
}

#[tokio::test]
async fn a_dry_run_runs_every_request_and_compares_the_answers() {
    let (runs, cache) =
        (Runs::default(), CacheManager::builder().mode(Mode::DryRun).build().unwrap());
    let executor = cached(counting(&runs)).cache(&cache);
    for _ in 0..3 {
        executor.execute(context_for(say("hi"))).count().await;
    }
    let total = cache.stats().total();
    assert_eq!((runs.count(), total.misses, total.would_hit, total.would_differ), (3, 1, 2, 1));
}
