//! What this process has seen of a namespace's log, so that it can repeat what Redis loses.
//!
//! A restart from an old snapshot, or a failover to a replica that lagged, can bring back guards that
//! were deleted. It also loses the log's entries since, which is how it is noticed.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Bound;

use crate::policy::Target;

const MAX_REMEMBERED: usize = 10_000;

/// The id of an entry in the log. Later ones are greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LogId(u64, u64);

impl LogId {
    pub(super) fn parse(id: &str) -> Option<Self> {
        let (millis, serial) = id.split_once('-')?;
        Some(Self(millis.parse().ok()?, serial.parse().ok()?))
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

#[derive(Default)]
pub(super) struct SeenLog {
    /// The id that each visit to the log looks for.
    pub newest: Option<LogId>,
    /// How many connections had been opened when it was last found.
    pub opened: u64,
    /// `None` for an entry of which only the id was seen.
    entries: BTreeMap<LogId, Option<Target>>,
    has_forgotten: bool,
}

impl SeenLog {
    pub(super) fn note(&mut self, id: LogId, target: Option<Target>) {
        let entry = self.entries.entry(id).or_default();
        *entry = target.or(entry.take());
        if self.entries.len() > MAX_REMEMBERED {
            self.has_forgotten = self.entries.pop_first().is_some();
        }
    }

    /// The invalidations to repeat, when the log lacks our newest id. `found` is its last entry before that.
    pub(super) fn lost(
        &self,
        found: Option<LogId>,
        may_be_another_server: bool,
    ) -> HashSet<Target> {
        let after = match found {
            Some(found) if self.entries.contains_key(&found) => Bound::Excluded(found),
            // The log was evicted or flushed, and that undoes no invalidation.
            None if !may_be_another_server => return HashSet::new(),
            None if !self.has_forgotten => Bound::Unbounded,
            // Redis has gone back further than this process remembers.
            _ => return HashSet::from([Target::All]),
        };
        self.entries.range((after, Bound::Unbounded)).filter_map(|entry| entry.1.clone()).collect()
    }
}
