//! The records of the sends that this process has seen. They are apart from answers, so no answer evicts one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hashlink::LinkedHashMap;

use super::record::{Record, State};

/// Past this many, the oldest go before their window ends. They take about 80 MiB.
pub(super) const MAX_RECORDS: usize = 250_000;

pub(super) struct Memory {
    window: Duration,
    /// The tries that this process is running, and whether each is known to be the first of its send.
    pub running: HashMap<Arc<str>, (Record, bool)>,
    /// With the time at which each ended, oldest first.
    ended: LinkedHashMap<Arc<str>, (Record, Instant)>,
    /// The ends that Redis has yet to acknowledge, oldest first.
    pub unsent: LinkedHashMap<Arc<str>, Record>,
}

impl Memory {
    pub(super) fn new(window: Duration) -> Self {
        let (running, ended, unsent) = Default::default();
        Self { window, running, ended, unsent }
    }

    pub(super) fn ended(&mut self, key: &str) -> Option<&Record> {
        while self.ended.front().is_some_and(|(_, (_, at))| at.elapsed() > self.window) {
            self.ended.pop_front();
        }
        self.ended.get(key).map(|(record, _)| record)
    }

    /// Returns whether an older record had to go to make room.
    pub(super) fn add_ended(&mut self, key: Arc<str>, record: Record) -> bool {
        if record.state != State::NotRun {
            self.ended.insert(key, (record, Instant::now()));
        }
        self.ended.len() > MAX_RECORDS && self.ended.pop_front().is_some()
    }

    pub(super) fn add_unsent(&mut self, key: Arc<str>, record: Record) {
        self.unsent.insert(key, record);
        if self.unsent.len() > MAX_RECORDS {
            self.unsent.pop_front();
        }
    }
}
