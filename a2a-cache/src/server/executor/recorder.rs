//! From a run's events to a [`Recording`] that shows nothing of the request that made it.

use std::collections::HashMap;

use a2a::{Role, StreamResponse, Task, TaskState};
use a2a_cache_client::{Assembler, needs_caller};
use a2a_server::ExecutorContext;
use aho_corasick::AhoCorasick;
use serde::Serialize;
use serde_json::{Value, json};

use super::recording::{PLACEHOLDERS, Recording, ids, own_task};
use crate::key::Refusal;

/// A shorter id could be in any text by chance.
const DISTINCTIVE_ID_BYTES: usize = 8;
/// A shorter artifact id is a name, such as `report`, that every run has.
const GENERATED_ID_BYTES: usize = 16;

/// Folds a run's events as they pass.
pub(super) struct Recorder {
    task: Task,
    recording: Recording,
    chunk_metadata: HashMap<String, HashMap<String, Value>>,
    assembler: Assembler,
    max_bytes: usize,
    /// How many bytes of events may come before what is held is measured again.
    bytes_left: usize,
    is_first: bool,
}

impl Recorder {
    pub(super) fn new(context: &ExecutorContext, max_bytes: usize) -> Self {
        let (recording, chunk_metadata, assembler) = Default::default();
        Self {
            task: own_task(context, TaskState::Submitted),
            recording,
            chunk_metadata,
            assembler,
            max_bytes,
            bytes_left: max_bytes,
            is_first: true,
        }
    }

    /// Fails once the run has passed the size limit, asked a question or broken the protocol.
    pub(super) fn note(&mut self, event: &StreamResponse) -> Result<(), Refusal> {
        match event {
            StreamResponse::Message(message) => {
                self.recording = Recording {
                    is_direct: true,
                    message: Some(message.clone()),
                    ..Recording::default()
                };
                return self.is_first.then_some(()).ok_or(Refusal::Unfinished);
            }
            StreamResponse::ArtifactUpdate(update) => {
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
        self.assembler.apply(&mut self.task, event.clone());
        self.is_first = false;
        let left = json_bytes(event).and_then(|bytes| self.bytes_left.checked_sub(bytes));
        self.bytes_left = left.or_else(|| self.room()).ok_or(Refusal::TooLarge)?;
        if needs_caller(&self.task.status.state) { Err(Refusal::Unfinished) } else { Ok(()) }
    }

    /// Events that replace earlier ones take no more room, so only what is held can pass the limit.
    /// The least room keeps these measurements rare, and the cache checks the exact size at the end.
    fn room(&self) -> Option<usize> {
        let Task { artifacts, history, metadata, .. } = &self.task;
        let said: Vec<_> =
            history.iter().flatten().filter(|message| message.role == Role::Agent).collect();
        let held = json_bytes(&(artifacts, said, metadata, &self.chunk_metadata))?;
        Some(self.max_bytes.checked_sub(held)?.max(self.max_bytes / 4))
    }

    /// Fails unless the run completed, with an answer that can be freed of the request's ids.
    pub(super) fn finish(
        self,
        context: &ExecutorContext,
        request: &str,
    ) -> Result<Recording, Refusal> {
        let Self { task, mut recording, mut chunk_metadata, .. } = self;
        if !recording.is_direct {
            (task.status.state == TaskState::Completed).then_some(()).ok_or(Refusal::Unfinished)?;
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
            return Err(Refusal::ShowsIds);
        }
        // An id that is also in the request's content would be in the next one's too.
        let own_ids =
            || ids(context).into_iter().zip(PLACEHOLDERS).filter(|(id, _)| !mentions(request, id));
        recording.swap_in_metadata(
            &own_ids().filter(|(id, _)| id.len() >= DISTINCTIVE_ID_BYTES).collect::<Vec<_>>(),
        );
        let text = serde_json::to_string(&recording).or(Err(Refusal::Unserializable))?;
        let generated_ids = AhoCorasick::new(generated_ids.iter().map(|id| in_json(id)))
            .or(Err(Refusal::TooLarge))?;
        let has_dead_id =
            own_ids().any(|(id, _)| mentions(&text, id)) || generated_ids.is_match(&text);
        if has_dead_id { Err(Refusal::ShowsIds) } else { Ok(recording) }
    }
}

/// `text` as it stands between the quotes of a JSON string.
fn in_json(text: &str) -> String {
    let quoted = json!(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Whether `json` holds `id`: anywhere if it is distinctive, and otherwise as a word.
fn mentions(json: &str, id: &str) -> bool {
    let escaped = &in_json(id);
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

fn json_bytes(value: &impl Serialize) -> Option<usize> {
    serde_json::to_vec(value).ok().map(|json| json.len())
}
