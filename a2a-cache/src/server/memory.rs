//! Tasks in this process's memory, under the rules that they have in Redis.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use a2a::TaskPushNotificationConfig;
use a2a_cache_client::Assembler;
use async_trait::async_trait;
use hashlink::LinkedHashMap;

use super::ledger::{
    BATCH, Condition, DEFAULT_TTL, Entry, Ledger, MAX_PUSH_CONFIGS, Receipt, Record, Result, Tail,
    Write, Written,
};
use super::page::{Position, Query, micros};
use crate::sync::Unpoison;

/// Past this many ended tasks, the oldest are forgotten before their time.
const MAX_ENDED: usize = 10_000;

#[derive(Default)]
pub(super) struct MemoryLedger(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    /// Each with the least recently written first.
    open: LinkedHashMap<String, Row>,
    ended: LinkedHashMap<String, Row>,
    receipts: HashMap<String, Receipt>,
}

struct Row {
    record: Record,
    assembler: Assembler,
    /// Entry `n` made version `n + 1`.
    log: Vec<Entry>,
    holder: Option<String>,
    written: Instant,
    receipts: Vec<String>,
    push_configs: BTreeMap<String, TaskPushNotificationConfig>,
}

impl Tables {
    fn row(&mut self, id: &str) -> Option<&mut Row> {
        self.open.get_mut(id).or_else(|| self.ended.get_mut(id))
    }

    /// Why `write` can't go through, if it can't.
    fn obstacle(&mut self, write: &Write<'_>) -> Option<Written> {
        if write.begin.is_some_and(|begin| self.receipts.contains_key(&begin.receipt.key)) {
            return Some(Written::Conflict);
        }
        let Some(Row { record, holder, .. }) = self.row(write.id) else {
            return (!matches!(write.condition, Condition::Absent)).then_some(Written::Missing);
        };
        let holds = match write.condition {
            _ if record.task.status.state.is_terminal() => return Some(Written::Ended),
            Condition::Absent | Condition::Lapsed(_) => false,
            Condition::Exists | Condition::Open => true,
            Condition::Idle(version) => record.version == version && holder.is_none(),
            Condition::Holds(claimant, _) => holder.as_deref() == Some(claimant),
        };
        (!holds).then_some(Written::Conflict)
    }
}

impl Row {
    fn new(task: a2a::Task) -> Self {
        let record =
            Record { task, version: 0, owner: String::new(), turn_since: None, is_direct: false };
        let (assembler, log, holder, receipts, push_configs) = Default::default();
        Self { record, assembler, log, holder, written: Instant::now(), receipts, push_configs }
    }

    fn apply(&mut self, write: &Write<'_>) {
        let record = &mut self.record;
        for entry in write.entries {
            if let (Entry::Event(event), None) = (entry, write.snapshot) {
                self.assembler.apply(&mut record.task, event.clone());
            }
        }
        if let Some(task) = write.snapshot {
            record.task.clone_from(task);
            self.assembler = Assembler::default();
        }
        self.log.extend_from_slice(write.entries);
        (record.version, record.is_direct, self.written) =
            (self.log.len() as u64, write.is_direct, Instant::now());
        if let Some(begin) = write.begin {
            (record.owner, record.turn_since) = (begin.owner.to_owned(), Some(record.version));
            self.holder = Some(begin.holder.to_owned());
            self.receipts.push(begin.receipt.key.clone());
        }
        if write.ends_turn() {
            (self.holder, record.turn_since) = (None, None);
        }
    }
}

impl MemoryLedger {
    /// The tables, less what has expired.
    fn tables(&self) -> MutexGuard<'_, Tables> {
        let mut tables = self.0.lock().unpoison();
        let Tables { open, ended, receipts } = &mut *tables;
        for (rows, most) in [(open, usize::MAX), (ended, MAX_ENDED)] {
            while rows
                .front()
                .is_some_and(|(_, row)| rows.len() > most || row.written.elapsed() > DEFAULT_TTL)
            {
                for key in rows.pop_front().into_iter().flat_map(|(_, row)| row.receipts) {
                    receipts.remove(&key);
                }
            }
        }
        tables
    }
}

#[async_trait]
impl Ledger for MemoryLedger {
    async fn load(&self, id: &str) -> Result<Option<Record>> {
        Ok(self.tables().row(id).map(|row| row.record.clone()))
    }

    async fn write(&self, write: &Write<'_>) -> Result<Written> {
        let mut tables = self.tables();
        if let Some(obstacle) = tables.obstacle(write) {
            return Ok(obstacle);
        }
        let Some(mut row) =
            tables.open.remove(write.id).or_else(|| write.snapshot.cloned().map(Row::new))
        else {
            return Ok(Written::Missing);
        };
        row.apply(write);
        tables
            .receipts
            .extend(write.begin.map(|begin| (begin.receipt.key.clone(), begin.receipt.clone())));
        let (version, has_ended) = (row.record.version, write.status.state.is_terminal());
        if has_ended { &mut tables.ended } else { &mut tables.open }
            .insert(write.id.to_owned(), row);
        Ok(Written::At(version))
    }

    async fn tail(&self, id: &str, after: u64) -> Result<Option<Tail>> {
        let skipped = usize::try_from(after).unwrap_or(usize::MAX);
        let tail = |row: &mut Row| Tail {
            version: row.record.version,
            entries: row.log.iter().skip(skipped).take(BATCH).cloned().collect(),
        };
        Ok(self.tables().row(id).map(tail))
    }

    async fn receipt(&self, key: &str) -> Result<Option<Receipt>> {
        Ok(self.tables().receipts.get(key).cloned())
    }

    async fn find(&self, query: &Query<'_>, limit: usize) -> Result<(Vec<Position>, usize)> {
        let tables = self.tables();
        let records = tables.open.values().chain(tables.ended.values()).map(|row| &row.record);
        let tasks = records
            .filter(|record| query.matches(&record.owner, &record.task))
            .map(|record| &record.task);
        let positions = tasks.map(|task| Position {
            micros: task.status.timestamp.map_or(0, micros),
            id: task.id.clone(),
        });
        let mut found: Vec<_> =
            positions.filter(|position| position.micros >= query.since).collect();
        drop(tables);
        let total = found.len();
        found.retain(|position| query.cursor.as_ref().is_none_or(|cursor| position < cursor));
        found.sort_unstable_by(|a, b| b.cmp(a));
        found.truncate(limit);
        Ok((found, total))
    }

    async fn renew(&self, id: &str, holder: &str) -> Result<bool> {
        Ok(self.tables().row(id).is_some_and(|row| row.holder.as_deref() == Some(holder)))
    }

    /// Turns here die only with the process, and so with their tasks.
    async fn lapsed(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn push_configs(&self, id: &str) -> Result<Vec<TaskPushNotificationConfig>> {
        Ok(self
            .tables()
            .row(id)
            .into_iter()
            .flat_map(|row| row.push_configs.values().cloned())
            .collect())
    }

    async fn save_push_config(
        &self,
        config_id: &str,
        config: &TaskPushNotificationConfig,
    ) -> Result<bool> {
        let mut tables = self.tables();
        let configs = &mut tables
            .row(&config.task_id)
            .ok_or_else(|| a2a::A2AError::task_not_found(&config.task_id))?
            .push_configs;
        let fits = configs.len() < MAX_PUSH_CONFIGS || configs.contains_key(config_id);
        configs.extend(fits.then(|| (config_id.to_owned(), config.clone())));
        Ok(fits)
    }

    async fn delete_push_configs(&self, id: &str, config_id: Option<&str>) -> Result<()> {
        if let Some(row) = self.tables().row(id) {
            row.push_configs.retain(|kept, _| config_id.is_some_and(|deleted| deleted != kept));
        }
        Ok(())
    }
}
