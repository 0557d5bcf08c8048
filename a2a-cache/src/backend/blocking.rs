//! Runs a [`Backend`], whose methods block, on other threads.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use async_lock::Semaphore;

use super::batch::{Transactional, side_by_side};
use super::contract::MANAGEMENT_TIMEOUTS;
use super::driver::{
    BatchProgress, ClaimMode, ClaimOptions, Claimed, Driver, Ending, LeaseId, Request,
};
use super::totals::{Addition, KeepsTotals};
use super::{Backend, BackendError, Caller, Changes, Invalidation, Slot};
use crate::util::sync::within;
use crate::util::threads::unblock;

/// Each kind of work has threads of its own, so that a method that hangs holds up no other kind.
pub(super) struct Blocking {
    backend: Arc<dyn Backend>,
    /// The same backend, if it can take a batch whole.
    transactional: Option<Arc<dyn Transactional>>,
    /// The same backend, if it keeps daily totals.
    totals: Option<Arc<dyn KeepsTotals>>,
    progress: BatchProgress,
    timeout: Duration,
    reads: Group,
    writes: Group,
    renewals: Group,
    polls: Group,
    sweeps: Group,
}

/// The threads of one kind of work.
struct Group {
    at_once: usize,
    /// A request that has timed out leaves these, so that others can take its place.
    requests: Semaphore,
    /// Its thread stays in these until the method returns, which may be never.
    threads: Arc<Semaphore>,
    timeout: Duration,
}

impl Group {
    fn new(at_once: usize, timeout: Duration) -> Self {
        Self {
            at_once,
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
    pub(super) fn new(
        backend: Arc<dyn Backend>,
        transactional: Option<Arc<dyn Transactional>>,
        totals: Option<Arc<dyn KeepsTotals>>,
    ) -> Self {
        let timeout = backend.timeout();
        let [reads, writes, renewals, polls] = [16, 8, 4, 8]
            .map(|at_once| Group::new(at_once, timeout.saturating_mul(MANAGEMENT_TIMEOUTS)));
        let sweeps = Group::new(4, Duration::MAX);
        let progress = BatchProgress::default();
        Self {
            backend,
            transactional,
            totals,
            progress,
            timeout,
            reads,
            writes,
            renewals,
            polls,
            sweeps,
        }
    }

    async fn on_thread<T: Send + 'static>(
        group: &Group,
        job: impl FnOnce() -> Result<T, BackendError> + Send + 'static,
    ) -> Result<T, BackendError> {
        let _place = group.requests.acquire().await;
        let thread = group.threads.acquire_arc().await;
        let job = move || {
            let _thread = thread;
            job()
        };
        unblock(job).await.ok_or_else(panicked)?
    }

    fn run<'a, T: Send + 'static>(
        &'a self,
        group: &'a Group,
        job: impl FnOnce(&dyn Backend) -> Result<T, BackendError> + Send + 'static,
    ) -> Request<'a, T> {
        let backend = self.backend.clone();
        let request = Self::on_thread(group, move || job(&*backend));
        Box::pin(async { within(group.timeout, request).await.ok_or_else(BackendError::timeout)? })
    }

    /// Makes a batch's requests in one transaction if the backend can, and otherwise singly.
    async fn run_batch<'a, I: Clone + Send + Sync + 'static, T: Send + 'static>(
        &'a self,
        group: &'a Group,
        items: &'a [I],
        single: impl Fn(&'a I) -> Request<'a, T> + Send + Sync,
        whole: impl FnOnce(&dyn Transactional, &[I], &BatchProgress) -> Result<Vec<T>, BackendError>
        + Send
        + 'static,
    ) -> Result<Vec<T>, BackendError> {
        let Some(backend) = self.transactional.clone().filter(|_| items.len() > 1) else {
            return side_by_side(items, group.at_once, &self.progress, single).await;
        };
        let (items, progress) = (items.to_vec(), self.progress.clone());
        let mut request = pin!(Self::on_thread(group, move || whole(&*backend, &items, &progress)));
        loop {
            let before = self.progress.count();
            match within(group.timeout, &mut request).await {
                Some(outcome) => return outcome,
                None if self.progress.count() == before => return Err(BackendError::timeout()),
                None => {}
            }
        }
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

    fn file(&self, slot: &Slot) -> Option<PathBuf> {
        catch_unwind(AssertUnwindSafe(|| self.backend.file(slot))).ok().flatten()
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

    fn get_many<'a>(
        &'a self,
        slots: &'a [Arc<Slot>],
        caller: Caller,
    ) -> Request<'a, Vec<Option<Vec<u8>>>> {
        Box::pin(self.run_batch(
            &self.reads,
            slots,
            move |slot| self.get(slot, caller),
            |backend, slots, progress| backend.get_many(slots, progress),
        ))
    }

    fn claim_many<'a>(
        &'a self,
        leases: &'a [LeaseId],
        options: ClaimOptions,
    ) -> Request<'a, Vec<Claimed>> {
        let ClaimOptions { mode, term, wants_cursor, .. } = options;
        let claims = self.run_batch(
            &self.reads,
            leases,
            move |lease| self.claim(lease, ClaimOptions { wants_cursor: false, ..options }),
            move |backend, leases, progress| backend.claim_many(leases, mode, term, progress),
        );
        Box::pin(async move {
            let mut all = claims.await?;
            let is_granted = |claimed: &Claimed| claimed.claim.is_some_and(|claim| claim.granted);
            if wants_cursor && all.iter().any(is_granted) {
                let namespace = leases[0].slot.namespace.clone();
                let log = self.run(&self.reads, move |backend| backend.changes(&namespace, None));
                let cursor = log.await?.cursor;
                for claimed in all.iter_mut().filter(|claimed| is_granted(claimed)) {
                    claimed.cursor = Some(cursor.clone());
                }
            }
            Ok(all)
        })
    }

    fn renew_many<'a>(&'a self, leases: &'a [LeaseId], term: Duration) -> Request<'a, Vec<bool>> {
        Box::pin(self.run_batch(
            &self.renewals,
            leases,
            move |lease| self.renew(lease, term),
            move |backend, leases, progress| backend.renew_many(leases, term, progress),
        ))
    }

    fn release_many<'a>(
        &'a self,
        endings: &'a [(LeaseId, Ending)],
        caller: Caller,
    ) -> Request<'a, Vec<bool>> {
        Box::pin(self.run_batch(
            &self.writes,
            endings,
            move |(lease, ending)| self.release(lease, ending, caller),
            |backend, endings, progress| backend.release_many(endings, progress),
        ))
    }

    fn progress(&self) -> &BatchProgress {
        &self.progress
    }

    fn invalidate<'a>(
        &'a self,
        namespace: &'a Arc<str>,
        invalidation: &'a Invalidation,
    ) -> Request<'a, ()> {
        let (namespace, Invalidation { target, origin }) =
            (namespace.clone(), invalidation.clone());
        self.run(&self.writes, move |backend| {
            let mut all = target
                .and_dependents()
                .map(|target| Invalidation { target, origin: origin.clone() });
            all.try_for_each(|invalidation| backend.invalidate(&namespace, &invalidation))
        })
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

    fn counts_hits(&self) -> bool {
        self.transactional.is_some()
    }

    fn add_hits(&self, hits: Vec<(Slot, u32)>) -> Request<'_, ()> {
        let backend = self.transactional.clone();
        self.run(&self.polls, move |_| backend.map_or(Ok(()), |backend| backend.add_hits(&hits)))
    }

    fn keeps_totals(&self) -> bool {
        self.totals.is_some()
    }

    fn add_totals(&self, addition: Arc<Addition>) -> Request<'_, ()> {
        let totals = self.totals.clone();
        self.run(&self.writes, move |_| {
            totals.map_or(Ok(()), |totals| totals.add_totals(&addition))
        })
    }

    fn close(&self) -> Request<'_, ()> {
        self.run(&self.writes, Backend::close)
    }
}
