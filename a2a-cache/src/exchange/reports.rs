//! The spending that an agent reports in its metadata.

use std::collections::BTreeMap;

use a2a::StreamResponse;

use super::marker::Marker;
use super::usage::UsageMeter;
use crate::call::CachedRun;

/// Passes on to a run what its events report.
pub struct Reports {
    pub run: CachedRun,
    usage: UsageMeter,
    /// A task's metadata comes again in each snapshot, so only a rise in these is new spending.
    spent: BTreeMap<String, f64>,
    /// All that the run has spent, by unit.
    pub totals: BTreeMap<String, f64>,
}

impl Reports {
    pub fn new(run: CachedRun) -> Self {
        let (usage, spent, totals) = Default::default();
        Self { run, usage, spent, totals }
    }

    /// Whether the run has not ended, and may be stored.
    pub fn is_under_way(&self) -> bool {
        self.run.is_under_way()
    }

    /// Keeps the answer out of the cache if `tag` is invalidated during the run, and not if it is later.
    pub fn watch(&self, tag: String) {
        self.run.watch(tag);
    }

    fn add(&mut self, unit: &str, amount: f64) {
        self.run.spent(unit, amount);
        *self.totals.entry(unit.to_owned()).or_default() += amount;
    }

    pub fn note(&mut self, event: &StreamResponse) {
        let tokens = self.usage.read(event);
        if tokens > 0.0 {
            self.add("tokens", tokens);
        }
        for Marker { spent, .. } in Marker::all_in(event).flatten() {
            for (unit, total) in spent {
                let counted = self.spent.get(&unit).copied().unwrap_or(0.0);
                if total > counted {
                    self.add(&unit, total - counted);
                    self.spent.insert(unit, total);
                }
            }
        }
    }
}
