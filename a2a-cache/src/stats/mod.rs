//! What a cache has done and holds, by agent.

mod amounts;
mod counters;
mod meter;
mod report;
mod stripes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use self::amounts::Amounts;
pub(crate) use self::amounts::Columns;
pub use self::amounts::format_amount;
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
    /// Runs that stored nothing because their callers or readers all left first. `detach` and `complete_if` save them.
    pub abandoned: u64,
    /// The answers in memory now.
    pub entries: u64,
    /// An estimate of the memory that they occupy.
    pub bytes: u64,
    /// How long the handler would have run for the calls that it was spared.
    #[serde(rename = "seconds_saved", serialize_with = "seconds")]
    pub time_saved: Duration,
    /// In a [dry run](crate::Mode::DryRun), the calls that would have hit or joined. They are not among the misses.
    pub would_hit: u64,
    /// Those of them whose own result differs from the answer that they would have got.
    pub would_differ: u64,
    /// How long the handler ran for the calls that would have hit.
    #[serde(rename = "would_save_seconds", serialize_with = "seconds")]
    pub would_save_time: Duration,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub(crate) spent: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub(crate) saved: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub(crate) would_save: Amounts,
}

impl AgentStats {
    /// What the agent's own runs reported with [`spent`](crate::spent), failed ones included.
    #[must_use]
    pub fn spent(&self, unit: &str) -> f64 {
        self.spent.get(unit)
    }

    /// What its hits and joined calls were spared. That includes the cached calls that their runs made.
    #[must_use]
    pub fn saved(&self, unit: &str) -> f64 {
        self.saved.get(unit)
    }

    /// In a dry run, the part of the spending that hits would have been spared.
    #[must_use]
    pub fn would_save(&self, unit: &str) -> f64 {
        self.would_save.get(unit)
    }

    /// The units in which any of those three is above zero, in order.
    pub fn units(&self) -> impl Iterator<Item = &str> {
        let all = [&self.spent, &self.saved, &self.would_save];
        all.into_iter().flat_map(Amounts::units).collect::<BTreeSet<_>>().into_iter()
    }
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
            abandoned: sum.abandoned + agent.abandoned,
            entries: sum.entries + agent.entries,
            bytes: sum.bytes + agent.bytes,
            time_saved: sum.time_saved + agent.time_saved,
            would_hit: sum.would_hit + agent.would_hit,
            would_differ: sum.would_differ + agent.would_differ,
            would_save_time: sum.would_save_time + agent.would_save_time,
            spent: sum.spent.plus(&agent.spent),
            saved: sum.saved.plus(&agent.saved),
            would_save: sum.would_save.plus(&agent.would_save),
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

const ABANDONED_COLUMN: Column = ("abandoned", |agent| agent.abandoned.to_string());

/// Shown once a call would have hit.
const DRY_RUN_COLUMNS: &[Column] = &[
    ("would hit", |agent| agent.would_hit.to_string()),
    ("would differ", |agent| agent.would_differ.to_string()),
    ("would save time", |agent| format!("{:.1?}", agent.would_save_time)),
];

type AmountColumn = (&'static str, fn(&AgentStats, &str) -> f64);

const AMOUNT_COLUMNS: [AmountColumn; 3] = [
    ("spent", AgentStats::spent),
    ("saved", AgentStats::saved),
    ("would save", AgentStats::would_save),
];

impl Stats {
    /// A table with a row for each agent and unit. It is empty if no run has reported its spending.
    fn amount_rows(&self, agents: &[(String, AgentStats)]) -> Vec<Vec<String>> {
        let has_dry_run = self.agents.values().any(|agent| !agent.would_save.is_empty());
        let columns = &AMOUNT_COLUMNS[..if has_dry_run { 3 } else { 2 }];
        let header = ["agent", "unit"].into_iter().chain(columns.iter().map(|column| column.0));
        let mut rows = vec![header.map(str::to_owned).collect()];
        for (name, agent) in agents {
            for unit in agent.units() {
                let amounts = columns.iter().map(|column| format_amount(column.1(agent, unit)));
                let labels = [name.clone(), unit.escape_debug().to_string()];
                rows.push(labels.into_iter().chain(amounts).collect());
            }
        }
        if rows.len() > 1 { rows } else { Vec::new() }
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named =
            self.agents.iter().map(|(name, agent)| (name.escape_debug().to_string(), *agent));
        let total = (self.agents.len() > 1).then(|| ("total".to_owned(), self.total()));
        let agents: Vec<_> = named.chain(total).collect();

        let dry_run = if self.total().would_hit > 0 { DRY_RUN_COLUMNS } else { &[] };
        let abandoned = (self.total().abandoned > 0).then_some(&ABANDONED_COLUMN);
        let row = |name: &str, cell: &dyn Fn(&Column) -> String| -> Vec<String> {
            std::iter::once(name.to_owned())
                .chain(COLUMNS.iter().chain(abandoned).chain(dry_run).map(cell))
                .collect()
        };
        let mut rows = vec![row("agent", &|column| column.0.to_owned())];
        rows.extend(agents.iter().map(|(name, agent)| row(name, &|column| column.1(agent))));
        let mut lines: Vec<_> = table::lines(&rows, 1).collect();
        let amounts = self.amount_rows(&agents);
        if !amounts.is_empty() {
            lines.push(String::new());
            lines.extend(table::lines(&amounts, 2));
        }
        f.write_str(&lines.join("\n"))
    }
}
