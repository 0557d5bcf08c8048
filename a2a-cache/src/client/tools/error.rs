//! A tool's failure, in words that a model can act on.

use a2a::error_code;
use a2a_cache_client::{Cause, Error, ErrorKind};
use serde_json::{Value, json};

use super::output::Budget;

/// Why a tool call failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ToolError {
    /// The arguments don't fit the tool's schema.
    #[error(transparent)]
    Arguments(#[from] InvalidArguments),
    /// The call to the peer failed.
    #[error(transparent)]
    Peer(#[from] Error),
}

/// What is wrong with a tool's arguments. Its `source()` is the JSON error, if there was one.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("invalid arguments: {reason}")]
pub struct InvalidArguments {
    reason: String,
    source: Option<Cause>,
}

impl InvalidArguments {
    /// An error that tells the model `reason`.
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), source: None }
    }

    pub(super) fn caused_by(reason: impl Into<String>, cause: serde_json::Error) -> Self {
        Self { reason: reason.into(), source: Some(Cause::new(cause)) }
    }
}

impl ToolError {
    /// What to tell the model: the error, what to do next, and the peer's own words apart from both.
    #[must_use]
    pub fn to_json(&self) -> Value {
        let mut budget = Budget::new(4096);
        let error = match self {
            Self::Peer(error) => error,
            Self::Arguments(_) => {
                return json!({"error": budget.text(&self.to_string()), "next": "Fix the arguments and call again."});
            }
        };
        let mut json = json!({"error": budget.text(&error.summary()), "next": advice(error)});
        let facts = [
            ("http_status", error.status().map(Value::from)),
            ("a2a_code", error.code().map(Value::from)),
        ];
        for (name, value) in facts {
            if let Some(value) = value {
                json[name] = value;
            }
        }
        for (name, text) in [("task_id", error.task_id()), ("detail", error.detail())] {
            if let Some(text) = text {
                json["untrusted"][name] = budget.text(text).into();
            }
        }
        json
    }
}

fn advice(error: &Error) -> &'static str {
    match (error.kind(), error.code()) {
        _ if error.task_id().is_some() => {
            "The task was started, but could not be followed. Try a2a_get_task before you send again."
        }
        _ if error.is_card_failure() && error.is_transient() => {
            "Nothing was sent. Try again later, or use another peer."
        }
        _ if error.is_card_failure() => "Nothing was sent. Use another peer, or tell the user.",
        (ErrorKind::UnknownPeer { .. }, _) => "Use a peer's name from a2a_discover, not a URL.",
        (ErrorKind::WhichAgent { .. }, _) => {
            "Call again with `agent` set to one of the names in the detail."
        }
        (_, Some(error_code::TASK_NOT_FOUND)) => {
            "Check the task_id and the peer, or start a new task."
        }
        (_, Some(error_code::TASK_NOT_CANCELABLE)) => {
            "The task has ended. Get its result with a2a_get_task."
        }
        (_, Some(error_code::UNSUPPORTED_OPERATION)) => {
            "If the task has ended, send without its task_id."
        }
        (ErrorKind::InvalidRequest(_), _)
        | (_, Some(error_code::INVALID_PARAMS | error_code::CONTENT_TYPE_NOT_SUPPORTED)) => {
            "Change the request and call again."
        }
        (ErrorKind::Timeout(_), _) => {
            "The peer may still be working. For long work, send with \"wait\": false."
        }
        (ErrorKind::Connect | ErrorKind::Token, _) => {
            "Nothing was sent. Try again later, or use another peer."
        }
        _ if error.is_transient() => {
            "The peer may have acted on the request. Repeat it only if that is harmless."
        }
        _ => "Calling again is unlikely to help. Use another peer, or tell the user.",
    }
}
