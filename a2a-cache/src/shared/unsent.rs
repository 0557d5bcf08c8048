//! The invalidations that the backend has not acknowledged.

use std::collections::{HashMap, HashSet};

use crate::policy::Target;

/// The invalidations that the backend has not acknowledged. Those that are being sent have a number.
#[derive(Default)]
pub(super) struct Unsent {
    pub on_their_way: HashMap<u64, Target>,
    pub overdue: HashSet<u64>,
    pub backlog: HashSet<Target>,
    pub numbered: u64,
    /// Whether the backend is back and is being sent the backlog, which is then not to grow.
    pub is_catching_up: bool,
}

impl Unsent {
    /// Those that have yet to revoke tokens in this process.
    pub(super) fn on_their_way(&self) -> Vec<Target> {
        self.on_their_way.values().cloned().collect()
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }
}
