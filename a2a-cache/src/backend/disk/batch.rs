//! A batch's statements, in one transaction.

use std::sync::Arc;
use std::time::Duration;

use super::DiskBackend;
use super::file::Fault;
use super::tables::Row;
use crate::backend::batch::Transactional;
use crate::backend::driver::{BatchProgress, ClaimMode, Claimed, Ending, LeaseId};
use crate::backend::{BackendError, Slot};

fn each<I, T>(
    items: impl IntoIterator<Item = I>,
    progress: &BatchProgress,
    statements: impl FnMut(I) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    items.into_iter().map(statements).inspect(|_| progress.advance()).collect()
}

impl Transactional for DiskBackend {
    fn get_many(
        &self,
        slots: &[Arc<Slot>],
        progress: &BatchProgress,
    ) -> Result<Vec<Option<Vec<u8>>>, BackendError> {
        self.file.read(|connection| {
            let db = connection.transaction()?;
            each(slots, progress, |slot| Row::new(&db, slot).get(&self.file.hits))
        })
    }

    fn claim_many(
        &self,
        leases: &[LeaseId],
        mode: ClaimMode,
        term: Duration,
        progress: &BatchProgress,
    ) -> Result<Vec<Claimed>, BackendError> {
        // Hits are read first, so that they never wait for the lock on writing.
        let mut all: Vec<_> = if mode == ClaimMode::UnlessStored {
            let slots: Vec<_> = leases.iter().map(|lease| lease.slot.clone()).collect();
            let entries = self.get_many(&slots, progress)?.into_iter();
            entries.map(|entry| Claimed { entry, ..Claimed::default() }).collect()
        } else {
            leases.iter().map(|_| Claimed::default()).collect()
        };
        if all.iter().any(|claimed| claimed.entry.is_none()) {
            let missing = leases.iter().zip(&mut all).filter(|(_, it)| it.entry.is_none());
            self.file.write(false, |db| {
                each(missing, progress, |(lease, claimed)| {
                    let row = Row::new(db, &lease.slot);
                    if mode != ClaimMode::WithoutReading {
                        claimed.entry = row.get(&self.file.hits)?;
                    }
                    if mode != ClaimMode::UnlessStored || claimed.entry.is_none() {
                        claimed.claim = Some(row.claim(&lease.holder, term)?);
                    }
                    Ok(())
                })
            })?;
        }
        Ok(all)
    }

    fn renew_many(
        &self,
        leases: &[LeaseId],
        term: Duration,
        progress: &BatchProgress,
    ) -> Result<Vec<bool>, BackendError> {
        self.file.write(false, |db| {
            each(leases, progress, |LeaseId { slot, holder, .. }| {
                Row::new(db, slot).renew(holder, term).map(|()| true)
            })
        })
    }

    fn add_hits(&self, hits: &[(Slot, u32)]) -> Result<(), BackendError> {
        self.file.read(|db| {
            for (slot, hits) in hits {
                if let Some(id) = Row::new(db, slot).id()? {
                    self.file.hits.add(id, *hits);
                }
            }
            Ok(())
        })
    }

    fn release_many(
        &self,
        endings: &[(LeaseId, Ending)],
        progress: &BatchProgress,
    ) -> Result<Vec<bool>, BackendError> {
        let outcomes = self.file.write(false, |db| {
            each(endings, progress, |(LeaseId { slot, holder, .. }, ending)| {
                // An entry that is too large is undone alone, with whatever was deleted to fit it.
                db.execute_batch("SAVEPOINT item")?;
                let outcome = Row::new(db, slot).release(holder, ending.as_release(), self);
                match outcome {
                    Ok(_) => db.execute_batch("RELEASE item")?,
                    Err(Fault::TooLarge) => db.execute_batch("ROLLBACK TO item; RELEASE item")?,
                    Err(fault) => return Err(fault),
                }
                Ok(outcome)
            })
        })?;
        outcomes.into_iter().collect::<Result<_, _>>().map_err(|fault| self.file.explain(&fault))
    }
}
