//! One task in memory.

use std::collections::BTreeMap;
use std::time::Instant;

use a2a::{TaskPushNotificationConfig, TaskState};
use chrono::Utc;

use super::weight;
use crate::server::tasks::ledger::{Condition, Write, Written};
use crate::server::tasks::owner::context_label;
use crate::server::tasks::paging::micros;
use crate::server::tasks::rows::{Detail, Json, Row};

/// What a task takes in the tables, apart from its JSON.
const TASK_OVERHEAD: usize = 2048;
/// The same for the receipt of each message.
const RECEIPT_OVERHEAD: usize = 384;

pub(super) struct StoredTask {
    rows: BTreeMap<Row, Json>,
    pub version: u64,
    pub owner: String,
    pub context: String,
    pub state: TaskState,
    /// The time of its status.
    pub micros: u64,
    pub holder: Option<String>,
    /// The number of the holder's latest write.
    step: u64,
    /// The holder who made the task's latest write, even if that write ended the turn.
    last_writer: Option<String>,
    pub turn_since: Option<u64>,
    pub is_direct: bool,
    pub written: Instant,
    pub receipts: Vec<String>,
    pub push_configs: BTreeMap<String, Json>,
    /// The latest version whose events have been pushed.
    pub pushed: u64,
    pub cancel_request: Option<Json>,
    pub bytes: usize,
}

impl StoredTask {
    /// The task before its first write.
    pub(super) fn new() -> Self {
        Self {
            rows: BTreeMap::new(),
            version: 0,
            owner: String::new(),
            context: String::new(),
            state: TaskState::Unspecified,
            micros: 0,
            holder: None,
            step: 0,
            last_writer: None,
            turn_since: None,
            is_direct: false,
            written: Instant::now(),
            receipts: Vec::new(),
            push_configs: BTreeMap::new(),
            pushed: 0,
            cancel_request: None,
            bytes: TASK_OVERHEAD,
        }
    }

    /// Whether `write` has already been applied.
    pub(super) fn has_applied(&self, write: &Write<'_>) -> bool {
        write.turn_step().is_some_and(|(holder, step)| {
            let is_latest = self.last_writer.as_deref() == Some(holder) && step == self.step;
            is_latest || (self.holder.as_deref() == Some(holder) && (1..=self.step).contains(&step))
        })
    }

    /// Why `write` can't go through, if it can't.
    pub(super) fn obstacle(&self, write: &Write<'_>) -> Option<Written> {
        let holds = match write.condition {
            Condition::Absent => false,
            Condition::Exists if self.state == write.task.status.state => true,
            _ if self.state.is_terminal() => return Some(Written::Ended),
            Condition::Exists | Condition::Open => true,
            Condition::Idle(version) => self.version == version && self.holder.is_none(),
            Condition::Holds(claimant, _) => self.holder.as_deref() == Some(claimant),
            // See `Ledger::lapsed`.
            Condition::Lapsed(_) => return Some(Written::Conflict),
        };
        (!holds).then_some(Written::Conflict)
    }

    /// What the task would take after `write`.
    pub(super) fn bytes_after(&self, write: &Write<'_>) -> usize {
        let rows = &write.change.rows;
        let freed: usize = if write.change.is_whole {
            self.rows.values().map(weight).sum()
        } else {
            rows.keys().filter_map(|row| self.rows.get(row)).map(weight).sum()
        };
        let added: usize = rows.values().chain([&write.cancel_request]).flatten().map(weight).sum();
        self.bytes + added + write.begin.map_or(0, |_| RECEIPT_OVERHEAD) - freed
    }

    pub(super) fn apply(&mut self, write: &Write<'_>) {
        self.bytes = self.bytes_after(write);
        if write.change.is_whole {
            self.rows.clear();
        }
        for (row, json) in &write.change.rows {
            match json {
                Some(json) => self.rows.insert(*row, json.clone()),
                None => self.rows.remove(row),
            };
        }
        let (status, is_new) = (&write.task.status, self.version == 0);
        self.version += write.change.entries.len().max(1) as u64;
        (self.state, self.written) = (status.state.clone(), Instant::now());
        self.micros =
            status.timestamp.or_else(|| is_new.then(Utc::now)).map_or(self.micros, micros);
        self.context = context_label(&write.task.context_id);
        self.last_writer = write.turn_step().map(|(holder, _)| holder.to_owned());
        self.step = write.turn_step().map_or(self.step, |(_, step)| step);
        self.is_direct |= write.is_direct;
        if let Some(begin) = write.begin {
            (self.owner, self.turn_since) = (begin.owner.label(), Some(self.version));
            self.holder = Some(begin.holder.to_owned());
            self.receipts.push(begin.receipt.key.clone());
        } else if write.ends_turn() && self.holder.is_some() {
            (self.holder, self.turn_since) = (None, None);
            self.cancel_request.clone_from(&write.cancel_request);
        }
    }

    pub(super) fn decoded_push_configs(&self) -> Vec<TaskPushNotificationConfig> {
        self.push_configs.values().filter_map(|json| serde_json::from_slice(json).ok()).collect()
    }

    pub(super) fn rows(&self, detail: Detail) -> BTreeMap<Row, Json> {
        let messages = self.rows.range(Row::Message(0)..Row::Artifact(0, 0)).rev();
        let artifacts = self.rows.range(Row::Artifact(0, 0)..).take_while(|_| detail.artifacts);
        (self.rows.range(..Row::Message(0)))
            .chain(messages.take(detail.history.unwrap_or(usize::MAX)))
            .chain(artifacts)
            .map(|(row, json)| (*row, json.clone()))
            .collect()
    }
}
