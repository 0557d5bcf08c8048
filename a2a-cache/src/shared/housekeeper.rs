//! The background thread: it hears invalidations, renews leases, and ends outages.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::SharedTier;
use super::breaker::Backlog;
use crate::backend::{BackendError, Release};
use crate::policy::Target;
use crate::util::clock::unix_millis;
use crate::util::sync::Unpoison;

const ROUND: Duration = Duration::from_millis(200);

/// Starts the thread, which ends when `tier` is dropped.
pub(crate) fn start(tier: Weak<SharedTier>) -> io::Result<()> {
    let mut housekeeper = Housekeeper { poll_failed: false };
    let keep = move || {
        while let Some(shared) = tier.upgrade() {
            if let Err(error) = housekeeper.round(&shared) {
                shared.breaker.open(&error);
            }
            shared.outage.flag(!shared.breaker.is_closed());
            drop(shared);
            thread::sleep(ROUND);
        }
    };
    thread::Builder::new().name("a2a-cache-keeper".to_owned()).spawn(keep).map(drop)
}

struct Housekeeper {
    /// Whether the last request for changes failed.
    poll_failed: bool,
}

impl Housekeeper {
    fn round(&mut self, shared: &Arc<SharedTier>) -> Result<(), BackendError> {
        self.poll_invalidations(shared)?;
        if !shared.breaker.is_closed() {
            if shared.breaker.is_settled() {
                match shared.attempt(|backend| backend.check(&shared.namespace)) {
                    // A backend that turns one request down is back, and may serve the others.
                    Ok(()) | Err(BackendError::Refused(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            while let Err(mut backlog) = shared.breaker.close() {
                replay(shared, &mut backlog).inspect_err(|_| {
                    shared.breaker.defer(|later| {
                        later.invalidations.extend(backlog.invalidations);
                        later.leases.extend(backlog.leases);
                    });
                })?;
            }
        }
        shared.renew_leases();
        Ok(())
    }

    fn poll_invalidations(&mut self, shared: &SharedTier) -> Result<(), BackendError> {
        let (asked, last_poll_failed) =
            (shared.local.clock.now(), std::mem::replace(&mut self.poll_failed, true));
        let cursor = shared.cursor.lock().unpoison().clone();
        let changes =
            shared.attempt(|backend| backend.changes(&shared.namespace, cursor.as_deref()))?;
        // Calls that gave up waiting for the first contact filled memory with nobody listening.
        let started_late = cursor.is_none() && shared.breaker.is_settled();
        match changes.invalidations {
            Some(heard) if !last_poll_failed && !started_late => {
                let from_others =
                    heard.iter().filter(|invalidation| invalidation.origin != shared.origin);
                from_others.for_each(|invalidation| shared.local.invalidate(&invalidation.target));
            }
            _ => shared.local.invalidate(&Target::All),
        }
        self.poll_failed = false;
        *shared.cursor.lock().unpoison() = Some(changes.cursor);
        shared.last_poll.store(unix_millis(asked), SeqCst);
        Ok(())
    }
}

/// Leaves in `backlog` what could not be sent.
fn replay(shared: &SharedTier, backlog: &mut Backlog) -> Result<(), BackendError> {
    for target in backlog.invalidations.clone() {
        shared.send_invalidation(&target)?;
        backlog.invalidations.remove(&target);
    }
    while let Some((slot, holder)) = backlog.leases.last() {
        match shared.attempt(|backend| backend.release(slot, holder, Release::Abandoned)) {
            Ok(_) | Err(BackendError::Refused(_)) => backlog.leases.pop(),
            Err(error) => return Err(error),
        };
    }
    Ok(())
}
