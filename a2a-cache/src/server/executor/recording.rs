//! A run without its ids, and the events that give it to another request.

use std::collections::HashMap;
use std::time::Duration;

use a2a::{
    Artifact, Message, Part, SendMessageResponse, StreamResponse, Task, TaskArtifactUpdateEvent,
    TaskState, TaskStatusUpdateEvent,
};
use a2a_cache_client::Assembler;
use a2a_server::ExecutorContext;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::HIT_MARKER;
use crate::server::events::{new_task, status_now};

/// The SDK passes events through a channel of 32, and fails a reader who falls further behind.
const MAX_ARTIFACT_EVENTS: usize = 24;
/// Stand in metadata for the task, context and message ids of the request.
pub(super) const PLACEHOLDERS: [&str; 3] = ["\0taskId", "\0contextId", "\0messageId"];

type Metadata = Option<HashMap<String, Value>>;

/// This is stored, so it may only gain fields that are left out when they are empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Recording {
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
}

pub(super) fn ids(context: &ExecutorContext) -> [&str; 3] {
    [
        &context.task_id,
        &context.context_id,
        context.message.as_ref().map_or("", |message| &message.message_id),
    ]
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

fn collect_texts<'a>(value: &'a mut Value, texts: &mut Vec<&'a mut String>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::Array(items) => items.iter_mut().for_each(|item| collect_texts(item, texts)),
        Value::Object(fields) => fields.values_mut().for_each(|field| collect_texts(field, texts)),
        _ => {}
    }
}

impl Recording {
    pub(super) fn swap_in_metadata(&mut self, pairs: &[(&str, &str)]) {
        for text in self.texts_in_metadata() {
            if let Some((_, new)) = pairs.iter().find(|(old, _)| old == text) {
                (*new).clone_into(text);
            }
        }
    }

    pub(super) fn texts_in_metadata(&mut self) -> Vec<&mut String> {
        fn with_parts<'a>(
            own: &'a mut Metadata,
            parts: &'a mut [Part],
        ) -> impl Iterator<Item = &'a mut Metadata> {
            parts.iter_mut().map(|part| &mut part.metadata).chain([own])
        }

        let messages = self
            .message
            .iter_mut()
            .chain(&mut self.history)
            .flat_map(|m| with_parts(&mut m.metadata, &mut m.parts));
        let artifacts =
            self.artifacts.iter_mut().flat_map(|a| with_parts(&mut a.metadata, &mut a.parts));
        let all = messages
            .chain(artifacts)
            .chain(&mut self.chunk_metadata)
            .chain([&mut self.metadata, &mut self.status_metadata]);
        let mut texts = Vec::new();
        for value in all.flatten().flat_map(HashMap::values_mut) {
            collect_texts(value, &mut texts);
        }
        texts
    }

    /// The run as `context`'s own, with fresh ids and times, and marked as a hit.
    pub(super) fn replay(
        mut self,
        context: &ExecutorContext,
        age: Duration,
    ) -> Vec<StreamResponse> {
        self.swap_in_metadata(&PLACEHOLDERS.into_iter().zip(ids(context)).collect::<Vec<_>>());
        let marked = |metadata: Metadata| {
            let marker =
                (HIT_MARKER.to_owned(), json!({"hit": true, "ageMs": crate::clock::millis(age)}));
            Some(metadata.into_iter().flatten().chain([marker]).collect())
        };
        let own = |message: Message| Message {
            message_id: a2a::new_message_id(),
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
            .map(|artifact| Artifact { artifact_id: a2a::new_artifact_id(), ..artifact });
        let mut artifacts = fresh.zip(self.chunk_metadata);
        task.artifacts = (early > 0)
            .then(|| artifacts.by_ref().take(early).map(|(artifact, _)| artifact).collect());
        let updates = artifacts.map(|(artifact, metadata)| {
            let (task_id, context_id) = context.task_info();
            StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
                task_id,
                context_id,
                artifact,
                append: None,
                last_chunk: Some(true),
                metadata,
            })
        });
        let end =
            status_event(context, TaskState::Completed, message, marked(self.status_metadata));
        [StreamResponse::Task(task)].into_iter().chain(updates).chain([end]).collect()
    }
}

/// What a caller has once it has read `events`.
pub(super) fn outcome(context: &ExecutorContext, events: &[StreamResponse]) -> SendMessageResponse {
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
