//! The time by which answers age.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A clock that a test moves forward, so that it need not sleep to see an answer expire.
///
/// It shows the system's time plus every [`advance`](Self::advance). Pass a clone to
/// [`CacheBuilder::clock`](crate::CacheBuilder::clock).
#[derive(Clone, Debug, Default)]
pub struct TestClock {
    nanos_ahead: Arc<AtomicU64>,
}

impl TestClock {
    /// A clock that shows the system's time.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves this clock and its clones forward.
    pub fn advance(&self, by: Duration) {
        let by = u64::try_from(by.as_nanos()).unwrap_or(u64::MAX);
        self.nanos_ahead.update(Relaxed, Relaxed, |ahead| ahead.saturating_add(by));
    }
}

/// Wall time. Unlike `Instant`, it counts while the machine sleeps and means the same elsewhere.
#[derive(Debug, Default)]
pub(crate) struct Clock(pub Option<TestClock>);

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> SystemTime {
        match &self.0 {
            None => SystemTime::now(),
            Some(test) => SystemTime::now() + Duration::from_nanos(test.nanos_ahead.load(Relaxed)),
        }
    }

    /// A time in [`unix_millis`] that has not come yet, for hits, of which [`now`](Self::now) would be
    /// a sixth. Linux's coarse clock lags by a tick or so, which is 10 ms at most; this allows a second.
    #[inline]
    pub(crate) fn soon(&self) -> u64 {
        #[cfg(target_os = "linux")]
        if self.0.is_none() {
            let coarse = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
            return coarse.tv_sec.cast_unsigned().saturating_add(2).saturating_mul(1000);
        }
        self.next_milli()
    }

    /// The first time in [`unix_millis`] that has not come yet.
    pub(crate) fn next_milli(&self) -> u64 {
        unix_millis(self.now()).saturating_add(1)
    }
}

/// Milliseconds since 1970.
#[must_use]
pub fn unix_millis(time: SystemTime) -> u64 {
    millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

#[must_use]
pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
