//! The background thread: it hears invalidations, renews leases, and ends outages.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::Shared;
use super::breaker::Debts;
use crate::Target;
use crate::backend::{BackendError, Release};
use crate::clock::unix_millis;
use crate::manager::Core;
use crate::sync::Unpoison;

const ROUND: Duration = Duration::from_millis(200);

/// Starts the thread, which ends when `core` is dropped.
pub(crate) fn start(core: Weak<Core>) -> io::Result<()> {
    let mut keeper = Keeper { deaf: false };
    let keep = move || {
        while let Some(core) = core.upgrade()
            && let Some(shared) = &core.shared
        {
            if let Err(error) = keeper.round(&core, shared) {
                shared.breaker.open(&error);
            }
            shared.outage.flag(!shared.breaker.is_closed());
            drop(core);
            thread::sleep(ROUND);
        }
    };
    thread::Builder::new().name("a2a-cache-keeper".to_owned()).spawn(keep).map(drop)
}

struct Keeper {
    /// Whether the last request for changes failed.
    deaf: bool,
}

impl Keeper {
    fn round(&mut self, core: &Core, shared: &Arc<Shared>) -> Result<(), BackendError> {
        self.listen(core, shared)?;
        if !shared.breaker.is_closed() {
            if shared.breaker.is_settled() {
                match shared.attempt(|backend| backend.check(&shared.namespace)) {
                    // A backend that turns one request down is back, and may serve the others.
                    Ok(()) | Err(BackendError::Refused(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            while let Err(mut debts) = shared.breaker.close() {
                pay(shared, &mut debts).inspect_err(|_| {
                    shared.breaker.owe(|owed| {
                        owed.invalidations.extend(debts.invalidations);
                        owed.leases.extend(debts.leases);
                    });
                })?;
            }
        }
        shared.renew_leases();
        Ok(())
    }

    fn listen(&mut self, core: &Core, shared: &Shared) -> Result<(), BackendError> {
        let (asked, was_deaf) = (core.clock.now(), std::mem::replace(&mut self.deaf, true));
        let cursor = shared.cursor.lock().unpoison().clone();
        let changes =
            shared.attempt(|backend| backend.changes(&shared.namespace, cursor.as_deref()))?;
        // Calls that gave up waiting for the first contact filled memory with nobody listening.
        let started_late = cursor.is_none() && shared.breaker.is_settled();
        match changes.invalidations {
            Some(heard) if !was_deaf && !started_late => {
                let from_others =
                    heard.iter().filter(|invalidation| invalidation.origin != shared.origin);
                from_others.for_each(|invalidation| core.forget(&invalidation.target));
            }
            _ => core.forget(&Target::All),
        }
        self.deaf = false;
        *shared.cursor.lock().unpoison() = Some(changes.cursor);
        shared.heard.store(unix_millis(asked), SeqCst);
        Ok(())
    }
}

/// Leaves in `debts` what could not be paid.
fn pay(shared: &Shared, debts: &mut Debts) -> Result<(), BackendError> {
    for target in debts.invalidations.clone() {
        shared.send_invalidation(&target)?;
        debts.invalidations.remove(&target);
    }
    while let Some((slot, holder)) = debts.leases.last() {
        match shared.attempt(|backend| backend.release(slot, holder, Release::Abandoned)) {
            Ok(_) | Err(BackendError::Refused(_)) => debts.leases.pop(),
            Err(error) => return Err(error),
        };
    }
    Ok(())
}
