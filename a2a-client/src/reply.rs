//! From a response's bytes to a result, or to an error that says what came instead.

use a2a::{ListTasksResponse, SendMessageResponse, StreamResponse, Task};
use reqwest::Response;
use reqwest::header::LOCATION;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::http::{has_media_type, with_status_of};
use crate::{Access, Binding, Error, ErrorKind, json, non_empty, v0_3};

/// What an operation returns.
pub(crate) trait Payload: DeserializeOwned {
    fn from_0_3(value: Value) -> Value {
        v0_3::upgrade_wrapped(value)
    }

    fn decode(text: &str) -> serde_json::Result<Self> {
        json::decode(text)
    }

    /// The task that it is about, if it names one.
    fn task_id(&self) -> Option<&str>;
}

impl Payload for Task {
    fn from_0_3(mut value: Value) -> Value {
        v0_3::upgrade(&mut value);
        value
    }

    fn task_id(&self) -> Option<&str> {
        Some(&self.id)
    }
}

impl Payload for ListTasksResponse {
    fn decode(text: &str) -> serde_json::Result<Self> {
        let mut list = serde_json::from_str(text)?;
        json::fill(
            &mut list,
            &json!({"tasks": [], "nextPageToken": "", "pageSize": 0, "totalSize": 0}),
        );
        json::from_value(list)
    }

    fn task_id(&self) -> Option<&str> {
        None
    }
}

impl Payload for SendMessageResponse {
    /// The type's own `Deserialize` builds the whole tree of values, and then copies it.
    fn decode(text: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        enum Direct {
            Task(Task),
            Message(a2a::Message),
        }

        match serde_json::from_str(text) {
            Ok(Direct::Task(task)) => Ok(Self::Task(task)),
            Ok(Direct::Message(message)) => Ok(Self::Message(message)),
            Err(_) => json::from_value(serde_json::from_str(text)?),
        }
    }

    fn task_id(&self) -> Option<&str> {
        match self {
            Self::Task(task) => Some(&task.id),
            Self::Message(message) => non_empty(message.task_id.as_ref()),
        }
    }
}

impl Payload for StreamResponse {
    fn task_id(&self) -> Option<&str> {
        match self {
            Self::Task(task) => Some(&task.id),
            Self::Message(message) => non_empty(message.task_id.as_ref()),
            Self::StatusUpdate(update) => Some(&update.task_id),
            Self::ArtifactUpdate(update) => Some(&update.task_id),
        }
    }
}

/// The fields of a JSON-RPC response. HTTP+JSON has only `error`.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(default)]
    id: Value,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Fault>,
}

#[derive(Deserialize)]
struct Fault {
    code: i32,
    #[serde(default)]
    message: String,
    #[serde(default)]
    details: Vec<Value>,
}

/// What the replies to one request must look like.
#[derive(Clone)]
pub(crate) struct Expected {
    pub binding: Binding,
    pub rpc_id: u32,
    pub task_id: Option<String>,
    pub is_subscription: bool,
}

impl Expected {
    /// Reads one body or event. The first task that is named fixes the task for later events.
    pub(crate) fn read<T: Payload>(&mut self, access: &Access, bytes: &[u8]) -> Result<T, Error> {
        let malformed = |cause: serde_json::Error| access.caused_by(ErrorKind::Malformed, cause);
        let text =
            str::from_utf8(bytes).map_err(|cause| access.caused_by(ErrorKind::Malformed, cause))?;
        let envelope: Envelope<'_> = serde_json::from_str(text).map_err(malformed)?;
        let is_rpc = self.binding != Binding::HttpJson;
        // A server that could not read the request answers its error with a null id.
        let is_ours = envelope.id.as_f64() == Some(self.rpc_id.into())
            || (envelope.id.is_null() && envelope.error.is_some());
        if is_rpc && !is_ours && (envelope.result.is_some() || envelope.error.is_some()) {
            return Err(access.quoting(ErrorKind::WrongRpcId, &envelope.id));
        }
        if let Some(fault) = envelope.error {
            return Err(access.fault(fault));
        }
        let result = if is_rpc {
            envelope
                .result
                .ok_or_else(|| access.quoting(ErrorKind::Malformed, "it has no result"))?
                .get()
        } else {
            text
        };
        let reply = match self.binding {
            Binding::JsonRpc03 | Binding::HttpJson03 => {
                serde_json::from_str(result).map(T::from_0_3).and_then(json::from_value)
            }
            Binding::JsonRpc | Binding::HttpJson => T::decode(result),
        };
        let reply: T = reply.map_err(malformed)?;
        match (reply.task_id(), &self.task_id) {
            (Some(named), Some(expected)) if named != expected => {
                return Err(access.quoting(ErrorKind::WrongTaskId, named));
            }
            (Some(named), None) => self.task_id = Some(named.to_owned()),
            _ => {}
        }
        Ok(reply)
    }
}

/// The kind of error for a body that can't be read.
pub(crate) fn html_or(response: &Response, kind: ErrorKind) -> ErrorKind {
    if has_media_type(response, "text/html") { ErrorKind::Html } else { kind }
}

impl Access {
    /// JSON-RPC codes are negative. HTTP+JSON has the status there, and the A2A error in `details`.
    fn fault(&self, fault: Fault) -> Error {
        let reason = fault
            .details
            .iter()
            .find_map(|detail| a2a::reason_to_error_code(detail["reason"].as_str()?));
        let code = reason.or(Some(fault.code).filter(|code| *code < 0));
        self.quoting(code.map_or(ErrorKind::Http, |code| ErrorKind::A2a { code }), fault.message)
    }

    /// The error for a response whose status is not a success.
    pub(crate) async fn http_error(&self, response: &mut Response) -> Error {
        let limit = self.limits.max_error_bytes;
        let error = if response.status().is_redirection() {
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            self.quoting(ErrorKind::Redirect, location.unwrap_or_default())
        } else {
            let body = self.read_up_to(response, limit).await.unwrap_or_default();
            match serde_json::from_slice(&body) {
                Ok(Envelope { error: Some(fault), .. }) if body.len() <= limit => self.fault(fault),
                _ => {
                    self.quoting(html_or(response, ErrorKind::Http), String::from_utf8_lossy(&body))
                }
            }
        };
        with_status_of(response, error)
    }

    /// Reads a response that is not a stream.
    pub(crate) async fn unary<T: Payload>(
        &self,
        mut response: Response,
        mut expected: Expected,
    ) -> Result<T, Error> {
        if !response.status().is_success() {
            return Err(self.http_error(&mut response).await);
        }
        let body = self.read(&mut response, "max_body_bytes", self.limits.max_body_bytes).await;
        let reply = body.and_then(|body| {
            self.allow_decoded(json::decoded_bytes(&body))?;
            expected.read(self, &body).map_err(|error| match error.kind() {
                ErrorKind::Malformed if has_media_type(&response, "text/html") => {
                    self.quoting(ErrorKind::Html, String::from_utf8_lossy(&body))
                }
                _ => error,
            })
        });
        reply.map_err(|error| with_status_of(&response, error))
    }
}
