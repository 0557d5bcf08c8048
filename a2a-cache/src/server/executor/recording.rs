//! A run without its ids, and the events that give it to another request.

use std::collections::HashMap;
use std::time::Duration;

use a2a::{
    Artifact, Message, Part, Role, SendMessageResponse, StreamResponse, Task,
    TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent,
};
use a2a_cache_client::apply_event;
use a2a_server::ExecutorContext;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::HIT_MARKER;

/// The SDK passes events through a channel of 32, and fails a reader who falls further behind.
const MAX_ARTIFACT_EVENTS: usize = 24;
/// Stand in metadata for the task, context and message ids of the request.
const PLACEHOLDERS: [&str; 3] = ["\0taskId", "\0contextId", "\0messageId"];
/// A shorter id could be in any text by chance.
const DISTINCTIVE_ID_BYTES: usize = 8;
/// A shorter artifact id is a name, such as `report`, that every run has.
const GENERATED_ID_BYTES: usize = 16;

type Metadata = Option<HashMap<String, Value>>;

/// This is stored, so it may only gain fields that are left out when they are empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Recording {
    /// Whether the answer was a direct message.
    is_direct: bool,
    /// That message, or the final status's.
    message: Option<Message>,
    artifacts: Vec<Artifact>,
    /// The metadata of each artifact's events.
    chunk_metadata: Vec<Metadata>,
    /// The agent's own messages in the history.
    history: Vec<Message>,
    metadata: Metadata,
    status_metadata: Metadata,
}

fn ids(context: &ExecutorContext) -> [&str; 3] {
    [
        &context.task_id,
        &context.context_id,
        context.message.as_ref().map_or("", |message| &message.message_id),
    ]
}

/// The request's task in `state`, with only its own message.
pub(super) fn own_task(context: &ExecutorContext, state: TaskState) -> Task {
    let (id, context_id) = context.task_info();
    let status = TaskStatus { state, message: None, timestamp: Some(chrono::Utc::now()) };
    Task {
        id,
        context_id,
        status,
        artifacts: None,
        history: Some(Vec::from_iter(context.message.clone())),
        metadata: None,
    }
}

pub(super) fn status_event(
    context: &ExecutorContext,
    state: TaskState,
    message: Option<Message>,
    metadata: Metadata,
) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let status = TaskStatus { state, message, timestamp: Some(chrono::Utc::now()) };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata })
}

/// Folds a run's events as they pass.
pub(super) struct Recorder {
    task: Task,
    recording: Recording,
    chunk_metadata: HashMap<String, HashMap<String, Value>>,
    bytes_left: usize,
    is_first: bool,
}

impl Recorder {
    pub(super) fn new(context: &ExecutorContext, max_bytes: usize) -> Self {
        let (recording, chunk_metadata) = Default::default();
        Self {
            task: own_task(context, TaskState::Submitted),
            recording,
            chunk_metadata,
            bytes_left: max_bytes,
            is_first: true,
        }
    }

    /// `None` once the run has passed the size limit, or broken the protocol.
    pub(super) fn note(mut self, event: &StreamResponse) -> Option<Self> {
        match event {
            StreamResponse::Message(message) => {
                self.recording = Recording {
                    is_direct: true,
                    message: Some(message.clone()),
                    ..Recording::default()
                };
                return self.is_first.then_some(self);
            }
            StreamResponse::ArtifactUpdate(update) => {
                self.bytes_left = self
                    .bytes_left
                    .checked_sub(serde_json::to_vec(&update.artifact.parts).ok()?.len())?;
                if let Some(metadata) = update.metadata.clone() {
                    self.chunk_metadata
                        .entry(update.artifact.artifact_id.clone())
                        .or_default()
                        .extend(metadata);
                }
            }
            StreamResponse::StatusUpdate(update) => {
                self.recording.status_metadata.clone_from(&update.metadata);
            }
            StreamResponse::Task(_) => {}
        }
        apply_event(&mut self.task, event.clone());
        self.is_first = false;
        let asks =
            matches!(self.task.status.state, TaskState::InputRequired | TaskState::AuthRequired);
        (!asks).then_some(self)
    }

    /// `None` unless the run completed, with an answer that can be freed of the request's ids.
    pub(super) fn finish(self, context: &ExecutorContext, request: &str) -> Option<Recording> {
        let Self { task, mut recording, mut chunk_metadata, .. } = self;
        if !recording.is_direct {
            (task.status.state == TaskState::Completed).then_some(())?;
            (recording.message, recording.metadata) = (task.status.message, task.metadata);
            recording.artifacts = task.artifacts.unwrap_or_default();
            recording.history = task
                .history
                .into_iter()
                .flatten()
                .filter(|message| message.role == Role::Agent)
                .collect();
        }
        let old_ids = recording.artifacts.iter().map(|artifact| artifact.artifact_id.clone());
        let generated_ids: Vec<_> = old_ids
            .filter(|id| id.len() >= GENERATED_ID_BYTES && id.contains(char::is_numeric))
            .collect();
        for artifact in &mut recording.artifacts {
            recording
                .chunk_metadata
                .push(chunk_metadata.remove(&std::mem::take(&mut artifact.artifact_id)));
        }
        for message in recording.message.iter_mut().chain(&mut recording.history) {
            (message.message_id, message.task_id, message.context_id, message.reference_task_ids) =
                Default::default();
        }
        // A replay would take the agent's own use of a placeholder for one of ours.
        if recording.texts_in_metadata().iter().any(|text| PLACEHOLDERS.contains(&text.as_str())) {
            return None;
        }
        // An id that is also in the request's content would be in the next one's too.
        let own_ids =
            || ids(context).into_iter().zip(PLACEHOLDERS).filter(|(id, _)| !mentions(request, id));
        recording.swap_in_metadata(
            &own_ids().filter(|(id, _)| id.len() >= DISTINCTIVE_ID_BYTES).collect::<Vec<_>>(),
        );
        let text = serde_json::to_string(&recording).ok()?;
        let mut dead_ids =
            own_ids().map(|(id, _)| id).chain(generated_ids.iter().map(String::as_str));
        (!dead_ids.any(|id| mentions(&text, id))).then_some(recording)
    }
}

/// Whether `json` holds `id`: anywhere if it is distinctive, and otherwise as a word.
fn mentions(json: &str, id: &str) -> bool {
    let quoted = json!(id).to_string();
    let escaped = &quoted[1..quoted.len() - 1];
    let is_word = |(at, _): (usize, &str)| {
        let (before, after) = (&json[..at], &json[at + escaped.len()..]);
        let starts = !before.ends_with(char::is_alphanumeric)
            || ["\\n", "\\t"].iter().any(|space| before.ends_with(space));
        starts && !after.starts_with(char::is_alphanumeric)
    };
    !id.is_empty()
        && json
            .match_indices(escaped)
            .any(|found| id.len() >= DISTINCTIVE_ID_BYTES || is_word(found))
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
    fn swap_in_metadata(&mut self, pairs: &[(&str, &str)]) {
        for text in self.texts_in_metadata() {
            if let Some((_, new)) = pairs.iter().find(|(old, _)| old == text) {
                (*new).clone_into(text);
            }
        }
    }

    fn texts_in_metadata(&mut self) -> Vec<&mut String> {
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
    for event in events {
        apply_event(&mut task, event.clone());
    }
    SendMessageResponse::Task(task)
}
