//! A task's state, and folding a stream's events into it.

use std::collections::HashMap;

use a2a::{StreamResponse, Task, TaskState};

/// Whether a task in this state has ended, or can't go on without its caller.
#[must_use]
pub fn is_settled(state: &TaskState) -> bool {
    state.is_terminal() || needs_caller(state)
}

/// Whether a task in this state waits for input or authorization.
#[must_use]
pub fn needs_caller(state: &TaskState) -> bool {
    matches!(state, TaskState::InputRequired | TaskState::AuthRequired)
}

/// `id`, unless it is empty. In the protocol an empty id means the same as an absent one.
#[must_use]
pub fn non_empty(id: Option<&String>) -> Option<&str> {
    id.map(String::as_str).filter(|id| !id.is_empty())
}

/// Applies a series of events to one task, whose artifacts nothing else may change meanwhile.
#[derive(Debug, Default)]
pub struct Assembler {
    /// Where each artifact is, by its id. `None` until the first chunk, and after a snapshot.
    places: Option<HashMap<String, usize>>,
}

impl Assembler {
    /// Where an artifact is among the task's, if the last event was a chunk.
    #[must_use]
    pub fn place(&self, artifact_id: &str) -> Option<usize> {
        self.places.as_ref()?.get(artifact_id).copied()
    }

    /// Updates `task` with one event. A chunk is appended to its artifact, or else replaces it.
    pub fn apply(&mut self, task: &mut Task, event: StreamResponse) {
        match event {
            StreamResponse::Task(snapshot) => (*task, self.places) = (snapshot, None),
            StreamResponse::Message(message) => task.history.get_or_insert_default().push(message),
            StreamResponse::StatusUpdate(update) => task.status = update.status,
            StreamResponse::ArtifactUpdate(update) => {
                let (artifacts, chunk) = (task.artifacts.get_or_insert_default(), update.artifact);
                let places = self.places.get_or_insert_with(|| {
                    artifacts.iter().map(|artifact| artifact.artifact_id.clone()).zip(0..).collect()
                });
                let place = *places.entry(chunk.artifact_id.clone()).or_insert(artifacts.len());
                match artifacts.get_mut(place) {
                    Some(artifact) if update.append == Some(true) => {
                        artifact.parts.extend(chunk.parts);
                        if let Some(metadata) = chunk.metadata {
                            artifact.metadata.get_or_insert_default().extend(metadata);
                        }
                    }
                    Some(artifact) => *artifact = chunk,
                    None => artifacts.push(chunk),
                }
            }
        }
    }
}
