//! Replies, events and errors in the caller's dialect.

use a2a::{A2AError, StreamResponse, Task, error_code};
use a2a_cache_client::Binding;
use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::{A2aRequest, Operation, event, request};

/// Enough for a small answer to be written without growing its buffer.
const BUFFER_BYTES: usize = 2048;

fn json_response(status: StatusCode, json: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(json.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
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
    json_response(status, error_json(binding, id, status, &error).to_string())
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
                StatusCode::BAD_GATEWAY => "UNAVAILABLE",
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
    fn write_result(&self, out: &mut Vec<u8>, result: impl FnOnce(&mut Vec<u8>)) {
        if !self.binding.is_json_rpc() {
            return result(out);
        }
        out.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        _ = serde_json::to_writer(&mut *out, &self.rpc_id);
        out.extend_from_slice(br#","result":"#);
        result(out);
        out.push(b'}');
    }

    /// A reply of one result, or a stream of several if that was asked for. Each writes its JSON, which
    /// is in the caller's dialect already.
    pub(crate) fn respond(
        &self,
        results: impl IntoIterator<Item: FnOnce(&mut Vec<u8>)>,
    ) -> Response<Body> {
        let is_stream = match &self.operation {
            Operation::Send(send) => send.is_stream,
            operation => matches!(operation, Operation::Subscribe { .. }),
        };
        let (before, after) = if is_stream { ("data: ", "\n\n") } else { ("", "") };
        let mut body = Vec::with_capacity(BUFFER_BYTES);
        for result in results {
            body.extend_from_slice(before.as_bytes());
            self.write_result(&mut body, result);
            body.extend_from_slice(after.as_bytes());
        }
        if is_stream { event_stream(body.into()) } else { json_response(StatusCode::OK, body) }
    }

    pub(crate) fn respond_with_json(
        &self,
        results: impl IntoIterator<Item = String>,
    ) -> Response<Body> {
        self.respond(
            results.into_iter().map(|json| move |out: &mut Vec<u8>| out.extend(json.into_bytes())),
        )
    }

    /// The reply to a get, which is the bare task, or to a subscription.
    pub(crate) fn task(&self, task: Task) -> Option<Response<Body>> {
        let json = event::write(self.binding, &StreamResponse::Task(task))?;
        let bare = json.get("task").filter(|_| matches!(self.operation, Operation::Get { .. }));
        Some(self.respond_with_json([bare.unwrap_or(&json).to_string()]))
    }

    pub(crate) fn error(&self, status: StatusCode, error: &A2AError) -> Response<Body> {
        json_response(status, error_json(self.binding, &self.rpc_id, status, error).to_string())
    }

    /// `error` with the status that an agent would give it.
    pub(crate) fn refusal(&self, error: &A2AError) -> Response<Body> {
        let is_rpc = self.binding.is_json_rpc();
        self.error(if is_rpc { StatusCode::OK } else { rest_status(self.binding, error) }, error)
    }

    pub(crate) fn error_event(&self, error: &A2AError) -> Bytes {
        let json = error_json(self.binding, &self.rpc_id, rest_status(self.binding, error), error);
        // Over HTTP+JSON, clients tell an error by the name of its event.
        let name = if self.binding.is_json_rpc() { "" } else { "event: error\n" };
        format!("{name}data: {json}\n\n").into()
    }
}
