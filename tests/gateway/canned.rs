//! An agent that gives the JSON that a test wrote, in any dialect, and a caller of raw JSON.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};

/// In an answer, this stands for the caller's context if it has one.
const CONTEXT: &str = r#""agents-context""#;

#[derive(Default)]
pub(crate) struct State {
    /// The result of every send. An empty `history` gets the caller's message.
    pub answer: Value,
    /// What it lists, newest first.
    pub tasks: Vec<Value>,
    pub runs: usize,
}

pub(crate) struct Canned {
    pub url: String,
    pub state: Arc<Mutex<State>>,
}

impl Canned {
    /// It has JSON-RPC at `/rpc`, and HTTP+JSON under `/rest`.
    pub(crate) async fn start(answer: Value) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { answer, ..State::default() }));
        let card = json!({
            "name": "canned", "description": "canned", "version": "1", "capabilities": {}, "skills": [],
            "defaultInputModes": [], "defaultOutputModes": [],
            "supportedInterfaces":
                [{"url": format!("{url}/rpc"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
                 {"url": format!("{url}/rest"), "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}],
        });
        let shared = state.clone();
        let handle = move |uri: Uri, Query(query): Query<HashMap<String, String>>, body: String| {
            let (status, reply) = if uri.path().contains(".well-known") {
                (StatusCode::OK, card.clone())
            } else {
                shared.lock().unwrap().reply(uri.path(), &json!(query), &body)
            };
            std::future::ready((status, Json(reply)))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        Self { url, state }
    }

    pub(crate) fn runs(&self) -> usize {
        self.state.lock().unwrap().runs
    }
}

impl State {
    fn reply(&mut self, path: &str, query: &Value, body: &str) -> (StatusCode, Value) {
        let call: Value = serde_json::from_str(body).unwrap_or_default();
        let is_rpc = path == "/rpc";
        let name = if is_rpc { call["method"].as_str().unwrap_or("send") } else { path };
        let result = if name.to_lowercase().contains("send") {
            self.runs += 1;
            let message = &call.get("params").unwrap_or(&call)["message"];
            let context = message.get("contextId").map_or(CONTEXT.into(), Value::to_string);
            let mut answer = parsed(&self.answer.to_string().replace(CONTEXT, &context));
            let task = if answer["task"].is_object() { &mut answer["task"] } else { &mut answer };
            if task["history"] == json!([]) {
                task["history"] = json!([message]);
            }
            answer
        } else if name == "ListTasks" {
            self.page(&call["params"])
        } else if name.ends_with("/tasks") {
            self.page(query)
        } else {
            let error = json!({"code": -32001, "message": "Task not found"});
            return match (is_rpc, path.contains("/v1/")) {
                (true, _) => {
                    (StatusCode::OK, json!({"jsonrpc": "2.0", "id": call["id"], "error": error}))
                }
                (false, true) => (StatusCode::NOT_FOUND, json!({"message": "Task not found"})),
                (false, false) => {
                    let details = json!([{"reason": "TASK_NOT_FOUND"}]);
                    (StatusCode::NOT_FOUND, json!({"error": {"code": 404, "details": details}}))
                }
            };
        };
        let envelope = json!({"jsonrpc": "2.0", "id": call["id"], "result": result});
        (StatusCode::OK, if is_rpc { envelope } else { result })
    }

    fn page(&self, params: &Value) -> Value {
        let number = |name: &str| params[name].to_string().trim_matches('"').parse::<usize>().ok();
        let (from, total) = (number("pageToken").unwrap_or(0), self.tasks.len());
        let to = total.min(from + number("pageSize").unwrap_or(50));
        let token = if to < total { to.to_string() } else { String::new() };
        json!({"tasks": self.tasks[from..to], "nextPageToken": token, "totalSize": total, "region": "eu"})
    }
}

/// A POST if there is a body, and a GET otherwise.
pub(crate) async fn fetch(
    url: &str,
    headers: &[(&str, &str)],
    body: Option<String>,
) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut request = match body {
        Some(body) if headers.iter().any(|(name, _)| *name == "content-type") => {
            client.post(url).body(body)
        }
        Some(body) => client.post(url).header("content-type", "application/json").body(body),
        None => client.get(url),
    };
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

pub(crate) fn envelope(method: &str, params: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).to_string()
}

pub(crate) fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {text}"))
}

/// The parameters of a send in 1.0.
pub(crate) fn hello() -> Value {
    json!({"message": {"messageId": "message-1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}})
}

/// The result of a send in 1.0.
pub(crate) fn completed(parts: &Value) -> Value {
    json!({"task": {
        "id": "agents-task", "contextId": "agents-context", "history": [],
        "status": {"state": "TASK_STATE_COMPLETED", "timestamp": "2026-01-02T03:04:05.678900Z"},
        "artifacts": [{"artifactId": "agents-artifact", "name": "out", "parts": parts}],
    }})
}
