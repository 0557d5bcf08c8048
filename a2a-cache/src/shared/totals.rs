//! Adds what a manager has counted to the backend's daily totals.
//!
//! The figures are the differences between snapshots of its statistics, so a call does nothing for them.
//! They wait here during an outage, and a failure to send them never opens the breaker.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::pending::ExitDelay;
use super::unsent_totals::UnsentTotals;
use super::{SharedTier, housekeeper};
use crate::backend::totals::Day;
use crate::stats::AgentTable;
use crate::util::background::spawn;
use crate::util::fork::Process;
use crate::util::sync::within;

const PAUSE: Duration = Duration::from_secs(5);

impl SharedTier {
    /// Adds what `source` counts to the totals from now on, if the backend keeps any. A replay writes nothing.
    pub(crate) fn keep_totals(self: &Arc<Self>, source: &Arc<AgentTable>) {
        if self.mode.only_reads() {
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
                    shared.send_totals(&mut totals).await;
                }
            }
        });
    }

    async fn send_totals(&self, totals: &mut UnsentTotals) {
        totals.send(&*self.driver, &self.namespace, &self.origin).await;
    }

    fn today(&self) -> Day {
        Day::of(self.local.clock.now())
    }

    /// Sends the last totals, if the backend takes them within `limit`.
    pub(super) async fn close_totals(&self, limit: Duration) {
        let sent = within(limit, async {
            let mut totals = std::mem::take(&mut *self.totals.lock().await);
            totals.collect(self.today());
            self.send_totals(&mut totals).await;
        });
        if sent.await.is_none() {
            tracing::warn!("the last daily totals were not stored in time");
        }
    }

    /// Sends the totals in the background, unless the backend is away. Holds `until_sent` meanwhile.
    pub(super) fn flush_totals(self: &Arc<Self>, until_sent: impl Send + 'static) {
        if self.breaker.is_closed() {
            let shared = self.clone();
            spawn(async move {
                let (mut totals, _until_sent) = (shared.totals.lock().await, until_sent);
                totals.collect(shared.today());
                shared.send_totals(&mut totals).await;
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
