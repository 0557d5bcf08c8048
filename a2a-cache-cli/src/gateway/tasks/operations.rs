//! Answers a request about the task of a hit, as an agent would for a task of its own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use a2a::{A2AError, TaskState};
use a2a_cache_client::Binding;
use axum::body::Body;
use axum::http::Response;
use futures_util::{StreamExt, stream};

use super::{HitTask, State};
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::dialect::{A2aRequest, Operation, PushAction};
use crate::gateway::http::response_headers;

/// How often a subscription looks at a task that waits for another's run.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// `None` if the task is damaged, or the caller's dialect can't express it.
pub(in crate::gateway) async fn answer(
    gateway: &Arc<Gateway>,
    incoming: &Incoming,
    task: &HitTask,
) -> Option<Response<Body>> {
    let (request, id) = (&incoming.a2a, &*task.record.id);
    let show = async |task: &HitTask, length| {
        Some(request.respond(task.result_body(request, length).await?))
    };
    let mut response = match request.operation {
        Operation::Get { history_length, .. } => show(task, history_length).await?,
        Operation::Subscribe { .. } if task.record.is_waiting() => {
            subscribe(gateway, incoming, task)?
        }
        // Only 1.0 forbids subscribing to a task that has ended.
        Operation::Subscribe { .. } if request.binding.is_0_3() => show(task, None).await?,
        Operation::Cancel { .. } if task.record.is_waiting() => {
            let mut canceled = task.clone();
            canceled.record.state = State::ended(TaskState::Canceled, None);
            gateway.tasks.save(&incoming.caller.id, canceled.clone()).await;
            show(&canceled, None).await?
        }
        Operation::Cancel { .. } => request.refusal(&A2AError::task_not_cancelable(id)),
        Operation::PushConfig { action, .. } => push_config(gateway, request, action),
        _ if task.record.is_waiting() => {
            request.refusal(&A2AError::unsupported_operation("the task is still working"))
        }
        _ => request.refusal(&A2AError::unsupported_operation("the task has ended")),
    };
    if let Some(answer) = &task.answer {
        response_headers::repeat_lasting(&answer.recording().headers, response.headers_mut());
    }
    Some(response)
}

/// A send that asks for push notifications never hits, so the task has no config.
fn push_config(gateway: &Gateway, request: &A2aRequest, action: PushAction) -> Response<Body> {
    let is_rpc_0_3 = request.binding == Binding::JsonRpc03;
    let result = match action {
        _ if gateway.cards.facts.has_push_notifications() == Some(false) => {
            Err(A2AError::push_notification_not_supported())
        }
        PushAction::List => Ok(if is_rpc_0_3 { "[]" } else { r#"{"configs":[]}"# }),
        PushAction::Delete => Ok(if is_rpc_0_3 { "null" } else { "{}" }),
        PushAction::Get => Err(A2AError::task_not_found("no such push notification config")),
        PushAction::Create => Err(A2AError::unsupported_operation(
            "a task from the cache sends no notifications; give the config with the message",
        )),
    };
    result.map_or_else(
        |error| request.refusal(&error),
        |json| request.respond(request.body_with(json)),
    )
}

/// The task as it is, and then its end. If its send runs after all, the stream closes, and the caller subscribes again.
fn subscribe(
    gateway: &Arc<Gateway>,
    incoming: &Incoming,
    task: &HitTask,
) -> Option<Response<Body>> {
    let first = incoming.a2a.body_with(&task.result(&incoming.a2a, None)?);
    let (gateway, owner, id) =
        (gateway.clone(), incoming.caller.id.clone(), task.record.id.clone());
    let request = incoming.a2a.subscription(&id);
    let end = async move {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let task = gateway
                .tasks
                .load(&owner, &[&id])
                .await
                .pop()
                .filter(|it| it.at_agent().is_none())?;
            if !task.record.is_waiting() {
                return task.updates(&request);
            }
        }
    };
    let events = stream::iter([first]).chain(stream::once(end).map(Option::unwrap_or_default));
    Some(incoming.a2a.respond(Body::from_stream(events.map(Ok::<_, Infallible>))))
}
