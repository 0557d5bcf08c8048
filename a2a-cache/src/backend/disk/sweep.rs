//! Erasing what was invalidated: its rows, what they leave in the file, and the write-ahead log.

use std::thread::sleep;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use super::file::{Fault, File};
use super::scrub::scrub;
use super::tables;
use super::wal::Checkpoint;
use crate::backend::BackendError;

/// Between batches. Other writers poll for the lock, and would miss it if it were taken again at once.
const PAUSE: Duration = Duration::from_millis(10);

/// The first sweep adds this table, which earlier releases ignore. `cursor` is the place in the log up
/// to which the file is swept.
const TABLE: &str =
    "CREATE TABLE IF NOT EXISTS swept (cursor TEXT NOT NULL, batches INTEGER NOT NULL);
                     INSERT INTO swept SELECT '', 0 WHERE NOT EXISTS (SELECT 1 FROM swept)";

/// Sweeps every namespace, since they share the file's pages.
pub(super) fn sweep(file: &File) -> Result<(), BackendError> {
    file.follow_path();
    if !file.path().exists() {
        return Ok(());
    }
    let Some(cursor) = file.read(|db| unswept_cursor(db))? else { return Ok(()) };
    file.write(false, |db| {
        db.execute_batch(TABLE)?;
        tables::digest_logged_tags(db)
    })?;
    while file.write(false, |db| tables::tidy(db))? {
        sleep(PAUSE);
    }

    let mut next_page = Some(1);
    while let Some(page) = next_page {
        next_page = file.write_directly(|db, bytes| {
            let next_page = scrub(bytes, page)?;
            // A commit makes the other connections drop their cached pages, which they could write back.
            db.execute("UPDATE swept SET batches = batches + 1", [])?;
            Ok(next_page)
        })?;
        sleep(PAUSE);
    }
    file.checkpoint(Checkpoint::Truncate)?;
    file.write(false, |db| Ok(db.execute("UPDATE swept SET cursor = ?1", [cursor]).map(drop)?))
}

/// The end of the log, unless the file is swept up to there.
fn unswept_cursor(db: &Connection) -> Result<Option<String>, Fault> {
    let end = tables::changes(db, "", None)?.cursor;
    let is_swept = db.table_exists(None, "swept")?
        && db
            .query_row("SELECT 1 FROM swept WHERE cursor = ?1", [&end], |_| Ok(()))
            .optional()?
            .is_some();
    Ok((!is_swept).then_some(end))
}
