//! How long a call waits for the backend, and what it means when the time runs out.

use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, Instant};

use super::{Dispatch, SharedTier};
use crate::backend::BackendError;
use crate::util::sync::within;

/// The most that one wait is charged. A caller whose own executor is blocked for longer than this has
/// not lost that time to the backend.
const STEP: Duration = Duration::from_millis(125);

/// A batch has one more timeout for this many items, since it takes time to make their requests.
const ITEMS_PER_TIMEOUT: u32 = 5000;

/// The time that a call may still lose to the backend.
#[derive(Clone, Copy, Default)]
pub(crate) struct Budget {
    left: Duration,
    /// What an item of a batch gets anew whenever the backend has answered a part of a batch.
    refill: Option<Duration>,
}

impl Budget {
    /// The output of `future`, or `None` if the budget runs out first.
    pub(super) async fn spend<F: Future>(&mut self, future: F) -> Option<F::Output> {
        let mut future = pin!(future);
        loop {
            let (step, start, mut blocked) = (self.left.min(STEP), Instant::now(), Duration::ZERO);
            // A sync caller's read may block inside a poll, and that time counts in full.
            let timed = poll_fn(|cx| {
                let start = Instant::now();
                let poll = future.as_mut().poll(cx);
                blocked += start.elapsed();
                poll
            });
            let output = within(step, timed).await;
            self.left = self.left.saturating_sub(step.min(start.elapsed()).max(blocked));
            if output.is_some() || self.left.is_zero() {
                return output;
            }
        }
    }
}

impl SharedTier {
    /// The items of a batch wait at the same time, so that it spends this once.
    pub(crate) fn budget(&self, dispatch: &Dispatch) -> Budget {
        // A test would rather wait than lose a recording, or fail to find one on a busy machine.
        let timeout =
            if self.mode.uses_recordings() { self.management_timeout() } else { self.timeout };
        let refill = dispatch.items().map(|items| {
            let items = u32::try_from(items).unwrap_or(u32::MAX);
            timeout.saturating_add((timeout / ITEMS_PER_TIMEOUT).saturating_mul(items))
        });
        Budget { left: refill.unwrap_or(timeout), refill }
    }

    pub(super) fn management_budget(&self) -> Budget {
        Budget { left: self.management_timeout(), refill: None }
    }

    /// As [`Budget::spend`], but a big batch on a healthy backend may take as long as its bytes need.
    pub(super) async fn spend<F: Future>(
        &self,
        future: F,
        budget: &mut Budget,
    ) -> Option<F::Output> {
        let (mut future, progress) = (pin!(future), self.driver.progress());
        loop {
            let before = progress.count();
            let output = budget.spend(future.as_mut()).await;
            if progress.count() != before {
                // A single call that is queued behind a batch has met a busy backend, and no outage.
                self.liveness.note_reply();
                budget.left = budget.refill.unwrap_or(budget.left);
            }
            if output.is_some() || budget.left.is_zero() {
                return output;
            }
        }
    }

    /// Makes a request that belongs to no call, within a call's budget. Closing waits for it.
    #[cfg(feature = "__command")]
    pub(crate) async fn ask<T: Send + 'static>(
        self: std::sync::Arc<Self>,
        request: crate::backend::driver::Request<'static, T>,
    ) -> Result<T, BackendError> {
        let (mut budget, _pending) = (self.budget(&Dispatch::Alone), self.pending.begin());
        if !self.is_usable(&mut budget).await {
            return Err(BackendError::Unavailable("an earlier request failed".to_owned()));
        }
        let shared = self.clone();
        let request =
            crate::util::background::RunToEnd::new(async move { shared.request(request).await });
        self.wait_for(request, &mut budget).await
    }

    /// Waits for a request while the budget lasts.
    pub(super) async fn wait_for<T>(
        &self,
        request: impl Future<Output = Result<T, BackendError>>,
        budget: &mut Budget,
    ) -> Result<T, BackendError> {
        let sent = Instant::now();
        self.spend(request, budget).await.unwrap_or_else(|| {
            if self.liveness.note_timeout(sent, self.timeout) {
                self.breaker.open(&BackendError::timeout());
                Err(BackendError::timeout())
            } else {
                Err(BackendError::Refused("it is too busy to answer in time".to_owned()))
            }
        })
    }
}
