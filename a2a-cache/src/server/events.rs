//! Making and reading the SDK's events and contexts.

use a2a::{StreamResponse, Task, TaskStatus};
use a2a_server::ExecutorContext;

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
pub(super) fn new_status(task: &Task, state: a2a::TaskState, reason: Option<&str>) -> TaskStatus {
    let message = reason.map(|reason| a2a::Message {
        task_id: Some(task.id.clone()),
        context_id: Some(task.context_id.clone()),
        ..a2a::Message::new(a2a::Role::Agent, vec![a2a::Part::text(reason)])
    });
    TaskStatus { state, message, timestamp: Some(chrono::Utc::now()) }
}

/// Whether a stream closes after `event`.
pub(super) fn ends_stream(event: &StreamResponse) -> bool {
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
