//! This manager's invalidations. One that the backend misses is sent before calls use it again.
//!
//! | An invalidation is | Memory is dropped | Meanwhile |
//! |---|---|---|
//! | on its way | when it is acknowledged, since the backend could refill memory until then | |
//! | overdue: its caller has stopped waiting | when it became overdue | the breaker is open |
//! | in the backlog: it failed | when it failed | the breaker is open |

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_channel::oneshot;

use super::unsent::Unsent;
use super::{Budget, Dispatch, SharedTier};
use crate::backend::{BackendError, Invalidation};
use crate::policy::Target;
use crate::util::background;
use crate::util::sync::Unpoison;

/// Past this many, the invalidations in the backlog merge into one of everything.
const MAX_BACKLOG: usize = 10_000;
/// How many of the backlog are sent together, between two polls.
const BATCH: usize = 2000;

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
        let is_usable = self.is_usable(budget).await;
        if is_usable || self.unsent.lock().unpoison().is_catching_up {
            _ = self.invalidate_within(target, budget).await;
        } else {
            // A full backlog drops everything, and a dry run must not drop real answers.
            if !self.mode.only_counts() {
                self.defer(target.clone());
            }
            self.local.invalidate(target);
        }
    }

    async fn invalidate_within(
        self: &Arc<Self>,
        target: &Target,
        budget: &mut Budget,
    ) -> Result<(), BackendError> {
        let number = {
            let mut unsent = self.unsent.lock().unpoison();
            let number = unsent.next_number();
            unsent.on_their_way.insert(number, target.clone());
            number
        };
        let outcome = self.wait_for(self.send(number, target.clone()), budget).await;
        let mut unsent = self.unsent.lock().unpoison();
        if unsent.on_their_way.contains_key(&number) {
            // A refresh's run begins now, and must not be revoked when the acknowledgement comes.
            self.breaker.open_quietly();
            unsent.overdue.insert(number);
            drop(unsent);
            self.local.invalidate(target);
            self.unsent.lock().unpoison().on_their_way.remove(&number);
        }
        outcome
    }

    /// Sends in the background, so that it takes effect even if the future is never polled.
    fn send(
        self: &Arc<Self>,
        number: u64,
        target: Target,
    ) -> impl Future<Output = Result<(), BackendError>> + use<> {
        let (shared, (sender, receiver)) = (self.clone(), oneshot::channel());
        background::spawn(async move {
            let invalidation = Invalidation { target, origin: shared.origin.clone() };
            let Self { driver, namespace, unsent, .. } = &*shared;
            let outcome = shared.request(driver.invalidate(namespace, &invalidation)).await;
            let target = invalidation.target;
            if let Err(error) = &outcome {
                shared.breaker.open(error);
                shared.defer(target.clone());
            }
            shared.needs_sweep.store(true, SeqCst);
            shared.owes_sweep.fetch_or(!matches!(target, Target::Key(_)), SeqCst);
            if !unsent.lock().unpoison().overdue.contains(&number) {
                shared.local.invalidate(&target);
            }
            let mut unsent = unsent.lock().unpoison();
            unsent.overdue.remove(&number);
            unsent.on_their_way.remove(&number);
            drop(unsent);
            _ = sender.send(outcome);
        });
        async { receiver.await.unwrap_or_else(|_| Err(BackendError::timeout())) }
    }

    fn defer(&self, target: Target) {
        let unsent = &mut *self.unsent.lock().unpoison();
        self.breaker.open_quietly();
        unsent.is_catching_up = false;
        unsent.backlog.insert(target);
        if unsent.backlog.len() > MAX_BACKLOG {
            unsent.backlog = HashSet::from([Target::All]);
        }
    }

    pub(super) fn has_unsent(&self) -> bool {
        let Unsent { on_their_way, overdue, backlog, .. } = &*self.unsent.lock().unpoison();
        !(on_their_way.is_empty() && overdue.is_empty() && backlog.is_empty())
    }

    pub(super) fn stop_catching_up(&self) {
        self.unsent.lock().unpoison().is_catching_up = false;
    }

    /// Sends a batch of the backlog, and closes the breaker if nothing is left. The backend must be back.
    pub(super) async fn catch_up(self: &Arc<Self>) -> Result<(), BackendError> {
        let batch: Vec<_> = {
            let unsent = &mut *self.unsent.lock().unpoison();
            unsent.is_catching_up = true;
            let room = BATCH.saturating_sub(unsent.overdue.len());
            let targets: Vec<_> = unsent.backlog.extract_if(|_| true).take(room).collect();
            let send = |target| {
                let number = unsent.next_number();
                unsent.overdue.insert(number);
                self.send(number, target)
            };
            targets.into_iter().map(send).collect()
        };
        let all_sent = async {
            for sent in batch {
                sent.await?;
            }
            Ok::<_, BackendError>(())
        };
        // A batch that takes longer goes on while the log is polled.
        self.budget(&Dispatch::Alone).spend(all_sent).await.transpose()?;
        // Under the lock that opens it, so that nothing is left behind a closed breaker.
        let mut unsent = self.unsent.lock().unpoison();
        if unsent.backlog.is_empty() && unsent.overdue.is_empty() {
            unsent.is_catching_up = false;
            self.breaker.close();
        }
        Ok(())
    }
}
