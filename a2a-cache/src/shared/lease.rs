//! This process's right to compute one answer for all.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::{Budget, Provenance, SharedTier, verify};
use crate::backend::{BackendError, Claim, Release, Slot};
use crate::policy::{Target, Ttl};
use crate::util::ids::unique_id;
use crate::util::sync::{Unpoison, within};

/// How long a dead holder keeps the others waiting.
const TERM: Duration = Duration::from_secs(8);
const RENEW_EVERY: Duration = Duration::from_secs(2);

/// The housekeeper renews it while it lives, and dropping it releases it.
pub(crate) struct Lease {
    shared: Arc<SharedTier>,
    slot: Arc<Slot>,
    holder: String,
    budget: Budget,
    /// A place in the log of invalidations that is no later than the start of the run.
    cursor: Option<String>,
    /// How to release it on drop; `None` if there is nothing to release.
    ending: Option<Release<'static>>,
}

impl SharedTier {
    /// The lease is made before it is asked for: a claim that times out may yet be granted.
    pub(crate) async fn claim(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        expects_late_tags: bool,
        budget: &mut Budget,
    ) -> Result<(Claim, Option<Lease>), BackendError> {
        let (slot, left) = (slot.clone(), *budget);
        let claimed = self.offload(move |shared, wanted| {
            let (shared, ending) =
                (shared.if_useful(wanted).map(|_| shared.clone())?, Some(Release::Abandoned));
            let cursor = shared.cursor.lock().unpoison().clone();
            let mut lease =
                Lease { shared, slot, holder: unique_id(), budget: left, cursor, ending };
            let Lease { shared, slot, holder, .. } = &lease;
            match shared.attempt(|backend| backend.claim(slot, holder, TERM)) {
                Ok(claim) if claim.granted => {
                    shared
                        .leases
                        .lock()
                        .unpoison()
                        .insert(holder.clone(), (slot.clone(), Instant::now()));
                    if expects_late_tags {
                        lease.cursor = Some(
                            shared
                                .attempt(|backend| backend.changes(&slot.namespace, None))?
                                .cursor,
                        );
                    }
                    Ok((claim, Some(lease)))
                }
                outcome => {
                    if matches!(outcome, Ok(_) | Err(BackendError::Refused(_))) {
                        lease.ending = None;
                    }
                    outcome.map(|claim| (claim, None))
                }
            }
        });
        self.spend(budget, claimed).await
    }

    pub(super) fn renew_leases(self: &Arc<Self>) {
        let mut leases = self.leases.lock().unpoison();
        for (holder, (slot, renewed)) in
            leases.iter_mut().filter(|(_, l)| l.1.elapsed() >= RENEW_EVERY)
        {
            *renewed = Instant::now();
            let (shared, slot, holder) = (self.clone(), slot.clone(), holder.clone());
            self.workers.submit(move || {
                _ = shared
                    .if_useful(true)
                    .and_then(|s| s.attempt(|backend| backend.renew(&slot, &holder, TERM)));
            });
        }
    }

    /// Releases a lease now or, failing that, when the backend is back.
    fn release(
        &self,
        slot: &Arc<Slot>,
        holder: &str,
        release: Release<'_>,
    ) -> Result<bool, BackendError> {
        // A result has been paid for, and is worth a try even in an outage.
        let ready =
            if matches!(release, Release::Stored { .. }) { Ok(self) } else { self.if_useful(true) };
        let outcome =
            ready.and_then(|_| self.attempt(|backend| backend.release(slot, holder, release)));
        if matches!(outcome, Err(BackendError::Unavailable(_) | BackendError::Denied(_))) {
            self.breaker.defer(|backlog| backlog.leases.push((slot.clone(), holder.to_owned())));
        }
        outcome
    }
}

impl Lease {
    /// Sets how long [`store`](Self::store) may keep the call waiting.
    pub(crate) fn with_budget(mut self, budget: Budget) -> Self {
        self.budget = budget;
        self
    }

    /// Tells the waiters in other processes that the run gave nothing to share.
    pub(crate) fn fail(mut self) {
        self.ending = Some(Release::Failed);
    }

    /// Adds the result's tags to the lease. Returns whether no invalidation came too early to void
    /// the lease, and yet outdates the result. A run that learned nothing costs no request.
    fn catch_up(&self, provenance: Provenance) -> Result<bool, BackendError> {
        let Provenance { declared, tags, used } = provenance;
        if tags != self.slot.tags {
            let slot = Slot { tags, ..Slot::clone(&self.slot) };
            self.shared.attempt(|backend| backend.renew(&slot, &self.holder, TERM))?;
        }
        if *declared.tags != self.slot.tags {
            let since = self.shared.unheard_since(self.cursor.as_deref())?;
            let is_named =
                |target: &Target| declared.is_named_by(target) && !matches!(target, Target::Key(_));
            if since.iter().any(is_named) || declared.is_revoked() {
                return Ok(false);
            }
        }
        verify::are_valid(&used)
    }

    /// Stores `entry`. `Ok(false)` means that the lease was void, and so the entry is not to be
    /// trusted. A write that outlasts the call's budget goes on without the call.
    pub(crate) async fn store(
        mut self,
        entry: Vec<u8>,
        keep: Ttl,
        provenance: Provenance,
    ) -> Result<bool, BackendError> {
        let (shared, budget, pending) = (self.shared.clone(), self.budget, Pending::begin());
        let stored = shared.offload(move |shared, _| {
            let _pending = pending;
            if !self.catch_up(provenance)? {
                return Ok(false);
            }
            let outcome =
                shared.release(&self.slot, &self.holder, Release::Stored { entry: &entry, keep });
            self.ending =
                matches!(outcome, Err(BackendError::Refused(_))).then_some(Release::Failed);
            // The whole lease moves here, so that it is renewed until this is done.
            drop(self);
            outcome
        });
        let max_wait = if shared.breaker.is_closed() { budget.0 } else { Duration::ZERO };
        within(max_wait, stored).await.map_or(Ok(true), |(outcome, _)| outcome)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shared.leases.lock().unpoison().remove(&self.holder);
        if let Some(release) = self.ending {
            let (shared, slot, holder) =
                (self.shared.clone(), self.slot.clone(), self.holder.clone());
            let pending = Pending::begin();
            self.shared.workers.submit(move || {
                _ = shared.release(&slot, &holder, release);
                drop(pending);
            });
        }
    }
}

/// Lets a thread that ends, `main` above all, wait a moment for the releases that it started.
/// Otherwise a program that exits on a handler's error would keep its next run waiting for [`TERM`].
struct Pending {
    ours: Option<mpsc::Sender<()>>,
    all_done: mpsc::Receiver<()>,
}

impl Pending {
    /// The release counts as done when the result is dropped.
    fn begin() -> Option<mpsc::Sender<()>> {
        thread_local! {
            static PENDING: Pending = {
                let (ours, all_done) = mpsc::channel();
                Pending { ours: Some(ours), all_done }
            };
        }
        PENDING.try_with(|pending| pending.ours.clone()).ok().flatten()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.ours = None;
        // A blocking receive needs the thread's other locals, which may be gone by now.
        let start = Instant::now();
        while self.all_done.try_recv() == Err(mpsc::TryRecvError::Empty)
            && start.elapsed() < Duration::from_millis(250)
        {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
