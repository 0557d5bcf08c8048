//! Whether calls use the backend. A fault opens the breaker, and only the housekeeper closes it.

use std::mem::{Discriminant, discriminant};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use event_listener::Event;

use crate::backend::BackendError;
use crate::util::sync::Unpoison;

/// A backend that comes and goes is warned of no more often than this.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Breaker {
    closed: AtomicBool,
    /// Whether the first contact with the backend has ended, one way or the other.
    settled: AtomicBool,
    /// Whether the manager has been closed or dropped. The breaker then stays open.
    stopped: AtomicBool,
    changed: Event,
    outage: Mutex<Outage>,
}

#[derive(Default)]
struct Outage {
    warned: Option<(Instant, Discriminant<BackendError>)>,
    announced: bool,
}

impl Breaker {
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst) && !self.is_stopped()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.settled.load(SeqCst)
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    pub(super) async fn settled(&self) {
        self.until(Self::is_settled).await;
    }

    /// Waits out an outage. Returns `false` if the tier stops first.
    pub(super) async fn closed(&self) -> bool {
        self.until(|breaker| breaker.is_closed() || breaker.is_stopped()).await;
        !self.is_stopped()
    }

    pub(super) async fn stopped(&self) {
        self.until(Self::is_stopped).await;
    }

    async fn until(&self, holds: fn(&Self) -> bool) {
        while !holds(self) {
            let changed = self.changed.listen();
            if !holds(self) {
                changed.await;
            }
        }
    }

    fn settle(&self) {
        self.settled.store(true, SeqCst);
        self.changed.notify(usize::MAX);
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.settle();
    }

    pub(super) fn open_unless_settled(&self, error: &BackendError) {
        if !self.is_settled() {
            self.open(error);
        }
    }

    /// Opens it for a fault that has been warned of already.
    pub(super) fn open_quietly(&self) {
        self.closed.store(false, SeqCst);
    }

    pub(super) fn open(&self, error: &BackendError) {
        self.open_quietly();
        if !self.is_settled() {
            self.settle();
        }
        let (mut outage, kind) = (self.outage.lock().unpoison(), discriminant(error));
        let is_news =
            |(at, last): (Instant, _)| last != kind || (!outage.announced && at.elapsed() > QUIET);
        if outage.warned.is_none_or(is_news) && !self.is_stopped() {
            (outage.warned, outage.announced) = (Some((Instant::now(), kind)), true);
            drop(outage);
            tracing::warn!(%error, "caching in this process alone until the backend is back");
        }
    }

    pub(super) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.settle();
        if std::mem::take(&mut self.outage.lock().unpoison().announced) {
            tracing::info!("the backend is back");
        }
    }
}
