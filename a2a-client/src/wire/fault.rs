//! An error that a peer sent, in any dialect.

use a2a::error_code;
use serde_json::Value;

use super::fields::items;
use crate::error::MAX_DETAIL_CHARS;
use crate::{Access, Error, ErrorKind};

/// An error that a peer sent.
pub struct Fault {
    code: Option<i32>,
    message: String,
    data: Vec<Value>,
}

impl Fault {
    /// The `error` of a body, unless it is absent or blank.
    pub fn take_from(body: &mut Value) -> Option<Self> {
        match body.get_mut("error")?.take() {
            Value::String(message) if !message.is_empty() => {
                Some(Self { code: None, message, data: Vec::new() })
            }
            error if error.as_object().is_some_and(|it| !it.is_empty()) => Some(Self::of(error)),
            _ => None,
        }
    }

    /// Its A2A or JSON-RPC code, if it has one.
    #[must_use]
    pub fn code(&self) -> Option<i32> {
        self.code
    }

    /// HTTP+JSON 0.3 has a bare `message`, and may leave the code to the HTTP status.
    pub(crate) fn of_rest_0_3(body: Value, status: u16, names_task: bool) -> Option<Self> {
        let mut fault = body["message"].is_string().then(|| Self::of(body))?;
        fault.code = fault.code.or(match status {
            404 if names_task => Some(error_code::TASK_NOT_FOUND),
            409 if names_task => Some(error_code::TASK_NOT_CANCELABLE),
            415 => Some(error_code::CONTENT_TYPE_NOT_SUPPORTED),
            422 => Some(error_code::INVALID_PARAMS),
            501 => Some(error_code::UNSUPPORTED_OPERATION),
            _ => None,
        });
        Some(fault)
    }

    /// JSON-RPC codes are negative. HTTP+JSON has the status there, and the A2A error in `details`.
    fn of(mut error: Value) -> Self {
        let [code, message, data, details] = ["code", "message", "data", "details"]
            .map(|name| error.get_mut(name).map(Value::take).unwrap_or_default());
        let reason = |detail: &Value| a2a::reason_to_error_code(detail["reason"].as_str()?);
        let mut data = [items(details), items(data)].concat();
        let code = text(code).parse().ok().filter(|code| *code < 0);
        let code = code.or_else(|| data.iter().find_map(reason));
        data.retain(|detail| detail.get("@type").is_none() || reason(detail).is_none());
        Self { code, message: text(message), data }
    }
}

fn text(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

impl Access {
    pub(crate) fn fault(&self, Fault { code, message, data }: Fault) -> Error {
        let kind = code.map_or(ErrorKind::Http, |code| ErrorKind::A2a { code });
        if data.is_empty() {
            return self.quoting(kind, message);
        }
        // The message leaves room for the data. A credential is masked before a cut can split it.
        let message: String = self.redact(&message).chars().take(MAX_DETAIL_CHARS / 2).collect();
        let data: Vec<_> = data.into_iter().map(text).collect();
        self.quoting(kind, format!("{message}; data: {}", data.join(", ")))
    }
}
