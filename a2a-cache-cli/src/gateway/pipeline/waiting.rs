//! What a caller is told while its send waits for an identical one's run.
//!
//! | The send | Meanwhile gets |
//! |---|---|
//! | is blocking | nothing |
//! | is a stream | comments, so that no proxy closes it, and then the run's events if it can [join](super::joined) it |
//! | asked to return at once | a working task of its own, which ends when the run does |

use std::sync::Arc;
use std::time::Duration;

use a2a::{A2AError, Message, Part, Role, StreamResponse, TaskState};
use a2a_cache::Mode;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::reply_headers::is_event_stream;
use a2a_cache::exchange::send::Found;
use axum::body::{Body, Bytes};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::Response;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::call::{Call, Finding};
use super::joined;
use crate::gateway::dialect::{self, A2aRequest, AnswerReader};
use crate::gateway::report::outcome::{Outcome, with_outcome};
use crate::gateway::tasks::{HitTask, Record, State};

pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// How long a send that asked to return at once waits before it is given a task.
const AT_ONCE: Duration = Duration::from_millis(300);

pub(crate) async fn answer(
    call: Arc<Call>,
    mut finding: BoxFuture<'static, Finding>,
) -> Response<Body> {
    let send = call.send();
    let returns_at_once = send.returns_at_once()
        && call.gateway.cache.mode() != Mode::DryRun
        && call.gateway.conversations.is_none();
    if !send.is_stream && !returns_at_once {
        return call.respond(finding.await).await;
    }
    if send.is_stream {
        let (request, limit) = (call.incoming.a2a.subscription(""), call.gateway.size_limit);
        let mut response = joined::answer(call, finding).boxed();
        let in_time = timeout(KEEP_ALIVE, &mut response).await;
        return in_time.unwrap_or_else(|_| stream_until(response, request, limit));
    }
    if let Ok(found) = timeout(AT_ONCE, &mut finding).await {
        return call.respond(found).await;
    }
    match call.gateway.caching.unattended.clone().try_acquire_owned() {
        Ok(room) => Box::pin(hand_out_a_task(call, finding, room)).await,
        Err(_) => call.respond(finding.await).await,
    }
}

/// A stream that has comments until `response` is ready, and then its events. `request` gives the dialect.
pub(super) fn stream_until(
    response: BoxFuture<'static, Response<Body>>,
    request: A2aRequest,
    limit: usize,
) -> Response<Body> {
    let body = kept_alive(async move { as_events(response.await, &request, limit).await }.boxed());
    with_outcome(dialect::event_stream(body), Outcome::Waiting)
}

async fn as_events(response: Response<Body>, request: &A2aRequest, limit: usize) -> Body {
    if response.status().is_success() && is_event_stream(response.headers()) {
        return response.into_body();
    }
    let status = response.status().as_u16();
    let body = axum::body::to_bytes(response.into_body(), limit).await;
    // The status has been sent, so the agent's reply or error can only be an event.
    if let Some(json) = body.ok().and_then(|body| Json::parse(str::from_utf8(&body).ok()?)) {
        return format!("data: {json}\n\n").into();
    }
    let failure = format!("the agent answered with HTTP {status} and no stream");
    request.error_event(&A2AError::internal(failure)).into()
}

/// Comments until `body` is ready, and then `body`.
fn kept_alive(body: BoxFuture<'static, Body>) -> Body {
    let comment = || Body::from(Bytes::from_static(b": waiting\n\n"));
    let later = stream::unfold(Some(body), move |body| async move {
        let mut body = body?;
        Some(match timeout(KEEP_ALIVE, &mut body).await {
            Ok(ready) => (ready, None),
            Err(_) => (comment(), Some(body)),
        })
    });
    Body::from_stream(stream::iter([comment()]).chain(later).flat_map(Body::into_data_stream))
}

async fn hand_out_a_task(
    call: Arc<Call>,
    finding: BoxFuture<'static, Finding>,
    room: OwnedSemaphorePermit,
) -> Response<Body> {
    let (gateway, a2a) = (call.gateway.clone(), &call.incoming.a2a);
    let task = call.waiting_task();
    let Some(json) = task.result(a2a, None) else { return call.respond(finding.await).await };
    let response = with_outcome(a2a.respond(a2a.body_with(&json)), Outcome::Waiting);
    gateway.tasks.save(&call.incoming.caller.id, task.clone()).await;
    gateway.runs.spawn(async move {
        settle(call, task.record, finding.await).await;
        drop(room);
    });
    response
}

/// Gives a waiting task its answer, or the agent's task if the send has to run after all.
async fn settle(call: Arc<Call>, mut record: Record, (found, report): Finding) {
    let (gateway, incoming) = (call.gateway.clone(), &call.incoming);
    let now = gateway.tasks.find(&gateway.caching, incoming, &record.id).await;
    if now.is_some_and(|task| !task.record.is_waiting()) {
        return;
    }
    let response = match found {
        Found::Hit(replay) if !replay.recording.is_message => {
            call.replay(record, replay).await;
            return;
        }
        found => call.clone().respond((found, report)).await,
    };
    let status = response.status().as_u16();
    let body = axum::body::to_bytes(response.into_body(), gateway.size_limit).await;
    record.state = match AnswerReader::new(incoming.a2a.binding).read(&body.unwrap_or_default()) {
        Ok((StreamResponse::Task(task), _)) => {
            State::AtAgent { task_id: task.id, context_id: task.context_id }
        }
        Ok((StreamResponse::Message(message), _)) => {
            State::ended(TaskState::Completed, Some(message))
        }
        _ => {
            let text = format!(
                "the agent did not take the message; its reply had the HTTP status {status}"
            );
            State::ended(TaskState::Failed, Some(Message::new(Role::Agent, vec![Part::text(text)])))
        }
    };
    gateway.tasks.save(&incoming.caller.id, HitTask { record, answer: None }).await;
}
