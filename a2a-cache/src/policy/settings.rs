//! What a manager and a handler were told.

use std::time::Duration;

use super::{Mode, Ttl};

/// A manager's settings. `CacheBuilder` describes them.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub namespace: String,
    pub ttl: Ttl,
    pub jitter: f64,
    pub limits: Limits,
    pub max_wait: Duration,
    pub lease_term: Duration,
    pub disabled: bool,
    pub mode: Mode,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: "default".to_owned(),
            ttl: Ttl::After(Duration::from_hours(1)),
            jitter: 0.0,
            limits: Limits { bytes: 16 << 20, depth: 128 },
            max_wait: Duration::from_mins(2),
            lease_term: Duration::from_secs(8),
            disabled: false,
            mode: Mode::Normal,
        }
    }
}

/// The bounds on a key, and on a value.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub bytes: usize,
    pub depth: usize,
}

impl Limits {
    /// The bound on what `Hash` and `Debug` show of a value, which takes more room than its encoding.
    pub(crate) fn printed_bytes(self) -> usize {
        self.bytes.saturating_mul(8)
    }
}

/// How long a handler's answers may be served.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpiryPolicy {
    /// `None` for the manager's.
    pub ttl: Option<Ttl>,
    /// How long past its TTL an answer may stand in for an error.
    pub stale_if_error: Duration,
    /// How long past its TTL an answer is served while another caller recomputes it.
    pub stale_while_revalidate: Duration,
    /// How long before the end of its TTL an answer is renewed, if it is asked for.
    pub refresh_ahead: Option<Duration>,
    /// How long a call waits for a run while it has a stale answer.
    pub soft_timeout: Option<Duration>,
}

impl ExpiryPolicy {
    /// How long past its TTL an answer is kept.
    pub(crate) fn grace(&self) -> Duration {
        self.stale_if_error.max(self.stale_while_revalidate)
    }
}
