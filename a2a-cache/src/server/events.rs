//! Making and reading the SDK's events and contexts.

use std::panic::AssertUnwindSafe;

use a2a::{A2AError, Message, StreamResponse, Task, TaskState, TaskStatus};
use a2a_server::ExecutorContext;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

pub(super) type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

pub(super) fn status_now(state: TaskState, message: Option<Message>) -> TaskStatus {
    TaskStatus { state, message, timestamp: Some(chrono::Utc::now()) }
}

/// A task that holds only the message that began it.
pub(super) fn new_task(
    (id, context_id): (String, String),
    state: TaskState,
    message: Option<Message>,
) -> Task {
    let (status, history) = (status_now(state, None), Some(Vec::from_iter(message)));
    Task { id, context_id, status, artifacts: None, history, metadata: None }
}

pub(super) fn status_event(task: &Task) -> StreamResponse {
    let (task_id, context_id, status) =
        (task.id.clone(), task.context_id.clone(), task.status.clone());
    StreamResponse::StatusUpdate(a2a::TaskStatusUpdateEvent {
        task_id,
        context_id,
        status,
        metadata: None,
    })
}

/// A status from now on, with the agent's reason for it if there is one.
pub(super) fn new_status(task: &Task, state: TaskState, reason: Option<&str>) -> TaskStatus {
    let message = reason.map(|reason| Message {
        task_id: Some(task.id.clone()),
        context_id: Some(task.context_id.clone()),
        ..Message::new(a2a::Role::Agent, vec![a2a::Part::text(reason)])
    });
    status_now(state, message)
}

/// Whether a stream closes after `event`.
pub(crate) fn ends_stream(event: &StreamResponse) -> bool {
    match event {
        StreamResponse::Task(task) => task.status.state.is_terminal(),
        StreamResponse::StatusUpdate(update) => update.status.state.is_terminal(),
        StreamResponse::Message(_) => true,
        StreamResponse::ArtifactUpdate(_) => false,
    }
}

/// The SDK's context is not `Clone`.
pub(super) fn copy_context(context: &ExecutorContext) -> ExecutorContext {
    ExecutorContext {
        message: context.message.clone(),
        task_id: context.task_id.clone(),
        context_id: context.context_id.clone(),
        stored_task: context.stored_task.clone(),
        metadata: context.metadata.clone(),
        user: context.user.clone(),
        service_params: context.service_params.clone(),
        tenant: context.tenant.clone(),
    }
}

/// The executor's events, with a panic as an error.
pub(super) fn catching_panics(start: impl FnOnce() -> Events) -> Events {
    let panicked = || Err(A2AError::internal("the executor panicked"));
    match std::panic::catch_unwind(AssertUnwindSafe(start)) {
        Ok(events) => AssertUnwindSafe(events)
            .catch_unwind()
            .map(move |item| item.unwrap_or_else(|_| panicked()))
            .boxed(),
        Err(_) => stream::iter([panicked()]).boxed(),
    }
}
