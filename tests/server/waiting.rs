//! Requests that wait for one cached run.

use std::time::Duration;

use a2a::{Part, StreamResponse, TaskState};
use a2a_cache::CacheManager;
use a2a_cache::server::{CachedExecutor, Callers, Replica};
use a2a_cache_tests::echo::{Served, chunk, status};
use a2a_cache_tests::{Gate, Redis, Runs, patient};
use a2a_server::{
    AgentExecutor, ExecutorContext, HttpPushSender, HttpPushSenderConfig, InMemoryPushConfigStore,
    RequestHandler,
};
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::timeout;

use crate::executor::{cached, context_for, gated, is_hit, say, sdk, with};
use crate::layer::{Script, burst, sent};
use crate::{bearer, from, store, text};

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_requests_over_two_replicas_run_once_and_the_waiting_see_work() {
    let (redis, runs, gate, who) =
        (Redis::start(), Runs::default(), Gate::default(), &bearer("alice"));
    let replicas = [(); 2].map(|()| {
        let executor =
            cached(gated(&runs, &gate, |_| {})).cache(&patient(&redis.url()).build().unwrap());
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

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_joins_a_run_gets_the_text_so_far_and_then_the_rest() {
    let (runs, gate, who) = (Runs::default(), Gate::default(), &bearer("alice"));
    let (handler, mut streams) = (sdk(cached(gated(&runs, &gate, |_| {}))), Vec::new());
    for _ in 0..3 {
        let mut events = handler.send_streaming_message(who, from(say("hi"))).await.unwrap();
        let id = a2a_cache_tests::unless_it_hangs(async {
            loop {
                if let StreamResponse::ArtifactUpdate(it) = events.next().await.unwrap().unwrap() {
                    assert_eq!(it.artifact.parts[0].as_text(), Some("one"));
                    break it.task_id;
                }
            }
        });
        streams.push((id.await, events));
    }
    gate.open();
    for (id, events) in streams {
        events.count().await;
        assert_eq!(text(&handler.get_task(who, from(json!({"id": id}))).await.unwrap()), "one two");
    }
    assert_eq!(runs.count(), 1);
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
    let all =
        timeout(Duration::from_secs(30), join_all((0..3).map(|_| sent(&handler, who, say("hi")))));
    assert!(all.await.unwrap().iter().all(|task| task.status.state == TaskState::AuthRequired));
}

/// A task with metadata and a note in its history, `artifacts` artifacts, and then the end once `gate` opens.
fn opens_with_a_task(runs: &Runs, gate: &Gate, artifacts: usize) -> CachedExecutor {
    let (runs, gate) = (runs.clone(), gate.clone());
    cached(Script(move |context: ExecutorContext| {
        runs.tick();
        let artifact = |n| json!({"artifactId": format!("a{n}"), "parts": [{"text": "x"}]});
        let task = from(json!({
            "id": context.task_id, "contextId": context.context_id, "metadata": {"model": "m"},
            "status": {"state": "TASK_STATE_SUBMITTED"},
            "history": [{"messageId": "n", "role": "ROLE_AGENT", "parts": [{"text": "a note"}]}],
            "artifacts": (0..artifacts).map(artifact).collect::<Vec<_>>(),
        }));
        let gate = gate.clone();
        let end = async move { (gate.pass().await, status(&context, TaskState::Completed, "")).1 };
        stream::iter([StreamResponse::Task(task)]).chain(stream::once(end)).map(Ok).boxed()
    }))
}

async fn a_joiner_streams_one_task<H: RequestHandler>(make: impl Fn(CachedExecutor) -> H) {
    for (is_canceled, artifacts) in [(false, 2), (false, 60), (true, 2)] {
        let (runs, gate, who) = (Runs::default(), Gate::default(), &bearer("alice"));
        let handler = make(opens_with_a_task(&runs, &gate, artifacts));
        let at_once = with(say("hi"), "/configuration", json!({"returnImmediately": true}));
        let leader = sent(&handler, who, at_once).await;
        runs.reach(1).await;
        let mut events = handler.send_streaming_message(who, from(say("hi"))).await.unwrap();
        let Some(Ok(StreamResponse::Task(task))) = events.next().await else { panic!() };
        assert_eq!(task.artifacts.iter().flatten().count(), artifacts);
        assert_eq!(json!(task)["metadata"]["model"], "m");
        assert!(json!(task.history).to_string().contains("a note"));
        if is_canceled {
            handler.cancel_task(who, from(json!({"id": leader.id}))).await.unwrap();
        } else {
            gate.open();
        }
        let rest: Vec<_> = events.map(|event| json!(event.unwrap())).collect().await;
        let end = if is_canceled { "TASK_STATE_FAILED" } else { "TASK_STATE_COMPLETED" };
        let states: Vec<_> = rest.iter().map(|it| &it["statusUpdate"]["status"]["state"]).collect();
        assert_eq!((states, runs.count()), (vec![&json!(end)], 1));
    }
}

#[tokio::test]
async fn a_stream_that_joins_a_run_has_one_task_and_never_the_events_of_two_runs() {
    a_joiner_streams_one_task(sdk).await;
    a_joiner_streams_one_task(|executor| Replica::builder(executor, Callers::anonymous()).build())
        .await;
}

#[tokio::test]
async fn a_unary_request_that_joins_a_run_gets_its_metadata_and_history() {
    let (runs, gate, who) = (Runs::default(), Gate::default(), &bearer("alice"));
    let handler = sdk(opens_with_a_task(&runs, &gate, 1));
    let at_once = || with(say("hi"), "/configuration", json!({"returnImmediately": true}));
    sent(&handler, who, at_once()).await;
    let joiner = sent(&handler, who, at_once()).await;
    assert_eq!(joiner.status.state, TaskState::Working);
    let events = handler.subscribe_to_task(who, from(json!({"id": joiner.id}))).await.unwrap();
    gate.open();
    events.count().await;
    let task = handler.get_task(who, from(json!({"id": joiner.id}))).await.unwrap();
    assert!(is_hit(&task) && task.metadata.unwrap()["model"] == "m");
    assert_eq!((task.history.unwrap()[0].text(), runs.count()), (Some("a note"), 1));
}

#[tokio::test]
async fn a_webhook_that_hangs_holds_up_neither_the_run_nor_those_who_join_it() {
    let (runs, gate, who) = (Runs::default(), Gate::default(), &bearer("alice"));
    let (counter, posts) = (runs.clone(), Runs::default());
    let executor = cached(Script(move |context: ExecutorContext| {
        counter.tick();
        burst(&context, 200)
    }));
    let (called, held) = (posts.clone(), gate.clone());
    let hang = async move || (called.tick(), held.pass().await).1;
    let url = Served::start(|_| axum::Router::new().fallback(hang)).await.url;
    let config = HttpPushSenderConfig {
        validate_urls: false,
        timeout: Duration::from_mins(10),
        ..Default::default()
    };
    let handler = sdk(executor)
        .with_push_notifications(InMemoryPushConfigStore::new(), HttpPushSender::new(Some(config)));
    let pushed =
        with(say("hi"), "/configuration", json!({"taskPushNotificationConfig": {"url": url}}));
    let join = async {
        posts.reach(1).await;
        let joined = timeout(Duration::from_secs(30), sent(&handler, who, say("hi"))).await;
        gate.open();
        joined.unwrap()
    };
    let (leader, joiner) = futures::join!(sent(&handler, who, pushed), join);
    assert_eq!((text(&joiner), runs.count(), posts.count()), (text(&leader), 1, 201));
}

#[tokio::test]
async fn a_run_waits_for_a_consumer_who_reads_nothing_once_it_is_past_the_size_limit() {
    let (made, cache) = (Runs::default(), CacheManager::builder().size_limit(1 << 20).build());
    let counted = made.clone();
    let executor = cached(Script(move |context: ExecutorContext| {
        let (end, counted) = (status(&context, TaskState::Completed, ""), counted.clone());
        let draft = move |_| {
            counted.tick();
            chunk(&context, "draft", vec![Part::text("x".repeat(10_000))], false)
        };
        stream::iter(0..400).map(draft).chain(stream::iter([end])).map(Ok).boxed()
    }));
    let executor = executor.cache(&cache.unwrap());
    let unread = executor.execute(context_for(say("hi")));
    made.reach(100).await;
    let joined = timeout(Duration::from_mins(1), executor.execute(context_for(say("hi"))).count());
    assert_eq!(joined.await.unwrap(), 401);
    assert!(made.count() < 400 + 110, "{} events were made", made.count());
    assert_eq!(unread.count().await, 401);
}
