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

use self::logs::{Logs, weight};
use self::task::StoredTask;
use super::error::{LedgerError, Result};
use super::ledger::{
    BATCH, Condition, DEFAULT_TTL, DeletedBatch, Ledger, MAX_PUSH_CONFIGS, Receipt, Tail, Write,
    Written,
};
use super::owner::{AgentLabel, Owner, context_label};
use super::paging::{Position, Query};
use super::rows::{self, Detail, Record};
use crate::util::sync::Unpoison;

pub(in crate::server) const DEFAULT_MAX_BYTES: usize = 256 << 20;
/// Past this many ended tasks, the oldest are forgotten before their time.
const MAX_ENDED: usize = 10_000;

pub(in crate::server) struct MemoryLedger {
    tables: Mutex<Tables>,
    eighth: usize,
}

#[derive(Default)]
struct Tables {
    open: Tasks,
    ended: Tasks,
    /// Those that have push configs, but no first write yet.
    unwritten: Tasks,
    logs: Logs,
    /// The task of each receipt's key.
    receipts: HashMap<String, String>,
    contexts: Contexts,
}

/// How many tasks each owner has in each context.
#[derive(Default)]
struct Contexts(HashMap<String, HashMap<String, usize>>);

impl Contexts {
    fn add(&mut self, task: &StoredTask) {
        let owners = self.0.entry(task.context.clone()).or_default();
        *owners.entry(task.owner.clone()).or_default() += 1;
    }

    fn remove(&mut self, task: &StoredTask) {
        let Some(owners) = self.0.get_mut(&task.context) else { return };
        match owners.get_mut(&task.owner) {
            Some(tasks @ 2..) => *tasks -= 1,
            _ => _ = owners.remove(&task.owner),
        }
        if owners.is_empty() {
            self.0.remove(&task.context);
        }
    }

    fn is_closed_to(&self, owner: &Owner, context_id: &str) -> bool {
        self.0.get(&context_label(context_id)).is_some_and(|owners| {
            !owners.keys().any(|label| owner.has_label(label))
                && owners.keys().any(|label| owner.is_kept_out_by(label))
        })
    }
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

    /// Takes a task out of the tables that depend on its state, owner or context.
    fn take(&mut self, id: &str) -> Option<StoredTask> {
        let task = self.open.remove(id).or_else(|| self.ended.remove(id));
        task.inspect(|task| self.contexts.remove(task)).or_else(|| self.unwritten.remove(id))
    }

    /// The table that has the task's push configs, or would get them.
    fn table_of(&mut self, id: &str) -> &mut Tasks {
        let mut written = [&mut self.open, &mut self.ended].into_iter();
        written.find(|tasks| tasks.by_id.contains_key(id)).unwrap_or(&mut self.unwritten)
    }

    fn remove(&mut self, id: &str) {
        let Some(task) = self.take(id) else { return };
        self.logs.remove(id);
        for key in &task.receipts {
            if self.receipts.get(key).is_some_and(|holder| holder == id) {
                self.receipts.remove(key);
            }
        }
    }

    /// Drops what has expired, and ended tasks past `max_bytes`. The task that ended last is always kept,
    /// since its caller has yet to read it.
    fn evict(&mut self, max_bytes: usize) {
        let next = |Self { open, ended, unwritten, .. }: &Self| {
            let is_over = open.bytes + ended.bytes + unwritten.bytes > max_bytes;
            let may_keep = if is_over { 1 } else { MAX_ENDED };
            (open.oldest(false).or_else(|| unwritten.oldest(is_over)))
                .or_else(|| ended.oldest(ended.by_id.len() > may_keep))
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
                let is_closed = self.contexts.is_closed_to(owner, &write.task.context_id);
                is_closed.then_some(Written::ContextTaken)
            }
            (None, _) => Some(Written::Missing),
        }
    }

    /// Applies `change` to the task's push configs, and accounts for their memory.
    fn change_push_configs(&mut self, id: &str, change: impl FnOnce(&mut StoredTask)) {
        let tasks = self.table_of(id);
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
        if let Some(task) = tables.task(id).filter(|task| task.has_applied(write)) {
            return Ok(Written::At(task.version));
        }
        if let Some(obstacle) = tables.obstacle(write) {
            return Ok(obstacle);
        }
        let new = StoredTask::new();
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
        let mut task = tables.take(id).unwrap_or(new);
        task.apply(write);
        tables.contexts.add(&task);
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

    async fn delete_batch(&self, label: &str) -> Result<DeletedBatch> {
        let mut tables = self.tables();
        let tasks = tables.open.by_id.iter().chain(&tables.ended.by_id);
        let owned = tasks.filter(|(_, task)| task.owner == label);
        let ids: Vec<_> = owned.take(BATCH).map(|(id, _)| id.clone()).collect();
        for id in &ids {
            tables.remove(id);
        }
        Ok(DeletedBatch { listed: ids.len(), deleted: ids.len() })
    }

    async fn renew(&self, id: &str, holder: &str) -> Result<bool> {
        Ok(self.tables().task(id).is_some_and(|task| task.holder.as_deref() == Some(holder)))
    }

    async fn lapsed(&self, _: &AgentLabel) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn forget_turn(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn take_cancel_request(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self
            .tables()
            .task(id)
            .and_then(|task| task.cancel_request.take())
            .map(|json| json.to_vec()))
    }

    async fn push_configs(&self, id: &str) -> Result<Vec<TaskPushNotificationConfig>> {
        let mut tables = self.tables();
        let task = tables.table_of(id).by_id.get(id);
        Ok(task.map(StoredTask::decoded_push_configs).unwrap_or_default())
    }

    async fn begin_push(
        &self,
        id: &str,
        version: u64,
    ) -> Result<(u64, Vec<TaskPushNotificationConfig>)> {
        let mut tables = self.tables();
        let Some(task) = tables.table_of(id).by_id.get_mut(id) else {
            return Ok((version, Vec::new()));
        };
        let latest = version.max(task.pushed);
        if !task.push_configs.is_empty() {
            task.pushed = latest;
        }
        Ok((latest, task.decoded_push_configs()))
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
        let tasks = tables.table_of(&config.task_id);
        if !tasks.by_id.contains_key(&config.task_id) {
            tasks.insert(&config.task_id, StoredTask::new());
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
