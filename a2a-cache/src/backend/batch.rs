//! The two ways in which a backend that blocks takes a batch: whole, or an item at a time.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::driver::{BatchProgress, ClaimMode, Claimed, Ending, LeaseId, Request};
use super::{BackendError, Slot};

type Replies<T> = Result<Vec<T>, BackendError>;

/// The batches of [`Driver`](super::driver::Driver), each with one transaction's writes at most.
pub(super) trait Transactional: Send + Sync {
    fn get_many(&self, slots: &[Arc<Slot>], progress: &BatchProgress) -> Replies<Option<Vec<u8>>>;

    fn claim_many(
        &self,
        leases: &[LeaseId],
        mode: ClaimMode,
        term: Duration,
        progress: &BatchProgress,
    ) -> Replies<Claimed>;

    fn renew_many(
        &self,
        leases: &[LeaseId],
        term: Duration,
        progress: &BatchProgress,
    ) -> Replies<bool>;

    fn release_many(
        &self,
        endings: &[(LeaseId, Ending)],
        progress: &BatchProgress,
    ) -> Replies<bool>;

    fn add_hits(&self, hits: &[(Slot, u32)]) -> Result<(), BackendError>;
}

/// Makes a request for each item, `at_once` at a time, so that none spends its timeout in a queue.
/// An outage ends the batch at once. A refusal fails it only after every item has been tried.
pub(super) async fn side_by_side<'a, I: Sync, T: Send>(
    items: &'a [I],
    at_once: usize,
    progress: &BatchProgress,
    request: impl Fn(&'a I) -> Request<'a, T> + Send + Sync,
) -> Replies<T> {
    let mut waiting = items.iter().enumerate();
    let (mut under_way, mut replies) = (Vec::new(), Vec::with_capacity(items.len()));
    poll_fn(|cx| {
        loop {
            let starting = waiting.by_ref().take(at_once - under_way.len());
            under_way.extend(starting.map(|(index, item)| (index, request(item))));
            if under_way.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let finished = under_way.iter_mut().enumerate().find_map(|(place, (_, request))| {
                let Poll::Ready(reply) = request.as_mut().poll(cx) else { return None };
                Some((place, reply))
            });
            match finished {
                None => return Poll::Pending,
                Some((_, Err(error))) if error.is_outage() => return Poll::Ready(Err(error)),
                Some((place, reply)) => replies.push((under_way.swap_remove(place).0, reply)),
            }
            progress.advance();
        }
    })
    .await?;
    replies.sort_unstable_by_key(|(index, _)| *index);
    replies.into_iter().map(|(_, reply)| reply).collect()
}
