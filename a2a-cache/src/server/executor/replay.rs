//! The events that give a recorded run to another request.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use a2a::{
    Message, Role, SendMessageResponse, StreamResponse, Task, TaskArtifactUpdateEvent, TaskState,
    TaskStatusUpdateEvent,
};
use a2a_cache_client::Assembler;
use a2a_server::ExecutorContext;
use futures_util::stream::{self, BoxStream, StreamExt};

use crate::exchange::Metadata;
use crate::exchange::json::Json;
use crate::exchange::recording::{Filling, MessageContent, Recording};
use crate::server::events::{new_task, status_now};

/// The SDK passes events through a channel of 32, and fails a reader who falls further behind.
const MAX_EVENTS_AT_ONCE: usize = 26;
/// The pause before each further event.
const PACE: Duration = Duration::from_millis(2);

/// The run as `context`'s own. `None` if the recording is damaged.
pub(super) fn events(
    recording: &Recording,
    context: &ExecutorContext,
    message: &Message,
    others: &BTreeMap<String, String>,
    age: Duration,
) -> Option<Vec<StreamResponse>> {
    let filling = Filling {
        task: &context.task_id,
        context: &context.context_id,
        message: &message.message_id,
        content: &MessageContent::of(Json::of(message)),
        id_prefix: &context.task_id,
        others,
        time: SystemTime::now(),
        age,
    };
    let (mut events, mut json) = (Vec::new(), Vec::new());
    let is_long = recording.events.len() > MAX_EVENTS_AT_ONCE;
    for recorded in &recording.events {
        json.clear();
        filling.write(recorded.data.get(), &mut json);
        match (events.last_mut(), serde_json::from_slice(&json).ok()?) {
            (Some(StreamResponse::ArtifactUpdate(held)), StreamResponse::ArtifactUpdate(next))
                if is_long && only_adds_parts(held, &next) =>
            {
                held.artifact.parts.extend(next.artifact.parts);
                held.last_chunk = next.last_chunk;
            }
            (_, event) => events.push(event),
        }
    }
    (!events.is_empty()).then_some(events)
}

/// Whether `next` says nothing but its parts that `held` has not said, so that one chunk can stand for both.
fn only_adds_parts(held: &TaskArtifactUpdateEvent, next: &TaskArtifactUpdateEvent) -> bool {
    fn repeats<T: PartialEq>(held: Option<&T>, next: Option<&T>) -> bool {
        next.is_none() || next == held
    }
    let (a, b) = (&held.artifact, &next.artifact);
    (next.append, &a.artifact_id, &held.metadata) == (Some(true), &b.artifact_id, &next.metadata)
        && held.last_chunk != Some(true)
        && repeats(a.name.as_ref(), b.name.as_ref())
        && repeats(a.description.as_ref(), b.description.as_ref())
        && repeats(a.metadata.as_ref(), b.metadata.as_ref())
        && repeats(a.extensions.as_ref(), b.extensions.as_ref())
}

/// `events`, no faster than the SDK's channel takes them.
pub(super) fn paced(mut events: Vec<StreamResponse>) -> BoxStream<'static, StreamResponse> {
    let later = stream::iter(events.split_off(events.len().min(MAX_EVENTS_AT_ONCE)));
    let pause = async |event| (tokio::time::sleep(PACE).await, event).1;
    stream::iter(events).chain(later.then(pause)).boxed()
}

/// The request's task in `state`, with only its own message.
pub(super) fn own_task(context: &ExecutorContext, state: TaskState) -> Task {
    new_task(context.task_info(), state, context.message.clone())
}

pub(super) fn status_event(
    context: &ExecutorContext,
    state: TaskState,
    message: Option<Message>,
    metadata: Metadata,
) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let status = status_now(state, message);
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata })
}

/// What `task` holds, for a stream that has had its `Task` event. The agent's messages in the history
/// and the task's metadata go on status updates.
pub(super) fn as_updates(context: &ExecutorContext, task: Task) -> Vec<StreamResponse> {
    let Task { id, context_id, status, artifacts, history, metadata } = task;
    let is_news =
        |message: &Message| message.role == Role::Agent && Some(message) != status.message.as_ref();
    let said = history.into_iter().flatten().filter(is_news);
    let mut updates: Vec<_> = said
        .map(|message| status_event(context, TaskState::Working, Some(message), None))
        .collect();
    updates.extend(artifacts.into_iter().flatten().map(|artifact| {
        let (task_id, context_id) = (id.clone(), context_id.clone());
        let (append, last_chunk, metadata) = Default::default();
        let update =
            TaskArtifactUpdateEvent { task_id, context_id, artifact, append, last_chunk, metadata };
        StreamResponse::ArtifactUpdate(update)
    }));
    updates.push(status_event(context, status.state, status.message, metadata));
    updates
}

/// What a caller has once it has read `events`. The message of each earlier status is in the history.
pub(super) fn outcome(context: &ExecutorContext, events: &[StreamResponse]) -> SendMessageResponse {
    if let [StreamResponse::Message(message)] = events {
        return SendMessageResponse::Message(message.clone());
    }
    let (mut task, mut assembler) = (own_task(context, TaskState::Submitted), Assembler::default());
    for event in events {
        if let StreamResponse::StatusUpdate(update) = event {
            task.history.get_or_insert_default().extend(task.status.message.take());
            task.metadata
                .get_or_insert_default()
                .extend(update.metadata.clone().unwrap_or_default());
        }
        assembler.apply(&mut task, event.clone());
    }
    SendMessageResponse::Task(task)
}
