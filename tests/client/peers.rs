//! The cases in `peers.json`: cards and replies in the shapes that real frameworks use.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use a2a_cache::client::{A2aSendTool, Tool};
use a2a_cache_tests::echo::Served;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::{client, config};

/// A peer that behaves as one case says.
struct Case {
    given: Value,
    defaults: Value,
    polls: AtomicUsize,
}

impl Case {
    fn card(&self, host: &str) -> Response {
        let mut card = self.defaults["card"].as_object().unwrap().clone();
        card.extend(self.given["card"].as_object().cloned().unwrap_or_default());
        let port = host.rsplit(':').next().unwrap();
        let card = json!(card).to_string().replace("BASE", &format!("http://{host}"));
        ([("content-type", "application/json")], card.replace("PORT", port)).into_response()
    }

    fn call(&self, path: &str, request: &Value) -> Response {
        if let Some(reply) = self.given.get("rest_reply") {
            let is_send =
                path == "/v1/message:send" && request["message"]["content"][0]["text"] == "ping";
            let status = if is_send { StatusCode::OK } else { StatusCode::NOT_FOUND };
            return (status, Json(reply)).into_response();
        }
        let mut needs = self.given["configuration_needs"].as_array().into_iter().flatten();
        if let Some(configuration) = request["params"].get("configuration")
            && needs.any(|name| configuration.get(name.as_str().unwrap()).is_none())
        {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        let not_found = json!({"error": {"code": -32001, "message": "task not found"}});
        let mut reply = if request["params"].get("message").is_some() {
            self.given.get("reply").unwrap_or(&self.defaults["reply"]).clone()
        } else {
            self.given["polls"].get(self.polls.fetch_add(1, Relaxed)).cloned().unwrap_or(not_found)
        };
        (reply["jsonrpc"], reply["id"]) = (json!("2.0"), request["id"].clone());
        Json(reply).into_response()
    }

    fn answer(&self, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Response {
        let card_at = self.given["card_at"].as_str().unwrap_or("/.well-known/agent-card.json");
        if let Some(redirect) = self.given["redirects"].get(uri.path()) {
            let (status, to): (u16, String) = serde_json::from_value(redirect.clone()).unwrap();
            (StatusCode::from_u16(status).unwrap(), [("location", to)]).into_response()
        } else if method == Method::POST {
            self.call(uri.path(), &serde_json::from_slice(body).unwrap())
        } else if uri == card_at {
            self.card(headers["host"].to_str().unwrap())
        } else {
            StatusCode::NOT_FOUND.into_response()
        }
    }
}

/// What the tool said, if that is not what the case expects.
async fn wrong_outcome(given: &Value, defaults: &Value) -> Option<String> {
    let defaults = defaults[given["version"].as_str().unwrap_or("0.3")].clone();
    let case = Arc::new(Case { given: given.clone(), defaults, polls: AtomicUsize::new(0) });
    let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        case.answer(&method, &uri, &headers, &body)
    };
    let served = Served::start(|_| Router::new().fallback(answer)).await;
    let url = format!("{}{}", served.url, given["given"].as_str().unwrap_or_default());
    let tool = A2aSendTool::new(&client(config(&url)).0);
    let outcome = tool.call(json!({"peer": "peer", "message": "ping"})).await;
    let failed = outcome.is_err();
    let told = outcome.unwrap_or_else(|error| error.to_json()).to_string();
    let mut never = given["never"].as_array().into_iter().flatten();
    let is_right = failed == (given["fails"] == true)
        && told.contains(given["shows"].as_str().unwrap_or("pong"))
        && !never.any(|text| told.contains(text.as_str().unwrap()));
    (!is_right).then_some(told)
}

#[tokio::test]
async fn every_sample_of_a_real_peer_has_the_right_outcome() {
    let file: Value = serde_json::from_str(include_str!("peers.json")).unwrap();
    let mut failures = Vec::new();
    for case in file["cases"].as_array().unwrap() {
        let told = wrong_outcome(case, &file["defaults"]).await;
        failures.extend(told.map(|told| format!("{}: {told}", case["name"])));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
