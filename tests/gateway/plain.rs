//! Plain HTTP servers and callers, for what is not particular to A2A.

use std::convert::Infallible;
use std::time::Duration;

use a2a_cache_tests::{Gate, Runs};
use axum::body::Body;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub(crate) const CARD: &str = "/.well-known/agent-card.json";

/// Serves the routes that `routes` makes for the server's URL, and returns that URL.
pub(crate) async fn serve(routes: impl FnOnce(String) -> Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let router = routes(url.clone());
    tokio::spawn(async move { axum::serve(listener, router).await });
    url
}

pub(crate) fn client() -> reqwest::Client {
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    client.timeout(Duration::from_mins(1)).build().unwrap()
}

pub(crate) async fn fetch(url: String) -> reqwest::Response {
    client().get(url).send().await.unwrap()
}

/// Connects to `url`, and writes `text`.
pub(crate) async fn open(url: &str, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

/// Reads until `end` has come, or until the connection closes if it is `None`.
pub(crate) async fn read_until(socket: &mut TcpStream, end: Option<&str>) -> String {
    let (mut text, mut buffer) = (String::new(), [0; 4096]);
    while !end.is_some_and(|end| text.contains(end)) {
        let read = tokio::time::timeout(Duration::from_secs(30), socket.read(&mut buffer)).await;
        match read.expect("the connection is still open, and silent") {
            Ok(count @ 1..) => text.push_str(&String::from_utf8_lossy(&buffer[..count])),
            _ => break,
        }
    }
    text
}

/// `/stream` sends `first` at once, and `last` when `gate` opens.
pub(crate) fn gated_stream(gate: &Gate) -> Router {
    let gate = gate.clone();
    let events = async move || {
        let last = stream::once(async move {
            gate.pass().await;
            "data: last\n\n"
        });
        let events = stream::iter(["data: first\n\n"]).chain(last).map(Ok::<_, Infallible>);
        ([("content-type", "text/event-stream")], Body::from_stream(events))
    };
    Router::new().route("/stream", get(events))
}

pub(crate) fn card(url: &str, version: &str) -> Value {
    let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    json!({"name": "test", "version": version, "supportedInterfaces": [interface]})
}

/// `/rpc` answers each send with the number of its run, and knows no task.
pub(crate) fn counting(runs: &Runs) -> Router {
    let runs = runs.clone();
    let rpc = async move |Json(call): Json<Value>| {
        if call["method"] != "SendMessage" {
            let error = json!({"code": -32001, "message": "no such task"});
            return Json(json!({"jsonrpc": "2.0", "id": call["id"], "error": error}));
        }
        let parts = json!([{"text": format!("run {}", runs.tick())}]);
        let message =
            json!({"messageId": a2a::new_message_id(), "role": "ROLE_AGENT", "parts": parts});
        Json(json!({"jsonrpc": "2.0", "id": call["id"], "result": {"message": message}}))
    };
    Router::new().route("/rpc", post(rpc))
}

/// A [`counting`] agent with a card.
pub(crate) async fn counting_agent(runs: &Runs) -> String {
    serve(|url| counting(runs).route(CARD, get(Json(card(&format!("{url}/rpc"), "1"))))).await
}

/// Sends `text` to `/rpc` with a credential, and returns the text of the answer.
pub(crate) async fn ask(url: &str, text: &str) -> String {
    let message =
        json!({"messageId": a2a::new_message_id(), "role": "ROLE_USER", "parts": [{"text": text}]});
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
    let request = client().post(format!("{url}/rpc")).header("a2a-version", "1.0");
    let response = request.bearer_auth("secret-token").json(&call).send().await.unwrap();
    let reply: Value = response.json().await.unwrap();
    let text = reply["result"]["message"]["parts"][0]["text"].as_str();
    text.unwrap_or_else(|| panic!("{reply}")).to_owned()
}
