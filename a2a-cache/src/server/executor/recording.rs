//! A run without its ids, and the events that give it to another request.

use std::any::Any;
use std::time::Duration;

use a2a::{
    Artifact, Message, Role, SendMessageResponse, StreamResponse, Task, TaskArtifactUpdateEvent,
    TaskState, TaskStatusUpdateEvent,
};
use a2a_cache_client::Assembler;
use a2a_server::ExecutorContext;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::protocol::ids::{HasMetadata, Metadata, RequestIds};
use crate::protocol::marker;
use crate::server::events::{new_task, status_now};
use crate::util::clock::millis;

/// The SDK passes events through a channel of 32, and fails a reader who falls further behind.
pub(super) const MAX_EVENTS_AT_ONCE: usize = 26;
const MAX_ARTIFACT_EVENTS: usize = MAX_EVENTS_AT_ONCE - 2;

/// This is stored, so it may only gain fields that are left out when they are empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Recording {
    /// Whether the answer was a direct message.
    pub is_direct: bool,
    /// That message, or the final status's.
    pub message: Option<Message>,
    pub artifacts: Vec<Artifact>,
    /// The metadata of each artifact's events.
    pub chunk_metadata: Vec<Metadata>,
    /// The agent's own messages in the history.
    pub history: Vec<Message>,
    pub metadata: Metadata,
    pub status_metadata: Metadata,
    /// The TTL that the run itself set. An enclosing `CachedExecutor` keeps its copy no longer than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<u64>,
    /// The age of the inner cache's answer that this was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age_ms: Option<u64>,
    /// For the gateway, those of the agent's HTTP headers that a hit repeats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub response_headers: Vec<(String, String)>,
}

/// What a stored run answers, without its metadata and history.
pub(crate) fn parts(stored: &dyn Any) -> serde_json::Value {
    let Some(Some(Recording { message, artifacts, .. })) = stored.downcast_ref() else {
        return json!(null);
    };
    let artifacts: Vec<_> = artifacts.iter().map(|it| &it.parts).collect();
    json!([message.as_ref().map(|it| &it.parts), artifacts])
}

pub(super) fn ids(context: &ExecutorContext) -> RequestIds<'_> {
    let message = context.message.as_ref().map_or("", |message| &message.message_id);
    RequestIds { task: &context.task_id, context: &context.context_id, message }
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

fn artifact_event(
    context: &ExecutorContext,
    artifact: Artifact,
    last_chunk: Option<bool>,
    metadata: Metadata,
) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id,
        context_id,
        artifact,
        append: None,
        last_chunk,
        metadata,
    })
}

/// What `task` holds, for a stream that has had its `Task` event. The agent's messages in the history
/// and the task's metadata go on status updates.
pub(super) fn as_updates(context: &ExecutorContext, task: Task) -> Vec<StreamResponse> {
    let Task { status, artifacts, history, metadata, .. } = task;
    let is_news =
        |message: &Message| message.role == Role::Agent && Some(message) != status.message.as_ref();
    let said = history.into_iter().flatten().filter(is_news);
    let mut updates: Vec<_> = said
        .map(|message| status_event(context, TaskState::Working, Some(message), None))
        .collect();
    let artifacts = artifacts.into_iter().flatten();
    updates.extend(artifacts.map(|artifact| artifact_event(context, artifact, None, None)));
    updates.push(status_event(context, status.state, status.message, metadata));
    updates
}

impl HasMetadata for Recording {
    fn all_metadata(&mut self) -> impl Iterator<Item = &mut Metadata> {
        let messages = self.message.iter_mut().chain(&mut self.history);
        messages
            .flat_map(HasMetadata::all_metadata)
            .chain(self.artifacts.iter_mut().flat_map(HasMetadata::all_metadata))
            .chain(&mut self.chunk_metadata)
            .chain([&mut self.metadata, &mut self.status_metadata])
    }
}

impl Recording {
    pub(super) fn age_when_stored(&self) -> Duration {
        Duration::from_millis(self.age_ms.unwrap_or(0))
    }

    /// The run as `context`'s own, with fresh ids and times, and marked as a hit.
    pub(crate) fn replay(self, context: &ExecutorContext, age: Duration) -> Vec<StreamResponse> {
        self.replay_with_ids(context, age, a2a::new_message_id)
    }

    /// As [`replay`](Self::replay), with the ids of messages and artifacts from `new_id`.
    pub(crate) fn replay_with_ids(
        mut self,
        context: &ExecutorContext,
        age: Duration,
        new_id: impl Fn() -> String,
    ) -> Vec<StreamResponse> {
        ids(context).fill_in(&mut self);
        self.all_metadata().for_each(marker::move_under_marker);
        // A store that merges the final status into the task keeps that status's marker alone.
        let mut moved = marker::moved_usage(&self.metadata);
        moved.extend(marker::moved_usage(&self.status_metadata));
        moved.insert("ageMs".to_owned(), millis(age).into());
        let marked = |mut metadata: Metadata| {
            marker::mark(&mut metadata, moved.clone());
            metadata
        };
        let own = |message: Message| Message {
            message_id: new_id(),
            task_id: (!self.is_direct).then(|| context.task_id.clone()),
            context_id: Some(context.context_id.clone()),
            ..message
        };
        let message = match self.message.map(own) {
            Some(message) if self.is_direct => {
                return vec![StreamResponse::Message(Message {
                    metadata: marked(message.metadata),
                    ..message
                })];
            }
            message => message,
        };

        let mut task = own_task(context, TaskState::Working);
        task.history.get_or_insert_default().extend(self.history.into_iter().map(own));
        task.metadata = marked(self.metadata);
        let early = self.artifacts.len().saturating_sub(MAX_ARTIFACT_EVENTS);
        let fresh = self
            .artifacts
            .into_iter()
            .map(|artifact| Artifact { artifact_id: new_id(), ..artifact });
        let mut artifacts = fresh.zip(self.chunk_metadata);
        task.artifacts = (early > 0)
            .then(|| artifacts.by_ref().take(early).map(|(artifact, _)| artifact).collect());
        let updates = artifacts
            .map(|(artifact, metadata)| artifact_event(context, artifact, Some(true), metadata));
        let end =
            status_event(context, TaskState::Completed, message, marked(self.status_metadata));
        [StreamResponse::Task(task)].into_iter().chain(updates).chain([end]).collect()
    }
}

/// What a caller has once it has read `events`.
pub(crate) fn outcome(context: &ExecutorContext, events: &[StreamResponse]) -> SendMessageResponse {
    if let [StreamResponse::Message(message)] = events {
        return SendMessageResponse::Message(message.clone());
    }
    let mut task = own_task(context, TaskState::Submitted);
    let mut assembler = Assembler::default();
    for event in events {
        assembler.apply(&mut task, event.clone());
    }
    SendMessageResponse::Task(task)
}
