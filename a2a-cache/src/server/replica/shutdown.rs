//! Stopping a replica without losing its running tasks.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Replica;

/// How long the last writes may take after the grace, and then the last push notifications.
const LAST_WRITES: Duration = Duration::from_secs(5);
const LAST_PUSHES: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Serving,
    /// Running turns go on, and no new one begins.
    Draining,
    /// Running turns must end now.
    Stopping,
}

#[derive(Default)]
pub(super) struct Lifecycle {
    /// Each receiver is a [`TurnPermit`].
    phase: watch::Sender<Phase>,
    has_stopped: AtomicBool,
}

/// A shutdown waits until this is dropped.
pub(super) struct TurnPermit(watch::Receiver<Phase>);

impl TurnPermit {
    /// Returns when the turn must end.
    pub(super) async fn revoked(&mut self) {
        _ = self.0.wait_for(|phase| *phase == Phase::Stopping).await;
    }
}

impl Lifecycle {
    /// `None` once a shutdown has begun.
    pub(super) fn permit(&self) -> Option<TurnPermit> {
        Some(TurnPermit(self.phase.subscribe()))
            .filter(|permit| *permit.0.borrow() == Phase::Serving)
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.has_stopped.load(SeqCst)
    }

    /// Moves on to `next`, and waits up to `limit` for every turn to end.
    async fn enter(&self, next: Phase, limit: Duration) {
        self.phase.send_modify(|phase| *phase = next.max(*phase));
        _ = timeout(limit, self.phase.closed()).await;
    }
}

impl Replica {
    /// Refuses messages that would start a turn, and waits for the running turns to finish. Those that
    /// are still running after `grace` are dropped, and their tasks fail with a reason.
    ///
    /// Keep serving HTTP until this returns, so that callers get their answers. Streams that are still
    /// open then end with an error, and their callers can subscribe on another replica.
    pub async fn shutdown(&self, grace: Duration) {
        let (lifecycle, start) = (&self.0.lifecycle, Instant::now());
        lifecycle.enter(Phase::Draining, grace).await;
        lifecycle.enter(Phase::Stopping, LAST_WRITES).await;
        if let Some(webhooks) = &self.0.webhooks {
            _ = timeout(grace.saturating_sub(start.elapsed()).max(LAST_PUSHES), webhooks.idle())
                .await;
        }
        lifecycle.has_stopped.store(true, SeqCst);
    }
}
