//! A task as rows of JSON, so that a write stores only what changed, and a read loads only what it needs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use a2a::{Artifact, Message, Part, Task};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::{LedgerError, Result};

pub(super) type Json = Arc<[u8]>;

/// In the order in which a task is put together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::server) enum Row {
    Snapshot,
    Status,
    /// What a status update added to the snapshot's metadata.
    Metadata(usize),
    /// By its place in the history.
    Message(usize),
    /// By its place among the artifacts. Chunk 0 is an `Artifact`, and each later one a [`Chunk`].
    Artifact(usize, usize),
}

/// What a task holds besides its status, messages and artifacts.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Snapshot {
    id: String,
    context_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    metadata: Option<HashMap<String, Value>>,
    /// These two flags tell an empty list from an absent one.
    has_history: bool,
    has_artifacts: bool,
}

impl Snapshot {
    pub(super) fn of(task: &Task) -> Self {
        Self {
            id: task.id.clone(),
            context_id: task.context_id.clone(),
            metadata: task.metadata.clone(),
            has_history: task.history.is_some(),
            has_artifacts: task.artifacts.is_some(),
        }
    }
}

/// What was appended to an artifact.
#[derive(Serialize, Deserialize)]
pub(super) struct Chunk {
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<HashMap<String, Value>>,
}

/// How much of a task to read.
#[derive(Clone, Copy)]
pub(crate) struct Detail {
    /// How many of the last messages; `None` for all.
    pub history: Option<usize>,
    pub artifacts: bool,
}

impl Detail {
    pub(in crate::server) const WHOLE: Self = Self { history: None, artifacts: true };
    pub(in crate::server) const STATUS: Self = Self { history: Some(0), artifacts: false };

    /// The whole task, with as much history as a request's `historyLength` asks for.
    pub(crate) fn with_history(length: Option<i32>) -> Self {
        Self { history: length.map(|length| length.try_into().unwrap_or(0)), ..Self::WHOLE }
    }

    /// Cuts a whole task down to this.
    pub(crate) fn trim(self, mut task: Task) -> Task {
        if let (Some(history), Some(length)) = (&mut task.history, self.history) {
            history.drain(..history.len().saturating_sub(length));
        }
        task.artifacts.take_if(|_| !self.artifacts);
        task
    }
}

/// `value` as JSON. Fails past 128 levels of nesting, since `serde_json` could not read it back.
pub(in crate::server) fn encode(value: &impl Serialize) -> Result<Json> {
    const SURELY_SHALLOW: usize = 100;
    let is_readable = |json: &Vec<u8>| {
        json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() < SURELY_SHALLOW
            || serde_json::from_slice::<Value>(json).is_ok()
    };
    serde_json::to_vec(value).ok().filter(is_readable).map(Json::from).ok_or(LedgerError::TooDeep)
}

/// Puts a task together from the rows that `detail` asks for. `None` if one is damaged or missing.
pub(super) fn decode(rows: &BTreeMap<Row, impl AsRef<[u8]>>, detail: Detail) -> Option<Task> {
    let mut snapshot: Snapshot = serde_json::from_slice(rows.get(&Row::Snapshot)?.as_ref()).ok()?;
    let status = serde_json::from_slice(rows.get(&Row::Status)?.as_ref()).ok()?;
    let (mut history, mut artifacts) = (Vec::<Message>::new(), Vec::<Artifact>::new());
    let mut previous = Row::Status;
    for (&row, json) in rows.range(Row::Metadata(0)..) {
        let json = json.as_ref();
        match (std::mem::replace(&mut previous, row), row) {
            (_, Row::Metadata(_)) => {
                let added: HashMap<_, _> = serde_json::from_slice(json).ok()?;
                snapshot.metadata.get_or_insert_default().extend(added);
            }
            (_, Row::Message(place)) if place == history.len() || detail.history.is_some() => {
                history.push(serde_json::from_slice(json).ok()?);
            }
            (_, Row::Artifact(place, 0)) if place == artifacts.len() => {
                artifacts.push(serde_json::from_slice(json).ok()?);
            }
            (Row::Artifact(place, chunk), _) if row == Row::Artifact(place, chunk + 1) => {
                let Chunk { parts, metadata } = serde_json::from_slice(json).ok()?;
                let artifact = artifacts.last_mut()?;
                artifact.parts.extend(parts);
                if let Some(metadata) = metadata {
                    artifact.metadata.get_or_insert_default().extend(metadata);
                }
            }
            _ => return None,
        }
    }
    let Snapshot { id, context_id, metadata, has_history, has_artifacts } = snapshot;
    let history = (has_history || !history.is_empty()).then_some(history);
    let artifacts = (has_artifacts || !artifacts.is_empty()).then_some(artifacts);
    Some(detail.trim(Task { id, context_id, status, artifacts, history, metadata }))
}

/// A stored task, in as much detail as was asked for.
pub(in crate::server) struct Record {
    pub task: Task,
    pub version: u64,
    /// The [label](Owner::label) of its owner.
    pub owner: String,
    /// The version with which the present turn began, if there is one.
    pub turn_since: Option<u64>,
    /// Whether the answer was a direct message. That message is stored as the status's message.
    pub is_direct: bool,
    /// The size of each row that was read. `None` for a task in an earlier format.
    pub row_sizes: Option<BTreeMap<Row, usize>>,
}
