//! What tasks are kept in, whether Redis or memory.
//!
//! A task is a snapshot and a log of what has happened since, so that a chunk costs its own size to
//! store. Each entry of the log raises the task's version by one. A *turn* is one run of the
//! executor; its holder alone writes the run's events, and must keep renewing it.

use std::time::Duration;

use a2a::{A2AError, StreamResponse, Task, TaskPushNotificationConfig, TaskStatus};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::events::{new_status, status_event};
use super::page::{Position, Query};

pub(super) type Result<T> = std::result::Result<T, A2AError>;

pub(super) const DEFAULT_TTL: Duration = Duration::from_hours(24);
/// How long a turn lasts without being renewed.
pub(super) const TURN_TERM: Duration = Duration::from_secs(15);
/// The most entries that are read or written at once, and so held for one subscriber.
pub(super) const BATCH: usize = 64;
pub(super) const MAX_PUSH_CONFIGS: usize = 50;

/// A task with everything in its log applied.
#[derive(Clone)]
pub(super) struct Record {
    pub task: Task,
    pub version: u64,
    pub owner: String,
    /// The version with which the present turn began, if there is one.
    pub turn_since: Option<u64>,
    /// Whether the answer was a direct message, which is then the status's.
    pub is_direct: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly all entries are events")]
pub(super) enum Entry {
    TurnBegan,
    Event(StreamResponse),
    TurnEnded,
}

/// Proof that a caller's message was accepted. It lives as long as its task.
#[derive(Clone, PartialEq)]
pub(super) struct Receipt {
    /// A digest of the caller and the message's id.
    pub key: String,
    /// A digest of the message's content.
    pub content: String,
    pub task_id: String,
}

/// When a write goes through. A task that has ended takes none but [`Exists`](Self::Exists).
#[derive(Clone, Copy)]
pub(super) enum Condition<'a> {
    Absent,
    /// It exists and, if it has ended, keeps its state.
    Exists,
    Open,
    /// It is at this version, and has no turn.
    Idle(u64),
    /// The turn is this holder's, who numbers its writes from 1, so that a repeat is known as one.
    Holds(&'a str, u64),
    /// The turn was not renewed in time, and the task is still at this version.
    Lapsed(u64),
}

/// One atomic change. It ends the turn if it ends the task or holds [`Entry::TurnEnded`].
pub(super) struct Write<'a> {
    pub id: &'a str,
    pub condition: Condition<'a>,
    pub entries: &'a [Entry],
    /// The task's status after the entries.
    pub status: &'a TaskStatus,
    /// The whole task after the entries, so that reading it needs none of the log so far.
    pub snapshot: Option<&'a Task>,
    pub is_direct: bool,
    pub begin: Option<Begin<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Begin<'a> {
    pub owner: &'a str,
    pub holder: &'a str,
    pub receipt: &'a Receipt,
}

impl<'a> Write<'a> {
    pub(super) fn snapshot(task: &'a Task, condition: Condition<'a>, entries: &'a [Entry]) -> Self {
        Self { snapshot: Some(task), ..Self::append(&task.id, &task.status, condition, entries) }
    }

    pub(super) fn append(
        id: &'a str,
        status: &'a TaskStatus,
        condition: Condition<'a>,
        entries: &'a [Entry],
    ) -> Self {
        Self { id, condition, entries, status, snapshot: None, is_direct: false, begin: None }
    }

    pub(super) fn ends_turn(&self) -> bool {
        self.status.state.is_terminal() || matches!(self.entries.last(), Some(Entry::TurnEnded))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Written {
    At(u64),
    Missing,
    Ended,
    /// The condition does not hold, or the receipt is already there.
    Conflict,
}

pub(super) struct Tail {
    pub version: u64,
    /// The next entries with none left out. It is empty, too, if the very next is no longer there.
    pub entries: Vec<Entry>,
}

#[async_trait]
pub(super) trait Ledger: Send + Sync + 'static {
    async fn load(&self, id: &str) -> Result<Option<Record>>;
    async fn write(&self, write: &Write<'_>) -> Result<Written>;
    async fn tail(&self, id: &str, after: u64) -> Result<Option<Tail>>;
    async fn receipt(&self, key: &str) -> Result<Option<Receipt>>;
    /// Up to `limit` matches from the cursor on, and the number of all matches.
    async fn find(&self, query: &Query<'_>, limit: usize) -> Result<(Vec<Position>, usize)>;

    /// `false` if the turn is no longer `holder`'s.
    async fn renew(&self, id: &str, holder: &str) -> Result<bool>;
    /// Some of the tasks whose turns were not renewed in time.
    async fn lapsed(&self) -> Result<Vec<String>>;
    /// Takes a task that can't be read out of [`lapsed`](Self::lapsed).
    async fn forget_turn(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    async fn push_configs(&self, id: &str) -> Result<Vec<TaskPushNotificationConfig>>;
    /// `false` if the task has too many.
    async fn save_push_config(
        &self,
        config_id: &str,
        config: &TaskPushNotificationConfig,
    ) -> Result<bool>;
    /// Deletes one, or all.
    async fn delete_push_configs(&self, id: &str, config_id: Option<&str>) -> Result<()>;
}

/// Cancels `task` unless it has ended, and returns it as it then is.
pub(super) async fn cancel(ledger: &dyn Ledger, mut task: Task) -> Result<Task> {
    task.status = new_status(&task, a2a::TaskState::Canceled, None);
    let entries = [Entry::Event(status_event(&task))];
    match ledger.write(&Write::append(&task.id, &task.status, Condition::Open, &entries)).await? {
        Written::At(_) => Ok(ledger.load(&task.id).await?.map_or(task, |record| record.task)),
        Written::Missing => Err(A2AError::task_not_found(&task.id)),
        Written::Ended | Written::Conflict => Err(A2AError::task_not_cancelable(&task.id)),
    }
}
