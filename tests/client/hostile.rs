//! Replies that real peers won't give on demand.

use std::time::{Duration, Instant};

use a2a::{SendMessageResponse, TaskState};
use a2a_cache::client::{Error, ErrorKind, Outgoing, Peer};
use a2a_cache_tests::echo::TOKEN;
use a2a_cache_tests::free_port;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect};
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::mock::{Mock, Seen, interface, streamed, task};
use crate::{change, client, config};

const SSE: &str = "text/event-stream";

/// A mock, and a client with small limits.
async fn rig() -> (Mock, Peer) {
    let mock = Mock::start().await;
    let mut config = config(&mock.url);
    let limits = &mut config.limits;
    (limits.max_body_bytes, limits.max_card_bytes, limits.max_event_bytes) =
        (10_000, 10_000, 10_000);
    (limits.max_stream_bytes, limits.stream_silence) = (100_000, Duration::from_millis(500));
    limits.request_timeout = Duration::from_secs(3);
    let peer = client(config).0.peer("peer");
    (mock, peer)
}

fn event(seen: &Seen, result: &Value) -> Vec<u8> {
    format!("data: {}\n\n", seen.result(result)).into()
}

fn chunk(text: &str) -> Value {
    json!({"artifactUpdate": {"taskId": "t1", "append": true, "artifact": {"artifactId": "a", "parts": [{"text": text}]}}})
}

fn update(id: &str, state: &str) -> Value {
    json!({"statusUpdate": {"taskId": id, "status": task(id, state)["status"]}})
}

async fn finish(peer: &Peer) -> Result<SendMessageResponse, Error> {
    peer.stream("hi").await?.finish().await
}

#[tokio::test]
async fn each_bad_reply_is_reported_as_what_it_is() {
    type Case = (fn(&Seen) -> axum::response::Response, ErrorKind, u16);
    let cases: [Case; 9] = [
        (
            |_| (StatusCode::PAYLOAD_TOO_LARGE, Html("<h1>Too large</h1>")).into_response(),
            ErrorKind::Html,
            413,
        ),
        (|_| Html("<form>Log in</form>").into_response(), ErrorKind::Html, 200),
        (|_| (StatusCode::FORBIDDEN, "go away").into_response(), ErrorKind::Http, 403),
        (|_| Redirect::temporary("/elsewhere").into_response(), ErrorKind::Redirect, 307),
        (
            |_| Json(json!({"id": 0, "result": {"task": task("t1", "WORKING")}})).into_response(),
            ErrorKind::WrongRpcId,
            200,
        ),
        (
            |seen| Json(seen.result(&json!({"task": task("t2", "WORKING")}))).into_response(),
            ErrorKind::WrongTaskId,
            200,
        ),
        (|seen| Json(seen.result(&json!({"task": 7}))).into_response(), ErrorKind::Malformed, 200),
        (|_| "[".repeat(9000).into_response(), ErrorKind::Malformed, 200),
        (
            |_| Json(json!({"id": null, "error": {"code": -32700}})).into_response(),
            ErrorKind::A2a { code: -32700 },
            200,
        ),
    ];
    let (mock, peer) = rig().await;
    for (respond, kind, status) in cases {
        mock.on_call(respond);
        let error = peer.send(Outgoing::from("hi").in_task("t1")).await.unwrap_err();
        assert_eq!((error.peer(), error.kind(), error.status()), ("peer", &kind, Some(status)));
        assert_eq!(mock.calls().len(), 1);
    }
}

#[tokio::test]
async fn an_error_never_repeats_the_credential_or_a_control_character() {
    let (mock, peer) = rig().await;
    mock.on_call(|seen| {
        (StatusCode::UNAUTHORIZED, format!("\u{1b}[2J\nbad {:?}", seen.headers["authorization"]))
    });
    let error = peer.send("hi").await.unwrap_err();
    let shown = format!("{error} {error:?} {peer:?}");
    assert!(
        shown.contains("bad") && !shown.contains(TOKEN) && !shown.contains(char::is_control),
        "{shown}"
    );
}

#[tokio::test]
async fn endless_replies_are_cut_off_while_they_are_read() {
    let (mock, peer) = rig().await;
    let endless = |media_type| streamed(media_type, stream::repeat(vec![b'x'; 1000]));
    let too_large = |error: Error| {
        if let ErrorKind::TooLarge { setting, .. } = error.kind() {
            *setting
        } else {
            panic!("{error}")
        }
    };

    mock.on_call(move |_| endless("application/json"));
    assert_eq!(too_large(peer.send("hi").await.unwrap_err()), "max_body_bytes");
    mock.on_call(move |_| endless(SSE));
    assert_eq!(too_large(finish(&peer).await.unwrap_err()), "max_event_bytes");
    mock.on_call(|seen| streamed(SSE, stream::repeat(event(seen, &chunk("more")))));
    assert_eq!(too_large(finish(&peer).await.unwrap_err()), "max_stream_bytes");
    mock.on_call(move |_| (StatusCode::BAD_REQUEST, endless("text/plain")));
    let error = peer.send("hi").await.unwrap_err();
    assert!(error.status() == Some(400) && error.to_string().len() < 2000);
    mock.on_card(move |_| endless("application/json"));
    assert_eq!(too_large(peer.card().await.unwrap_err()), "max_card_bytes");
}

#[tokio::test]
async fn a_small_reply_that_would_fill_memory_is_refused_before_it_is_decoded() {
    let mock = Mock::start().await;
    let mut config = config(&mock.url);
    config.limits.max_decoded_bytes = 100_000;
    let peer = client(config).0.peer("peer");
    let refused = ErrorKind::TooLarge { setting: "max_decoded_bytes", limit: 100_000 };
    let objects = |count| json!(vec![json!({"a": 0}); count]);
    let saying = |data: &Value| json!({"message": {"messageId": "m", "parts": [{"data": data}]}});

    mock.on_call(move |seen| Json(seen.result(&saying(&objects(1000)))));
    assert_eq!(peer.send("hi").await.unwrap_err().kind(), &refused);
    mock.on_call(move |seen| Json(seen.result(&saying(&objects(1000).to_string().into()))));
    peer.send("hi").await.unwrap();

    for (each, events) in [(1000, 1), (50, 20)] {
        let mut chunk = chunk("");
        chunk["artifactUpdate"]["artifact"]["parts"] = json!([{"data": objects(each)}]);
        mock.on_call(move |seen| streamed(SSE, stream::repeat(event(seen, &chunk)).take(events)));
        assert_eq!(finish(&peer).await.unwrap_err().kind(), &refused);
    }
    mock.on_card(|_| Json(json!({"skills": vec![json!({}); 10_001]})));
    assert!(peer.card().await.unwrap_err().to_string().contains("10000 skills"));
}

#[tokio::test]
async fn events_are_read_to_the_standard_however_the_bytes_are_split() {
    let (mock, peer) = rig().await;
    for (newline, piece) in [("\n", 1), ("\r\n", 1), ("\r", 2), ("\r\n", 7), ("\n", 5000)] {
        mock.on_call(move |seen| {
            let multiline = format!("{:#}", seen.result(&chunk("é🦀"))).replace('\n', "\ndata:");
            let [next, last] = [chunk("!"), json!({"task": task("t1", "COMPLETED")})].map(|result| seen.result(&result));
            let text = format!("\u{feff}data:{multiline}\n\n: ping\n\nevent: ping\ndata: x\n\nid: 1\nx: y\nevent: e\ndata: {next}\n\nretry: 1\n\ndata: {last}\n\n");
            let pieces: Vec<_> = text.replace('\n', newline).as_bytes().chunks(piece).map(<[u8]>::to_vec).collect();
            streamed("text/event-stream; charset=utf-8", stream::iter(pieces))
        });
        let SendMessageResponse::Task(task) = finish(&peer).await.unwrap() else { panic!() };
        let text: String =
            task.artifacts.unwrap()[0].parts.iter().filter_map(a2a::Part::as_text).collect();
        assert_eq!((task.status.state, text.as_str()), (TaskState::Completed, "é🦀!"));
    }
}

#[tokio::test]
async fn a_stream_that_ends_early_or_strays_or_falls_silent_is_an_error() {
    let (mock, peer) = rig().await;
    let asking = json!({"task": task("t1", "INPUT_REQUIRED")});
    for (events, cut, kind) in [
        (vec![], 0, ErrorKind::StreamEndedEarly),
        (vec![update("t1", "WORKING"), chunk("half")], 0, ErrorKind::StreamEndedEarly),
        (vec![asking, chunk("half")], 0, ErrorKind::StreamEndedEarly),
        (vec![chunk("half"), update("t1", "COMPLETED")], 1, ErrorKind::StreamEndedEarly),
        (vec![chunk("half"), update("t2", "COMPLETED")], 0, ErrorKind::WrongTaskId),
    ] {
        mock.on_call(move |seen| {
            let bytes: Vec<_> = events.iter().flat_map(|result| event(seen, result)).collect();
            streamed(SSE, stream::iter([bytes[..bytes.len() - cut].to_vec()]))
        });
        let items: Vec<_> = peer.stream("hi").await.unwrap().collect().await;
        assert_eq!(items.last().unwrap().as_ref().unwrap_err().kind(), &kind);
    }
    mock.on_call(|seen| {
        streamed(SSE, stream::iter([event(seen, &chunk("half"))]).chain(stream::pending()))
    });
    assert_eq!(
        finish(&peer).await.unwrap_err().kind(),
        &ErrorKind::Timeout(Duration::from_millis(500))
    );
    mock.on_call(|_| streamed("application/json", stream::pending()));
    assert_eq!(
        peer.send("hi").await.unwrap_err().kind(),
        &ErrorKind::Timeout(Duration::from_secs(3))
    );
}

#[tokio::test]
async fn reads_and_cancels_are_retried_and_sends_are_not() {
    let (mock, peer) = rig().await;
    let mut calls = 0;
    mock.on_call(move |seen| {
        calls += 1;
        if calls % 3 == 0 { seen.ok() } else { StatusCode::SERVICE_UNAVAILABLE.into_response() }
    });
    assert!(peer.get_task("t1").await.is_ok() && peer.cancel_task("t1").await.is_ok());
    assert_eq!(mock.calls().len(), 6);
    assert_eq!(peer.send("hi").await.unwrap_err().status(), Some(503));
    assert_eq!(peer.stream("hi").await.unwrap_err().status(), Some(503));
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn retry_after_is_honoured_within_the_deadline() {
    let (mock, peer) = rig().await;
    let busy =
        |seconds| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds)]).into_response();
    let mut first = None;
    mock.on_call(move |seen| {
        if first.get_or_insert_with(Instant::now).elapsed().as_secs() < 1 {
            busy("1")
        } else {
            seen.ok()
        }
    });
    assert!(peer.get_task("t1").await.is_ok());
    assert_eq!(mock.calls().len(), 2);
    for too_late in ["60", "Fri, 31 Dec 2100 23:59:59 GMT"] {
        mock.on_call(move |_| busy(too_late));
        assert!(
            peer.get_task("t1").await.unwrap_err().retry_after() >= Some(Duration::from_mins(1))
        );
        assert_eq!(mock.calls().len(), 1);
    }
}

#[tokio::test]
async fn a_send_that_never_left_is_retried() {
    let (mock, late) = (Mock::start().await, format!("127.0.0.1:{}", free_port()));
    mock.lists(vec![interface(&format!("http://{late}"), "")]);
    let (client, live) = client(config(&mock.url));
    change(&live, |config| config.peers[0].trusted_origins.push(format!("http://{late}")));
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let answer = async |uri, headers, Json(body)| Seen { uri, headers, body }.ok();
        axum::serve(
            tokio::net::TcpListener::bind(late).await.unwrap(),
            Router::new().fallback(answer),
        )
        .await
    });
    assert!(client.peer("peer").send("hi").await.is_ok());
}

#[tokio::test]
async fn ids_and_tenants_stay_text_in_a_url() {
    let (mock, peer) = rig().await;
    mock.lists(vec![json!({"url": mock.at("v1/"), "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0", "tenant": "a/b"})]);
    mock.on_call(|_| Json(task("../x:cancel?y#%", "WORKING")));
    peer.get_task("../x:cancel?y#%").await.unwrap();
    assert!(matches!(peer.get_task("..").await.unwrap_err().kind(), ErrorKind::InvalidRequest(_)));
    let uris: Vec<_> = mock.calls().iter().map(|seen| seen.uri.to_string()).collect();
    assert_eq!(uris, ["/v1/a%2Fb/tasks/..%2Fx%3Acancel%3Fy%23%25"]);
}

#[tokio::test]
async fn a_peer_that_speaks_something_else_is_told_apart_with_what_it_offers() {
    let (mock, peer) = rig().await;
    let offer = |binding, version| json!({"url": mock.at("x"), "protocolBinding": binding, "protocolVersion": version});
    mock.lists(vec![offer("GRPC", "1.0"), offer("HTTP+JSON", "0.1"), offer("JSONRPC", "2.0")]);
    let error = peer.send("hi").await.unwrap_err().to_string();
    assert!(
        ["GRPC 1.0", "HTTP+JSON 0.1", "JSONRPC 2.0"].iter().all(|offer| error.contains(offer)),
        "{error}"
    );
}
