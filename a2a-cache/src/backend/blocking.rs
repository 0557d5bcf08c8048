//! Runs a [`Backend`], whose methods block, on other threads.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use async_lock::Semaphore;

use super::contract::MANAGEMENT_TIMEOUTS;
use super::driver::{ClaimMode, ClaimOptions, Claimed, Driver, Ending, LeaseId, Request};
use super::{Backend, BackendError, Caller, Changes, Invalidation, Slot};
use crate::util::sync::within;
use crate::util::threads::unblock;

/// Each kind of work has threads of its own, so that a method that hangs holds up no other kind.
pub(super) struct Blocking {
    backend: Arc<dyn Backend>,
    timeout: Duration,
    reads: Group,
    writes: Group,
    renewals: Group,
    polls: Group,
    sweeps: Group,
}

/// The threads of one kind of work.
struct Group {
    /// A request that has timed out leaves these, so that others can take its place.
    requests: Semaphore,
    /// Its thread stays in these until the method returns, which may be never.
    threads: Arc<Semaphore>,
    timeout: Duration,
}

impl Group {
    fn new(at_once: usize, timeout: Duration) -> Self {
        Self {
            requests: Semaphore::new(at_once),
            threads: Semaphore::new(at_once * 8).into(),
            timeout,
        }
    }
}

fn panicked() -> BackendError {
    BackendError::Unavailable("it panicked".to_owned())
}

impl Blocking {
    pub(super) fn new(backend: Arc<dyn Backend>) -> Self {
        let timeout = backend.timeout();
        let [reads, writes, renewals, polls] = [16, 8, 4, 8]
            .map(|at_once| Group::new(at_once, timeout.saturating_mul(MANAGEMENT_TIMEOUTS)));
        let sweeps = Group::new(4, Duration::MAX);
        Self { backend, timeout, reads, writes, renewals, polls, sweeps }
    }

    fn run<'a, T: Send + 'static>(
        &'a self,
        group: &'a Group,
        job: impl FnOnce(&dyn Backend) -> Result<T, BackendError> + Send + 'static,
    ) -> Request<'a, T> {
        let request = async move {
            let _place = group.requests.acquire().await;
            let (thread, backend) = (group.threads.acquire_arc().await, self.backend.clone());
            let job = move || {
                let _thread = thread;
                job(&*backend)
            };
            unblock(job).await.ok_or_else(panicked)?
        };
        Box::pin(async { within(group.timeout, request).await.ok_or_else(BackendError::timeout)? })
    }

    async fn quick_get(
        &self,
        slot: &Slot,
        caller: Caller,
    ) -> Option<Result<Option<Vec<u8>>, BackendError>> {
        let mut read = pin!(async { self.backend.quick_get(slot, caller).await });
        poll_fn(|cx| {
            catch_unwind(AssertUnwindSafe(|| read.as_mut().poll(cx)))
                .unwrap_or_else(|_| Poll::Ready(Some(Err(panicked()))))
        })
        .await
    }
}

fn claim_and_read(
    backend: &dyn Backend,
    LeaseId { slot, holder, .. }: &LeaseId,
    ClaimOptions { mode, term, wants_cursor, .. }: ClaimOptions,
) -> Result<Claimed, BackendError> {
    if mode == ClaimMode::UnlessStored
        && let entry @ Some(_) = backend.get(slot)?
    {
        return Ok(Claimed { entry, ..Claimed::default() });
    }
    let claim = backend.claim(slot, holder, term)?;
    // The last holder may have stored its answer just before the claim.
    let entry = if mode == ClaimMode::WithoutReading { None } else { backend.get(slot)? };
    let changes = (wants_cursor && claim.granted).then(|| backend.changes(&slot.namespace, None));
    let cursor = changes.transpose()?.map(|changes| changes.cursor);
    Ok(Claimed { entry, claim: Some(claim), grant: None, cursor })
}

impl Driver for Blocking {
    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn get<'a>(&'a self, slot: &'a Arc<Slot>, caller: Caller) -> Request<'a, Option<Vec<u8>>> {
        Box::pin(async move {
            if let Some(outcome) = self.quick_get(slot, caller).await {
                return outcome;
            }
            let slot = slot.clone();
            self.run(&self.reads, move |backend| backend.get(&slot)).await
        })
    }

    fn claim<'a>(&'a self, lease: &'a LeaseId, mut options: ClaimOptions) -> Request<'a, Claimed> {
        Box::pin(async move {
            if options.mode == ClaimMode::UnlessStored {
                match self.quick_get(&lease.slot, options.caller).await.transpose()? {
                    Some(entry @ Some(_)) => return Ok(Claimed { entry, ..Claimed::default() }),
                    Some(None) => options.mode = ClaimMode::AndRead,
                    None => {}
                }
            }
            let lease = lease.clone();
            self.run(&self.reads, move |backend| claim_and_read(backend, &lease, options)).await
        })
    }

    fn renew<'a>(&'a self, lease: &'a LeaseId, term: Duration) -> Request<'a, bool> {
        let LeaseId { slot, holder, .. } = lease.clone();
        self.run(&self.renewals, move |backend| backend.renew(&slot, &holder, term).map(|()| true))
    }

    fn release<'a>(
        &'a self,
        lease: &'a LeaseId,
        ending: &'a Ending,
        _: Caller,
    ) -> Request<'a, bool> {
        let (LeaseId { slot, holder, .. }, ending) = (lease.clone(), ending.clone());
        self.run(&self.writes, move |backend| backend.release(&slot, &holder, ending.as_release()))
    }

    fn invalidate<'a>(
        &'a self,
        namespace: &'a Arc<str>,
        invalidation: &'a Invalidation,
    ) -> Request<'a, ()> {
        let (namespace, invalidation) = (namespace.clone(), invalidation.clone());
        self.run(&self.writes, move |backend| backend.invalidate(&namespace, &invalidation))
    }

    fn changes<'a>(
        &'a self,
        namespace: &'a Arc<str>,
        cursor: Option<&'a str>,
    ) -> Request<'a, Changes> {
        let (namespace, cursor) = (namespace.clone(), cursor.map(str::to_owned));
        self.run(&self.polls, move |backend| backend.changes(&namespace, cursor.as_deref()))
    }

    fn check<'a>(&'a self, namespace: &'a Arc<str>) -> Request<'a, ()> {
        let namespace = namespace.clone();
        self.run(&self.polls, move |backend| backend.check(&namespace))
    }

    fn sweep<'a>(&'a self, namespace: &'a Arc<str>) -> Request<'a, ()> {
        let namespace = namespace.clone();
        self.run(&self.sweeps, move |backend| backend.sweep(&namespace))
    }

    fn close(&self) -> Request<'_, ()> {
        self.run(&self.writes, Backend::close)
    }
}
