//! Whether the answers that a run used are still valid, as far as their backends know.
//!
//! A ticket shows the invalidations that this process has heard of, and the log shows the rest. Neither
//! says whether another process's invalidation came before the answer or after it. That is settled
//! by asking the backend whether it still holds that very answer.

use std::sync::Arc;

use super::Shared;
use crate::Target;
use crate::backend::{BackendError, Slot};
use crate::sync::Unpoison;
use crate::ticket::Ticket;

/// Blocks. The run's lease must have the answers' tags already, so that a later invalidation voids it.
pub(super) fn are_valid(used: &[Arc<Ticket>]) -> Result<bool, BackendError> {
    let mut rest: Vec<&Ticket> = used.iter().map(|ticket| &**ticket).collect();
    while let Some(&first) = rest.first() {
        let tickets: Vec<_> =
            rest.extract_if(.., |ticket| ticket.has_same_manager(first)).collect();
        let valid = match first.shared() {
            Some(shared) => shared.vouches_for(&tickets)?,
            None => !tickets.iter().any(|ticket| ticket.is_revoked()),
        };
        if !valid {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Shared {
    fn vouches_for(&self, tickets: &[&Ticket]) -> Result<bool, BackendError> {
        // Read before the tickets are, so that an invalidation shows in one or the other.
        let unheard = self.if_useful(true)?.unheard()?;
        for ticket in tickets {
            let is_doubtful =
                unheard.iter().any(|target| ticket.is_named_by(target)) || ticket.is_revoked();
            if is_doubtful && !self.holds_answer_of(ticket)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The invalidations that the backend may have made, and that have yet to revoke tickets here.
    fn unheard(&self) -> Result<Vec<Target>, BackendError> {
        let Some(cursor) = self.cursor.lock().unpoison().clone() else {
            return Ok(vec![Target::All]);
        };
        let changes = self.attempt(|backend| backend.changes(&self.namespace, Some(&cursor)))?;
        let Some(logged) = changes.invalidations else { return Ok(vec![Target::All]) };
        let theirs = logged.into_iter().filter(|invalidation| invalidation.origin != self.origin);
        let ours = self.invalidating.lock().unpoison().clone();
        Ok(theirs.map(|invalidation| invalidation.target).chain(ours).collect())
    }

    fn holds_answer_of(&self, ticket: &Ticket) -> Result<bool, BackendError> {
        let slot = Slot {
            namespace: self.namespace.clone(),
            key: ticket.key.name.clone(),
            tags: ticket.tags.to_vec(),
        };
        let record = self.attempt(|backend| backend.get(&slot))?;
        Ok(record.is_some_and(|record| ticket.has_record(&record)))
    }
}
