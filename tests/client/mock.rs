//! A peer that answers as a test tells it to.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use a2a_cache_tests::echo::Served;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::{Stream, StreamExt};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Seen {
    /// A JSON-RPC response to this request.
    pub(crate) fn result(&self, result: &Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result})
    }

    /// The response of a peer that works.
    pub(crate) fn ok(&self) -> Response {
        let is_send = self.body["method"] == "SendMessage";
        let task = answered(self.body["params"]["id"].as_str().unwrap_or("t1"));
        Json(self.result(&if is_send { json!({"task": task}) } else { task })).into_response()
    }
}

pub(crate) fn task(id: &str, state: &str) -> Value {
    json!({"id": id, "contextId": "c1", "status": {"state": format!("TASK_STATE_{state}")}})
}

/// A completed task that says `done`.
pub(crate) fn answered(id: &str) -> Value {
    let mut task = task(id, "COMPLETED");
    task["artifacts"] = json!([{"artifactId": "a", "parts": [{"text": "done"}]}]);
    task
}

pub(crate) fn interface(url: &str, tenant: &str) -> Value {
    json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": tenant})
}

pub(crate) fn card(interfaces: &[Value]) -> Json<Value> {
    Json(
        json!({"name": "mock", "version": "1", "capabilities": {}, "supportedInterfaces": interfaces}),
    )
}

/// A body that arrives in these pieces.
pub(crate) fn streamed(
    media_type: &'static str,
    pieces: impl Stream<Item = Vec<u8>> + Send + 'static,
) -> Response {
    ([("content-type", media_type)], Body::from_stream(pieces.map(Ok::<_, Infallible>)))
        .into_response()
}

type Responder = Box<dyn FnMut(&Seen) -> Response + Send>;

/// How one kind of request is answered, and those that came.
struct Side {
    respond: Responder,
    seen: Vec<Seen>,
}

pub(crate) struct Mock {
    pub url: String,
    /// For cards, and for calls.
    sides: Arc<Mutex<[Side; 2]>>,
}

impl Mock {
    /// A peer that works, at `/rpc`.
    pub(crate) async fn start() -> Self {
        let sides = Arc::new(Mutex::new(
            [(); 2].map(|()| Side { respond: Box::new(Seen::ok), seen: Vec::new() }),
        ));
        let shared = sides.clone();
        let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let side = &mut shared.lock().unwrap()[usize::from(!uri.path().contains("card.json"))];
            let seen =
                Seen { uri, headers, body: serde_json::from_slice(&body).unwrap_or_default() };
            side.seen.push(seen.clone());
            (side.respond)(&seen)
        };
        let mock = Self { url: Served::start(|_| Router::new().fallback(answer)).await.url, sides };
        mock.lists(vec![interface(&mock.at("rpc"), "")]);
        mock
    }

    pub(crate) fn at(&self, path: &str) -> String {
        format!("{}/{path}", self.url)
    }

    /// Serves a card with these interfaces, which is never to be cached.
    pub(crate) fn lists(&self, interfaces: Vec<Value>) {
        self.on_card(move |_| ([("cache-control", "no-store")], card(&interfaces)));
    }

    pub(crate) fn on_card<R: IntoResponse>(
        &self,
        mut respond: impl FnMut(&Seen) -> R + Send + 'static,
    ) {
        self.sides.lock().unwrap()[0].respond = Box::new(move |seen| respond(seen).into_response());
    }

    pub(crate) fn on_call<R: IntoResponse>(
        &self,
        mut respond: impl FnMut(&Seen) -> R + Send + 'static,
    ) {
        self.sides.lock().unwrap()[1].respond = Box::new(move |seen| respond(seen).into_response());
    }

    /// The requests for the card since this was last asked.
    pub(crate) fn fetches(&self) -> Vec<Seen> {
        std::mem::take(&mut self.sides.lock().unwrap()[0].seen)
    }

    /// The calls since this was last asked.
    pub(crate) fn calls(&self) -> Vec<Seen> {
        std::mem::take(&mut self.sides.lock().unwrap()[1].seen)
    }
}
