//! Whether a backend that did not answer in time is slow or down.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::util::clock::millis;

/// Tells a backend that is slow from one that is down. Times are in milliseconds since `start`.
pub(super) struct Liveness {
    start: Instant,
    /// The last reply of any kind.
    replied: AtomicU64,
    /// The first timeout since a call's request was last answered, or [`NEVER`].
    timed_out: AtomicU64,
}

const NEVER: u64 = u64::MAX;

impl Default for Liveness {
    fn default() -> Self {
        Self { start: Instant::now(), replied: AtomicU64::new(0), timed_out: AtomicU64::new(NEVER) }
    }
}

impl Liveness {
    fn now(&self) -> u64 {
        millis(self.start.elapsed())
    }

    pub(super) fn note_poll(&self) {
        self.replied.store(self.now(), Relaxed);
    }

    pub(super) fn note_reply(&self) {
        self.note_poll();
        self.timed_out.store(NEVER, Relaxed);
    }

    /// Whether the timeout of a request that was `sent` then shows an outage: the backend has been
    /// silent for most of `timeout`, or has answered only polls since an earlier request timed out.
    pub(super) fn note_timeout(&self, sent: Instant, timeout: Duration) -> bool {
        let (now, sent) = (self.now(), millis(sent.saturating_duration_since(self.start)));
        self.timed_out.fetch_min(now, Relaxed) <= sent || self.is_silent(timeout)
    }

    fn is_silent(&self, timeout: Duration) -> bool {
        self.now().saturating_sub(self.replied.load(Relaxed)) > millis(timeout) / 5 * 4
    }
}
