//! This manager's invalidations. One that the backend misses is sent before calls use it again.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{Budget, SharedTier};
use crate::backend::{BackendError, Invalidation};
use crate::policy::Target;
use crate::util::background;
use crate::util::sync::Unpoison;

/// Past this many, the invalidations in the backlog merge into one of everything.
const MAX_BACKLOG: usize = 10_000;

/// The invalidations that the backend has not acknowledged.
#[derive(Default)]
pub(super) struct Unsent {
    /// These have yet to revoke tokens in this process.
    pub on_their_way: Vec<Target>,
    /// These failed. The breaker is open until they are sent.
    backlog: HashSet<Target>,
}

impl SharedTier {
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
            self.defer(target.clone());
            self.local.invalidate(target);
        }
    }

    /// Invalidates in the backend, and then in memory, which the backend could refill until then.
    async fn invalidate_within(
        self: &Arc<Self>,
        target: &Target,
        budget: &mut Budget,
    ) -> Result<(), BackendError> {
        let (shared, named) = (self.clone(), target.clone());
        let (sender, receiver) = futures_channel::oneshot::channel();
        self.unsent.lock().unpoison().on_their_way.push(target.clone());
        // In the background, so that it takes effect even if the caller's future is never polled again.
        background::spawn(async move {
            let outcome = shared.send(&named).await;
            shared.local.invalidate(&named);
            let on_their_way = &mut shared.unsent.lock().unpoison().on_their_way;
            if let Some(at) = on_their_way.iter().position(|target| *target == named) {
                on_their_way.swap_remove(at);
            }
            _ = sender.send(outcome);
        });
        let sent = async { receiver.await.unwrap_or_else(|_| Err(BackendError::timeout())) };
        self.wait_for(sent, budget).await.inspect_err(|_| self.local.invalidate(target))
    }

    async fn send(&self, target: &Target) -> Result<(), BackendError> {
        let invalidation = Invalidation { target: target.clone(), origin: self.origin.clone() };
        let outcome = self.request(self.driver.invalidate(&self.namespace, &invalidation)).await;
        if let Err(error) = &outcome {
            self.breaker.open(error);
            self.defer(invalidation.target);
        }
        self.owes_sweep.store(true, SeqCst);
        self.needs_sweep.store(true, SeqCst);
        outcome
    }

    fn defer(&self, target: Target) {
        let backlog = &mut self.unsent.lock().unpoison().backlog;
        self.breaker.open_quietly();
        backlog.insert(target);
        if backlog.len() > MAX_BACKLOG {
            *backlog = HashSet::from([Target::All]);
        }
    }

    pub(super) fn has_unsent(&self) -> bool {
        let unsent = self.unsent.lock().unpoison();
        !unsent.on_their_way.is_empty() || !unsent.backlog.is_empty()
    }

    /// Sends the backlog, and then closes the breaker.
    pub(super) async fn end_outage(&self) -> Result<(), BackendError> {
        let _pending = self.pending.begin();
        while let Some(target) = self.take_deferred_or_close() {
            self.send(&target).await?;
        }
        Ok(())
    }

    /// Closes under the lock that `defer` opens under, so that no backlog is left behind a closed breaker.
    fn take_deferred_or_close(&self) -> Option<Target> {
        let backlog = &mut self.unsent.lock().unpoison().backlog;
        let next = backlog.extract_if(|_| true).next();
        if next.is_none() {
            self.breaker.close();
        }
        next
    }
}
