//! The statements behind each operation. `schema.sql` has the tables.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, Params, params};

use super::fault::Fault;
use crate::backend::{Changes, Invalidation};
use crate::policy::{Target, Ttl, tag_digest};
use crate::util::clock::unix_millis;

const LOG_LENGTH: i64 = 1000;
/// What deleting an entry adds to the write-ahead log besides its own bytes: about a page of each index.
pub(super) const INDEX_BYTES: u64 = 4 * 4096;

pub(super) type Result<T> = std::result::Result<T, Fault>;

pub(super) fn now() -> i64 {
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

pub(super) fn after(duration: Duration) -> i64 {
    unix_millis(SystemTime::now() + duration.min(Ttl::LONGEST_KEPT)).cast_signed()
}
