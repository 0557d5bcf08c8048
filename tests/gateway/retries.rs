//! `--safe-retries`: a send runs once, however often it is sent.

use std::process::Stdio;

use a2a_cache_tests::{Gateway, Redis, free_port, operator_command, until};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::canned::parsed;
use crate::plain::{client, fetch};
use crate::scripted::{BLOCKING, Reply, STREAM, Scripted, logs};
use crate::shop::{Shop, gateway, order};

const FLAG: &str = "--safe-retries";

fn replicas(upstream: &str, redis: &Redis, flags: &[&str]) -> [Gateway; 2] {
    [(); 2].map(|()| gateway(upstream, &[&[FLAG, "--url", &redis.url()], flags].concat()))
}

fn task_id(reply: &Reply) -> Value {
    let first = &reply.results()[0];
    first["task"].get("id").unwrap_or(&first["statusUpdate"]["taskId"]).clone()
}

#[track_caller]
fn assert_says(reply: &Reply, text: &str) {
    assert!(reply.body.contains(text), "{}", reply.body);
}

#[tokio::test(flavor = "multi_thread")]
async fn tries_in_every_form_on_both_replicas_get_the_one_run_under_its_own_ids() {
    for flags in [&[][..], &["--stateless"]] {
        let ((shop, url), redis) = (Shop::start().await, Redis::start());
        let (pair, send) = (replicas(&url, &redis, flags), order("ann", "write 7 slowly"));
        let tries = || (0..8).map(|n| send.send_as(&pair[n % 2], [BLOCKING, STREAM][n / 2 % 2]));
        let opened = async {
            shop.runs.reach(1).await;
            shop.gate.open();
        };
        let (mut replies, ()) = tokio::join!(join_all(tries()), opened);
        replies.extend(join_all(tries()).await);
        let id = task_id(&replies[0]);
        assert!(replies.iter().all(|reply| reply.text() == "1" && task_id(reply) == id));
        let at_agent = Reply::to(send.call(&url, "GetTask", &json!({"id": id}))).await;
        assert_eq!(at_agent.results()[0]["id"], id);

        let rest =
            Reply::to(send.post(&format!("{}/rest/message:send", pair[0].url), &send.params)).await;
        assert_eq!(parsed(&rest.body)["task"]["id"], id);
        // The agent speaks no 0.3, so this is the outcome that was kept.
        let message = json!({
            "kind": "message", "messageId": send.params["message"]["messageId"], "role": "user",
            "parts": [{"kind": "text", "text": "write 7 slowly"}],
        });
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}});
        let old = client().post(format!("{}/rpc", pair[1].url)).bearer_auth("ann").json(&call);
        let old = Reply::to(old).await.results().remove(0);
        assert_eq!([&old["id"], &old["status"]["state"]], [&id, &json!("completed")]);
        assert_eq!((&old["artifacts"][0]["parts"][0]["text"], shop.runs.count()), (&json!("1"), 1));
        logs(&pair[1], " retry");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_caller_id_or_content_is_another_send() {
    let (_shop, url) = Shop::start().await;
    let (gateway, send) = (gateway(&url, &[FLAG]), order("ann", "write 7"));
    let id = &send.params["message"]["messageId"];
    let others = [
        order("bob", "write 7").with("messageId", id),
        order("ann", "write 7"),
        send.clone().with("metadata", &json!({"gift": true})),
    ];
    assert_eq!(send.send(&gateway).await.text(), "1");
    for (other, count) in others.iter().zip(["2", "3", "4"]) {
        assert_eq!(
            [other.send(&gateway).await.text(), other.send(&gateway).await.text()],
            [count; 2]
        );
    }
    assert_eq!(send.send(&gateway).await.text(), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idempotency_key_stands_for_the_id_and_is_for_one_content() {
    let (shop, url) = Shop::start().await;
    let gateway = gateway(&url, &[FLAG]);
    let send = async |text, key| order("ann", text).keyed(key).send(&gateway).await;
    for key in ["k1", "\"k1\""] {
        assert_eq!(send("write 7", key).await.text(), "1");
    }
    let refused = send("write 8", "k1").await;
    assert_eq!(refused.status, 422);
    assert_says(&refused, "other content");
    let long = "k".repeat(256);
    assert_eq!(send("write 7", &long[1..]).await.text(), "2");
    assert_eq!((send("write 7", &long).await.status, shop.runs.count()), (400, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follow_up_runs_once_and_a_task_that_has_moved_on_is_shown_as_it_is() {
    let (shop, url) = Shop::start().await;
    let (gateway, ask) = (gateway(&url, &[FLAG]), order("ann", "ask 7"));
    let asked = ask.send(&gateway).await.task();
    assert_eq!(asked["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
    let follow_up = order("ann", "write 7").with("taskId", &asked["id"]);
    for send in [&follow_up, &follow_up, &ask] {
        let task = send.send(&gateway).await.task();
        assert_eq!(
            [&task["id"], &task["status"]["state"]],
            [&asked["id"], &json!("TASK_STATE_COMPLETED")]
        );
    }
    assert_eq!(shop.runs.count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_outlives_a_caller_who_gives_up() {
    let (shop, url) = Shop::start().await;
    let (gateway, send) = (gateway(&url, &[FLAG]), order("ann", "write 7 slowly"));
    tokio::select! {
        _ = send.send(&gateway) => panic!("the gate is shut"),
        () = shop.runs.reach(1) => {}
    }
    logs(&gateway, " 499 ");
    shop.gate.open();
    assert_eq!((&*send.send(&gateway).await.text(), shop.runs.count()), ("1", 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_runs_only_if_the_first_try_surely_did_nothing() {
    for (status, runs) in [(401, 2), (403, 2), (429, 2), (400, 1), (500, 1), (503, 1)] {
        let agent = Scripted::start(move |asked| match asked.run {
            1 => StatusCode::from_u16(status).unwrap().into_response(),
            _ => asked.numbered(),
        });
        let (agent, redis) = (agent.await, Redis::start());
        let ([first, second], send) = (replicas(&agent.url, &redis, &[]), order("ann", "hi"));
        assert_eq!(send.send(&first).await.status, status);
        let expected = if runs == 2 { "run 2".to_owned() } else { status.to_string() };
        assert_eq!(
            [send.send(&second).await.text(), send.send(&first).await.text()],
            [&*expected; 2]
        );
        assert_eq!(agent.runs.count(), runs);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_connection_leaves_the_send_free_to_run() {
    let ((_shop, url), redis) = (Shop::start().await, Redis::start());
    let flags = [FLAG, "--agent", "shop", "--url", &redis.url()];
    let cut_off = gateway(&format!("http://127.0.0.1:{}", free_port()), &flags);
    let send = order("ann", "write 7");
    assert_eq!(send.send(&cut_off).await.status, 502);
    assert_eq!(send.send(&gateway(&url, &flags)).await.text(), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_a_retry_attaches_to_a_known_task_and_is_otherwise_told_that_it_is_unknown() {
    let ((shop, url), redis) = (Shop::start().await, Redis::start());
    let [mut mortal, survivor] = replicas(&url, &redis, &[]);
    let [streamed, blocking] = ["write 7 slowly", "write 8 slowly"].map(|text| order("ann", text));
    let _open = streamed.call(&mortal.url, STREAM, &streamed.params).send().await.unwrap();
    let _waiting = tokio::spawn(blocking.call(&mortal.url, BLOCKING, &blocking.params).send());
    shop.runs.reach(2).await;
    let get = |key: String| redis.query::<String>(&format!("GET {key}"));
    until(async || redis.keys("*:record").into_iter().any(|key| get(key).contains("taskId"))).await;
    mortal.process.kill();
    shop.gate.open();
    assert_eq!(streamed.send(&survivor).await.text(), "1");
    assert_says(&blocking.send(&survivor).await, "its outcome is unknown");
    assert_eq!(shop.runs.count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn erasing_removes_the_outcome_and_no_purge_forgets_the_send() {
    let (agent, redis) = (Scripted::start(|asked| asked.says("top secret")).await, Redis::start());
    let ([first, _], send) = (replicas(&agent.url, &redis, &[]), order("ann", "hi"));
    assert_eq!([send.send(&first).await.text(), send.send(&first).await.text()], ["top secret"; 2]);
    let mut purge = operator_command();
    purge.args(["purge", "all", "--yes", "--url", &redis.url()]).stdout(Stdio::null());
    assert!(tokio::task::block_in_place(|| purge.status()).unwrap().success());
    let [later, _] = replicas(&agent.url, &redis, &[]);
    for gateway in [&first, &later] {
        until(async || send.send(gateway).await.body.contains("is no longer available")).await;
    }
    redis.run("CONFIG SET rdbcompression no");
    redis.run("SAVE");
    let dump = std::fs::read(redis.path("dump.rdb")).unwrap();
    assert!(!String::from_utf8_lossy(&dump).contains("top secret"));
    assert_eq!(agent.runs.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_is_new_again_after_the_window() {
    let ((_shop, url), redis) = (Shop::start().await, Redis::start());
    let ([gateway, _], send) =
        (replicas(&url, &redis, &["--retry-window", "1s"]), order("ann", "write 7"));
    assert_eq!(send.send(&gateway).await.text(), "1");
    until(async || send.send(&gateway).await.text() == "2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_redis_is_away_a_replica_protects_its_own_callers_and_says_so() {
    let ((shop, url), mut redis) = (Shop::start().await, Redis::start());
    let ([mut first, second], send) = (replicas(&url, &redis, &[]), order("ann", "write 7"));
    redis.kill();
    assert_eq!([send.send(&first).await.text(), send.send(&first).await.text()], ["1"; 2]);
    logs(&first, "Redis is away");
    let metrics = fetch(format!("{}/metrics", first.admin)).await.text().await.unwrap();
    assert!(metrics.contains("a2a_cache_gateway_unchecked_sends_total 1"), "{metrics}");

    redis.restart();
    until(async || !redis.keys("*:record").is_empty()).await;
    until(async || {
        order("bob", "read 1").send(&second).await;
        redis.keys("*:record").len() > 1
    })
    .await;
    assert_eq!(send.send(&second).await.text(), "1");
    assert_eq!(shop.writes.lock().unwrap()["7"].len(), 1);
    first.stop();
    assert!(first.output().contains("whether they were retries: 1."), "{}", first.output());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_counts_the_retries_and_names_the_flag() {
    let (_shop, url) = Shop::start().await;
    let (mut gateway, send) = (gateway(&url, &[]), order("ann", "write 7"));
    for count in ["1", "2", "3"] {
        assert_eq!(send.send(&gateway).await.text(), count);
    }
    gateway.stop();
    assert!(
        gateway.output().contains(FLAG) && gateway.output().contains("2 sends were retries"),
        "{}",
        gateway.output()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_with_a_new_cookie_or_header_never_runs_and_is_answered_only_if_that_is_ignored() {
    for (name, flag) in [("cookie", "--ignore-cookies"), ("x-retry-count", "--ignore-headers")] {
        for (flags, expected) in [(&[FLAG][..], "409"), (&[FLAG, flag, name], "1")] {
            let (shop, url) = Shop::start().await;
            let (gateway, mut send) = (gateway(&url, flags), order("ann", "write 7"));
            send.send(&gateway).await;
            send.headers.push((name, format!("{name}=1")));
            assert_eq!((&*send.send(&gateway).await.text(), shop.runs.count()), (expected, 1));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_in_a_version_that_the_agent_does_not_speak_may_be_tried_in_another() {
    let agent = Scripted::start(|it| {
        if it.run == 1 { it.error(-32601, "no such method") } else { it.numbered() }
    });
    let (gateway, send) = (gateway(&agent.await.url, &[FLAG]), order("ann", "hi"));
    assert_eq!([send.send(&gateway).await.text(), send.send(&gateway).await.text()], ["", "run 2"]);
}
