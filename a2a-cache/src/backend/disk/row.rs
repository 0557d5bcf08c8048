//! One slot's entry and lease.

use std::time::Duration;

use rusqlite::{Connection, params};
use sha2::{Digest, Sha256};

use super::eviction::Ranks;
use super::file::File;
use super::hits::Hits;
use super::tables::{Result, after, execute, now, one};
use crate::backend::contract::FAILURE_MEMORY;
use crate::backend::{Claim, Release, Slot};
use crate::policy::Ttl;

/// The statements for one slot, which is always their first three parameters.
pub(super) struct Row<'a> {
    db: &'a Connection,
    slot: &'a Slot,
    digest: String,
}

macro_rules! at {
    ($row:expr $(, $more:expr)*) => {
        params![&*$row.slot.namespace, $row.slot.key.agent(), $row.digest $(, $more)*]
    };
}

impl<'a> Row<'a> {
    pub(super) fn new(db: &'a Connection, slot: &'a Slot) -> Self {
        Self { db, slot, digest: slot.key.digest() }
    }

    fn tags(&self) -> String {
        serde_json::Value::from(self.slot.tags.clone()).to_string()
    }

    fn checksum(&self, entry: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(&self.digest).chain_update(entry).finalize().into()
    }

    pub(super) fn get(&self, hits: &Hits) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT id, checksum, entry FROM entries
                   WHERE namespace = ?1 AND agent = ?2 AND digest = ?3 AND (expires IS NULL OR expires > ?4)
                   AND NOT EXISTS (SELECT 1 FROM cuts
                                   WHERE namespace = ?1 AND coalesce(agent, ?2) = ?2 AND up_to >= entries.id
                                   AND (tag IS NULL OR tag IN (SELECT tags.tag FROM tags WHERE tags.entry = entries.id)))";
        let found: Option<(i64, Vec<u8>, Vec<u8>)> = one(self.db, sql, at!(self, now()))?;
        let Some((id, checksum, entry)) = found else { return Ok(None) };
        hits.add(id, 1);
        // An empty entry is one that the cache counts as corrupt.
        Ok(Some(if checksum == self.checksum(&entry) { entry } else { Vec::new() }))
    }

    pub(super) fn id(&self) -> Result<Option<i64>> {
        let sql = "SELECT id FROM entries WHERE namespace = ?1 AND agent = ?2 AND digest = ?3";
        Ok(one(self.db, sql, at!(self))?.map(|(id,)| id))
    }

    pub(super) fn claim(&self, holder: &str, term: Duration) -> Result<Claim> {
        execute(self.db, "DELETE FROM leases WHERE expires <= ?1", [now()])?;
        let sql = "INSERT INTO leases VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0)
                   ON CONFLICT DO UPDATE SET holder = ?4, tags = ?5, since = ?6, expires = ?7 WHERE holder IS NULL";
        execute(self.db, sql, at!(self, holder, self.tags(), now(), after(term)))?;
        let sql = "SELECT holder = ?4, max(0, ?5 - since), failures FROM leases
                   WHERE namespace = ?1 AND agent = ?2 AND digest = ?3";
        let (granted, age, failures): (bool, i64, i64) =
            one(self.db, sql, at!(self, holder, now()))?
                .ok_or(rusqlite::Error::QueryReturnedNoRows)?;
        Ok(Claim {
            granted,
            age: Duration::from_millis(age.cast_unsigned()),
            failures: failures.cast_unsigned(),
        })
    }

    pub(super) fn renew(&self, holder: &str, term: Duration) -> Result<()> {
        let sql = "UPDATE leases SET expires = ?6, tags = (
                     SELECT json_group_array(value)
                     FROM (SELECT value FROM json_each(leases.tags) UNION SELECT value FROM json_each(?7)))
                   WHERE namespace = ?1 AND agent = ?2 AND digest = ?3 AND holder = ?4 AND expires > ?5";
        execute(self.db, sql, at!(self, holder, now(), after(term), self.tags())).map(drop)
    }

    /// The file's pages in use stay within the room that `backend` has.
    pub(super) fn release(&self, holder: &str, release: Release<'_>, file: &File) -> Result<bool> {
        let sql = "DELETE FROM leases
                   WHERE namespace = ?1 AND agent = ?2 AND digest = ?3 AND holder = ?4 AND expires > ?5
                   RETURNING tags, failures";
        let Some((tags, failures)) = one::<(String, i64)>(self.db, sql, at!(self, holder, now()))?
        else {
            return Ok(false);
        };
        match release {
            Release::Stored { entry, keep } => {
                Ranks::update(self.db, file, |ranks| self.store(entry, keep, &tags, ranks))?;
            }
            Release::Failed => {
                let sql = "INSERT INTO leases VALUES (?1, ?2, ?3, NULL, '[]', 0, ?4, ?5)";
                execute(
                    self.db,
                    sql,
                    at!(self, after(FAILURE_MEMORY), failures.saturating_add(1)),
                )?;
            }
            Release::Abandoned => {}
        }
        Ok(true)
    }

    fn store(&self, entry: &[u8], keep: Ttl, tags: &str, ranks: &mut Ranks<'_>) -> Result<()> {
        let mut past_demand = ranks.take_evicted_demand(&self.digest);
        if let Some(replaced) = self.id()? {
            past_demand = ranks.take_demand(replaced)?;
            execute(self.db, "DELETE FROM entries WHERE id = ?1", [replaced])?;
        }
        ranks.make_room(entry.len() + 2 * tags.len())?;
        let expires = if let Ttl::After(keep) = keep { Some(after(keep)) } else { None };
        let sql = "INSERT INTO entries VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6)";
        execute(self.db, sql, at!(self, expires, self.checksum(entry), entry))?;
        let id = self.db.last_insert_rowid();
        let sql = "INSERT OR IGNORE INTO tags SELECT ?1, value FROM json_each(?2)";
        execute(self.db, sql, params![id, tags])?;
        ranks.add(id, entry, past_demand)
    }
}
