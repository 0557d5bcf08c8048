//! Starting, watching and stopping a gateway, and callers that would use it up.

use std::convert::Infallible;
use std::time::Duration;

use a2a_cache_tests::{Gate, Gateway, Runs, eventually, operator_command};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::{get, post};
use futures::stream;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::plain::{CARD, ask, counting_agent, fetch, gated_stream, open, read_until, serve};

const STREAM: &str = "GET /stream HTTP/1.1\r\nhost: x\r\n\r\n";

#[tokio::test]
async fn a_dry_run_says_why_it_is_one_and_reports_what_would_have_hit() {
    let mut gateway = Gateway::start(&counting_agent(&Runs::default()).await, &[]);
    assert!(gateway.output().contains("dry run") && gateway.output().contains("names the flags"));
    fetch(format!("{}{CARD}", gateway.url)).await;
    assert_eq!([ask(&gateway.url, "hi").await, ask(&gateway.url, "hi").await], ["run 1", "run 2"]);
    gateway.stop();
    assert!(gateway.log().contains("would-hit"), "{}", gateway.log());
    assert!(gateway.output().contains("would hit"), "{}", gateway.output());
}

#[tokio::test]
async fn each_request_is_logged_and_counted_without_its_secrets() {
    let agent = counting_agent(&Runs::default()).await;
    let mut gateway = Gateway::start_with(&agent, &[], &[("A2A_CACHE_STATELESS", "1")]);
    fetch(format!("{}{CARD}", gateway.url)).await;
    ask(&gateway.url, "secret-text").await;
    ask(&gateway.url, "secret-text").await;
    assert_eq!(fetch(format!("{}/metrics?key=secret-query", gateway.url)).await.status(), 404);

    assert_eq!(fetch(format!("{}/health", gateway.admin)).await.status(), 200);
    let metrics = fetch(format!("{}/metrics", gateway.admin)).await.text().await.unwrap();
    assert!(metrics.contains("a2a_cache_gateway_requests_total{outcome=\"hit\"} 1"), "{metrics}");
    assert!(metrics.contains("a2a_cache_calls_total"), "{metrics}");

    gateway.stop();
    let log = gateway.log();
    let without_times = |line: &str| {
        let words = line.split(' ').skip(1).filter(|word| !word.ends_with("ms"));
        words.collect::<Vec<_>>().join(" ")
    };
    let expected = [
        &format!("GET {CARD} 200 card"),
        "POST /rpc 200 miss reason=NewKey",
        "POST /rpc 200 hit source=Memory",
        "GET /metrics 404 passed reason=NotA2a",
    ];
    assert_eq!(log.lines().map(without_times).collect::<Vec<_>>(), expected);
    assert!(!gateway.output().contains("secret"));
}

#[tokio::test]
async fn a_signal_lets_an_open_stream_finish_and_waits_for_no_idle_connection() {
    for signal in ["TERM", "INT"] {
        let gate = Gate::default();
        let mut gateway = Gateway::start(&serve(|_| gated_stream(&gate)).await, &["--drain", "1h"]);
        let _silent = open(&gateway.url, "GET /").await;
        let response = fetch(format!("{}/stream", gateway.url)).await;

        gateway.process.signal(signal);
        eventually(|| {
            std::net::TcpStream::connect(gateway.url.trim_start_matches("http://")).is_err()
        });
        while fetch(format!("{}/health", gateway.admin)).await.status() != 503 {}
        gate.open();
        assert_eq!(response.text().await.unwrap(), "data: first\n\ndata: last\n\n");
        gateway.wait();
    }
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_cut() {
    let agent = serve(|_| gated_stream(&Gate::default())).await;
    let mut gateway = Gateway::start(&agent, &["--drain", "100ms"]);
    let response = fetch(format!("{}/stream", gateway.url)).await;
    gateway.stop();
    assert!(response.text().await.is_err());
}

#[tokio::test]
async fn callers_that_stall_are_cut_off_and_a_silent_stream_is_not() {
    let gate = Gate::default();
    let agent = serve(|_| gated_stream(&gate).route("/", post(async |body: Bytes| body))).await;
    let gateway = Gateway::start(&agent, &["--client-timeout", "1s"]);
    let healthy = fetch(format!("{}/stream", gateway.url)).await;

    let head = "POST / HTTP/1.1\r\nhost: x\r\ncontent-length: 300\r\n\r\n";
    for start in ["", "POST / HTT", head] {
        let response = read_until(&mut open(&gateway.url, start).await, None).await;
        assert!(!response.contains("200 OK"), "{response}");
    }
    let (mut trickle, mut sent) = (open(&gateway.url, head).await, 0);
    while trickle.write_all(b" ").await.is_ok() {
        sent += 1;
        assert!(sent < 300, "the whole body was taken");
        sleep(Duration::from_millis(100)).await;
    }

    gate.open();
    assert_eq!(healthy.text().await.unwrap(), "data: first\n\ndata: last\n\n");
}

#[tokio::test]
async fn a_caller_that_stops_reading_loses_its_place() {
    let chunk = Ok::<_, Infallible>(Bytes::from(vec![b'x'; 1 << 16]));
    let endless = async move || Body::from_stream(stream::repeat(chunk));
    let agent = serve(|_| Router::new().route("/stream", get(endless))).await;
    let gateway = Gateway::start(&agent, &["--client-timeout", "1s", "--max-connections", "1"]);
    let mut stalled = open(&gateway.url, STREAM).await;
    read_until(&mut stalled, Some("xxx")).await;
    assert_eq!(fetch(format!("{}/other", gateway.url)).await.status(), 404);
}

#[tokio::test]
async fn at_the_bound_silent_connections_make_room_and_streams_keep_theirs() {
    let gate = Gate::default();
    let agent = serve(|_| gated_stream(&gate)).await;
    let gateway = Gateway::start(&agent, &["--max-connections", "2", "--client-timeout", "1h"]);
    let first = fetch(format!("{}/stream", gateway.url)).await;
    let _silent = open(&gateway.url, "").await;
    let second = fetch(format!("{}/stream", gateway.url)).await;

    let third = tokio::spawn(fetch(format!("{}/other", gateway.url)));
    sleep(Duration::from_millis(300)).await;
    assert!(!third.is_finished());
    gate.open();
    for response in [first, second] {
        assert_eq!(response.text().await.unwrap(), "data: first\n\ndata: last\n\n");
    }
    assert_eq!(third.await.unwrap().status(), 404);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_thousand_open_streams_take_under_100_mib() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

    let gateway = Gateway::start(&serve(|_| gated_stream(&Gate::default())).await, &[]);
    let mut streams = Vec::new();
    for _ in 0..1000 {
        let mut socket = open(&gateway.url, STREAM).await;
        assert!(read_until(&mut socket, Some("first")).await.contains("first"));
        streams.push(socket);
    }
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", gateway.process.0.id())).unwrap();
    let resident = status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap();
    println!("{resident} KiB");
    assert!(resident.parse::<u32>().unwrap() < 100 << 10);
}

#[test]
fn a_setting_that_cannot_work_stops_the_start_and_says_what_to_write() {
    for (name, value, advice) in [
        ("A2A_CACHE_UPSTREAM", "localhost:9999", "http://"),
        ("A2A_CACHE_LISTEN", "8080", "a host and a port"),
        ("A2A_CACHE_MODE", "replya", "replay"),
        ("A2A_CACHE_URL", "nonsense", "redis://"),
    ] {
        let mut command = operator_command();
        command.env(
            "A2A_CACHE_UPSTREAM",
            format!("http://127.0.0.1:{}", a2a_cache_tests::free_port()),
        );
        command.env("A2A_CACHE_LISTEN", "127.0.0.1:0").env(name, value);
        let output = command.arg("gateway").output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains(advice), "{name}: {error}");
    }
}

#[test]
fn every_flag_has_a_variable_and_is_in_the_guide() {
    let guide = include_str!("../../docs/guides/gateway.md");
    let help = operator_command().args(["gateway", "--help"]).output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let lines = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    let flags: Vec<_> = lines.collect();
    assert!(flags.len() > 15, "{help}");
    for flag in flags {
        let variable = format!("A2A_CACHE_{}", flag.to_uppercase().replace('-', "_"));
        assert!(help.contains(&variable) && guide.contains(&format!("| `--{flag}` |")), "{flag}");
    }
}

#[tokio::test]
async fn the_gateway_starts_with_the_flags_in_the_files_for_deploying() {
    for file in
        [include_str!("../../deploy/compose.yaml"), include_str!("../../deploy/kubernetes.yaml")]
    {
        let flags = file
            .lines()
            .filter_map(|line| line.trim().strip_prefix("- ").filter(|it| it.starts_with("--")));
        // The hosts in them exist only there.
        let flags: Vec<_> = flags
            .filter(|it| !it.starts_with("--upstream=") && !it.starts_with("--url="))
            .collect();
        let gateway = Gateway::start(&serve(|_| axum::Router::new()).await, &flags);
        assert!(
            flags.len() >= 2 && fetch(format!("{}/health", gateway.admin)).await.status() == 200
        );
    }
}
