//! The tags and the spending that an agent reports in its metadata.

use std::collections::BTreeMap;

use a2a::StreamResponse;

use crate::call::CachedRun;
use crate::protocol::marker::Marker;
use crate::protocol::usage::UsageMeter;

/// Passes on to a run what its events report.
pub(super) struct Reports {
    pub run: CachedRun,
    usage: UsageMeter,
    /// A task's metadata comes again in each snapshot, so only a rise in these is new spending.
    spent: BTreeMap<String, f64>,
    tags: Vec<String>,
}

impl Reports {
    pub(super) fn new(run: CachedRun) -> Self {
        let (usage, spent, tags) = Default::default();
        Self { run, usage, spent, tags }
    }

    pub(super) fn note(&mut self, event: &StreamResponse) {
        let tokens = self.usage.read(event);
        if tokens > 0.0 {
            self.run.spent("tokens", tokens);
        }
        for Marker { mut tags, spent, .. } in Marker::all_in(event).flatten() {
            tags.retain(|tag| !self.tags.contains(tag));
            self.run.tags(&tags);
            self.tags.extend(tags);
            for (unit, total) in spent {
                let counted = self.spent.get(&unit).copied().unwrap_or(0.0);
                if total > counted {
                    self.run.spent(&unit, total - counted);
                    self.spent.insert(unit, total);
                }
            }
        }
    }
}
