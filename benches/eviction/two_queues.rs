//! A model of a policy that is blind to cost: new entries wait in one queue, those used again move
//! to a second, and the larger queue gives up its oldest.

use std::collections::{HashMap, VecDeque};

use crate::workload::BOUND;

#[derive(Default)]
pub(crate) struct TwoQueues {
    is_used: HashMap<u32, bool>,
    /// The keys and weights of the new entries, and of the proven ones.
    queues: [VecDeque<(u32, usize)>; 2],
    bytes: [usize; 2],
}

impl TwoQueues {
    /// Returns whether the call missed.
    pub(crate) fn call(&mut self, key: u32, weight: usize) -> bool {
        if let Some(is_used) = self.is_used.get_mut(&key) {
            *is_used = true;
            return false;
        }
        while self.bytes[0] + self.bytes[1] + weight > BOUND {
            let larger = usize::from(self.bytes[0] < self.bytes[1]);
            let (oldest, weight) = self.queues[larger].pop_front().unwrap();
            self.bytes[larger] -= weight;
            if self.is_used.remove(&oldest) == Some(true) {
                self.push(1, oldest, weight);
            }
        }
        self.push(0, key, weight);
        true
    }

    fn push(&mut self, queue: usize, key: u32, weight: usize) {
        self.is_used.insert(key, false);
        self.queues[queue].push_back((key, weight));
        self.bytes[queue] += weight;
    }
}
