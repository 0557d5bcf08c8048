//! Requests that the gateway makes of the agent for a caller, in that caller's dialect.

use a2a::methods;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, Request, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::A2aRequest;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The headers of a caller's request, for another request whose reply is to be plain JSON.
pub(crate) fn caller_headers(parts: &Parts) -> HeaderMap {
    let mut headers = parts.headers.clone();
    for name in [
        header::ACCEPT_ENCODING,
        header::CONTENT_LENGTH,
        header::CONTENT_TYPE,
        header::EXPECT,
        header::IF_NONE_MATCH,
    ] {
        headers.remove(name);
    }
    headers.insert(header::ACCEPT, JSON);
    headers
}

/// A request with the caller's headers. It is a POST if it has a body.
fn request(caller: &Parts, target: &str, body: Option<Value>) -> Request<Body> {
    let (mut parts, ()) = Request::new(()).into_parts();
    parts.headers = caller_headers(caller);
    parts.method = if body.is_some() { Method::POST } else { Method::GET };
    if body.is_some() {
        parts.headers.insert(header::CONTENT_TYPE, JSON);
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

    /// A get with nothing that could be a credential: no query, and no header but the version.
    pub(crate) fn get_task_as_anyone(&self, id: &str) -> Request<Body> {
        let (mut parts, ()) = Request::new(()).into_parts();
        parts.headers.insert("a2a-version", HeaderValue::from_static(self.binding.version()));
        let mut request = self.get_task(&parts, id);
        *request.uri_mut() = request.uri().path().parse().unwrap_or_default();
        request
    }

    /// A list at the same endpoint.
    pub(crate) fn list_tasks(&self, parts: &Parts, list: &a2a::ListTasksRequest) -> Request<Body> {
        self.call(parts, methods::LIST_TASKS, "tasks", json!(list))
    }
}
