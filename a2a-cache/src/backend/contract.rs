//! What a shared backend must do.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::error::BackendError;
use crate::policy::{CacheKey, Tags, Target, Ttl, tags};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_millis(500);
/// An operation that a user asked for may take this many times as long as a call may lose.
pub(crate) const MANAGEMENT_TIMEOUTS: u32 = 10;
/// How long our backends remember [`Claim::failures`].
pub(crate) const FAILURE_MEMORY: Duration = Duration::from_secs(2);

/// A timeout that a user asked for, within the range that can be kept.
#[cfg(any(feature = "disk", feature = "redis"))]
pub(super) fn usable_timeout(timeout: Duration) -> Duration {
    timeout.clamp(Duration::from_millis(1), Duration::from_hours(1))
}

/// A store that several processes share. It sees digests and JSON, and knows nothing of handlers.
///
/// An entry is written only by the holder of its slot's lease, and an invalidation voids the leases
/// that it names along with the entries. That keeps a run that began before an invalidation from
/// storing its result after it. A run that has lost its lease claims a new one and then reads the log,
/// so an invalidation must be in the log by the time that a claim made after it is granted.
///
/// Methods may block: the cache calls them on threads of its own, stops waiting after
/// [`timeout`](Self::timeout), and survives their panics. Each must be atomic for one slot.
#[expect(clippy::missing_errors_doc, reason = "`BackendError` says it once for all")]
pub trait Backend: Send + Sync + 'static {
    /// The entry in `slot`, exactly as stored, unless it has expired or been invalidated.
    fn get(&self, slot: &Slot) -> Result<Option<Vec<u8>>, BackendError>;

    /// Gives `holder` the slot's lease for `term`, unless someone else holds it.
    fn claim(&self, slot: &Slot, holder: &str, term: Duration) -> Result<Claim, BackendError>;

    /// Makes the lease last for `term` from now, and adds the slot's tags to it, if `holder` still
    /// has it.
    fn renew(&self, slot: &Slot, holder: &str, term: Duration) -> Result<(), BackendError>;

    /// Ends the lease as `release` says. Returns `false`, and changes nothing, unless `holder` still
    /// has it.
    fn release(
        &self,
        slot: &Slot,
        holder: &str,
        release: Release<'_>,
    ) -> Result<bool, BackendError>;

    /// Drops the entries and leases that the target names, and logs that for
    /// [`changes`](Self::changes).
    fn invalidate(&self, namespace: &str, invalidation: &Invalidation) -> Result<(), BackendError>;

    /// The invalidations since `cursor`. Without a cursor, none, and a cursor for the present. The
    /// cache asks five times a second.
    fn changes(&self, namespace: &str, cursor: Option<&str>) -> Result<Changes, BackendError>;

    /// Whether all of the store can be reached, and accepts what the other methods ask of it. The
    /// default asks for [`changes`](Self::changes).
    fn check(&self, namespace: &str) -> Result<(), BackendError> {
        self.changes(namespace, None).map(drop)
    }

    /// Removes the bytes of the namespace's invalidated entries, and returns once they are gone. The
    /// cache calls it within 20 s of an invalidation. The default does nothing, which suits a backend
    /// whose [`invalidate`](Self::invalidate) removes them.
    fn sweep(&self, _namespace: &str) -> Result<(), BackendError> {
        Ok(())
    }

    /// Writes out what is buffered. A manager calls it last when it is closed, but other managers may
    /// go on using the backend.
    fn close(&self) -> Result<(), BackendError> {
        Ok(())
    }

    /// The most time that one call may lose to this backend. The default is half a second.
    fn timeout(&self) -> Duration {
        DEFAULT_TIMEOUT
    }

    /// The file of the slot's entry, if each has one for people to read and commit. The cache then gives
    /// equal answers the same bytes, which makes a store slower, and names the file if it is unreadable.
    fn file(&self, _slot: &Slot) -> Option<PathBuf> {
        None
    }

    /// An optional short cut for [`get`](Self::get) that runs where the call does, and so saves two
    /// thread switches. It must end within the timeout by itself. `None` falls back to `get`.
    fn quick_get<'a>(&'a self, _slot: &'a Slot, _caller: Caller) -> QuickRead<'a> {
        Box::pin(std::future::ready(None))
    }
}

/// The future of [`Backend::quick_get`].
pub type QuickRead<'a> =
    Pin<Box<dyn Future<Output = Option<Result<Option<Vec<u8>>, BackendError>>> + Send + 'a>>;

/// Who is waiting for a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A sync handler's caller, whose thread may be blocked.
    Thread,
    /// An async handler's caller, on any executor, which must not be blocked.
    Task,
}

/// The place of one answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// With `key`, identifies the slot.
    pub namespace: Arc<str>,
    /// The agent and the digest.
    pub key: CacheKey,
    /// The caller's tags, sorted. A lease and its entry have the tags of its holder; those of a
    /// reader may differ.
    pub tags: Vec<String>,
}

impl Slot {
    /// The slot of `key` in `namespace`, for a caller with `tags`.
    pub fn new(namespace: impl Into<Arc<str>>, key: CacheKey, tags: impl Tags) -> Self {
        let mut sorted = Vec::new();
        tags.append_to(&mut sorted);
        tags::normalize(&mut sorted);
        Self { namespace: namespace.into(), key, tags: sorted }
    }
}

/// The state of a lease after a [`claim`](Backend::claim).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Whether the caller holds it.
    pub granted: bool,
    /// How long its holder has had it.
    pub age: Duration,
    /// How many leases in a row ended as [`Release::Failed`]. The count must outlast such a lease by
    /// a second or two, so that its waiters learn of it and don't take turns at failing.
    pub failures: u64,
}

/// How a lease ends.
#[derive(Clone, Copy, Debug)]
pub enum Release<'a> {
    /// With an entry for the slot.
    Stored {
        /// A JSON object.
        entry: &'a [u8],
        /// How long to keep it.
        keep: Ttl,
    },
    /// The run gave nothing to store.
    Failed,
    /// There was no run, or it did not finish.
    Abandoned,
}

/// One invalidation, as the log holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalidation {
    /// What it drops. When our backends read it from their log, a tag is known only by its digest.
    pub target: Target,
    /// The manager that made it.
    pub origin: String,
}

/// A stretch of a namespace's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    /// The invalidations in order, or `None` if some may be missing: the log was trimmed or lost.
    pub invalidations: Option<Vec<Invalidation>>,
    /// Where the next stretch starts.
    pub cursor: String,
}
