//! From an operation to the HTTP request for it, in each binding.

use a2a::{
    CancelTaskRequest, GetTaskRequest, ListTasksRequest, SendMessageRequest,
    SubscribeToTaskRequest, methods,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Serialize;
use serde_json::Value;
use url::Url;

use super::v0_3;
use crate::net::http::Request;
use crate::{Binding, Endpoint, ErrorKind, non_empty};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const CANNOT_LIST: ErrorKind = ErrorKind::InvalidRequest("A2A 0.3 can't list tasks");

/// It serializes as its parameters.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Operation {
    Send(SendMessageRequest),
    Stream(SendMessageRequest),
    Get(GetTaskRequest),
    List(ListTasksRequest),
    Cancel(CancelTaskRequest),
    Subscribe(SubscribeToTaskRequest),
}

#[derive(Serialize)]
struct Envelope<'a, P> {
    jsonrpc: &'a str,
    id: u32,
    method: &'a str,
    params: P,
}

fn json(value: &impl Serialize) -> Result<Vec<u8>, ErrorKind> {
    serde_json::to_vec(value)
        .map_err(|_| ErrorKind::InvalidRequest("the request is not valid JSON"))
}

/// Text as one segment of a path. URLs have no way to escape `.` and `..`.
fn segment(text: &str) -> Result<String, ErrorKind> {
    if matches!(text, "" | "." | "..") {
        return Err(ErrorKind::InvalidRequest("a task id or tenant can't be empty, `.` or `..`"));
    }
    Ok(utf8_percent_encode(text, RESERVED).to_string())
}

impl Operation {
    /// The task that every reply must be about.
    pub(crate) fn task_id(&self) -> Option<&str> {
        match self {
            Self::Send(send) | Self::Stream(send) => non_empty(send.message.task_id.as_ref()),
            Self::Get(GetTaskRequest { id, .. })
            | Self::Cancel(CancelTaskRequest { id, .. })
            | Self::Subscribe(SubscribeToTaskRequest { id, .. }) => Some(id),
            Self::List(_) => None,
        }
    }

    pub(crate) fn is_send(&self) -> bool {
        matches!(self, Self::Send(_) | Self::Stream(_))
    }

    fn tenant(&mut self) -> &mut Option<String> {
        match self {
            Self::Send(send) | Self::Stream(send) => &mut send.tenant,
            Self::Get(get) => &mut get.tenant,
            Self::List(list) => &mut list.tenant,
            Self::Cancel(cancel) => &mut cancel.tenant,
            Self::Subscribe(subscribe) => &mut subscribe.tenant,
        }
    }

    /// The JSON-RPC method in 1.0, and in 0.3.
    fn methods(&self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Send(_) => (methods::SEND_MESSAGE, Some("message/send")),
            Self::Stream(_) => (methods::SEND_STREAMING_MESSAGE, Some("message/stream")),
            Self::Get(_) => (methods::GET_TASK, Some("tasks/get")),
            Self::List(_) => (methods::LIST_TASKS, None),
            Self::Cancel(_) => (methods::CANCEL_TASK, Some("tasks/cancel")),
            Self::Subscribe(_) => (methods::SUBSCRIBE_TO_TASK, Some("tasks/resubscribe")),
        }
    }

    pub(crate) fn request(&mut self, endpoint: &Endpoint, id: u32) -> Result<Request, ErrorKind> {
        *self.tenant() = endpoint.tenant.clone().filter(|_| !endpoint.binding.is_0_3());
        let (method, url, body) = match endpoint.binding {
            Binding::HttpJson | Binding::HttpJson03 => self.rest(endpoint)?,
            Binding::JsonRpc => {
                let envelope =
                    Envelope { jsonrpc: "2.0", id, method: self.methods().0, params: &*self };
                (Method::POST, endpoint.url.clone(), Some(json(&envelope)?))
            }
            Binding::JsonRpc03 => (Method::POST, endpoint.url.clone(), Some(self.legacy(id)?)),
        };
        let streams = matches!(self, Self::Stream(_) | Self::Subscribe(_));
        let accept =
            if streams { "text/event-stream, application/json" } else { "application/json" };
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static(accept));
        headers.insert("a2a-version", HeaderValue::from_static(endpoint.binding.version()));
        if body.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let mut uris = match self {
            Self::Send(send) | Self::Stream(send) => {
                send.message.extensions.clone().unwrap_or_default()
            }
            _ => Vec::new(),
        };
        uris.extend(endpoint.extensions.besides(&uris));
        if !uris.is_empty() {
            let uris = uris
                .join(",")
                .parse()
                .map_err(|_| ErrorKind::InvalidRequest("an extension is not a URI"))?;
            let is_legacy = endpoint.binding.is_0_3();
            headers.insert(if is_legacy { "x-a2a-extensions" } else { "a2a-extensions" }, uris);
        }
        Ok(Request { method, url, headers, body: body.map(Into::into) })
    }

    fn parameters(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    fn legacy(&self, id: u32) -> Result<Vec<u8>, ErrorKind> {
        let method = self.methods().1.ok_or(CANNOT_LIST)?;
        let params = if self.is_send() {
            v0_3::downgrade_send(self.parameters())
        } else {
            Some(self.parameters())
        };
        let params = params
            .ok_or(ErrorKind::InvalidRequest("in A2A 0.3 a data part must be a JSON object"))?;
        json(&Envelope { jsonrpc: "2.0", id, method, params })
    }

    fn legacy_rest_body(&self) -> Result<Value, ErrorKind> {
        if let Self::Cancel(cancel) = self {
            return Ok(serde_json::json!({"name": format!("tasks/{}", cancel.id)}));
        }
        v0_3::downgrade_rest_send(self.parameters()).ok_or(ErrorKind::InvalidRequest(
            "over HTTP+JSON 0.3 a data part must be a JSON object, and a message can't refer to tasks",
        ))
    }

    fn rest(&self, endpoint: &Endpoint) -> Result<(Method, Url, Option<Vec<u8>>), ErrorKind> {
        let is_0_3 = endpoint.binding.is_0_3();
        let (method, path) = match self {
            Self::List(_) if is_0_3 => return Err(CANNOT_LIST),
            Self::Send(_) => (Method::POST, "message:send".to_owned()),
            Self::Stream(_) => (Method::POST, "message:stream".to_owned()),
            Self::Get(get) => (Method::GET, format!("tasks/{}", segment(&get.id)?)),
            Self::List(_) => (Method::GET, "tasks".to_owned()),
            Self::Cancel(cancel) => {
                (Method::POST, format!("tasks/{}:cancel", segment(&cancel.id)?))
            }
            Self::Subscribe(subscribe) => {
                let method = if is_0_3 { Method::GET } else { Method::POST };
                (method, format!("tasks/{}:subscribe", segment(&subscribe.id)?))
            }
        };
        let prefix = if is_0_3 { Some("v1") } else { endpoint.tenant.as_deref() };
        let prefix = prefix.map(segment).transpose()?.map(|prefix| prefix + "/");
        let mut url = endpoint.url.clone();
        url.set_path(&format!(
            "{}/{}{path}",
            url.path().trim_end_matches('/'),
            prefix.unwrap_or_default()
        ));
        if method == Method::POST {
            let body = if is_0_3 { json(&self.legacy_rest_body()?) } else { json(self) };
            return Ok((method, url, Some(body?)));
        }
        for (name, value) in self.parameters().as_object().into_iter().flatten() {
            if name != "id" && name != "tenant" {
                url.query_pairs_mut().append_pair(
                    name,
                    &value.as_str().map_or_else(|| value.to_string(), Into::into),
                );
            }
        }
        Ok((method, url, None))
    }
}
