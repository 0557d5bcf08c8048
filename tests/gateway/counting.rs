//! An agent that numbers its runs, and its callers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use a2a_cache_tests::echo::Served;
use a2a_cache_tests::{Gate, Gateway, Runs};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

/// An agent whose completed task is the request's text, read as JSON, over a plain one.
#[derive(Clone, Default)]
pub(crate) struct Agent {
    pub runs: Runs,
    pub gets: Runs,
    pub version: Arc<Mutex<u32>>,
    pub refuses: Arc<AtomicBool>,
    /// Whether its card names a security scheme.
    pub wants_token: Arc<AtomicBool>,
    /// The status of a get without a token, if it is refused.
    pub guards_gets: Arc<Mutex<Option<StatusCode>>>,
    pub guards_card: Arc<AtomicBool>,
    /// Tokens whose sends it refuses, besides mallory's: bob's by rejecting the task, dee's with a 403, others' with a 401.
    pub revoked: Arc<Mutex<Vec<&'static str>>>,
    pub last_headers: Arc<Mutex<HeaderMap>>,
    /// What the text `wait` waits for.
    pub gate: Gate,
}

impl Agent {
    pub(crate) async fn start() -> (Self, String) {
        let agent = Self::default();
        let served = Served::start(|url| {
            let ([own, carded], url) = ([agent.clone(), agent.clone()], format!("{url}/rpc"));
            let card = async move |headers: HeaderMap| {
                let is_known =
                    headers.get("authorization").is_some_and(|it| it != "Bearer mallory");
                if carded.guards_card.load(SeqCst) && !is_known {
                    return Err(StatusCode::UNAUTHORIZED);
                }
                let interface =
                    json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
                let version = carded.version.lock().unwrap().to_string();
                let mut card =
                    json!({"name": "a", "version": version, "supportedInterfaces": [interface]});
                if carded.wants_token.load(SeqCst) {
                    card["securitySchemes"] =
                        json!({"a": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
                }
                Ok(Json(card))
            };
            let rpc = async move |headers, Json(call)| own.answer(headers, call).await;
            Router::new().route("/.well-known/agent-card.json", get(card)).route("/rpc", post(rpc))
        });
        let url = served.await.url;
        (agent, url)
    }

    async fn answer(&self, headers: HeaderMap, call: Value) -> axum::response::Response {
        let reply = |field: &str, value| {
            Json(json!({"jsonrpc": "2.0", "id": call["id"], field: value})).into_response()
        };
        if call["method"] != "SendMessage" {
            self.gets.tick();
        }
        let token =
            headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        if let (Some(status), None) = (*self.guards_gets.lock().unwrap(), token) {
            return status.into_response();
        }
        if self.refuses.load(SeqCst) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let Some(text) = call["params"]["message"]["parts"][0]["text"].as_str() else {
            return reply("error", json!({"code": -32001, "message": "no such task"}));
        };
        match token.filter(|it| *it == "mallory" || self.revoked.lock().unwrap().contains(it)) {
            Some("bob") => {
                let status = json!({"state": "TASK_STATE_REJECTED"});
                return reply(
                    "result",
                    json!({"task": {"id": "t", "contextId": "c", "status": status}}),
                );
            }
            Some("dee") => return StatusCode::FORBIDDEN.into_response(),
            Some(_) => return StatusCode::UNAUTHORIZED.into_response(),
            None => {}
        }
        let run = self.runs.tick();
        *self.last_headers.lock().unwrap() = headers;
        if text == "wait" {
            self.gate.pass().await;
        }
        let mut task = json!({
            "id": format!("task-number-{run}"), "contextId": format!("context-number-{run}"),
            "status": {"state": "TASK_STATE_COMPLETED"},
            "artifacts": [{"artifactId": "a", "parts": [{"text": format!("run {run}")}]}],
        });
        task.as_object_mut()
            .unwrap()
            .extend(serde_json::from_str::<serde_json::Map<_, _>>(text).unwrap_or_default());
        reply("result", json!({"task": task}))
    }
}

pub(crate) fn call(gateway: &Gateway, method: &str, params: &Value) -> reqwest::RequestBuilder {
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client.post(format!("{}/rpc", gateway.url)).header("a2a-version", "1.0").json(&call)
}

pub(crate) fn params(text: &str) -> Value {
    json!({"message": {"messageId": a2a::new_message_id(), "role": "ROLE_USER", "parts": [{"text": text}]}})
}

pub(crate) fn request(gateway: &Gateway, text: &str) -> reqwest::RequestBuilder {
    call(gateway, "SendMessage", &params(text))
}

/// The text of the task's artifact, or else the status.
pub(crate) async fn said(request: reqwest::RequestBuilder) -> String {
    let response = request.send().await.unwrap();
    let (status, reply) = (response.status(), response.json::<Value>().await.unwrap_or_default());
    let text = reply["result"]["task"]["artifacts"][0]["parts"][0]["text"].as_str();
    text.map_or_else(|| status.as_u16().to_string(), str::to_owned)
}

pub(crate) async fn send(gateway: &Gateway, text: &str) -> String {
    said(request(gateway, text)).await
}

/// Starting a process blocks, and the agent has to answer meanwhile.
pub(crate) fn stateless(upstream: &str, flags: &[&str]) -> Gateway {
    tokio::task::block_in_place(|| Gateway::start(upstream, &[&["--stateless"], flags].concat()))
}
