//! Reading the log of invalidations: five times a second, and whenever a call must not miss a write.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::SharedTier;
use crate::backend::driver::NewLog;
use crate::backend::{BackendError, Invalidation};
use crate::policy::Target;
use crate::util::clock::unix_millis;
use crate::util::sync::Unpoison;

/// Ends the origin of an invalidation that is as cheap as a write's, and shows nothing about whether the agent writes.
pub(super) const OF_A_TASK: &str = "+task+write";

impl SharedTier {
    pub(super) fn has_made(&self, invalidation: &Invalidation) -> bool {
        invalidation.origin.starts_with(&self.origin)
    }

    /// Whether memory may be used by a caller who has written through another process. It waits to hear of
    /// all the invalidations so far. While the backend is away, the answer is yes until a write has been seen.
    #[cfg(feature = "server")]
    pub(crate) async fn hears_of_writes(self: &Arc<Self>) -> bool {
        let (mut budget, shared) = (self.budget(&super::Dispatch::Alone), self.clone());
        let read = || {
            crate::util::background::RunToEnd::new(async move {
                shared.request(Box::pin(shared.read_log(None))).await
            })
        };
        (self.is_usable(&mut budget).await && self.wait_for(read(), &mut budget).await.is_ok())
            || !self.has_seen_a_write.load(SeqCst)
    }

    /// Revokes the tokens that the log names by now. Calls that overlap share one request.
    ///
    /// `start` is the time from which to read the log, if that has not been done before.
    pub(super) async fn read_log(
        self: &Arc<Self>,
        start: Option<(Instant, NewLog)>,
    ) -> Result<(), BackendError> {
        let begun_before = self.reads_begun.load(SeqCst);
        let _turn = self.reading_log.lock().await;
        if self.reads_done.load(SeqCst) > begun_before {
            return Ok(());
        }
        let number = self.reads_begun.fetch_add(1, SeqCst) + 1;
        let (asked, cursor) = (self.local.clock.now(), self.cursor.lock().unpoison().clone());
        let mut changes = self.changes(cursor.as_deref()).await?;
        self.liveness.note_poll();
        if let Some((since, new_log)) =
            start.filter(|_| cursor.is_none() && self.breaker.is_settled())
        {
            // Calls gave up waiting for this first contact, and ran with nobody listening.
            match self
                .within_poll_timeout(self.driver.cursor_at(&self.namespace, since, new_log))
                .await?
            {
                Some(start) => changes = self.changes(Some(&start)).await?,
                None => changes.invalidations = None,
            }
        }
        let unknown = || vec![Invalidation { target: Target::All, origin: String::new() }];
        for heard in
            changes.invalidations.unwrap_or_else(unknown).iter().filter(|it| !self.has_made(it))
        {
            self.local.invalidate(&heard.target);
            if !heard.origin.ends_with(OF_A_TASK) {
                if heard.is_by_a_write() { &self.has_seen_a_write } else { &self.needs_sweep }
                    .store(true, SeqCst);
            }
        }
        *self.cursor.lock().unpoison() = Some(changes.cursor);
        self.last_poll.store(unix_millis(asked), SeqCst);
        self.reads_done.store(number, SeqCst);
        Ok(())
    }
}
