//! Replies, events and errors in the caller's dialect.

use a2a::{A2AError, StreamResponse, Task, error_code};
use a2a_cache::exchange::json::Json;
use a2a_cache_client::Binding;
use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::{A2aRequest, Operation, event, request};

fn json_response(binding: Binding, status: StatusCode, json: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(json.into());
    *response.status_mut() = status;
    let media_type =
        if binding == Binding::HttpJson { "application/a2a+json" } else { "application/json" };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(crate) fn event_stream(body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// A 502, in the caller's protocol as far as that is known.
pub(crate) fn bad_gateway(
    parts: &Parts,
    request: Option<&A2aRequest>,
    message: &str,
) -> Response<Body> {
    let (status, error) = (StatusCode::BAD_GATEWAY, A2AError::internal(message));
    let binding = request.map_or_else(|| request::likely_binding(parts), |request| request.binding);
    let id = request.map_or(&Value::Null, |request| &request.rpc_id);
    json_response(binding, status, error_json(binding, id, status, &error).to_string())
}

fn error_json(binding: Binding, id: &Value, status: StatusCode, error: &A2AError) -> Value {
    let bare = json!({"code": error.code, "message": error.message});
    match binding {
        Binding::JsonRpc => json!({"jsonrpc": "2.0", "id": id, "error": error.to_jsonrpc_error()}),
        Binding::JsonRpc03 => json!({"jsonrpc": "2.0", "id": id, "error": bare}),
        Binding::HttpJson03 => bare,
        _ => {
            let name = match status {
                StatusCode::NOT_FOUND => "NOT_FOUND",
                StatusCode::BAD_REQUEST => "FAILED_PRECONDITION",
                StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => "UNAVAILABLE",
                _ => "INTERNAL",
            };
            let (code, details) = (status.as_u16(), error.to_jsonrpc_error().data);
            json!({"error": {"code": code, "status": name, "message": error.message, "details": details}})
        }
    }
}

fn rest_status(binding: Binding, error: &A2AError) -> StatusCode {
    match (binding, error.code) {
        (Binding::HttpJson03, error_code::TASK_NOT_CANCELABLE) => StatusCode::CONFLICT,
        _ => StatusCode::from_u16(error.http_status_code())
            .unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

impl A2aRequest {
    pub(crate) fn is_stream(&self) -> bool {
        match &self.operation {
            Operation::Send(send) => send.is_stream,
            operation => matches!(operation, Operation::Subscribe { .. }),
        }
    }

    /// Writes what goes before a result, which is an event if a stream was asked for.
    pub(crate) fn begin_result(&self, body: &mut Vec<u8>) {
        if self.is_stream() {
            body.extend_from_slice(b"data: ");
        }
        if self.binding.is_json_rpc() {
            body.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
            _ = serde_json::to_writer(&mut *body, &self.rpc_id);
            body.extend_from_slice(br#","result":"#);
        }
    }

    pub(crate) fn end_result(&self, body: &mut Vec<u8>) {
        body.extend(self.binding.is_json_rpc().then_some(b'}'));
        if self.is_stream() {
            body.extend_from_slice(b"\n\n");
        }
    }

    /// A body with one result, which is in the caller's dialect already.
    pub(crate) fn body_with(&self, json: &str) -> Vec<u8> {
        let mut body = Vec::with_capacity(json.len() + 64);
        self.begin_result(&mut body);
        body.extend_from_slice(json.as_bytes());
        self.end_result(&mut body);
        body
    }

    /// A request that has none of this one's content, and whose results are written alike.
    pub(crate) fn replying(&self) -> Self {
        let get = Operation::Get { id: String::new(), history_length: None };
        let same = self.subscription("");
        if self.is_stream() { same } else { Self { operation: get, ..same } }
    }

    pub(crate) fn respond(&self, body: impl Into<Body>) -> Response<Body> {
        if self.is_stream() {
            event_stream(body.into())
        } else {
            json_response(self.binding, StatusCode::OK, body)
        }
    }

    /// A task of the gateway's own making, in the caller's dialect.
    pub(crate) fn task_json(&self, task: Task) -> Option<Json> {
        event::write(self.binding, &StreamResponse::Task(task)).map(|json| Json::of(&json))
    }

    pub(crate) fn error(&self, status: StatusCode, error: &A2AError) -> Response<Body> {
        json_response(
            self.binding,
            status,
            error_json(self.binding, &self.rpc_id, status, error).to_string(),
        )
    }

    /// `error` with the status that an agent would give it.
    pub(crate) fn refusal(&self, error: &A2AError) -> Response<Body> {
        let is_rpc = self.binding.is_json_rpc();
        self.error(if is_rpc { StatusCode::OK } else { rest_status(self.binding, error) }, error)
    }

    pub(crate) fn error_event(&self, error: &A2AError) -> Bytes {
        let json = error_json(self.binding, &self.rpc_id, rest_status(self.binding, error), error);
        self.error_event_of(&json.to_string())
    }

    pub(crate) fn error_event_of(&self, json: &str) -> Bytes {
        // Over HTTP+JSON, clients tell an error by the name of its event.
        let name = if self.binding.is_json_rpc() { "" } else { "event: error\n" };
        format!("{name}data: {json}\n\n").into()
    }
}
