//! Daily totals, in tables of their own. The first addition makes them.

use rusqlite::{Connection, OptionalExtension, params};

use super::fault::Fault;
use super::file::File;
use crate::backend::BackendError;
use crate::backend::totals::{DAYS_KEPT, Figures, TotalsAddition};

/// `1` is the format.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS totals_1 (
      day INTEGER NOT NULL, namespace TEXT NOT NULL, agent TEXT NOT NULL, figures TEXT NOT NULL,
      PRIMARY KEY (day, namespace, agent)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS totals_1_writers (
      id INTEGER PRIMARY KEY, writer TEXT NOT NULL UNIQUE, number INTEGER NOT NULL
    )";

/// A writer's last number is forgotten after this many additions by others.
const ADDITIONS_REMEMBERED: u32 = 1000;
/// The totals may take one part in this many of the file. Past that, the oldest days go early.
const SHARE_OF_FILE: u64 = 8;

pub(super) fn add_to_day(file: &File, addition: &TotalsAddition) -> Result<(), BackendError> {
    file.follow_path();
    // The last addition may come after the manager is dropped, and must not bring a deleted file back.
    if !file.path().exists() {
        return Err(BackendError::Refused("its file has been deleted".to_owned()));
    }
    file.write(false, |db| {
        db.execute_batch(SCHEMA)?;
        if note_number(db, addition)? {
            add(db, addition)?;
            drop_old_days(db, addition, file.room() / SHARE_OF_FILE)?;
        }
        Ok(())
    })
}

/// Returns whether the addition is new.
fn note_number(
    db: &Connection,
    TotalsAddition { writer, number, .. }: &TotalsAddition,
) -> Result<bool, Fault> {
    let known = "SELECT 1 FROM totals_1_writers WHERE writer = ?1 AND number >= ?2";
    if db.prepare(known)?.exists(params![writer, number])? {
        return Ok(false);
    }
    let note = "REPLACE INTO totals_1_writers (writer, number) VALUES (?1, ?2)";
    db.execute(note, params![writer, number])?;
    let forget = "DELETE FROM totals_1_writers WHERE id <= last_insert_rowid() - ?1";
    db.execute(forget, [ADDITIONS_REMEMBERED])?;
    Ok(true)
}

fn add(
    db: &Connection,
    TotalsAddition { namespace, day, agents, .. }: &TotalsAddition,
) -> Result<(), Fault> {
    let mut read = db
        .prepare("SELECT figures FROM totals_1 WHERE day = ?1 AND namespace = ?2 AND agent = ?3")?;
    let mut write = db.prepare("REPLACE INTO totals_1 VALUES (?1, ?2, ?3, ?4)")?;
    for (agent, added) in agents {
        let stored = read.query_row(params![day.0, namespace, agent], figures).optional()?;
        let mut sums = stored.unwrap_or_default();
        added.0.iter().for_each(|(name, amount)| sums.add(name, *amount));
        write.execute(params![day.0, namespace, agent, serde_json::json!(sums).to_string()])?;
    }
    Ok(())
}

/// The first column. One that is damaged reads as empty.
fn figures(row: &rusqlite::Row<'_>) -> rusqlite::Result<Figures> {
    let json = row.get_ref(0)?.as_bytes().unwrap_or_default();
    Ok(serde_json::from_slice(json).unwrap_or_default())
}

fn drop_old_days(db: &Connection, addition: &TotalsAddition, max_bytes: u64) -> Result<(), Fault> {
    // A manager whose clock is ahead must not delete other namespaces' days.
    let old = params![addition.day.first_of_last(DAYS_KEPT).0, addition.namespace];
    db.execute("DELETE FROM totals_1 WHERE day < ?1 AND namespace = ?2", old)?;
    let oldest_if_too_large = "
        DELETE FROM totals_1 WHERE day = (SELECT min(day) FROM totals_1)
        AND (SELECT sum(octet_length(namespace) + octet_length(agent) + octet_length(figures))
             FROM totals_1) > ?1";
    while db.execute(oldest_if_too_large, [max_bytes.cast_signed()])? > 0 {}
    Ok(())
}

#[cfg(feature = "__command")]
pub(super) fn read_day(
    db: &Connection,
    namespace: &str,
    day: crate::backend::totals::Day,
) -> Result<crate::backend::totals::DayTotals, Fault> {
    if !db.table_exists(None, "totals_1")? {
        return Ok([].into());
    }
    let mut read =
        db.prepare("SELECT figures, agent FROM totals_1 WHERE day = ?1 AND namespace = ?2")?;
    let rows = read.query_map(params![day.0, namespace], |row| Ok((row.get(1)?, figures(row)?)))?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}
