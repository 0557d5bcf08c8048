//! The statements behind each operation. `schema.sql` has the tables.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, Params, params};
use sha2::{Digest, Sha256};

use super::DiskBackend;
use super::eviction::Ranks;
use super::file::Fault;
use super::hits::Hits;
use crate::backend::contract::FAILURE_MEMORY;
use crate::backend::{Changes, Claim, Invalidation, Release, Slot};
use crate::policy::{Target, Ttl, tag_digest};
use crate::util::clock::unix_millis;

const LOG_LENGTH: i64 = 1000;
/// What deleting an entry adds to the write-ahead log besides its own bytes: about a page of each index.
pub(super) const INDEX_BYTES: u64 = 4 * 4096;

pub(super) type Result<T> = std::result::Result<T, Fault>;

fn after(duration: Duration) -> i64 {
    unix_millis(SystemTime::now() + duration.min(Ttl::LONGEST_KEPT)).cast_signed()
}

fn now() -> i64 {
    after(Duration::ZERO)
}

pub(super) fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

pub(super) fn one<T>(db: &Connection, sql: &str, params: impl Params) -> Result<Option<T>>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    Ok(db.prepare_cached(sql)?.query_row(params, |row| row.try_into()).optional()?)
}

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
    pub(super) fn release(
        &self,
        holder: &str,
        release: Release<'_>,
        backend: &DiskBackend,
    ) -> Result<bool> {
        let sql = "DELETE FROM leases
                   WHERE namespace = ?1 AND agent = ?2 AND digest = ?3 AND holder = ?4 AND expires > ?5
                   RETURNING tags, failures";
        let Some((tags, failures)) = one::<(String, i64)>(self.db, sql, at!(self, holder, now()))?
        else {
            return Ok(false);
        };
        match release {
            Release::Stored { entry, keep } => {
                Ranks::update(self.db, backend, |ranks| self.store(entry, keep, &tags, ranks))?;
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

pub(super) fn is_untidy(db: &Connection) -> Result<bool> {
    let sql = "SELECT 1 FROM cuts UNION ALL SELECT 1 FROM entries WHERE expires <= ?1 LIMIT 1";
    Ok(one::<(i64,)>(db, sql, [now()])?.is_some())
}

/// Deletes about `batch_bytes` of void or expired entries. Returns whether there was anything to do.
pub(super) fn tidy(db: &Connection, batch_bytes: u64) -> Result<bool> {
    let newest = "SELECT rowid, * FROM cuts ORDER BY rowid DESC LIMIT 1";
    let Some((cut, namespace, agent, tag, up_to)) =
        one::<(i64, String, Option<String>, Option<String>, i64)>(db, newest, [])?
    else {
        return delete_batch(db, "entries WHERE expires <= ?1", [now()], batch_bytes);
    };
    let rows = match (&agent, &tag) {
        (Some(_), _) => "entries WHERE namespace = ?1 AND agent = ?2 AND +id <= ?3",
        (_, Some(_)) => {
            "tags CROSS JOIN entries ON id = tags.entry WHERE namespace = ?1 AND tag = ?2 AND id <= ?3"
        }
        (None, None) => "entries WHERE namespace = ?1 AND +id <= ?3",
    };
    let params = params![namespace, agent.or(tag), up_to];
    delete_batch(db, rows, params, batch_bytes)?;
    if !db.prepare_cached(&format!("SELECT 1 FROM {rows}"))?.exists(params)? {
        execute(db, "DELETE FROM cuts WHERE rowid = ?1", [cut])?;
    }
    Ok(true)
}

/// Deletes some of `rows`, at least one, and returns whether there were any. A batch is measured in
/// bytes because each freed page is zeroed, and so goes into the write-ahead log.
fn delete_batch(
    db: &Connection,
    rows: &str,
    params: impl Params,
    batch_bytes: u64,
) -> Result<bool> {
    let (mut ids, mut bytes) = (Vec::<i64>::new(), 0);
    let mut select = db.prepare_cached(&format!("SELECT id, length(entries.entry) FROM {rows}"))?;
    for row in select.query_map(params, |row| <(i64, i64)>::try_from(row))? {
        let (id, length) = row?;
        bytes += length.cast_unsigned() + INDEX_BYTES;
        if bytes > batch_bytes && !ids.is_empty() {
            break;
        }
        ids.push(id);
    }
    for id in &ids {
        execute(db, "DELETE FROM entries WHERE id = ?1", [id])?;
    }
    Ok(!ids.is_empty())
}

pub(super) fn invalidate(
    db: &Connection,
    namespace: &str,
    invalidation: &Invalidation,
    batch_bytes: u64,
) -> Result<()> {
    let cut = |agent: Option<&String>, tag: Option<&String>| {
        let params = params![namespace, agent, tag];
        let sql = "DELETE FROM leases WHERE namespace = ?1 AND agent = coalesce(?2, agent)
                   AND (?3 IS NULL OR ?3 IN (SELECT value FROM json_each(leases.tags)))";
        execute(db, sql, params)?;
        execute(db, "DELETE FROM cuts WHERE namespace = ?1 AND agent IS ?2 AND tag IS ?3", params)?;
        execute(
            db,
            "INSERT INTO cuts SELECT ?1, ?2, ?3, coalesce(max(id), 0) FROM entries",
            params,
        )?;
        tidy(db, batch_bytes).map(drop)
    };
    match &invalidation.target {
        Target::Key(key) => {
            for table in ["entries", "leases"] {
                let sql = format!(
                    "DELETE FROM {table} WHERE namespace = ?1 AND agent = ?2 AND digest = ?3"
                );
                execute(db, &sql, [namespace, key.agent(), &key.digest()])?;
            }
        }
        Target::Tag(tag) => cut(None, Some(&tag_in_use(db, tag)?))?,
        Target::Agent(agent) => cut(Some(agent), None)?,
        Target::All => cut(None, None)?,
    }
    let sql = "INSERT INTO log (namespace, origin, target) VALUES (?1, ?2, ?3)";
    execute(db, sql, [namespace, &invalidation.origin, &invalidation.target.to_log()])?;
    execute(db, "DELETE FROM log WHERE id <= ?1", [db.last_insert_rowid() - LOG_LENGTH]).map(drop)
}

/// `tag`, or the one that it stands for if it was read from the log and so is only a digest.
fn tag_in_use(db: &Connection, tag: &str) -> Result<String> {
    let target = Target::tag(tag);
    if Target::from_log(&target.to_log()) == Some(target) {
        let sql = "SELECT DISTINCT tag FROM tags UNION ALL SELECT value FROM leases, json_each(leases.tags)";
        let digest = tag_digest(tag);
        for used in db.prepare(sql)?.query_map([], |row| row.get::<_, String>(0))? {
            let used = used?;
            if tag_digest(&used) == digest {
                return Ok(used);
            }
        }
    }
    Ok(tag.to_owned())
}

/// Replaces the tags that an earlier release logged with their digests.
pub(super) fn digest_logged_tags(db: &Connection) -> Result<()> {
    let rows: Vec<(i64, String)> = db
        .prepare("SELECT id, target FROM log WHERE target GLOB 'tag:*'")?
        .query_map([], |row| row.try_into())?
        .collect::<rusqlite::Result<_>>()?;
    for (id, text) in rows {
        let logged = Target::from_log(&text).map(|target| target.to_log());
        execute(db, "UPDATE log SET target = ?2 WHERE id = ?1", params![id, logged])?;
    }
    Ok(())
}

/// A cursor is the id and the nonce of the last row seen.
pub(super) fn changes(db: &Connection, namespace: &str, cursor: Option<&str>) -> Result<Changes> {
    let from = cursor.and_then(|cursor| cursor.split_once(':')?.0.parse::<i64>().ok());
    let sql = "SELECT id || ':' || nonce, namespace, origin, target FROM log
               WHERE id >= min(coalesce(?1, 1 << 62), (SELECT max(id) FROM log)) ORDER BY id";
    let rows = db
        .prepare_cached(sql)?
        .query_map([from], |row| row.try_into())?
        .collect::<rusqlite::Result<_>>();
    let rows: Vec<(String, String, String, String)> = rows?;
    let newest = rows.last().ok_or(rusqlite::Error::QueryReturnedNoRows)?.0.clone();
    let unbroken = cursor.is_none_or(|cursor| cursor == rows[0].0);
    let ours = rows.into_iter().skip(1).filter(|row| row.1 == namespace);
    let invalidations = ours.map(|(.., origin, target)| {
        Some(Invalidation { origin, target: Target::from_log(&target)? })
    });
    Ok(Changes {
        invalidations: invalidations.collect::<Option<_>>().filter(|_| unbroken),
        cursor: newest,
    })
}
