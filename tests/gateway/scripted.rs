//! An agent whose replies a test writes, which keeps every request that it gets, and its callers.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a_cache_tests::{Gateway, Runs};
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::canned::parsed;
use crate::counting::{call, params};
use crate::plain::{card, serve};

/// A request, as the agent got it.
#[derive(Clone)]
pub(crate) struct Asked {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub call: Value,
    /// The number of the send, from 1. It is 0 for any other request.
    pub run: usize,
}

pub(crate) struct Scripted {
    pub url: String,
    pub card: Arc<Mutex<Value>>,
    pub runs: Runs,
    seen: Arc<Mutex<Vec<Asked>>>,
}

impl Scripted {
    /// It answers sends with `script`, and knows no task.
    pub(crate) async fn start<R: IntoResponse>(
        script: impl Fn(&Asked) -> R + Send + Sync + 'static,
    ) -> Self {
        Self::with_tasks(script, Asked::no_such_task).await
    }

    /// `other` answers what is neither a send nor for the card.
    pub(crate) async fn with_tasks<R: IntoResponse, O: IntoResponse>(
        script: impl Fn(&Asked) -> R + Send + Sync + 'static,
        other: impl Fn(&Asked) -> O + Send + Sync + 'static,
    ) -> Self {
        let (scripts, runs) = (Arc::new((script, other)), Runs::default());
        let (own_card, seen) = <(Arc<Mutex<Value>>, Arc<Mutex<Vec<_>>>)>::default();
        let shared = (own_card.clone(), runs.clone(), seen.clone());
        let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
            let (card, runs, seen) = &shared;
            let call: Value = serde_json::from_str(&body).unwrap_or_default();
            let run = if call["params"]["message"].is_object() { runs.tick() } else { 0 };
            let asked = Asked { uri, headers, call, run };
            seen.lock().unwrap().push(asked.clone());
            match run {
                0 if asked.is_for_card() => Json(card.lock().unwrap().clone()).into_response(),
                0 => scripts.1(&asked).into_response(),
                _ => scripts.0(&asked).into_response(),
            }
        };
        let url = serve(|_| Router::new().fallback(answer)).await;
        *own_card.lock().unwrap() = card(&format!("{url}/rpc"), "1");
        Self { url, card: own_card, runs, seen }
    }

    /// The requests since this was last asked.
    pub(crate) fn requests(&self) -> Vec<Asked> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

impl Asked {
    pub(crate) fn is_for_card(&self) -> bool {
        self.uri.path().ends_with("agent-card.json")
    }

    pub(crate) fn message(&self) -> &Value {
        &self.call["params"]["message"]
    }

    pub(crate) fn text(&self) -> &str {
        self.message()["parts"][0]["text"].as_str().unwrap_or_default()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.call["method"].as_str().is_some_and(|name| name.to_lowercase().contains("stream"))
    }

    /// The ids of its task and its context.
    pub(crate) fn ids(&self) -> (String, String) {
        let chosen = self.message()["contextId"].as_str().map(str::to_owned);
        let context = chosen.unwrap_or_else(|| format!("agents-context-{}", self.run));
        (format!("agents-task-{}", self.run), context)
    }

    /// Its completed task, with one artifact.
    pub(crate) fn task(&self, parts: &Value) -> Value {
        let (id, context) = self.ids();
        json!({"task": {
            "id": id, "contextId": context, "status": {"state": "TASK_STATE_COMPLETED"},
            "artifacts": [{"artifactId": "answer", "parts": parts}],
        }})
    }

    /// A status update, with a message unless `text` is empty.
    pub(crate) fn status(&self, state: &str, text: &str) -> Value {
        let ((id, context), mut status) =
            (self.ids(), json!({"state": format!("TASK_STATE_{state}")}));
        if !text.is_empty() {
            let parts = json!([{"text": text}]);
            status["message"] =
                json!({"messageId": a2a::new_message_id(), "role": "ROLE_AGENT", "parts": parts});
        }
        json!({"statusUpdate": {"taskId": id, "contextId": context, "status": status}})
    }

    /// The JSON-RPC response that has `result`, as it is written.
    pub(crate) fn envelope(&self, result: impl Display) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.call["id"])
    }

    pub(crate) fn reply(&self, result: impl Display) -> Response {
        ([("content-type", "application/json")], self.envelope(result)).into_response()
    }

    /// A stream, with the headers that the SDKs give one.
    pub(crate) fn stream(&self, results: impl IntoIterator<Item: Display>) -> Response {
        let events =
            results.into_iter().map(|result| format!("data: {}\n\n", self.envelope(result)));
        event_stream(events.collect())
    }

    /// Answers with `text`, in the form that was asked for.
    pub(crate) fn says(&self, text: impl Display) -> Response {
        let task = self.task(&json!([{"text": text.to_string()}]));
        if self.is_stream() { self.stream([task]) } else { self.reply(task) }
    }

    pub(crate) fn numbered(&self) -> Response {
        self.says(format!("run {}", self.run))
    }

    pub(crate) fn error(&self, code: i32, message: &str) -> Response {
        let error = json!({"code": code, "message": message});
        Json(json!({"jsonrpc": "2.0", "id": self.call["id"], "error": error})).into_response()
    }

    pub(crate) fn no_such_task(&self) -> Response {
        self.error(-32001, "no such task")
    }
}

pub(crate) fn event_stream(body: String) -> Response {
    ([("content-type", "text/event-stream"), ("cache-control", "no-store")], body).into_response()
}

/// What a caller got.
pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub(crate) async fn to(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: response.text().await.unwrap() }
    }

    /// The result of each event, or of the blocking reply.
    pub(crate) fn results(&self) -> Vec<Value> {
        let events = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        let whole = Some(&*self.body).filter(|body| body.starts_with('{'));
        let replies = events.chain(whole).filter(|json| json.starts_with('{')).map(parsed);
        replies.map(|mut reply| reply["result"].take()).collect()
    }

    pub(crate) fn task(&self) -> Value {
        self.results().first().map(|result| result["task"].clone()).unwrap_or_default()
    }

    pub(crate) fn error(&self) -> Value {
        parsed(&self.body)["error"].take()
    }

    /// All the text that the agent gave, or else the HTTP status if that is not 200.
    pub(crate) fn text(&self) -> String {
        fn collect(json: &Value, text: &mut String) {
            let inner =
                ["task", "statusUpdate", "artifactUpdate", "history", "artifacts", "artifact"];
            if json["role"] != "ROLE_USER" && !json.is_null() {
                text.extend(json["text"].as_str());
                let fields = inner.into_iter().chain(["status", "message", "parts"]);
                let items = json.as_array().into_iter().flatten();
                fields.map(|name| &json[name]).chain(items).for_each(|it| collect(it, text));
            }
        }
        let mut text = String::new();
        collect(&self.results().into(), &mut text);
        if self.status == 200 { text } else { self.status.to_string() }
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub(crate) const BLOCKING: &str = "SendMessage";
pub(crate) const STREAM: &str = "SendStreamingMessage";

/// Sends `hi` with these headers.
pub(crate) async fn send_with(gateway: &Gateway, method: &str, headers: &[(&str, &str)]) -> Reply {
    let request = call(gateway, method, &params("hi"));
    Reply::to(headers.iter().fold(request, |it, (name, value)| it.header(*name, *value))).await
}

/// Sends `hi` with these fields in its message.
pub(crate) async fn send_message(gateway: &Gateway, fields: Value) -> Reply {
    let mut params = params("hi");
    params["message"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Reply::to(call(gateway, BLOCKING, &params)).await
}

/// The texts of `N` equal sends.
pub(crate) async fn texts<const N: usize>(
    gateway: &Gateway,
    method: &str,
    headers: &[(&str, &str)],
) -> [String; N] {
    let mut texts = std::array::from_fn(|_| String::new());
    for text in &mut texts {
        *text = send_with(gateway, method, headers).await.text();
    }
    texts
}

/// Waits until the gateway has logged `text`.
pub(crate) fn logs(gateway: &Gateway, text: &str) {
    tokio::task::block_in_place(|| a2a_cache_tests::eventually(|| gateway.log().contains(text)));
}

pub(crate) async fn seconds(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
