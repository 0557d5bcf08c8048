//! What a manager has counted, and has yet to add to the daily totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::backend::BackendError;
use crate::backend::driver::Driver;
use crate::backend::totals::{DAYS_KEPT, Day, DayTotals, Figures, TotalsAddition};
use crate::stats::{AgentStats, AgentTable, Stats};

/// The fields of [`AgentStats`] that are summed, by their names in JSON.
const COUNTS: [&str; 10] = [
    "memory_hits",
    "shared_hits",
    "joined",
    "stale",
    "misses",
    "bypassed",
    "would_hit",
    "would_differ",
    "seconds_saved",
    "would_save_seconds",
];

/// Those that have an amount for each unit.
const AMOUNTS: [&str; 3] = ["spent", "saved", "would_save"];

pub(super) fn figures(stats: &AgentStats) -> Figures {
    let (fields, mut figures) = (json!(stats), Figures::default());
    let mut add = |name: &str, amount: &Value| figures.add(name, amount.as_f64().unwrap_or(0.0));
    for name in COUNTS {
        add(name, &fields[name]);
    }
    for name in AMOUNTS {
        for (unit, amount) in fields[name].as_object().into_iter().flatten() {
            add(&format!("{name}:{unit}"), amount);
        }
    }
    figures
}

/// What a manager has yet to add.
#[derive(Default)]
pub(super) struct UnsentTotals {
    /// `None` if no totals are kept, or the manager has been closed.
    pub source: Option<Arc<AgentTable>>,
    last_snapshot: Stats,
    days: BTreeMap<Day, DayTotals>,
    /// The backend may have taken this already, so it is sent again unchanged.
    unacknowledged: Option<Arc<TotalsAddition>>,
    last_number: u32,
    has_warned: bool,
}

impl UnsentTotals {
    pub(super) fn collect(&mut self, today: Day) {
        let Some(snapshot) = self.source.as_deref().map(AgentTable::snapshot) else { return };
        for (agent, now) in &snapshot.agents {
            let before = self.last_snapshot.agent(agent);
            if *now == before {
                continue;
            }
            let before = figures(&before);
            for (name, sum) in figures(now).0.iter().filter(|(name, sum)| **sum > before.get(name))
            {
                let unsent = self.days.entry(today).or_default().entry(agent.clone()).or_default();
                unsent.add(name, sum - before.get(name));
            }
        }
        self.last_snapshot = snapshot;
        self.days.retain(|day, _| *day >= today.first_of_last(DAYS_KEPT));
    }

    fn next_addition(&mut self, namespace: &Arc<str>, writer: &str) -> Option<Arc<TotalsAddition>> {
        if self.unacknowledged.is_none() {
            let (day, agents) = self.days.pop_first()?;
            self.last_number += 1;
            let (namespace, writer) = (namespace.clone(), writer.to_owned());
            let addition =
                TotalsAddition { namespace, writer, number: self.last_number, day, agents };
            self.unacknowledged = Some(Arc::new(addition));
        }
        self.unacknowledged.clone()
    }

    pub(super) async fn send(&mut self, driver: &dyn Driver, namespace: &Arc<str>, writer: &str) {
        while let Some(addition) = self.next_addition(namespace, writer) {
            match driver.add_totals(addition).await {
                Ok(true) => (self.unacknowledged, self.has_warned) = (None, false),
                Ok(false) => {
                    tracing::info!("this backend keeps no daily totals");
                    *self = Self::default();
                }
                Err(error) => return self.log(&error),
            }
        }
    }

    /// The breaker warns of an outage, and this of a backend that turns down the totals alone.
    fn log(&mut self, error: &BackendError) {
        if matches!(error, BackendError::Denied(_) | BackendError::Refused(_)) && !self.has_warned {
            self.has_warned = true;
            tracing::warn!(%error, "the daily totals could not be stored");
        } else {
            tracing::debug!(%error, "the daily totals could not be stored");
        }
    }
}
