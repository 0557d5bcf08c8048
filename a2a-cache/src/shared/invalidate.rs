//! This manager's invalidations. One that the backend misses is sent before calls use it again.
//!
//! | An invalidation is | Memory is dropped | Meanwhile |
//! |---|---|---|
//! | on its way | when it is acknowledged, since the backend could refill memory until then | |
//! | overdue: its caller has stopped waiting | when it became overdue | the breaker is open |
//! | in the backlog: it failed | when it failed | the breaker is open |

use std::collections::HashSet;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use futures_channel::oneshot;

use super::news::OF_A_TASK;
use super::unsent::Unsent;
use super::{Budget, Dispatch, SharedTier};
use crate::backend::{BY_A_WRITE, BackendError, Invalidation};
use crate::policy::Target;
use crate::util::background::{self, RunToEnd};
use crate::util::sync::Unpoison;

/// Past this many, the invalidations in the backlog merge into one of everything.
const MAX_BACKLOG: usize = 10_000;
/// How many of the backlog are sent together, between two polls.
const BATCH: usize = 2000;

/// What becomes of the bytes of the answers that an invalidation drops.
#[derive(Clone, Copy, PartialEq)]
enum Bytes {
    Swept,
    /// As after a write. Writes are frequent, and a sweep scans the whole backend.
    LeftToExpire,
}

impl SharedTier {
    pub(crate) async fn invalidate(self: &Arc<Self>, target: &Target) -> Result<(), BackendError> {
        self.invalidate_within(target, Bytes::Swept, &mut self.management_budget()).await
    }

    pub(crate) async fn invalidate_for_refresh(
        self: &Arc<Self>,
        target: &Target,
        budget: &mut Budget,
    ) {
        self.invalidate_in_a_call(target, Bytes::Swept, budget).await;
    }

    /// Invalidates all the targets at once. That goes on even if the future is dropped.
    pub(crate) fn invalidate_for_write(
        self: &Arc<Self>,
        targets: Vec<Target>,
    ) -> impl Future<Output = ()> + use<> {
        self.has_seen_a_write.fetch_or(!targets.iter().all(Target::is_a_running_task), SeqCst);
        let begin = |target| {
            let (shared, pending) = (self.clone(), self.pending.begin());
            RunToEnd::new(async move {
                let (mut budget, _pending) = (shared.budget(&Dispatch::Alone), pending);
                shared.invalidate_in_a_call(&target, Bytes::LeftToExpire, &mut budget).await;
            })
        };
        let mut all: Vec<_> = targets.into_iter().map(begin).collect();
        poll_fn(move |cx| {
            all.retain_mut(|one| Pin::new(one).poll(cx).is_pending());
            if all.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// A call can't fail, and spends no time on an outage.
    async fn invalidate_in_a_call(
        self: &Arc<Self>,
        target: &Target,
        bytes: Bytes,
        budget: &mut Budget,
    ) {
        let is_usable = self.is_usable(budget).await;
        if is_usable || self.unsent.lock().unpoison().is_catching_up {
            _ = self.invalidate_within(target, bytes, budget).await;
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
        bytes: Bytes,
        budget: &mut Budget,
    ) -> Result<(), BackendError> {
        let number = {
            let mut unsent = self.unsent.lock().unpoison();
            let number = unsent.next_number();
            unsent.on_their_way.insert(number, target.clone());
            number
        };
        let outcome = self.wait_for(self.send(number, target.clone(), bytes), budget).await;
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
        bytes: Bytes,
    ) -> impl Future<Output = Result<(), BackendError>> + use<> {
        let (shared, (sender, receiver)) = (self.clone(), oneshot::channel());
        background::spawn(async move {
            let mark = match bytes {
                Bytes::Swept => "",
                Bytes::LeftToExpire if target.is_a_running_task() => OF_A_TASK,
                Bytes::LeftToExpire => BY_A_WRITE,
            };
            let invalidation = Invalidation { target, origin: [&shared.origin, mark].concat() };
            let Self { driver, namespace, unsent, .. } = &*shared;
            let outcome = shared.request(driver.invalidate(namespace, &invalidation)).await;
            let target = invalidation.target;
            if let Err(error) = &outcome {
                shared.breaker.open(error);
                shared.defer(target.clone());
            }
            if bytes == Bytes::Swept {
                shared.needs_sweep.store(true, SeqCst);
                shared.owes_sweep.fetch_or(!matches!(target, Target::Key(_)), SeqCst);
            }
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
                self.send(number, target, Bytes::Swept)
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
