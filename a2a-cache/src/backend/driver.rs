//! What the shared tier asks of a backend: the operations of [`Backend`], as futures.
//!
//! Redis implements it directly, and pipelines its requests. Any other backend is put behind
//! [`Blocking`](super::blocking::Blocking).

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::blocking::Blocking;
use super::totals::Addition;
use super::{Backend, BackendError, Caller, Changes, Claim, Invalidation, Release, Slot};
use crate::policy::Ttl;

pub(crate) type Request<'a, T> = Pin<Box<dyn Future<Output = Result<T, BackendError>> + Send + 'a>>;

/// A method that is not described here is as in [`Backend`]. None may block a [`Caller::Task`], and each
/// request but a sweep times out by itself.
pub(crate) trait Driver: Send + Sync + 'static {
    fn timeout(&self) -> Duration;

    fn file(&self, _slot: &Slot) -> Option<PathBuf> {
        None
    }

    fn get<'a>(&'a self, slot: &'a Arc<Slot>, caller: Caller) -> Request<'a, Option<Vec<u8>>>;

    fn claim<'a>(&'a self, lease: &'a LeaseId, options: ClaimOptions) -> Request<'a, Claimed>;

    /// Returns `false` if the lease is known to be lost.
    fn renew<'a>(&'a self, lease: &'a LeaseId, term: Duration) -> Request<'a, bool>;

    fn release<'a>(
        &'a self,
        lease: &'a LeaseId,
        ending: &'a Ending,
        caller: Caller,
    ) -> Request<'a, bool>;

    /// A batch has one reply for each item, in order. Its slots are distinct, and of one namespace. If it
    /// fails, any of its items may have taken effect.
    fn get_many<'a>(
        &'a self,
        slots: &'a [Arc<Slot>],
        caller: Caller,
    ) -> Request<'a, Vec<Option<Vec<u8>>>>;

    fn claim_many<'a>(
        &'a self,
        leases: &'a [LeaseId],
        options: ClaimOptions,
    ) -> Request<'a, Vec<Claimed>>;

    fn renew_many<'a>(&'a self, leases: &'a [LeaseId], term: Duration) -> Request<'a, Vec<bool>>;

    fn release_many<'a>(
        &'a self,
        endings: &'a [(LeaseId, Ending)],
        caller: Caller,
    ) -> Request<'a, Vec<bool>>;

    fn progress(&self) -> &BatchProgress;

    /// Also drops the target's [`dependents`](crate::policy::Target::dependents), logged or not.
    fn invalidate<'a>(
        &'a self,
        namespace: &'a Arc<str>,
        invalidation: &'a Invalidation,
    ) -> Request<'a, ()>;

    fn changes<'a>(
        &'a self,
        namespace: &'a Arc<str>,
        cursor: Option<&'a str>,
    ) -> Request<'a, Changes>;

    /// A cursor from which [`changes`](Self::changes) has all invalidations since `since`, if there is one.
    fn cursor_at<'a>(
        &'a self,
        _namespace: &'a Arc<str>,
        _since: Instant,
        _new_log: NewLog,
    ) -> Request<'a, Option<String>> {
        Box::pin(async { Ok(None) })
    }

    fn check<'a>(&'a self, namespace: &'a Arc<str>) -> Request<'a, ()>;

    /// A quick [`check`](Self::check) of whether an outage is over.
    fn probe<'a>(&'a self, namespace: &'a Arc<str>) -> Request<'a, ()> {
        self.check(namespace)
    }

    fn sweep<'a>(&'a self, namespace: &'a Arc<str>) -> Request<'a, ()>;

    fn keeps_totals(&self) -> bool;

    /// Adds to the daily totals, unless this addition has been made already.
    fn add_totals(&self, addition: Arc<Addition>) -> Request<'_, ()>;

    fn close(&self) -> Request<'_, ()>;

    /// Whether the backend evicts by demand, and so has a use for [`add_hits`](Self::add_hits).
    fn counts_hits(&self) -> bool {
        false
    }

    /// Tells the backend of hits that memory served.
    fn add_hits(&self, _hits: Vec<(Slot, u32)>) -> Request<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Its connection, if the backend is Redis.
    #[cfg(feature = "__command")]
    fn redis(&self) -> Option<Arc<crate::redis::Link>> {
        None
    }

    /// A driver for the same store that a forked child can use, if there can be one.
    fn for_child(&self) -> Option<Arc<dyn Driver>> {
        None
    }
}

pub(crate) fn driver_for(backend: impl Backend) -> Arc<dyn Driver> {
    #[cfg(feature = "redis")]
    if let Some(redis) = (&backend as &dyn std::any::Any).downcast_ref::<super::RedisBackend>() {
        return redis.driver();
    }
    #[cfg(feature = "disk")]
    if let Some(disk) = (&backend as &dyn std::any::Any).downcast_ref::<super::DiskBackend>() {
        let disk = Arc::new(disk.clone());
        return Arc::new(Blocking::new(disk.clone(), Some(disk.clone()), Some(disk)));
    }
    Arc::new(Blocking::new(Arc::new(backend), None, None))
}

/// Counts the parts of batches that a backend has answered. A batch may take any time while this rises.
#[derive(Clone, Default)]
pub(crate) struct BatchProgress(Arc<AtomicU64>);

impl BatchProgress {
    pub(super) fn advance(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One holder's lease on one slot.
#[derive(Clone)]
pub(crate) struct LeaseId {
    pub slot: Arc<Slot>,
    pub holder: Arc<str>,
    /// From the last claim that was granted. A request may reach Redis twice, and a repeated claim must
    /// not revive a lease that an invalidation voided. So each grant has a number, which a store must give.
    pub grant: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct ClaimOptions {
    pub mode: ClaimMode,
    pub term: Duration,
    pub caller: Caller,
    /// Whether to ask where the log stands, too.
    pub wants_cursor: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClaimMode {
    /// Reads the entry, and claims the lease only if there is none.
    UnlessStored,
    /// Claims the lease, and reads the entry.
    AndRead,
    WithoutReading,
}

#[derive(Default)]
pub(crate) struct Claimed {
    pub entry: Option<Vec<u8>>,
    /// `None` if the lease was not asked for, as there is an entry, or if Redis refused just this item
    /// of a batch.
    pub claim: Option<Claim>,
    pub grant: Option<u64>,
    pub cursor: Option<String>,
}

/// A [`Release`] that owns its entry.
#[derive(Clone)]
pub(crate) enum Ending {
    Stored { entry: Arc<Vec<u8>>, keep: Ttl },
    Failed,
    Abandoned,
}

impl Ending {
    pub(super) fn as_release(&self) -> Release<'_> {
        match self {
            Self::Stored { entry, keep } => Release::Stored { entry, keep: *keep },
            Self::Failed => Release::Failed,
            Self::Abandoned => Release::Abandoned,
        }
    }
}

/// What to make of a log that was begun after the time that is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NewLog {
    /// The backend has been up all along, so there was no log before.
    IsTheFirst,
    /// The backend has been out of reach, and may have lost an earlier log.
    MayReplaceOne,
}
