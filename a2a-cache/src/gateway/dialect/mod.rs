//! A2A 1.0 and 0.3 over JSON-RPC and HTTP+JSON: reading requests and answers, and writing replies.
//!
//! Reading is strict. What the agent might refuse, or read in another way, is not read at all, and
//! so passes through.

mod answer;
mod difference;
mod event;
mod json;
mod reply_form;
mod request;
mod send;
mod upstream;
mod write;

use a2a::{ListTasksRequest, SendMessageRequest};
use a2a_cache_client::{Binding, non_empty};
use serde_json::Value;

pub(super) use self::answer::{AnswerReader, Unread};
pub(super) use self::event::with_last_messages;
pub(super) use self::reply_form::ReplyForm;
pub(super) use self::request::{needs_body, read};
pub(super) use self::upstream::caller_headers;
pub(super) use self::write::{bad_gateway, event_stream};

pub(crate) struct A2aRequest {
    pub binding: Binding,
    /// Null over HTTP+JSON.
    pub rpc_id: Value,
    /// The path without the operation, and the query without the operation's parameters.
    pub endpoint: String,
    /// The tenant, unless the endpoint names it.
    pub tenant: Option<String>,
    pub operation: Operation,
}

pub(crate) enum Operation {
    Send(Box<Send>),
    Get { id: String, history_length: Option<i32> },
    List(Box<ListTasksRequest>),
    Cancel { id: String },
    Subscribe { id: String },
    PushConfig { id: String },
    ExtendedCard,
}

pub(crate) struct Send {
    pub request: SendMessageRequest,
    pub is_stream: bool,
    /// All that `request` leaves out, by its path. Null if there is nothing.
    pub unknown: Value,
}

impl A2aRequest {
    /// Its endpoint without the query.
    pub(crate) fn path(&self) -> &str {
        self.endpoint.split_once('?').map_or(&self.endpoint, |(path, _)| path)
    }

    /// The task that it is about, or follows up.
    pub(crate) fn task_id(&self) -> Option<&str> {
        match &self.operation {
            Operation::Send(send) => non_empty(send.request.message.task_id.as_ref()),
            Operation::Get { id, .. }
            | Operation::Cancel { id }
            | Operation::Subscribe { id }
            | Operation::PushConfig { id } => Some(id),
            Operation::List(_) | Operation::ExtendedCard => None,
        }
    }
}
