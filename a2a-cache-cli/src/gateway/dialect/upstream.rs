//! Requests that the gateway makes of the agent for a caller, in that caller's dialect.

use a2a::methods;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, Request, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::A2aRequest;
use super::operation::version_in;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub(crate) const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A request whose reply is to be plain JSON. It is a POST if it has a body.
fn request(headers: HeaderMap, target: &str, body: Option<Value>) -> Request<Body> {
    let (mut parts, ()) = Request::new(()).into_parts();
    parts.headers = headers;
    parts.headers.insert(header::ACCEPT, JSON);
    parts.method = if body.is_some() { Method::POST } else { Method::GET };
    if body.is_some() {
        parts.headers.insert(header::CONTENT_TYPE, JSON);
    }
    // Only a target that has grown too long fails, and the agent then refuses a request for `/`.
    parts.uri = target.parse().unwrap_or_default();
    Request::from_parts(parts, body.map_or_else(Body::empty, |body| body.to_string().into()))
}

impl A2aRequest {
    fn call(
        &self,
        headers: HeaderMap,
        method: &str,
        path: &str,
        mut params: Value,
    ) -> Request<Body> {
        if let Some(tenant) = &self.tenant {
            params["tenant"] = tenant.as_str().into();
        }
        if self.binding.is_json_rpc() {
            let call =
                json!({"jsonrpc": "2.0", "id": self.rpc_id, "method": method, "params": params});
            return request(headers, &self.endpoint, Some(call));
        }
        let (prefix, query) = self.endpoint.split_once('?').unwrap_or((&self.endpoint, ""));
        let mut pairs = Vec::from_iter((!query.is_empty()).then(|| query.to_owned()));
        for (name, value) in params.as_object().into_iter().flatten().filter(|it| it.0 != "id") {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            pairs.push(format!("{name}={}", utf8_percent_encode(&text, RESERVED)));
        }
        let mark = if pairs.is_empty() { "" } else { "?" };
        request(headers, &format!("{prefix}/{path}{mark}{}", pairs.join("&")), None)
    }

    /// A get to the same endpoint.
    pub(crate) fn get_task(&self, headers: HeaderMap, id: &str) -> Request<Body> {
        let method = if self.binding.is_0_3() { "tasks/get" } else { methods::GET_TASK };
        let path = format!("tasks/{}", utf8_percent_encode(id, RESERVED));
        self.call(headers, method, &path, json!({"id": id}))
    }

    /// A get with no query but the protocol's version, as the rest could be a credential.
    pub(crate) fn get_task_without_query(&self, headers: HeaderMap, id: &str) -> Request<Body> {
        let mut request = self.get_task(headers, id);
        let version = self.endpoint.split(['?', '&']).skip(1).find(|it| version_in(it).is_some());
        let target =
            [request.uri().path()].into_iter().chain(version).collect::<Vec<_>>().join("?");
        *request.uri_mut() = target.parse().unwrap_or_default();
        request
    }

    /// A list at the same endpoint.
    pub(crate) fn list_tasks(
        &self,
        headers: HeaderMap,
        list: &a2a::ListTasksRequest,
    ) -> Request<Body> {
        self.call(headers, methods::LIST_TASKS, "tasks", json!(list))
    }
}
