//! Stopping a replica without losing its running tasks.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// How long the last writes may take after the grace, and then the last push notifications.
pub(super) const LAST_WRITES: Duration = Duration::from_secs(5);
pub(super) const LAST_PUSHES: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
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
    pub(super) has_stopped: AtomicBool,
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
    pub(super) async fn enter(&self, next: Phase, limit: Duration) {
        self.phase.send_modify(|phase| *phase = next.max(*phase));
        _ = timeout(limit, self.phase.closed()).await;
    }
}
