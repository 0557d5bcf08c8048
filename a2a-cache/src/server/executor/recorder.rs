//! From a run's events to a [`Recording`] that shows nothing of the request that made it.

use std::collections::HashMap;

use a2a::{Role, StreamResponse, Task, TaskState};
use a2a_cache_client::{Assembler, needs_caller};
use a2a_server::ExecutorContext;
use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde::Serialize;
use serde_json::Value;

use super::recording::{Recording, ids, own_task};
use crate::policy::NotStorable;
use crate::protocol::ids::in_json;

/// An artifact id of at least this length is taken to be generated. A shorter one is a name, such as `report`.
const GENERATED_ID_BYTES: usize = 16;

/// Folds a run's events as they pass.
pub(crate) struct Recorder {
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
    pub(crate) fn new(context: &ExecutorContext, max_bytes: usize) -> Self {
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
    pub(crate) fn note(&mut self, event: &StreamResponse) -> Result<(), NotStorable> {
        match event {
            StreamResponse::Message(message) => {
                self.recording = Recording {
                    is_direct: true,
                    message: Some(message.clone()),
                    ..Recording::default()
                };
                return self.is_first.then_some(()).ok_or(NotStorable::Unfinished);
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
                // A replay leaves this status out, so its metadata is kept with the task's.
                if let Some(metadata) = &update.metadata
                    && !update.status.state.is_terminal()
                {
                    self.task.metadata.get_or_insert_default().extend(metadata.clone());
                }
            }
            StreamResponse::Task(_) => self.recording.status_metadata = None,
        }
        self.assembler.apply(&mut self.task, event.clone());
        self.is_first = false;
        let left = json_bytes(event).and_then(|bytes| self.bytes_left.checked_sub(bytes));
        self.bytes_left = left.or_else(|| self.room()).ok_or(NotStorable::TooLarge)?;
        if needs_caller(&self.task.status.state) { Err(NotStorable::Unfinished) } else { Ok(()) }
    }

    /// The bytes left under the size limit. It measures what is held, since an event may replace earlier ones.
    /// The result has a floor, so that measuring stays rare. The cache checks the exact size at the end.
    fn room(&self) -> Option<usize> {
        let Task { artifacts, history, metadata, .. } = &self.task;
        let said: Vec<_> =
            history.iter().flatten().filter(|message| message.role == Role::Agent).collect();
        let held = json_bytes(&(artifacts, said, metadata, &self.chunk_metadata))?;
        Some(self.max_bytes.checked_sub(held)?.max(self.max_bytes / 4))
    }

    /// Fails unless the run completed, with an answer that can be freed of the request's ids.
    pub(crate) fn finish(
        self,
        context: &ExecutorContext,
        request: &str,
    ) -> Result<Recording, NotStorable> {
        let Self { task, mut recording, mut chunk_metadata, .. } = self;
        if !recording.is_direct {
            (task.status.state == TaskState::Completed)
                .then_some(())
                .ok_or(NotStorable::Unfinished)?;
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
        let json =
            ids(context).remove_from(&mut recording, request).or(Err(NotStorable::ShowsIds))?;
        if generated_ids.is_empty() {
            return Ok(recording);
        }
        // It searches only once, so it is of the kind that is quickest to build.
        let generated_ids = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(generated_ids.iter().map(|id| in_json(id)))
            .or(Err(NotStorable::TooLarge))?;
        if generated_ids.is_match(&json) { Err(NotStorable::ShowsIds) } else { Ok(recording) }
    }
}

pub(super) fn json_bytes(value: &impl Serialize) -> Option<usize> {
    serde_json::to_vec(value).ok().map(|json| json.len())
}
