//! What a cache has done and holds, by agent.

mod counters;
mod meter;
mod report;
mod stripes;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

pub(crate) use self::counters::{AgentCounters, AgentTable, Counter};
pub(crate) use self::meter::{Meter, Series};
pub use self::report::{Report, Source};
use crate::util::table;

/// What one manager has done since it was built, by agent. It prints as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The figures of each agent that has been called. Agents past the 1,024th share one row.
    pub agents: BTreeMap<String, AgentStats>,
}

/// One agent's figures. A disabled cache counts nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AgentStats {
    /// Calls answered from this process's memory.
    pub memory_hits: u64,
    /// Calls answered from the shared backend.
    pub shared_hits: u64,
    /// Calls that waited for an identical call's run.
    pub joined: u64,
    /// Calls answered with an expired answer, as `stale_if_error` or `stale_while_revalidate` allow.
    pub stale: u64,
    /// Calls that found no answer and ran the handler.
    pub misses: u64,
    /// Calls that ran the handler without a lookup, because the caller or a `CachedExecutor` left them out.
    pub bypassed: u64,
    /// Keys and results that could not be cached, stored entries that could not be read, and calls
    /// that met a fault of the backend. A handler's own `Err` is not counted.
    pub errors: u64,
    /// Answers kept out of the shared backend, since they would not come back from it as they are.
    pub unshared: u64,
    /// Answers pushed out of memory before they expired.
    pub evictions: u64,
    /// The answers in memory now.
    pub entries: u64,
    /// An estimate of the memory that they occupy.
    pub bytes: u64,
    /// How long the handler would have run for the calls that it was spared.
    #[serde(rename = "seconds_saved", serialize_with = "seconds")]
    pub time_saved: Duration,
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}

impl Stats {
    /// The figures of one agent, all zero if it has not been called.
    #[must_use]
    pub fn agent(&self, agent_id: &str) -> AgentStats {
        self.agents.get(agent_id).copied().unwrap_or_default()
    }

    /// The sum over all agents.
    #[must_use]
    pub fn total(&self) -> AgentStats {
        self.agents.values().fold(AgentStats::default(), |sum, agent| AgentStats {
            memory_hits: sum.memory_hits + agent.memory_hits,
            shared_hits: sum.shared_hits + agent.shared_hits,
            joined: sum.joined + agent.joined,
            stale: sum.stale + agent.stale,
            misses: sum.misses + agent.misses,
            bypassed: sum.bypassed + agent.bypassed,
            errors: sum.errors + agent.errors,
            unshared: sum.unshared + agent.unshared,
            evictions: sum.evictions + agent.evictions,
            entries: sum.entries + agent.entries,
            bytes: sum.bytes + agent.bytes,
            time_saved: sum.time_saved + agent.time_saved,
        })
    }
}

type Column = (&'static str, fn(&AgentStats) -> String);

const COLUMNS: &[Column] = &[
    ("memory hits", |agent| agent.memory_hits.to_string()),
    ("shared hits", |agent| agent.shared_hits.to_string()),
    ("joined", |agent| agent.joined.to_string()),
    ("stale", |agent| agent.stale.to_string()),
    ("misses", |agent| agent.misses.to_string()),
    ("bypassed", |agent| agent.bypassed.to_string()),
    ("errors", |agent| agent.errors.to_string()),
    ("unshared", |agent| agent.unshared.to_string()),
    ("evictions", |agent| agent.evictions.to_string()),
    ("entries", |agent| agent.entries.to_string()),
    ("bytes", |agent| agent.bytes.to_string()),
    ("time saved", |agent| format!("{:.1?}", agent.time_saved)),
];

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |name: &str, cell: &dyn Fn(&Column) -> String| -> Vec<String> {
            std::iter::once(name.escape_debug().to_string())
                .chain(COLUMNS.iter().map(cell))
                .collect()
        };
        let mut rows = vec![row("agent", &|column| column.0.to_owned())];
        rows.extend(self.agents.iter().map(|(name, agent)| row(name, &|column| column.1(agent))));
        if self.agents.len() > 1 {
            rows.push(row("total", &|column| column.1(&self.total())));
        }
        f.write_str(&table::lines(&rows, 1).collect::<Vec<_>>().join("\n"))
    }
}
