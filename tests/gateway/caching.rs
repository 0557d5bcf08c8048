//! Which sends run, and which hit.

use std::time::Duration;

use a2a_cache_tests::echo::{Echo, Served, TOKEN};
use a2a_cache_tests::{Gateway, Redis, until};
use a2a_server::{DefaultRequestHandler, InMemoryTaskStore};
use futures::future::join_all;
use serde_json::json;

use crate::counting::{Agent, call, params, request, said, send, stateless};

#[tokio::test(flavor = "multi_thread")]
async fn a_blocking_send_a_stream_and_a_send_that_returns_at_once_hit_on_each_other() {
    let echo = Echo::default();
    let agent =
        Served::handler(DefaultRequestHandler::new(echo.clone(), InMemoryTaskStore::new())).await;
    let ways = [("SendMessage", false), ("SendStreamingMessage", false), ("SendMessage", true)];
    for (number, first) in (1..).zip(ways) {
        let gateway = stateless(&agent.url, &[]);
        for (at, (method, at_once)) in [first].into_iter().chain(ways).enumerate() {
            let mut params = params("soon");
            params["configuration"] = json!({"returnImmediately": at_once});
            let reply = call(&gateway, method, &params).bearer_auth(TOKEN).send().await.unwrap();
            let reply = reply.text().await.unwrap();
            assert_eq!(
                reply.contains(r#""hit":true"#) && reply.contains("Done."),
                at > 0,
                "{reply}"
            );
        }
        assert_eq!(echo.runs.count(), number);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_changes_no_answer() {
    let (agent, url) = Agent::start().await;
    let gateway = tokio::task::block_in_place(|| Gateway::start(&url, &[]));
    assert_eq!([send(&gateway, "hi").await, send(&gateway, "hi").await], ["run 1", "run 2"]);
    assert_eq!(agent.gets.count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_gateways_share_a_run_whose_first_caller_hangs_up() {
    let ((agent, url), redis) = (Agent::start().await, Redis::start());
    let gateways = [(); 2].map(|()| stateless(&url, &["--url", &redis.url()]));
    let first = tokio::spawn(request(&gateways[0], "wait").send());
    agent.runs.reach(1).await;
    let joiners = join_all(gateways.iter().cycle().take(6).map(|gateway| send(gateway, "wait")));
    let leave = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        first.abort();
        tokio::time::sleep(Duration::from_millis(200)).await;
        agent.gate.open();
    };
    assert_eq!(tokio::join!(joiners, leave).0, ["run 1"; 6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_waits_for_another_s_run_is_kept_alive() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &[]);
    tokio::spawn(request(&gateway, "wait").send());
    agent.runs.reach(1).await;
    let mut stream = call(&gateway, "SendStreamingMessage", &params("wait")).send().await.unwrap();
    assert!(stream.chunk().await.unwrap().unwrap().starts_with(b":"));
    agent.gate.open();
    assert!(stream.text().await.unwrap().contains("run 1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_caller_has_its_own_answers_and_the_agent_sees_only_what_is_in_the_key() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &[]);
    for (name, value, answer) in [
        ("authorization", "Bearer alice", "run 1"),
        ("authorization", "Bearer bob", "run 2"),
        ("x-tenant", "acme", "run 3"),
        ("authorization", "Bearer alice", "run 1"),
        ("baggage", "user=carol", "run 4"),
        ("traceparent", "00-1-2-01", "run 4"),
    ] {
        assert_eq!(said(request(&gateway, "hi").header(name, value)).await, answer);
    }
    assert!(!agent.last_headers.lock().unwrap().contains_key("baggage"));

    let mut unknown = params("hi");
    unknown["message"]["mood"] = json!("formal");
    assert_eq!(said(call(&gateway, "SendMessage", &unknown)).await, "run 5");
    for (directive, answer, then) in
        [("no-store", "run 6", "run 4"), ("no-cache", "run 7", "run 7")]
    {
        assert_eq!(
            said(request(&gateway, "hi").header("a2a-cache-control", directive)).await,
            answer
        );
        assert_eq!(send(&gateway, "hi").await, then);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_stored_only_if_it_completed_can_be_repeated_whole_and_the_agent_allows() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &[]);
    for (task, runs) in [
        (json!({"metadata": {"a2a-cache": {"ttl": "1h", "tags": ["a"], "spent": {"usd": 1}}}}), 1),
        (json!({"metadata": {"a2a-cache": {"ttl": "1ms"}}}), 2),
        (json!({"metadata": {"a2a-cache": {"store": false}}}), 2),
        (json!({"metadata": {"a2a-cache": {"store": "no"}}}), 2),
        (json!({"status": {"state": "TASK_STATE_FAILED"}}), 2),
        (json!({"status": {"state": "TASK_STATE_INPUT_REQUIRED"}}), 2),
    ] {
        let before = agent.runs.count();
        send(&gateway, &task.to_string()).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        send(&gateway, &task.to_string()).await;
        assert_eq!(agent.runs.count() - before, runs, "{task}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_whose_task_was_canceled_is_not_stored_though_it_completes() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &[]);
    let cancel = async {
        agent.runs.reach(1).await;
        call(&gateway, "CancelTask", &json!({"id": "task-number-1"})).send().await.unwrap();
        agent.gate.open();
    };
    assert_eq!(tokio::join!(send(&gateway, "wait"), cancel).0, "run 1");
    assert_eq!(send(&gateway, "wait").await, "run 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_version_retires_the_answers() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &[]);
    assert_eq!(send(&gateway, "hi").await, "run 1");
    *agent.version.lock().unwrap() += 1;
    until(async || send(&gateway, "hi").await != "run 1").await;
    assert_eq!(send(&gateway, "hi").await, "run 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_with_too_many_values_passes_through() {
    let (_agent, url) = Agent::start().await;
    let (gateway, mut params) = (stateless(&url, &[]), params("hi"));
    params["metadata"] = json!({"vector": vec![0; 200_000]});
    for answer in ["run 1", "run 2"] {
        assert_eq!(said(call(&gateway, "SendMessage", &params)).await, answer);
    }
}
