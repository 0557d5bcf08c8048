//! Writing a result to the backend, however late, unless an invalidation has named it.
//!
//! A lease shows the invalidations that come after it is granted: each voids it. For one that was not
//! held from the start of the run, the run's token and the log show those that came before.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::lease::{Lease, State, Status};
use super::pending::{ExitDelay, Place};
use super::record::Record;
use super::{Provenance, SharedTier, verify};
use crate::backend::driver::{ClaimMode, Ending};
use crate::backend::{BackendError, Caller, Slot};
use crate::memory::InvalidationToken;
use crate::policy::{Target, Ttl};
use crate::util::background::{RunToEnd, spawn};
use crate::util::clock::unix_millis;
use crate::util::sync::{sleep, within};

/// How often a result is written under a new lease, when a full backend keeps evicting them.
const MAX_LOST_LEASES: usize = 4;
/// A result that fails this often, each time after the backend came back, may be what breaks it.
const MAX_FAILED_WRITES: usize = 5;
/// How often a result in the backlog is checked for having expired or been invalidated.
const BACKLOG_REVIEW: Duration = Duration::from_secs(5);
/// For how long, and how often, a result checks whether another process's run has failed.
const LONGEST_STANDBY: Duration = Duration::from_mins(10);
const STANDBY_POLL: Duration = Duration::from_secs(1);

/// A result that is ready to be stored.
pub(crate) struct FinishedRun {
    pub record: Arc<Vec<u8>>,
    /// How long to keep it from `ended`; `None` for ever.
    pub keep: Option<Duration>,
    pub began: SystemTime,
    pub ended: Instant,
    /// The token of its entry in memory, which has all its tags.
    pub token: Arc<InvalidationToken>,
    pub provenance: Provenance,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoreOutcome {
    Stored,
    /// An invalidation named it, or the backend can't show that none did.
    Invalidated,
    /// Another process has stored a newer answer.
    Superseded,
    /// Another process holds the lease. This result is stored if that run gives none.
    LeaseTaken,
    /// It is being stored in the background, or waits for an outage to end.
    Pending,
}

impl FinishedRun {
    /// `None` once it has expired.
    fn time_left(&self) -> Option<Ttl> {
        let Some(keep) = self.keep else { return Some(Ttl::Never) };
        keep.checked_sub(self.ended.elapsed()).map(Ttl::After)
    }
}

impl Lease {
    /// Stores `paid`. What outlasts the call's budget goes on without the call.
    pub(crate) async fn store(self, paid: FinishedRun) -> Result<StoreOutcome, BackendError> {
        if self.shared.is_stopped() {
            return Err(BackendError::Unavailable("its manager has been closed".to_owned()));
        }
        let place = self.shared.pending.reserve(paid.record.len());
        let no_room = || BackendError::Refused("too many results are waiting for it".to_owned());
        if !self.shared.breaker.is_closed() {
            self.store_later(paid, place.ok_or_else(no_room)?);
            return Ok(StoreOutcome::Pending);
        }
        let (shared, mut budget, has_place) = (self.shared.clone(), self.budget, place.is_some());
        let waited_for = (self.shared.pending.begin(), ExitDelay::begin());
        let stored = async move {
            let (mut lease, _waited_for) = (self, waited_for);
            let outcome = lease.try_store(&paid).await;
            let may_work_later = outcome.as_ref().map_or_else(BackendError::is_outage, |outcome| {
                *outcome == StoreOutcome::LeaseTaken
            });
            if let Some(place) = place.filter(|_| may_work_later) {
                lease.store_later(paid, place);
            }
            outcome
        };
        if has_place {
            shared
                .spend(RunToEnd::new(stored), &mut budget)
                .await
                .unwrap_or(Ok(StoreOutcome::Pending))
        } else {
            shared.spend(Box::pin(stored), &mut budget).await.unwrap_or_else(|| Err(no_room()))
        }
    }

    /// Tries again when an outage has ended, or another process's run may have.
    fn store_later(mut self, paid: FinishedRun, place: Place) {
        let (shared, mut failures) = (self.shared.clone(), 0);
        let mut waited_for = Some(shared.pending.begin());
        self.caller = Caller::Task;
        spawn(async move {
            let _place = place;
            while failures < MAX_FAILED_WRITES
                && paid.time_left().is_some()
                && !paid.token.is_revoked()
            {
                match within(BACKLOG_REVIEW, shared.breaker.closed()).await {
                    Some(true) => {}
                    Some(false) => return,
                    None => continue,
                }
                let turn = shared.pending.late_stores.acquire().await;
                if !shared.breaker.is_closed() {
                    continue;
                }
                let outcome = self.try_store(&paid).await;
                drop(turn);
                match outcome {
                    Err(error) if error.is_outage() => failures += 1,
                    Ok(StoreOutcome::LeaseTaken) if paid.ended.elapsed() < LONGEST_STANDBY => {
                        // The other run will most likely store an answer, so closing does not wait.
                        self.end_run();
                        waited_for.take();
                        sleep(STANDBY_POLL).await;
                    }
                    _ => return,
                }
            }
        });
    }

    async fn try_store(&mut self, paid: &FinishedRun) -> Result<StoreOutcome, BackendError> {
        let state = &mut *self.state.lock().await;
        let mut attempt = Attempt { shared: &self.shared, state, paid, caller: self.caller };
        let outcome = attempt.run().await;
        self.ending = match &outcome {
            Ok(StoreOutcome::Stored) => None,
            Err(error) if !error.is_outage() => Some(Ending::Failed),
            _ => Some(Ending::Abandoned),
        };
        if outcome == Ok(StoreOutcome::Invalidated) {
            // The backend knows of an invalidation before the housekeeper hears of it.
            paid.token.revoke();
        }
        outcome
    }
}

struct Attempt<'a> {
    shared: &'a SharedTier,
    state: &'a mut State,
    paid: &'a FinishedRun,
    caller: Caller,
}

impl Attempt<'_> {
    async fn run(&mut self) -> Result<StoreOutcome, BackendError> {
        for _ in 0..MAX_LOST_LEASES {
            if self.state.status != Status::HeldFromStart
                && let Some(outcome) = self.claim_again().await?
            {
                return Ok(outcome);
            }
            if !self.add_tags().await? {
                continue;
            }
            if self.is_invalidated().await? {
                return Ok(StoreOutcome::Invalidated);
            }
            let keep = self.paid.time_left().unwrap_or(Ttl::After(Duration::ZERO));
            let ending = Ending::Stored { entry: self.paid.record.clone(), keep };
            if self.state.release(&ending, self.caller).await? {
                return Ok(StoreOutcome::Stored);
            }
        }
        Err(BackendError::Refused("it keeps losing the lease".to_owned()))
    }

    /// Returns the outcome if there is to be no write.
    async fn claim_again(&mut self) -> Result<Option<StoreOutcome>, BackendError> {
        if self.paid.token.is_revoked() {
            return Ok(Some(StoreOutcome::Invalidated));
        }
        let claimed = self.state.claim_late(ClaimMode::AndRead).await?;
        if claimed.entry.as_ref() == Some(&*self.paid.record) {
            // An earlier write arrived, though its reply did not.
            _ = self.state.release(&Ending::Abandoned, Caller::Task).await;
            return Ok(Some(StoreOutcome::Stored));
        }
        let theirs = claimed.entry.as_deref().and_then(Record::inspect);
        let is_newer =
            theirs.is_some_and(|theirs| theirs.created_ms >= unix_millis(self.paid.began));
        if !is_newer && self.state.status == Status::HeldLate {
            return Ok(None);
        }
        let is_invalidated = self.is_named_in_log().await?;
        if is_newer && self.state.was_held_from_start {
            // This run was taken for dead, so this process goes over to its successor's answer.
            self.paid.token.revoke();
        }
        Ok(Some(match (is_invalidated, is_newer) {
            (true, _) => StoreOutcome::Invalidated,
            (false, true) => StoreOutcome::Superseded,
            (false, false) => StoreOutcome::LeaseTaken,
        }))
    }

    /// Gives the lease the tags that the run added or inherited. Returns whether it is still held.
    async fn add_tags(&mut self) -> Result<bool, BackendError> {
        let (slot, tags) = (&self.state.id.slot, &self.paid.provenance.tags);
        if *tags == slot.tags {
            return Ok(true);
        }
        self.state.renew(Arc::new(Slot { tags: tags.clone(), ..Slot::clone(slot) })).await
    }

    /// Whether an invalidation came too early to void the lease, and yet outdates the result. A run
    /// that held its lease from the start and learned no tags costs no request.
    async fn is_invalidated(&self) -> Result<bool, BackendError> {
        let Provenance { declared, used, .. } = &self.paid.provenance;
        let is_named = if self.state.status != Status::HeldFromStart {
            self.is_named_in_log().await?
        } else if *declared.tags != self.state.id.slot.tags {
            let cursor = self.state.unread_from();
            let since = self.shared.unheard_since(cursor.as_deref(), &self.state.dispatch).await?;
            let names =
                |target: &Target| declared.is_named_by(target) && !matches!(target, Target::Key(_));
            since.iter().any(names) || declared.is_revoked()
        } else {
            false
        };
        Ok(is_named || !verify::are_valid(used, &self.state.dispatch).await?)
    }

    async fn is_named_in_log(&self) -> Result<bool, BackendError> {
        let token = &self.paid.token;
        Ok(self.shared.unheard(&self.state.dispatch).await?.iter().any(|it| token.is_named_by(it))
            || token.is_revoked())
    }
}
