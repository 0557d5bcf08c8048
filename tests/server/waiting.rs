//! Requests that wait for one cached run.

use std::time::Duration;

use a2a::{StreamResponse, TaskState};
use a2a_cache::CacheManager;
use a2a_cache::server::{CachedExecutor, Callers, Replica};
use a2a_cache_tests::echo::status;
use a2a_cache_tests::{Gate, Redis, Runs};
use a2a_server::RequestHandler;
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::json;

use crate::executor::{cached, gated, say, sdk, with};
use crate::layer::{Script, sent};
use crate::{bearer, from, store, text};

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_requests_over_two_replicas_run_once_and_the_waiting_see_work() {
    let (redis, runs, gate, who) =
        (Redis::start(), Runs::default(), Gate::default(), &bearer("alice"));
    let replicas = [(); 2].map(|()| {
        let executor = cached(gated(&runs, &gate, |_| {}))
            .cache(&CacheManager::from_url(&redis.url()).unwrap());
        Replica::builder(executor, Callers::by_bearer_token()).store("agent", store(&redis)).build()
    });
    let start = async |n: usize| {
        let mut events =
            replicas[n % 2].send_streaming_message(who, from(say("hi"))).await.unwrap();
        let StreamResponse::Task(task) = events.next().await.unwrap().unwrap() else { panic!() };
        (task, events)
    };
    let started = join_all((0..100).map(start)).await;
    assert!(
        started.iter().filter(|(task, _)| task.status.state == TaskState::Working).count() >= 99
    );
    gate.open();
    let mut ids = std::collections::HashSet::new();
    for (task, events) in started {
        events.count().await;
        assert_eq!(
            text(&replicas[0].get_task(who, from(json!({"id": task.id}))).await.unwrap()),
            "one two"
        );
        ids.insert(task.id);
    }
    assert_eq!((ids.len(), runs.count()), (100, 1));
}

async fn cancelling_one_spares_the_others<H: RequestHandler>(make: impl Fn(CachedExecutor) -> H) {
    // The first request leads. If it is canceled, one other takes over, and the rest wait for that.
    for (canceled, expected_runs) in [(0, 2), (1, 1)] {
        let (runs, gate, who) = (Runs::default(), Gate::default(), &bearer("alice"));
        let handler = make(cached(gated(&runs, &gate, |_| {})));
        let at_once = || with(say("hi"), "/configuration", json!({"returnImmediately": true}));
        let leader = sent(&handler, who, at_once()).await.id;
        runs.reach(1).await;
        let ids = [leader, sent(&handler, who, at_once()).await.id];
        let cancel = async {
            let task = handler.cancel_task(who, from(json!({"id": ids[canceled]}))).await.unwrap();
            assert_eq!(task.status.state, TaskState::Canceled);
            runs.reach(expected_runs).await;
            gate.open();
        };
        let (others, ()) =
            futures::join!(join_all((0..5).map(|_| sent(&handler, who, say("hi")))), cancel);
        for task in &others {
            assert_eq!((&task.status.state, &*text(task)), (&TaskState::Completed, "one two"));
        }
        assert_eq!(runs.count(), expected_runs);
    }
}

#[tokio::test]
async fn cancelling_the_leader_or_a_waiter_spares_the_others() {
    cancelling_one_spares_the_others(sdk).await;
    cancelling_one_spares_the_others(|executor| {
        Replica::builder(executor, Callers::anonymous()).build()
    })
    .await;
}

#[tokio::test]
async fn a_run_that_waits_for_authorization_holds_up_no_other_request() {
    let waits = Script(|context| {
        stream::iter([Ok(status(&context, TaskState::AuthRequired, ""))])
            .chain(stream::pending())
            .boxed()
    });
    let (handler, who) = (sdk(cached(waits)), &bearer("alice"));
    let all = tokio::time::timeout(
        Duration::from_secs(30),
        join_all((0..3).map(|_| sent(&handler, who, say("hi")))),
    );
    assert!(all.await.unwrap().iter().all(|task| task.status.state == TaskState::AuthRequired));
}
