//! From a task's events to the rows and log entries that store them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use a2a::{StreamResponse, Task, TaskStatus};
use serde_json::Value;

use super::error::{LedgerError, MAX_TASK_BYTES, Result};
use super::log::{LiveTask, LogEntry};
use super::rows::{Chunk, Json, Record, Row, Snapshot, encode};
use crate::server::events::status_event;

/// What one write does to a task.
#[derive(Default)]
pub(in crate::server) struct Change {
    pub(super) entries: Vec<Json>,
    /// `None` deletes a row.
    pub(super) rows: BTreeMap<Row, Option<Json>>,
    /// Whether these rows take the place of all that the task had.
    pub(super) is_whole: bool,
    /// Whether [`LogEntry::TurnEnded`] is among the entries.
    pub(super) ends_turn: bool,
}

impl Change {
    /// Stores all of `task`, and logs nothing.
    pub(in crate::server) fn whole(task: &Task) -> Result<Self> {
        let mut rows = RowWriter::default();
        rows.change.is_whole = true;
        rows.replace(no_rows(), rows_from(task, 0, 0)?)?;
        Ok(rows.change)
    }

    pub(in crate::server) fn log(&mut self, entry: &LogEntry) -> Result<()> {
        self.entries.push(encode(entry)?);
        self.ends_turn |= matches!(entry, LogEntry::TurnEnded);
        Ok(())
    }

    /// Stores and logs a status of our own making, even for a task that is at its size limit.
    pub(in crate::server) fn add_status_of(&mut self, task: &Task) -> Result<()> {
        self.rows.insert(Row::Status, Some(encode(&task.status)?));
        self.log(&LogEntry::Event(status_event(task)))
    }

    /// The length of the history, if this changes it.
    pub(super) fn history_length(&self) -> Option<usize> {
        match self.rows.range(..Row::Artifact(0, 0)).next_back() {
            Some((Row::Message(last), _)) => Some(last + 1),
            _ => self.is_whole.then_some(0),
        }
    }
}

const METADATA_ROWS: Range<Row> = Row::Metadata(0)..Row::Message(0);

fn no_rows() -> Range<Row> {
    Row::Status..Row::Status
}

fn rows_of_artifacts(places: Range<usize>) -> Range<Row> {
    Row::Artifact(places.start, 0)..Row::Artifact(places.end, 0)
}

fn message_rows(task: &Task, first: usize) -> impl Iterator<Item = Result<(Row, Json)>> {
    let messages = task.history.as_deref().unwrap_or_default().iter().enumerate().skip(first);
    messages.map(|(place, message)| Ok((Row::Message(place), encode(message)?)))
}

/// The rows of `task`, less those of the messages and artifacts before these places.
fn rows_from(task: &Task, message: usize, artifact: usize) -> Result<Vec<(Row, Json)>> {
    let own = [(Row::Snapshot, encode(&Snapshot::of(task))?), (Row::Status, encode(&task.status)?)];
    let artifacts = task.artifacts.iter().flatten().enumerate().skip(artifact);
    let artifacts =
        artifacts.map(|(place, artifact)| Ok((Row::Artifact(place, 0), encode(artifact)?)));
    own.into_iter().map(Ok).chain(message_rows(task, message)).chain(artifacts).collect()
}

/// Collects changes to a task's rows, and holds the task to its size limit.
#[derive(Default)]
struct RowWriter {
    sizes: BTreeMap<Row, usize>,
    bytes: usize,
    /// The bytes in [`METADATA_ROWS`].
    added_metadata: usize,
    change: Change,
}

impl RowWriter {
    /// Deletes the rows in `old` and writes those in `new`, or else changes nothing.
    fn replace(&mut self, old: Range<Row>, new: Vec<(Row, Json)>) -> Result<()> {
        let overwritten = new.iter().filter(|(row, _)| !old.contains(row));
        let freed: usize = (overwritten.filter_map(|(row, _)| self.sizes.get(row)))
            .chain(self.sizes.range(old.clone()).map(|(_, size)| size))
            .sum();
        let bytes = self.bytes - freed + new.iter().map(|(_, json)| json.len()).sum::<usize>();
        if bytes > MAX_TASK_BYTES {
            return Err(LedgerError::TooLarge);
        }
        self.bytes = bytes;
        self.change
            .rows
            .extend(self.sizes.extract_if(old, |_, _| true).map(|(row, _)| (row, None)));
        for (row, json) in new {
            self.sizes.insert(row, json.len());
            self.change.rows.insert(row, Some(json));
        }
        Ok(())
    }

    /// Stores what was `added` to the metadata of `task`. Each addition gets a row until those rows are
    /// larger than the snapshot, and they are then merged into it. That keeps writes and reads linear.
    fn add_metadata(&mut self, added: &HashMap<String, Value>, task: &Task) -> Result<()> {
        let json = encode(added)?;
        self.added_metadata += json.len();
        if self.sizes.get(&Row::Snapshot).is_none_or(|snapshot| self.added_metadata > *snapshot) {
            return self.fold_metadata(task);
        }
        let place = match self.sizes.range(METADATA_ROWS).next_back() {
            Some((Row::Metadata(last), _)) => last + 1,
            _ => 0,
        };
        self.replace(no_rows(), vec![(Row::Metadata(place), json)])
    }

    fn fold_metadata(&mut self, task: &Task) -> Result<()> {
        self.added_metadata = 0;
        self.replace(METADATA_ROWS, vec![(Row::Snapshot, encode(&Snapshot::of(task))?)])
    }

    /// How many rows the artifact at `place` has.
    fn chunks(&self, place: usize) -> usize {
        match self.sizes.range(rows_of_artifacts(place..place + 1)).next_back() {
            Some((Row::Artifact(_, last), _)) => last + 1,
            _ => 0,
        }
    }
}

/// A task during its turn, with the changes that are yet to be stored.
///
/// After an error the task holds an event that its rows lack, so the turn must end.
pub(in crate::server) struct TaskEditor {
    live: LiveTask,
    rows: RowWriter,
}

impl TaskEditor {
    /// For a task that is not stored as rows yet.
    pub(in crate::server) fn new(task: Task) -> Result<Self> {
        let change = Change::whole(&task)?;
        let sizes = change.rows.iter().filter_map(|(row, json)| Some((*row, json.as_ref()?.len())));
        Ok(Self::with(task, sizes.collect(), change))
    }

    /// For a task that was read whole.
    pub(in crate::server) fn open(record: Record) -> Result<Self> {
        match record.row_sizes {
            Some(sizes) => Ok(Self::with(record.task, sizes, Change::default())),
            None => Self::new(record.task),
        }
    }

    fn with(task: Task, sizes: BTreeMap<Row, usize>, change: Change) -> Self {
        let added_metadata = sizes.range(METADATA_ROWS).map(|(_, size)| size).sum();
        let rows = RowWriter { bytes: sizes.values().sum(), added_metadata, sizes, change };
        Self { live: LiveTask::new(task), rows }
    }

    pub(in crate::server) fn task(&self) -> &Task {
        &self.live.task
    }

    /// Takes what has changed since this was last called.
    pub(in crate::server) fn take_change(&mut self) -> Change {
        std::mem::take(&mut self.rows.change)
    }

    /// Logs `entry` without applying it.
    pub(in crate::server) fn log(&mut self, entry: &LogEntry) -> Result<()> {
        self.rows.change.log(entry)
    }

    /// Sets the status without logging it.
    pub(in crate::server) fn set_status(&mut self, status: TaskStatus) -> Result<()> {
        self.rows.replace(no_rows(), vec![(Row::Status, encode(&status)?)])?;
        self.live.task.status = status;
        Ok(())
    }

    /// See [`Change::add_status_of`].
    pub(in crate::server) fn force_status(&mut self, status: TaskStatus) -> Result<()> {
        self.live.task.status = status;
        self.rows.change.add_status_of(&self.live.task)
    }

    /// Applies `entry` and logs it.
    pub(in crate::server) fn apply(&mut self, entry: &LogEntry) -> Result<()> {
        let (logged, messages) = (encode(entry)?, self.task().history.as_ref().map_or(0, Vec::len));
        self.live.apply(entry.clone());
        let task = &self.live.task;
        let (old, new) = match entry {
            LogEntry::Task { kept_artifacts: kept, .. } => {
                self.rows.fold_metadata(task)?;
                (rows_of_artifacts(*kept..usize::MAX), rows_from(task, messages, *kept)?)
            }
            LogEntry::Event(StreamResponse::StatusUpdate(update)) => {
                if let Some(added) = &update.metadata {
                    self.rows.add_metadata(added, task)?;
                }
                (no_rows(), vec![(Row::Status, encode(&task.status)?)])
            }
            LogEntry::Event(StreamResponse::ArtifactUpdate(update)) => {
                let artifact = &update.artifact;
                let place = self.live.assembler.place(&artifact.artifact_id).unwrap_or_default();
                let chunks = self.rows.chunks(place);
                if update.append == Some(true) && chunks > 0 {
                    let (parts, metadata) = (artifact.parts.clone(), artifact.metadata.clone());
                    let chunk = encode(&Chunk { parts, metadata })?;
                    (no_rows(), vec![(Row::Artifact(place, chunks), chunk)])
                } else {
                    let whole = (Row::Artifact(place, 0), encode(artifact)?);
                    (rows_of_artifacts(place..place + 1), vec![whole])
                }
            }
            _ => (no_rows(), message_rows(task, messages).collect::<Result<_>>()?),
        };
        self.rows.replace(old, new)?;
        self.rows.change.entries.push(logged);
        Ok(())
    }

    /// Stores each artifact as one row, which is quicker to read. This is for a task's last write.
    pub(in crate::server) fn join_chunks(&mut self) {
        for (place, artifact) in self.live.task.artifacts.iter().flatten().enumerate() {
            if self.rows.chunks(place) > 1
                && let Ok(json) = encode(artifact)
            {
                let whole = vec![(Row::Artifact(place, 0), json)];
                _ = self.rows.replace(rows_of_artifacts(place..place + 1), whole);
            }
        }
    }
}
