//! Requests that the gateway makes of the agent for a caller, in that caller's dialect.

use a2a::methods;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, Request, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::A2aRequest;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A request with the caller's headers, whose reply is plain JSON. It is a POST if it has a body.
fn request(parts: &Parts, target: &str, body: Option<Value>) -> Request<Body> {
    let mut parts = parts.clone();
    let json = HeaderValue::from_static("application/json");
    for name in [
        header::ACCEPT_ENCODING,
        header::CONTENT_LENGTH,
        header::CONTENT_TYPE,
        header::EXPECT,
        header::IF_NONE_MATCH,
    ] {
        parts.headers.remove(name);
    }
    parts.headers.insert(header::ACCEPT, json.clone());
    parts.method = if body.is_some() { Method::POST } else { Method::GET };
    if body.is_some() {
        parts.headers.insert(header::CONTENT_TYPE, json);
    }
    // Only a target that has grown too long fails, and the agent then refuses a request for `/`.
    parts.uri = target.parse().unwrap_or_default();
    Request::from_parts(parts, body.map_or_else(Body::empty, |body| body.to_string().into()))
}

impl A2aRequest {
    fn call(&self, parts: &Parts, method: &str, path: &str, mut params: Value) -> Request<Body> {
        if let Some(tenant) = &self.tenant {
            params["tenant"] = tenant.as_str().into();
        }
        if self.binding.is_json_rpc() {
            let call =
                json!({"jsonrpc": "2.0", "id": self.rpc_id, "method": method, "params": params});
            return request(parts, &self.endpoint, Some(call));
        }
        let (prefix, query) = self.endpoint.split_once('?').unwrap_or((&self.endpoint, ""));
        let mut pairs = Vec::from_iter((!query.is_empty()).then(|| query.to_owned()));
        for (name, value) in params.as_object().into_iter().flatten().filter(|it| it.0 != "id") {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            pairs.push(format!("{name}={}", utf8_percent_encode(&text, RESERVED)));
        }
        let mark = if pairs.is_empty() { "" } else { "?" };
        request(parts, &format!("{prefix}/{path}{mark}{}", pairs.join("&")), None)
    }

    /// A get to the same endpoint.
    pub(crate) fn get_task(&self, parts: &Parts, id: &str) -> Request<Body> {
        let method = if self.binding.is_0_3() { "tasks/get" } else { methods::GET_TASK };
        let path = format!("tasks/{}", utf8_percent_encode(id, RESERVED));
        self.call(parts, method, &path, json!({"id": id}))
    }

    /// A list at the same endpoint.
    pub(crate) fn list_tasks(&self, parts: &Parts, list: &a2a::ListTasksRequest) -> Request<Body> {
        self.call(parts, methods::LIST_TASKS, "tasks", json!(list))
    }
}
