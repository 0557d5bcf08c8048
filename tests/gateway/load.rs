//! Large bodies and slow callers neither end the gateway nor hold up other callers.

#![cfg(target_os = "linux")]

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use a2a_cache_tests::{
    Gate, Gateway, Process, eventually, operator_command, unless_it_hangs, until,
};
use axum::Router;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::counting::{params, stateless};
use crate::plain::{card, client, serve};
use crate::scripted::{BLOCKING, Reply, STREAM, Scripted, send_with};
use crate::takeover::{in_two, send, texts, waiters, working};

const MB: usize = 1_000_000;

/// The most memory that it has held.
fn peak_mb(gateway: &Gateway) -> usize {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", gateway.process.0.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    let peak = line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024 / MB;
    println!("{}: {peak} MB", std::thread::current().name().unwrap());
    peak
}

/// A connection that has sent the head of a request.
async fn begin(gateway: &Gateway, length: usize) -> TcpStream {
    let mut socket = TcpStream::connect(gateway.url.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "POST /rpc HTTP/1.1\r\nhost: agent\r\naccept: */*\r\na2a-version: 1.0\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    socket
}

fn call(text: &str) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": BLOCKING, "params": params(text)}).to_string()
}

/// An agent that answers `ok` to a body of any size, and keeps none of it.
async fn sink() -> String {
    let answer = async |_: HeaderMap, body: Body| {
        let mut body = body.into_data_stream();
        while futures::StreamExt::next(&mut body).await.is_some() {}
        let message =
            json!({"messageId": "reply", "role": "ROLE_AGENT", "parts": [{"text": "ok"}]});
        axum::Json(json!({"jsonrpc": "2.0", "id": 1, "result": {"message": message}}))
    };
    serve(|url| {
        let card: Value = card(&format!("{url}/rpc"), "1");
        Router::new().route("/rpc", post(answer)).fallback(get(async || axum::Json(card)))
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn uploads_that_stall_before_their_last_byte_fit_in_512_mb() {
    let (gateway, body) = (stateless(&sink().await, &[]), Arc::new(call(&"x".repeat(15 * MB))));
    let mut sockets = Vec::new();
    for _ in 0..60 {
        let mut socket = begin(&gateway, body.len()).await;
        unless_it_hangs(socket.write_all(&body.as_bytes()[..body.len() - 1])).await.unwrap();
        sockets.push(socket);
    }
    assert_eq!(send_with(&gateway, BLOCKING, &[]).await.text(), "ok");
    assert!(peak_mb(&gateway) < 512);
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_sends_of_10_mb_fit_in_240_mb() {
    let gateway = stateless(&sink().await, &[]);
    let sends = (0..8)
        .map(|n| Reply::to(send(&gateway, BLOCKING, &params(&n.to_string().repeat(10 * MB)))));
    assert!(join_all(sends).await.iter().all(|reply| reply.text() == "ok"));
    assert!(peak_mb(&gateway) < 240);
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_readers_of_a_hit_share_one_copy() {
    let agent = Scripted::start(|asked| asked.says("x".repeat(5 * MB))).await;
    let (gateway, mut readers) = (stateless(&agent.url, &[]), Vec::new());
    send_with(&gateway, BLOCKING, &[]).await;
    for method in [BLOCKING, STREAM].into_iter().cycle().take(200) {
        readers.push(send(&gateway, method, &params("hi")).send().await.unwrap());
    }
    assert!(peak_mb(&gateway) < 512);
    assert!(readers.swap_remove(0).text().await.unwrap().contains(&"x".repeat(5 * MB)));
    assert_eq!(agent.runs.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_that_join_a_large_run_and_read_nothing_share_one_copy() {
    let gate = Gate::default();
    let held = gate.clone();
    let agent = Scripted::start(move |asked| {
        let mut first = vec![working(asked)];
        first.extend((0..50).map(|_| asked.status("WORKING", &"x".repeat(MB / 10))));
        in_two(asked, &first, &held, &[asked.status("COMPLETED", "done")])
    })
    .await;
    let (gateway, mut readers) = (stateless(&agent.url, &[]), Vec::new());
    let leader = tokio::spawn(Reply::to(send(&gateway, STREAM, &params("hi"))));
    agent.runs.reach(1).await;
    for _ in 0..200 {
        readers.push(send(&gateway, STREAM, &params("hi")).send().await.unwrap());
    }
    gate.open();
    let whole = leader.await.unwrap().text();
    let body = readers.swap_remove(0).text().await.unwrap();
    assert!(Reply { status: 200, headers: HeaderMap::new(), body }.text() == whole);
    assert!(peak_mb(&gateway) < 512);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tasks_of_large_hits_are_all_found() {
    let agent = Scripted::start(|asked| asked.says(asked.text().repeat(MB))).await;
    let (gateway, mut ids) = (stateless(&agent.url, &[]), Vec::new());
    for letter in 'a'..='t' {
        let ask = || Reply::to(send(&gateway, BLOCKING, &params(&letter.to_string())));
        ask().await;
        ids.push((letter, ask().await.task()["id"].take()));
    }
    for (letter, id) in ids {
        let task = Reply::to(send(&gateway, "GetTask", &json!({"id": id}))).await;
        assert!(task.body.contains(&letter.to_string().repeat(MB)), "{id}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_reads_nothing_holds_up_nobody() {
    let gate = Gate::default();
    let held = gate.clone();
    let agent = Scripted::start(move |asked| {
        if asked.run > 1 {
            return asked.says("done");
        }
        let mut progress = asked.status("WORKING", "");
        progress["statusUpdate"]["metadata"] = json!({"log": "x".repeat(MB / 10)});
        let mut rest = vec![progress; 300];
        rest.push(asked.status("COMPLETED", "done"));
        in_two(asked, &[working(asked)], &held, &rest)
    })
    .await;
    let gateway = stateless(&agent.url, &[]);
    let _unread = send(&gateway, STREAM, &params("hi")).send().await.unwrap();
    let all = waiters(&[&gateway], 20).await;
    gate.open();
    assert_eq!(unless_it_hangs(texts(all)).await, ["done"]);
    assert!(agent.runs.count() <= 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_trickles_past_the_client_timeout_gets_a_408() {
    let (gateway, body) = (stateless(&sink().await, &["--client-timeout", "1s"]), call("hi"));
    let (mut socket, mut status) = (begin(&gateway, body.len()).await, [0; 12]);
    for byte in body.bytes() {
        socket.write_all(&[byte]).await.unwrap();
        if timeout(Duration::from_millis(300), socket.read_exact(&mut status)).await.is_ok() {
            break;
        }
    }
    assert_eq!(&status, b"HTTP/1.1 408");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_serves_and_ends_though_nobody_reads_its_log() {
    let (agent, address) = (sink().await, format!("127.0.0.1:{}", a2a_cache_tests::free_port()));
    let mut command = operator_command();
    command.args([
        "gateway",
        "--stateless",
        "--drain",
        "1s",
        "--upstream",
        &agent,
        "--listen",
        &address,
    ]);
    let mut process =
        Process(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let client = client();
    let post = || {
        client
            .post(format!("http://{address}/rpc"))
            .header("a2a-version", "1.0")
            .body(call("hi"))
            .send()
    };
    until(async || post().await.is_ok()).await;
    for _ in 0..2000 {
        unless_it_hangs(post()).await.unwrap();
    }
    process.signal("TERM");
    tokio::task::block_in_place(|| eventually(|| process.0.try_wait().unwrap().is_some()));
}
