//! Two `agent` processes on one Redis.

use std::time::Duration;

use a2a::{Message, Part, Role, SendMessageResponse, StreamResponse, Task, TaskState, error_code};
use a2a_cache::client::{Events, Outgoing, Peer};
use a2a_cache_tests::agent::Agent;
use a2a_cache_tests::{Redis, eventually, unless_it_hangs, within};
use futures::StreamExt;
use tokio::time::sleep;

use crate::text;

fn pair() -> (Redis, Agent, Agent) {
    let redis = Redis::with("appendonly yes\nappendfsync always");
    let [a, b] = [(); 2].map(|()| Agent::start(Some(&redis)));
    (redis, a, b)
}

fn words(count: usize) -> String {
    (0..count).map(|n| n.to_string()).collect::<Vec<_>>().join(" ")
}

async fn sent(peer: &Peer, message: impl Into<Outgoing>) -> Task {
    peer.send(message).await.unwrap().task().unwrap().clone()
}

async fn finished(events: Events) -> Task {
    let SendMessageResponse::Task(task) = events.finish().await.unwrap() else {
        panic!("a message")
    };
    task
}

/// Starts a run, and returns its id and its stream once it has begun to answer.
async fn started(peer: &Peer, count: usize) -> (String, Events) {
    let mut events = peer.stream(words(count)).await.unwrap();
    loop {
        if let StreamResponse::ArtifactUpdate(update) = events.next().await.unwrap().unwrap() {
            return (update.task_id, events);
        }
    }
}

async fn last_state(events: Events) -> TaskState {
    let StreamResponse::StatusUpdate(update) =
        events.collect::<Vec<_>>().await.pop().unwrap().unwrap()
    else {
        panic!()
    };
    update.status.state
}

#[tokio::test]
async fn a_client_that_dropped_its_stream_comes_back_anywhere_with_no_gap_or_repeat() {
    let (_redis, a, b) = pair();
    let (id, dropped) = started(&a.as_caller("alice"), 120).await;
    drop(dropped);
    let watch = async |agent: &Agent, pause| {
        sleep(Duration::from_millis(pause)).await;
        finished(agent.as_caller("alice").subscribe(&id).await.unwrap()).await
    };
    for task in futures::future::join_all([watch(&b, 0), watch(&a, 130), watch(&b, 420)]).await {
        assert_eq!((text(&task), task.status.state), (words(120), TaskState::Completed));
    }
    for agent in [&a, &b] {
        assert_eq!(
            agent.as_caller("bob").get_task(&id).await.unwrap_err().code(),
            Some(error_code::TASK_NOT_FOUND)
        );
    }
}

#[tokio::test]
async fn a_cancel_on_another_replica_stops_the_run_within_a_second() {
    let (_redis, a, b) = pair();
    let (id, events) = started(&a.as_caller("alice"), 1000).await;
    let canceled = b.as_caller("alice").cancel_task(&id).await.unwrap();
    within(Duration::from_secs(1), || a.logged("stopped") == 1);
    assert_eq!(last_state(events).await, TaskState::Canceled);
    assert_eq!(
        (a.as_caller("alice").get_task(&id).await.unwrap(), b.logged("stopped")),
        (canceled, 0)
    );
}

#[tokio::test]
async fn of_two_follow_ups_at_once_one_is_taken_and_the_other_refused() {
    let (_redis, a, b) = pair();
    let [a, b] = [&a, &b].map(|agent| agent.as_caller("alice"));
    for _ in 0..5 {
        let id = sent(&a, " ").await.id;
        let (first, second) = futures::join!(
            a.send(Outgoing::from("a a a a").in_task(&id)),
            b.send(Outgoing::from("b b b b").in_task(&id))
        );
        let ((Ok(taken), Err(refused)) | (Err(refused), Ok(taken))) = (first, second) else {
            panic!("not one of each")
        };
        assert!(refused.code().is_some(), "{refused}");
        let history: Vec<_> =
            taken.task().unwrap().history.iter().flatten().filter_map(Message::text).collect();
        assert_eq!(history, [" ", "What shall I say?", &taken.text()]);
    }
}

#[tokio::test]
async fn a_retry_on_another_replica_gets_the_same_task() {
    let (_redis, a, b) = pair();
    let [at_a, at_b] = [&a, &b].map(|agent| agent.as_caller("alice"));
    let message = Message::new(Role::User, vec![Part::text(words(10))]);
    let (first, during) =
        futures::join!(sent(&at_a, message.clone()), at_b.stream(message.clone()));
    let during = finished(during.unwrap()).await;
    assert_eq!((&during.id, text(&during)), (&first.id, words(10)));
    assert_eq!(sent(&at_b, message.clone()).await, first);
    assert_eq!(a.logged("running") + b.logged("running"), 1);
    let other = sent(&at_b, Message { parts: vec![Part::text("other")], ..message }).await;
    assert!(other.id != first.id && text(&other) == "other");
}

#[tokio::test]
async fn the_task_of_a_killed_replica_fails_and_its_subscribers_are_told() {
    let (_redis, mut a, b) = pair();
    let waiting = sent(&a.as_caller("alice"), " ").await.id;
    let (id, _events) = started(&a.as_caller("alice"), 1000).await;
    let subscription = b.as_caller("alice").subscribe(&id).await.unwrap();
    a.process.kill();
    let status = unless_it_hangs(finished(subscription)).await.status;
    assert!(
        status.state == TaskState::Failed
            && status.message.unwrap().text().unwrap().contains("stopped")
    );
    assert_eq!(
        text(&sent(&b.as_caller("alice"), Outgoing::from("on").in_task(waiting)).await),
        "on"
    );
}

#[tokio::test]
async fn tasks_and_runs_survive_a_restart_of_redis_and_of_every_replica() {
    let (mut redis, a, b) = pair();
    let waiting = sent(&a.as_caller("alice"), " ").await.id;
    let (id, events) = started(&a.as_caller("alice"), 40).await;
    let subscription = b.as_caller("alice").subscribe(&id).await.unwrap();
    redis.kill();
    sleep(Duration::from_secs(1)).await;
    redis.restart();
    assert_eq!(
        (last_state(events).await, text(&finished(subscription).await)),
        (TaskState::Completed, words(40))
    );

    drop((a, b));
    redis.restart();
    let successor = Agent::start(Some(&redis));
    assert_eq!(
        text(&sent(&successor.as_caller("alice"), Outgoing::from("on").in_task(waiting)).await),
        "on"
    );
}

#[tokio::test]
async fn without_redis_the_agent_runs_in_memory() {
    let agent = Agent::start(None);
    let task = sent(&agent.as_caller("alice"), "two words").await;
    assert!(text(&task) == "two words" && agent.as_caller("bob").get_task(&task.id).await.is_err());
}

#[tokio::test]
async fn a_run_that_a_full_redis_cannot_hold_fails_and_its_caller_is_told() {
    let (redis, a, _) = pair();
    let (_, events) = started(&a.as_caller("alice"), 1000).await;
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!(last_state(events).await, TaskState::Failed);
}

#[tokio::test]
async fn agents_with_different_names_each_run_the_message_that_both_are_sent() {
    let (redis, message) = (Redis::start(), Message::new(Role::User, vec![Part::text("hello")]));
    let agents = ["translator", "summarizer"]
        .map(|name| Agent::with_options(Some(&redis), &["--name", name]));
    for agent in &agents {
        sent(&agent.as_caller("alice"), message.clone()).await;
        assert_eq!(agent.logged("running"), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sigterm_the_agent_finishes_its_running_task_and_exits() {
    let (_redis, mut a, b) = pair();
    let waiting = sent(&a.as_caller("alice"), " ").await.id;
    let _subscription = a.as_caller("alice").subscribe(&waiting).await.unwrap();
    let (id, events) = started(&a.as_caller("alice"), 40).await;
    a.process.signal("TERM");
    assert_eq!(last_state(events).await, TaskState::Completed);
    eventually(|| a.process.0.try_wait().unwrap().is_some_and(|status| status.success()));
    assert_eq!(text(&b.as_caller("alice").get_task(&id).await.unwrap()), words(40));
}
