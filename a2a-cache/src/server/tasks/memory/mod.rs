//! Tasks in this process's memory, under the rules that they have in Redis.
//!
//! | Eighths of the bound | Are for |
//! |---|---|
//! | 1 | the logs |
//! | 7 | the tasks; ended ones are dropped to stay within this, and a run that would pass it fails |
//! | 6 of those 7 | the open tasks when a new one is admitted, so that running ones have room to grow |

mod logs;
mod task;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use a2a::TaskPushNotificationConfig;
use async_trait::async_trait;
use hashlink::LinkedHashMap;

use self::logs::Logs;
use self::task::StoredTask;
use super::error::{LedgerError, Result};
use super::ledger::{
    Condition, DEFAULT_TTL, Ledger, MAX_PUSH_CONFIGS, Receipt, Record, Tail, Write, Written,
};
use super::owner::{AgentLabel, context_label};
use super::paging::{Position, Query};
use super::rows::{self, Detail, Json};
use crate::util::sync::Unpoison;

pub(in crate::server) const DEFAULT_MAX_BYTES: usize = 256 << 20;
/// Past this many ended tasks, the oldest are forgotten before their time.
const MAX_ENDED: usize = 10_000;

/// The memory that a row, a log entry or a push config takes, with its place in a table.
fn weight(json: &Json) -> usize {
    json.len() + 112
}

pub(in crate::server) struct MemoryLedger {
    tables: Mutex<Tables>,
    eighth: usize,
}

#[derive(Default)]
struct Tables {
    open: Tasks,
    ended: Tasks,
    logs: Logs,
    /// The task of each receipt's key.
    receipts: HashMap<String, String>,
    /// How many tasks each owner has in each context.
    contexts: HashMap<String, HashMap<String, usize>>,
}

#[derive(Default)]
struct Tasks {
    /// With the least recently written first.
    by_id: LinkedHashMap<String, StoredTask>,
    bytes: usize,
}

impl Tasks {
    fn insert(&mut self, id: &str, task: StoredTask) {
        self.bytes += task.bytes;
        self.by_id.insert(id.to_owned(), task);
    }

    fn remove(&mut self, id: &str) -> Option<StoredTask> {
        self.by_id.remove(id).inspect(|task| self.bytes -= task.bytes)
    }

    /// The oldest task's id, if it has expired or `must_go`.
    fn oldest(&self, must_go: bool) -> Option<String> {
        let (id, task) = self.by_id.front()?;
        (must_go || task.written.elapsed() > DEFAULT_TTL).then(|| id.clone())
    }
}

impl Tables {
    fn task(&mut self, id: &str) -> Option<&mut StoredTask> {
        self.open.by_id.get_mut(id).or_else(|| self.ended.by_id.get_mut(id))
    }

    fn remove(&mut self, id: &str) {
        let Some(task) = self.open.remove(id).or_else(|| self.ended.remove(id)) else { return };
        self.logs.remove(id);
        for key in &task.receipts {
            if self.receipts.get(key).is_some_and(|holder| holder == id) {
                self.receipts.remove(key);
            }
        }
        if let Some(owners) = self.contexts.get_mut(&task.context) {
            owners.entry(task.owner).and_modify(|tasks| *tasks -= 1);
            owners.retain(|_, tasks| *tasks > 0);
            if owners.is_empty() {
                self.contexts.remove(&task.context);
            }
        }
    }

    /// Drops what has expired, and ended tasks past `max_bytes`. The last to end stays, for its caller.
    fn evict(&mut self, max_bytes: usize) {
        let next = |Self { open, ended, .. }: &Self| {
            let is_over = open.bytes + ended.bytes > max_bytes && ended.by_id.len() > 1;
            open.oldest(false).or_else(|| ended.oldest(is_over || ended.by_id.len() > MAX_ENDED))
        };
        while let Some(id) = next(self) {
            self.remove(&id);
        }
    }

    /// Why `write` can't go through, if it can't.
    fn obstacle(&mut self, write: &Write<'_>) -> Option<Written> {
        if let Some(begin) = write.begin
            && let Some(earlier) = self.receipts.get(&begin.receipt.key)
            && begin.supersedes != Some(earlier)
        {
            return Some(Written::Conflict);
        }
        match (self.task(&write.task.id), write.condition) {
            (Some(task), _) => task.obstacle(write),
            (None, Condition::Absent) => {
                let owner = write.begin.filter(|begin| begin.checks_context)?.owner;
                let owners = self.contexts.get(&context_label(&write.task.context_id))?;
                (!owners.contains_key(&owner.label())).then_some(Written::ContextTaken)
            }
            (None, _) => Some(Written::Missing),
        }
    }

    /// Applies `change` to the task's push configs, and accounts for their memory.
    fn change_push_configs(&mut self, id: &str, change: impl FnOnce(&mut StoredTask)) {
        let tasks = if self.open.by_id.contains_key(id) { &mut self.open } else { &mut self.ended };
        let Some(task) = tasks.by_id.get_mut(id) else { return };
        // A config's id is in its JSON, and again in the table.
        let bytes = |task: &StoredTask| -> usize {
            task.push_configs.iter().map(|(id, json)| id.len() + weight(json)).sum()
        };
        let before = bytes(task);
        change(task);
        let after = bytes(task);
        task.bytes = task.bytes + after - before;
        tasks.bytes = tasks.bytes + after - before;
    }
}

impl MemoryLedger {
    pub(in crate::server) fn new(max_bytes: usize) -> Self {
        Self { tables: Mutex::default(), eighth: max_bytes / 8 }
    }

    /// The tables, less what has expired or has no room.
    fn tables(&self) -> MutexGuard<'_, Tables> {
        let mut tables = self.tables.lock().unpoison();
        tables.evict(7 * self.eighth);
        tables
    }
}

#[async_trait]
impl Ledger for MemoryLedger {
    async fn load(&self, id: &str, detail: Detail) -> Result<Option<Record>> {
        let found = self.tables().task(id).map(|task| {
            (task.rows(detail), task.version, task.owner.clone(), task.turn_since, task.is_direct)
        });
        Ok(found.and_then(|(rows, version, owner, turn_since, is_direct)| {
            let row_sizes = Some(rows.iter().map(|(row, json)| (*row, json.len())).collect());
            let task = rows::decode(&rows, detail)?;
            Some(Record { task, version, owner, turn_since, is_direct, row_sizes })
        }))
    }

    async fn write(&self, write: &Write<'_>) -> Result<Written> {
        let (id, has_ended) = (&write.task.id, write.task.status.state.is_terminal());
        let tables = &mut *self.tables();
        if let Some(obstacle) = tables.obstacle(write) {
            return Ok(obstacle);
        }
        let new = StoredTask::new(&write.task.context_id);
        let (before, after, eighths) = match tables.task(id) {
            Some(task) => (task.bytes, task.bytes_after(write), 7),
            None => (0, new.bytes_after(write), 6),
        };
        if !has_ended
            && after > before
            && tables.open.bytes + after - before > eighths * self.eighth
        {
            return Err(LedgerError::Full);
        }
        let mut task = tables.open.remove(id).or_else(|| tables.ended.remove(id)).unwrap_or(new);
        task.apply(write);
        if before == 0 {
            let owners = tables.contexts.entry(task.context.clone()).or_default();
            *owners.entry(task.owner.clone()).or_default() += 1;
        }
        tables.receipts.extend(write.begin.map(|begin| (begin.receipt.key.clone(), id.clone())));
        if write.change.entries.is_empty() {
            tables.logs.remove(id);
        } else {
            tables.logs.append(id, &write.change.entries, self.eighth);
        }
        let version = task.version;
        if has_ended { &mut tables.ended } else { &mut tables.open }.insert(id, task);
        tables.evict(7 * self.eighth);
        Ok(Written::At(version))
    }

    async fn tail(&self, id: &str, after: u64) -> Result<Option<Tail>> {
        let mut tables = self.tables();
        let Some(version) = tables.task(id).map(|task| task.version) else { return Ok(None) };
        let unread = usize::try_from(version.saturating_sub(after)).unwrap_or(usize::MAX);
        let entries = tables.logs.last(id, unread);
        drop(tables);
        Ok(Some(Tail::decode(version, &entries)))
    }

    async fn task_for(&self, receipt: &Receipt) -> Result<Option<String>> {
        Ok(self.tables().receipts.get(&receipt.key).cloned())
    }

    async fn find(&self, query: &Query<'_>, limit: usize) -> Result<(Vec<Position>, usize)> {
        let (tables, context) = (self.tables(), query.context_id.map(context_label));
        let matches = |(_, task): &(_, &StoredTask)| {
            query.owner.has_label(&task.owner)
                && context.as_ref().is_none_or(|context| *context == task.context)
                && query.state.is_none_or(|state| *state == task.state)
                && task.micros >= query.since
        };
        let tasks = tables.open.by_id.iter().chain(&tables.ended.by_id).filter(matches);
        let mut found: Vec<_> = tasks
            .map(|(id, task)| Position { micros: task.micros, id: String::clone(id) })
            .collect();
        drop(tables);
        let total = found.len();
        found.retain(|position| query.cursor.as_ref().is_none_or(|cursor| position < cursor));
        Ok((Position::newest(found, limit), total))
    }

    async fn renew(&self, id: &str, holder: &str) -> Result<bool> {
        Ok(self.tables().task(id).is_some_and(|task| task.holder.as_deref() == Some(holder)))
    }

    async fn lapsed(&self, _: &AgentLabel) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn take_cancel_request(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self
            .tables()
            .task(id)
            .and_then(|task| task.cancel_request.take())
            .map(|json| json.to_vec()))
    }

    async fn push_configs(&self, id: &str) -> Result<Vec<TaskPushNotificationConfig>> {
        let configs = self.tables().task(id).map(|task| task.push_configs.clone());
        let configs = configs.iter().flat_map(|configs| configs.values());
        Ok(configs.filter_map(|json| serde_json::from_slice(json).ok()).collect())
    }

    async fn save_push_config(
        &self,
        config_id: &str,
        config: &TaskPushNotificationConfig,
    ) -> Result<bool> {
        let (json, mut tables, mut fits) = (rows::encode(config)?, self.tables(), true);
        if tables.open.bytes + weight(&json) > 7 * self.eighth {
            return Err(LedgerError::Full);
        }
        tables.change_push_configs(&config.task_id, |StoredTask { push_configs, .. }| {
            fits = push_configs.len() < MAX_PUSH_CONFIGS || push_configs.contains_key(config_id);
            push_configs.extend(fits.then(|| (config_id.to_owned(), json)));
        });
        Ok(fits)
    }

    async fn delete_push_configs(&self, id: &str, config_id: Option<&str>) -> Result<()> {
        self.tables().change_push_configs(id, |task| {
            task.push_configs.retain(|kept, _| config_id.is_some_and(|deleted| deleted != kept));
        });
        Ok(())
    }
}
