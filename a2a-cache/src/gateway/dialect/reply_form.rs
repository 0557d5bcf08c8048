//! The form in which a send asks for its answer.

use a2a::{SendMessageResponse, StreamResponse};
use a2a_cache_client::Binding;
use a2a_server::ExecutorContext;

use super::{Send, event};
use crate::server::executor::recording;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ReplyForm {
    binding: Binding,
    is_stream: bool,
    history_length: Option<i32>,
}

impl ReplyForm {
    pub(crate) fn of(binding: Binding, send: &Send) -> Self {
        let configuration = send.request.configuration.as_ref();
        let history_length = configuration.and_then(|asked| asked.history_length);
        Self { binding, is_stream: send.is_stream, history_length }
    }

    /// The JSON of each of a stream's events, or of the one reply that they add up to. `None` if the
    /// dialect can't express them.
    pub(crate) fn results(
        self,
        context: &ExecutorContext,
        mut events: Vec<StreamResponse>,
    ) -> Option<Vec<String>> {
        if !self.is_stream {
            events = vec![match recording::outcome(context, &events) {
                SendMessageResponse::Message(message) => StreamResponse::Message(message),
                SendMessageResponse::Task(task) => StreamResponse::Task(task),
            }];
        }
        let trimmed = events.into_iter().map(|it| match it {
            StreamResponse::Task(task) => {
                StreamResponse::Task(event::with_last_messages(task, self.history_length))
            }
            other => other,
        });
        trimmed.map(|it| event::json(self.binding, &it)).collect()
    }
}
