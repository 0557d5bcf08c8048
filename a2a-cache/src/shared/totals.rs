//! Adds what a manager has counted to the backend's daily totals.
//!
//! The figures are the differences between snapshots of its statistics, so a call does nothing for them.
//! They wait here during an outage, and a failure to send them never opens the breaker.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::{Value, json};

use super::pending::ExitDelay;
use super::{SharedTier, housekeeper};
use crate::backend::BackendError;
use crate::backend::totals::{Addition, DAYS_KEPT, Day, DayTotals, Figures};
use crate::policy::Mode;
use crate::stats::{AgentStats, AgentTable, Stats};
use crate::util::background::spawn;
use crate::util::fork::Process;
use crate::util::sync::within;

const PAUSE: Duration = Duration::from_secs(5);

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

fn figures(stats: &AgentStats) -> Figures {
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
    source: Option<Arc<AgentTable>>,
    last_snapshot: Stats,
    days: BTreeMap<Day, DayTotals>,
    /// The backend may have taken this already, so it is sent again unchanged.
    unacknowledged: Option<Arc<Addition>>,
    last_number: u32,
    has_warned: bool,
}

impl UnsentTotals {
    fn collect(&mut self, today: Day) {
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

    fn next_addition(&mut self, shared: &SharedTier) -> Option<Arc<Addition>> {
        if self.unacknowledged.is_none() {
            let (day, agents) = self.days.pop_first()?;
            self.last_number += 1;
            let (namespace, writer) = (shared.namespace.clone(), shared.origin.clone());
            let addition = Addition { namespace, writer, number: self.last_number, day, agents };
            self.unacknowledged = Some(Arc::new(addition));
        }
        self.unacknowledged.clone()
    }

    async fn send(&mut self, shared: &SharedTier) {
        while let Some(addition) = self.next_addition(shared) {
            if let Err(error) = shared.driver.add_totals(addition).await {
                return self.log(&error);
            }
            (self.unacknowledged, self.has_warned) = (None, false);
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

impl SharedTier {
    /// Adds what `source` counts to the totals from now on, if the backend keeps any. A replay writes nothing.
    pub(crate) fn keep_totals(self: &Arc<Self>, source: &Arc<AgentTable>) {
        if !self.driver.keeps_totals() || self.mode == Mode::Replay {
            return;
        }
        self.totals.try_lock().expect("nothing uses the totals yet").source = Some(source.clone());
        FlushOnExit::register(self);
        let shared = self.clone();
        spawn(async move {
            while housekeeper::pause(&shared, PAUSE).await {
                let mut totals = shared.totals.lock().await;
                totals.collect(shared.today());
                if shared.breaker.is_closed() {
                    totals.send(&shared).await;
                }
            }
        });
    }

    fn today(&self) -> Day {
        Day::of(self.local.clock.now())
    }

    /// Sends the last totals, if the backend takes them within `limit`.
    pub(super) async fn close_totals(&self, limit: Duration) {
        let sent = within(limit, async {
            let mut totals = std::mem::take(&mut *self.totals.lock().await);
            totals.collect(self.today());
            totals.send(self).await;
        });
        if sent.await.is_none() {
            tracing::warn!("the last daily totals were not stored in time");
        }
    }

    /// Sends the totals in the background, unless the backend is away. Holds `until_sent` meanwhile.
    pub(super) fn flush_totals(self: &Arc<Self>, until_sent: impl Send + 'static) {
        if self.driver.keeps_totals() && self.breaker.is_closed() {
            let shared = self.clone();
            spawn(async move {
                let (mut totals, _until_sent) = (shared.totals.lock().await, until_sent);
                totals.collect(shared.today());
                totals.send(&shared).await;
            });
        }
    }
}

/// Flushes the totals of the managers that a thread built when that thread ends, as `main` does.
/// An installed manager is never dropped, and a short program ends before its first addition.
#[derive(Default)]
struct FlushOnExit(RefCell<Vec<(Process, Weak<SharedTier>)>>);

impl FlushOnExit {
    fn register(shared: &Arc<SharedTier>) {
        thread_local!(static BUILT_HERE: FlushOnExit = FlushOnExit::default());
        _ = BUILT_HERE.try_with(|built| {
            let mut tiers = built.0.borrow_mut();
            tiers.retain(|(_, tier)| tier.strong_count() > 0);
            tiers.push((Process::default(), Arc::downgrade(shared)));
        });
    }
}

impl Drop for FlushOnExit {
    fn drop(&mut self) {
        let delay = ExitDelay::new();
        // A forked child has a copy of its parent's figures, which the parent sends.
        let own = self.0.get_mut().iter().filter(|(process, _)| !process.has_forked());
        for shared in own.filter_map(|(_, tier)| tier.upgrade()) {
            shared.flush_totals(delay.hold());
        }
    }
}
