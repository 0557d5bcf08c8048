//! The shared tier: a [`Backend`], behind a time budget and a circuit breaker.

mod breaker;
mod housekeeper;
mod lease;
pub(crate) mod record;
mod verify;
mod workers;

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use self::breaker::Breaker;
pub(crate) use self::lease::Lease;
pub(crate) use self::verify::{Dependency, Provenance};
use self::workers::Workers;
use crate::backend::{Backend, BackendError, Caller, Invalidation, Slot};
use crate::memory::LocalTier;
use crate::policy::Target;
use crate::stats::{Meter, Series};
use crate::util::ids::unique_id;
use crate::util::sync::{Unpoison, sleep, within};

/// How long memory is trusted after the last news of invalidations.
const TRUST_WITHOUT_NEWS: Duration = Duration::from_secs(30);
/// An operation that a user asked for may take this many times as long as a call may lose.
const MANAGEMENT_TIMEOUTS: u32 = 10;

fn panicked() -> BackendError {
    BackendError::Unavailable("it panicked".to_owned())
}

pub(crate) struct SharedTier {
    backend: Arc<dyn Backend>,
    local: Arc<LocalTier>,
    pub namespace: Arc<str>,
    /// Marks this manager's invalidations, which it need not hear of again.
    origin: String,
    timeout: Duration,
    workers: Workers,
    breaker: Breaker,
    /// When the housekeeper last asked for changes and got them, in milliseconds since 1970.
    last_poll: AtomicU64,
    /// How far the housekeeper has read the log, and revoked the tokens that it names.
    cursor: Mutex<Option<String>>,
    /// This manager's invalidations that are on their way to the backend, and have yet to reach memory.
    invalidating: Mutex<Vec<Target>>,
    /// The leases to renew, by holder, and when each last was.
    leases: Mutex<HashMap<String, (Arc<Slot>, Instant)>>,
    /// The calls that are waiting for another process's run.
    pub pollers: AtomicU32,
    latency: Meter,
    outage: Meter,
}

/// An outcome, and how long it took from the request.
type Timed<T> = (Result<T, BackendError>, Duration);

/// The time that a call may still lose to the backend.
#[derive(Clone, Copy, Default)]
pub(crate) struct Budget(Duration);

impl SharedTier {
    /// Starts the tier and its background thread, which ends when the tier is dropped.
    pub(crate) fn start(
        backend: Arc<dyn Backend>,
        namespace: &str,
        local: Arc<LocalTier>,
    ) -> io::Result<Arc<Self>> {
        let tier = Arc::new(Self::new(backend, namespace, local));
        housekeeper::start(Arc::downgrade(&tier))?;
        Ok(tier)
    }

    fn new(backend: Arc<dyn Backend>, namespace: &str, local: Arc<LocalTier>) -> Self {
        Self {
            local,
            timeout: backend.timeout(),
            backend,
            namespace: namespace.into(),
            origin: unique_id(),
            workers: Workers::new(),
            breaker: Breaker::default(),
            last_poll: AtomicU64::new(0),
            cursor: Mutex::default(),
            invalidating: Mutex::default(),
            leases: Mutex::default(),
            pollers: AtomicU32::new(0),
            latency: Meter::new(Series::BACKEND, &[("namespace", namespace)]),
            outage: Meter::new(Series::BREAKER, &[("namespace", namespace)]),
        }
    }

    pub(crate) fn budget(&self) -> Budget {
        Budget(self.timeout)
    }

    fn management_budget(&self) -> Budget {
        Budget(self.timeout.saturating_mul(MANAGEMENT_TIMEOUTS))
    }

    /// Whether an entry that came into memory at `received` may be served at `time`, for all that we
    /// have heard. Both are in milliseconds since 1970.
    #[inline]
    pub(crate) fn trusts(&self, received: u64, time: u64) -> bool {
        Duration::from_millis(time.saturating_sub(received.max(self.last_poll.load(SeqCst))))
            < TRUST_WITHOUT_NEWS
    }

    /// Whether to use the backend. Just after the start, this waits for the housekeeper's first contact,
    /// since an answer read before it could miss an invalidation.
    pub(crate) async fn is_usable(&self, budget: &mut Budget) -> bool {
        if !self.breaker.is_settled() {
            let settled = async {
                while !self.breaker.is_settled() {
                    sleep(Duration::from_millis(1)).await;
                }
                (Ok(()), Duration::ZERO)
            };
            if let Err(error) = self.spend(budget, settled).await {
                self.breaker.open(&error);
            }
        }
        self.breaker.is_closed()
    }

    /// Runs `operation` here and now. A fault opens the breaker.
    fn attempt<T>(
        &self,
        operation: impl FnOnce(&dyn Backend) -> Result<T, BackendError>,
    ) -> Result<T, BackendError> {
        catch_unwind(AssertUnwindSafe(|| operation(&*self.backend)))
            .unwrap_or_else(|_| Err(panicked()))
            .inspect_err(|error| self.note(error))
    }

    fn note(&self, error: &BackendError) {
        if !matches!(error, BackendError::Refused(_)) {
            self.breaker.open(error);
        }
    }

    /// Starts `job` on a worker. It runs even if the future is dropped, and is told whether it was.
    fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Arc<Self>, bool) -> Result<T, BackendError> + Send + 'static,
    ) -> impl Future<Output = Timed<T>> + Send + 'static {
        let (shared, (sender, receiver)) = (self.clone(), oneshot::channel());
        let start = Instant::now();
        self.workers.submit(move || {
            let outcome = job(&shared, !sender.is_canceled());
            let took = start.elapsed();
            shared.latency.time(took);
            _ = sender.send((outcome, took));
        });
        let lost = || (Err(panicked()), Duration::ZERO);
        async move { receiver.await.unwrap_or_else(|_| lost()) }
    }

    /// Fails for a job that is no longer `wanted` or predates an outage, so that a queue drains fast.
    fn if_useful(&self, wanted: bool) -> Result<&Self, BackendError> {
        let open = || BackendError::Unavailable("an earlier request failed".to_owned());
        (wanted && self.breaker.is_closed()).then_some(self).ok_or_else(open)
    }

    /// Charges the time that the backend took, and not the time for which the caller went unpolled.
    async fn spend<T>(
        &self,
        budget: &mut Budget,
        operation: impl Future<Output = Timed<T>>,
    ) -> Result<T, BackendError> {
        if let Some((outcome, took)) = within(budget.0, operation).await {
            budget.0 = budget.0.saturating_sub(took);
            return outcome;
        }
        budget.0 = Duration::ZERO;
        // A backend that answers others is slow or has a queue, and that is no outage.
        if self.workers.is_making_progress(self.timeout / 4) {
            return Err(BackendError::Refused("it is too busy to answer in time".to_owned()));
        }
        let error = BackendError::Unavailable("it did not answer in time".to_owned());
        self.note(&error);
        Err(error)
    }

    pub(crate) async fn get(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        caller: Caller,
        budget: &mut Budget,
    ) -> Result<Option<Vec<u8>>, BackendError> {
        let start = Instant::now();
        let mut quick = pin!(async { self.backend.quick_get(slot, caller).await });
        let quick = poll_fn(|cx| {
            catch_unwind(AssertUnwindSafe(|| quick.as_mut().poll(cx)))
                .unwrap_or_else(|_| Poll::Ready(Some(Err(panicked()))))
        });
        if let Some(outcome) = quick.await {
            self.latency.time(start.elapsed());
            return outcome.inspect_err(|error| self.note(error));
        }
        budget.0 = budget.0.saturating_sub(start.elapsed().min(self.timeout / 2));
        let slot = slot.clone();
        let read = self.offload(move |shared, wanted| {
            shared.if_useful(wanted)?.attempt(|backend| backend.get(&slot))
        });
        self.spend(budget, read).await
    }

    fn send_invalidation(&self, target: &Target) -> Result<(), BackendError> {
        let invalidation = Invalidation { target: target.clone(), origin: self.origin.clone() };
        self.attempt(|backend| backend.invalidate(&self.namespace, &invalidation)).inspect_err(
            |error| {
                self.breaker.open(error);
                self.breaker.defer(|backlog| _ = backlog.invalidations.insert(target.clone()));
            },
        )
    }

    /// Invalidates in the backend, and then in memory, which the backend could refill until then.
    async fn invalidate_within(
        self: &Arc<Self>,
        target: &Target,
        budget: &mut Budget,
    ) -> Result<(), BackendError> {
        let named = target.clone();
        let sent = self.offload(move |shared, _| {
            shared.invalidating.lock().unpoison().push(named.clone());
            let outcome = shared.send_invalidation(&named);
            shared.local.invalidate(&named);
            let mut invalidating = shared.invalidating.lock().unpoison();
            if let Some(at) = invalidating.iter().position(|target| *target == named) {
                invalidating.swap_remove(at);
            }
            outcome
        });
        self.spend(budget, sent).await.inspect_err(|_| self.local.invalidate(target))
    }

    pub(crate) async fn invalidate(self: &Arc<Self>, target: &Target) -> Result<(), BackendError> {
        self.invalidate_within(target, &mut self.management_budget()).await
    }

    /// Invalidates for a refresh, which is a call: it can't fail, and spends no time on an outage.
    pub(crate) async fn invalidate_for_refresh(
        self: &Arc<Self>,
        target: &Target,
        budget: &mut Budget,
    ) {
        if self.is_usable(budget).await {
            _ = self.invalidate_within(target, budget).await;
        } else {
            self.breaker.defer(|backlog| _ = backlog.invalidations.insert(target.clone()));
            self.local.invalidate(target);
        }
    }

    pub(crate) async fn check(self: &Arc<Self>) -> Result<(), BackendError> {
        let checked =
            self.offload(|shared, _| shared.attempt(|backend| backend.check(&shared.namespace)));
        self.spend(&mut self.management_budget(), checked).await
    }
}
