//! What is sent to a peer.

use a2a::{Message, Part, Role, SendMessageRequest};

use super::identity::CallHeaders;
use crate::policy::Tags;

/// What is sent. It converts from text, a `Message` and a `SendMessageRequest`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Outgoing {
    pub(super) request: SendMessageRequest,
    pub(super) tags: Vec<String>,
    pub(super) headers: CallHeaders,
}

impl Outgoing {
    /// Makes it a follow-up in a task.
    pub fn in_task(mut self, task_id: impl Into<String>) -> Self {
        self.request.message.task_id = Some(task_id.into());
        self
    }

    /// Makes it part of a conversation.
    pub fn in_context(mut self, context_id: impl Into<String>) -> Self {
        self.request.message.context_id = Some(context_id.into());
        self
    }

    /// Adds `tags` to the answer, if this send stores one in the cache. They are not part of its key,
    /// and the peer never sees them.
    pub fn tags(mut self, tags: impl Tags) -> Self {
        tags.append_to(&mut self.tags);
        self
    }

    /// Adds a header to this send, as [`Peer::header`](super::Peer::header) does to all of a handle's calls.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.0.push((name.into(), value.into()));
        self
    }

    /// Asks the peer to answer as soon as it has a task, without waiting for its end.
    pub fn return_immediately(mut self) -> Self {
        let (
            accepted_output_modes,
            task_push_notification_config,
            history_length,
            return_immediately,
        ) = Default::default();
        let blank = a2a::SendMessageConfiguration {
            accepted_output_modes,
            task_push_notification_config,
            history_length,
            return_immediately,
        };
        self.request.configuration.get_or_insert(blank).return_immediately = Some(true);
        self
    }
}

impl From<SendMessageRequest> for Outgoing {
    fn from(request: SendMessageRequest) -> Self {
        Self { request, tags: Vec::new(), headers: CallHeaders::default() }
    }
}

impl From<Message> for Outgoing {
    fn from(message: Message) -> Self {
        SendMessageRequest { message, configuration: None, metadata: None, tenant: None }.into()
    }
}

impl From<String> for Outgoing {
    fn from(text: String) -> Self {
        Message::new(Role::User, vec![Part::text(text)]).into()
    }
}

impl From<&str> for Outgoing {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
