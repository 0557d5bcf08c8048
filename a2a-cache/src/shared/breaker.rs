//! Whether calls use the backend. A fault opens the breaker, and only the housekeeper closes it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::backend::{BackendError, Slot};
use crate::policy::Target;
use crate::util::sync::Unpoison;

/// Past this many items in the backlog, leases are left to expire and invalidations merge into one of everything.
const MAX_BACKLOG: usize = 10_000;
/// A backend that comes and goes is warned of no more often than this.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Breaker {
    closed: AtomicBool,
    /// Whether the first contact with the backend has ended, one way or the other.
    settled: AtomicBool,
    outage: Mutex<Outage>,
}

#[derive(Default)]
struct Outage {
    backlog: Backlog,
    warned: Option<(Instant, std::mem::Discriminant<BackendError>)>,
    announced: bool,
}

/// What the backend missed, and must be told before calls use it again.
#[derive(Default)]
pub(super) struct Backlog {
    pub invalidations: HashSet<Target>,
    pub leases: Vec<(Arc<Slot>, String)>,
}

impl Breaker {
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.settled.load(SeqCst)
    }

    pub(super) fn open(&self, error: &BackendError) {
        let mut outage = self.outage.lock().unpoison();
        self.closed.store(false, SeqCst);
        self.settled.store(true, SeqCst);
        let kind = std::mem::discriminant(error);
        let is_news =
            |(at, last): (Instant, _)| last != kind || (!outage.announced && at.elapsed() > QUIET);
        if outage.warned.is_none_or(is_news) {
            (outage.warned, outage.announced) = (Some((Instant::now(), kind)), true);
            drop(outage);
            tracing::warn!(%error, "caching in this process alone until the backend is back");
        }
    }

    /// Adds to the backlog. The breaker is open until that is sent.
    pub(super) fn defer(&self, add: impl FnOnce(&mut Backlog)) {
        let mut outage = self.outage.lock().unpoison();
        self.closed.store(false, SeqCst);
        add(&mut outage.backlog);
        outage.backlog.leases.truncate(MAX_BACKLOG);
        if outage.backlog.invalidations.len() > MAX_BACKLOG {
            outage.backlog.invalidations = HashSet::from([Target::All]);
        }
    }

    /// Closes the breaker, or else hands over the backlog that keeps it open.
    pub(super) fn close(&self) -> Result<(), Backlog> {
        let mut outage = self.outage.lock().unpoison();
        if !outage.backlog.invalidations.is_empty() || !outage.backlog.leases.is_empty() {
            return Err(std::mem::take(&mut outage.backlog));
        }
        self.closed.store(true, SeqCst);
        self.settled.store(true, SeqCst);
        if std::mem::take(&mut outage.announced) {
            drop(outage);
            tracing::info!("the backend is back");
        }
        Ok(())
    }
}
