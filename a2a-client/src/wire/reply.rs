//! From a response's bytes to a result, or to an error that says what came instead.

use a2a::{ListTasksResponse, SendMessageResponse, StreamResponse, Task};
use reqwest::Response;
use reqwest::header::LOCATION;
use serde_json::Value;

use super::fault::Fault;
use super::fields::Read;
use super::json;
use crate::net::http::{has_media_type, with_status_of};
use crate::{Access, Binding, Error, ErrorKind, ResultReader, non_empty};

/// What an operation returns.
pub(crate) trait Payload: Sized {
    fn read(reader: &mut ResultReader, result: Value) -> Read<Self>;

    /// The task that it is about, if it names one.
    fn task_id(&self) -> Option<&String>;
}

impl Payload for Task {
    fn read(reader: &mut ResultReader, result: Value) -> Read<Self> {
        reader.task(result)
    }

    fn task_id(&self) -> Option<&String> {
        Some(&self.id)
    }
}

impl Payload for ListTasksResponse {
    fn read(reader: &mut ResultReader, result: Value) -> Read<Self> {
        reader.list(result)
    }

    fn task_id(&self) -> Option<&String> {
        None
    }
}

impl Payload for SendMessageResponse {
    fn read(reader: &mut ResultReader, result: Value) -> Read<Self> {
        reader.send(result)
    }

    fn task_id(&self) -> Option<&String> {
        match self {
            Self::Task(task) => Some(&task.id),
            Self::Message(message) => message.task_id.as_ref(),
        }
    }
}

impl Payload for StreamResponse {
    fn read(reader: &mut ResultReader, result: Value) -> Read<Self> {
        reader.event(result)
    }

    fn task_id(&self) -> Option<&String> {
        match self {
            Self::Task(task) => Some(&task.id),
            Self::Message(message) => message.task_id.as_ref(),
            Self::StatusUpdate(update) => Some(&update.task_id),
            Self::ArtifactUpdate(update) => Some(&update.task_id),
        }
    }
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
    pub(crate) fn reader(&self) -> ResultReader {
        ResultReader::new(self.binding, self.task_id.clone())
    }

    /// The result in a body or event, or the error that is there in its place.
    fn result(&self, access: &Access, bytes: &[u8]) -> Result<Value, Error> {
        let mut body: Value = serde_json::from_slice(bytes)
            .map_err(|cause| access.caused_by(ErrorKind::Malformed, cause))?;
        let is_bare = body.get("jsonrpc").is_none()
            && body.get("result").is_none()
            && (!self.binding.is_json_rpc() || body.get("kind").is_some());
        // A failed task may have an `error` of its own.
        if is_bare && body["status"].is_object() {
            return Ok(body);
        }
        let fault = Fault::take_from(&mut body);
        if is_bare {
            return fault.map_or(Ok(body), |fault| Err(access.fault(fault)));
        }
        let result = body.get_mut("result").map(Value::take).filter(|result| !result.is_null());
        // A server that could not read the request answers with a null id, and some leave it out.
        let id = &body["id"];
        let number = id.as_f64().or_else(|| id.as_str()?.parse().ok());
        let is_ours = id.is_null() || number == Some(self.rpc_id.into());
        match (fault, result) {
            (None, None) => Err(access.quoting(ErrorKind::Malformed, "it has no `result`")),
            _ if self.binding.is_json_rpc() && !is_ours => {
                Err(access.quoting(ErrorKind::WrongRpcId, id))
            }
            (Some(fault), _) => Err(access.fault(fault)),
            (None, Some(result)) => Ok(result),
        }
    }

    /// Reads one body or event. The first task that is named fixes the task for later events.
    pub(crate) fn read<T: Payload>(
        &mut self,
        access: &Access,
        reader: &mut ResultReader,
        bytes: &[u8],
    ) -> Result<T, Error> {
        let reply = T::read(reader, self.result(access, bytes)?)
            .map_err(|cause| access.caused_by(ErrorKind::Malformed, cause))?;
        match (non_empty(reply.task_id()), &self.task_id) {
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
    /// The error for a response whose status is not a success.
    pub(crate) async fn http_error(&self, response: &mut Response) -> Error {
        self.http_error_or(response, |_| None).await
    }

    /// `bare_fault` reads a JSON body that has no `error`.
    async fn http_error_or(
        &self,
        response: &mut Response,
        bare_fault: impl FnOnce(Value) -> Option<Fault>,
    ) -> Error {
        let limit = self.limits.max_error_bytes;
        let error = if response.status().is_redirection() {
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            self.quoting(ErrorKind::Redirect, location.unwrap_or_default())
        } else {
            let body = self.read_up_to(response, limit).await.unwrap_or_default();
            let json = serde_json::from_slice::<Value>(&body).ok().filter(|_| body.len() <= limit);
            // Where `error` is only a word, as in OAuth, the rest of the body says more.
            let json = json.filter(|json| !json["error"].is_string());
            match json.and_then(|mut json| Fault::take_from(&mut json).or_else(|| bare_fault(json)))
            {
                Some(fault) => self.fault(fault),
                None => {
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
            let (status, names_task) = (response.status().as_u16(), expected.task_id.is_some());
            let is_rest_0_3 = expected.binding == Binding::HttpJson03;
            let bare = |body| Fault::of_rest_0_3(body, status, names_task).filter(|_| is_rest_0_3);
            return Err(self.http_error_or(&mut response, bare).await);
        }
        let body = self.read(&mut response, "max_body_bytes", self.limits.max_body_bytes).await;
        let reply = body.and_then(|body| {
            self.allow_decoded(json::decoded_bytes(&body))?;
            let mut reader = expected.reader();
            expected.read(self, &mut reader, &body).map_err(|error| match error.kind() {
                ErrorKind::Malformed if has_media_type(&response, "text/html") => {
                    self.quoting(ErrorKind::Html, String::from_utf8_lossy(&body))
                }
                _ => error,
            })
        });
        reply.map_err(|error| with_status_of(&response, error))
    }
}
