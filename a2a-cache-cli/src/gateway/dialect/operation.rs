//! An A2A request, whatever dialect it came in.

use a2a::{ListTasksRequest, SendMessageRequest};
use a2a_cache_client::{Binding, non_empty};
use serde_json::Value;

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
    PushConfig { id: String, action: PushAction },
    ExtendedCard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PushAction {
    Create,
    Get,
    List,
    Delete,
}

pub(crate) struct Send {
    pub request: SendMessageRequest,
    pub is_stream: bool,
    /// All that `request` leaves out, by its path. Null if there is nothing.
    pub unknown: Value,
    /// A digest of the parameters as they were written, less the ids, if `request` does not hold them exactly.
    pub as_written: Option<String>,
}

impl Send {
    pub(crate) fn returns_at_once(&self) -> bool {
        !self.is_stream
            && self
                .request
                .configuration
                .as_ref()
                .is_some_and(|it| it.return_immediately == Some(true))
    }
}

impl A2aRequest {
    /// Its endpoint without the query.
    pub(crate) fn path(&self) -> &str {
        self.endpoint.split_once('?').map_or(&self.endpoint, |(path, _)| path)
    }

    /// The pairs of its endpoint's query, less the protocol's version. One may be a credential.
    pub(crate) fn query(&self) -> impl Iterator<Item = &str> {
        let pairs = self.endpoint.split_once('?').into_iter().flat_map(|(_, it)| it.split('&'));
        pairs.filter(|pair| version_in(pair).is_none())
    }

    /// A subscription to a task, in the same dialect and call.
    pub(crate) fn subscription(&self, task_id: &str) -> Self {
        let (endpoint, tenant, id) =
            (self.endpoint.clone(), self.tenant.clone(), task_id.to_owned());
        let (binding, rpc_id) = (self.binding, self.rpc_id.clone());
        Self { binding, rpc_id, endpoint, tenant, operation: Operation::Subscribe { id } }
    }

    pub(crate) fn send(&self) -> Option<&Send> {
        if let Operation::Send(send) = &self.operation { Some(send) } else { None }
    }

    /// The context that it is in, or lists.
    pub(crate) fn context_id(&self) -> Option<&str> {
        match &self.operation {
            Operation::Send(send) => non_empty(send.request.message.context_id.as_ref()),
            Operation::List(list) => non_empty(list.context_id.as_ref()),
            _ => None,
        }
    }

    /// The task that it is about, or follows up.
    pub(crate) fn task_id(&self) -> Option<&str> {
        match &self.operation {
            Operation::Send(send) => non_empty(send.request.message.task_id.as_ref()),
            Operation::Get { id, .. }
            | Operation::Cancel { id }
            | Operation::Subscribe { id }
            | Operation::PushConfig { id, .. } => Some(id),
            Operation::List(_) | Operation::ExtendedCard => None,
        }
    }
}

/// The protocol's version, if this pair of a query gives it.
pub(super) fn version_in(pair: &str) -> Option<&str> {
    let (name, version) = pair.split_once('=')?;
    name.eq_ignore_ascii_case("a2a-version").then_some(version)
}
