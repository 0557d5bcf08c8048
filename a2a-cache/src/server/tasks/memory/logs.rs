//! The logs of tasks in memory. A subscriber whose next entry is gone gets the whole task instead.

use std::collections::VecDeque;

use hashlink::LinkedHashMap;

use crate::server::tasks::ledger::BATCH;
use crate::server::tasks::rows::Json;

/// What a log takes in the table, apart from its entries.
const LOG_OVERHEAD: usize = 256;

#[derive(Default)]
pub(super) struct Logs {
    /// Each task's latest entries, with the least recently written log first.
    by_task: LinkedHashMap<String, VecDeque<Json>>,
    bytes: usize,
}

impl Logs {
    /// Appends `entries`, and then drops the oldest of all until at most `max_bytes` are held.
    pub(super) fn append(&mut self, id: &str, entries: &[Json], max_bytes: usize) {
        let mut log = self.by_task.remove(id).unwrap_or_else(|| {
            self.bytes += LOG_OVERHEAD;
            VecDeque::new()
        });
        log.extend(entries.iter().cloned());
        self.by_task.insert(id.to_owned(), log);
        self.bytes += entries.iter().map(weight).sum::<usize>();
        while self.bytes > max_bytes
            && let Some(oldest) = self.by_task.values_mut().next()
        {
            if let Some(entry) = oldest.pop_front() {
                self.bytes -= weight(&entry);
            } else {
                self.by_task.pop_front();
                self.bytes -= LOG_OVERHEAD;
            }
        }
    }

    /// The first batch of a task's last `count` entries, or none if some of those are gone.
    pub(super) fn last(&self, id: &str, count: usize) -> Vec<Json> {
        let log = self.by_task.get(id).filter(|log| log.len() >= count);
        log.into_iter()
            .flat_map(|log| log.range(log.len() - count..).take(BATCH))
            .cloned()
            .collect()
    }

    pub(super) fn remove(&mut self, id: &str) {
        if let Some(log) = self.by_task.remove(id) {
            self.bytes -= LOG_OVERHEAD + log.iter().map(weight).sum::<usize>();
        }
    }
}

/// The memory that a row, a log entry or a push config takes, with its place in a table.
pub(super) fn weight(json: &Json) -> usize {
    json.len() + 112
}
