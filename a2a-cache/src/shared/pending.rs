//! The writes that are under way or wait for an outage to end, which closing and exiting wait for.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use async_lock::Semaphore;

/// The bounds on the results that are stored in the background. Later ones stay in their process.
const MAX_BACKLOG_ENTRIES: usize = 10_000;
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// How many of them are sent at a time, so that calls and polls don't queue behind them all.
const LATE_STORES_AT_ONCE: usize = 200;
const LONGEST_EXIT_WAIT: Duration = Duration::from_millis(250);

pub(super) struct PendingWrites {
    writes: Arc<AtomicUsize>,
    backlog_entries: Arc<AtomicUsize>,
    backlog_bytes: Arc<AtomicUsize>,
    pub late_stores: Semaphore,
}

impl Default for PendingWrites {
    fn default() -> Self {
        let (writes, backlog_entries, backlog_bytes) = Default::default();
        let late_stores = Semaphore::new(LATE_STORES_AT_ONCE);
        Self { writes, backlog_entries, backlog_bytes, late_stores }
    }
}

/// An amount that is in a total until this is dropped.
pub(super) struct Share(Arc<AtomicUsize>, usize);

/// A result's place in the backlog.
pub(super) type Place = [Share; 2];

impl Share {
    fn within(total: &Arc<AtomicUsize>, amount: usize, bound: usize) -> Option<Self> {
        let (before, share) = (total.fetch_add(amount, SeqCst), Self(total.clone(), amount));
        (before == 0 || before + amount <= bound).then_some(share)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, SeqCst);
    }
}

impl PendingWrites {
    pub(super) fn is_empty(&self) -> bool {
        self.writes.load(SeqCst) == 0
    }

    pub(super) fn begin(&self) -> Share {
        self.writes.fetch_add(1, SeqCst);
        Share(self.writes.clone(), 1)
    }

    /// A place in the backlog, if it has room for a result of this many bytes.
    pub(super) fn reserve(&self, bytes: usize) -> Option<Place> {
        Some([
            Share::within(&self.backlog_entries, 1, MAX_BACKLOG_ENTRIES)?,
            Share::within(&self.backlog_bytes, bytes, MAX_BACKLOG_BYTES)?,
        ])
    }
}

/// Lets a thread that ends, `main` above all, wait a moment for the writes that it started.
/// Otherwise a program that exits on a handler's error would keep its next run waiting for the lease.
pub(super) struct ExitDelay {
    ours: Option<mpsc::Sender<()>>,
    all_done: mpsc::Receiver<()>,
}

impl ExitDelay {
    pub(super) fn new() -> Self {
        let (ours, all_done) = mpsc::channel();
        Self { ours: Some(ours), all_done }
    }

    /// Dropping this delay waits until the result has been dropped.
    pub(super) fn hold(&self) -> Option<mpsc::Sender<()>> {
        self.ours.clone()
    }

    /// The write counts as done when the result is dropped.
    pub(super) fn begin() -> Option<mpsc::Sender<()>> {
        thread_local! {
            static DELAY: ExitDelay = ExitDelay::new();
        }
        DELAY.try_with(Self::hold).ok().flatten()
    }
}

impl Drop for ExitDelay {
    fn drop(&mut self) {
        self.ours = None;
        // A blocking receive needs the thread's other locals, which may be gone by now.
        let start = Instant::now();
        while self.all_done.try_recv() == Err(mpsc::TryRecvError::Empty)
            && start.elapsed() < LONGEST_EXIT_WAIT
        {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
