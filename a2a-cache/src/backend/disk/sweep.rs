//! Erasing what was invalidated: its rows, which `secure_delete` zeroes, and the write-ahead log.

use std::thread::sleep;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use super::fault::Fault;
use super::file::File;
use super::tables;
use super::wal::Checkpoint;
use crate::backend::BackendError;

/// Between batches. Other writers poll for the lock, and would miss it if it were taken again at once.
const PAUSE: Duration = Duration::from_millis(10);

/// Sweeps every namespace, since they share the write-ahead log.
pub(super) fn sweep(file: &File) -> Result<(), BackendError> {
    file.follow_path();
    if !file.path().exists() {
        return Ok(());
    }
    let (swept, end) =
        file.read(|db| Ok((swept_cursor(db)?, tables::changes(db, "", None)?.cursor)))?;
    if swept.as_ref() == Some(&end) {
        return Ok(());
    }
    file.write(false, |db| tables::digest_logged_tags(db))?;
    while file.write(false, |db| tables::tidy(db, file.wal_bytes))? {
        sleep(PAUSE);
    }
    if swept.is_none() {
        // A stuck reader fails this checkpoint, so repeated sweeps don't each add the file to the log.
        file.checkpoint(Checkpoint::Truncate)?;
        file.vacuum()?;
    }
    file.checkpoint(Checkpoint::Truncate)?;
    file.write(false, |db| set_swept_cursor(db, &end))
}

/// `None` for a file of an earlier release, which deleted without zeroing.
fn swept_cursor(db: &Connection) -> Result<Option<String>, Fault> {
    if !db.table_exists(None, "swept")? {
        return Ok(None);
    }
    Ok(db.query_row("SELECT cursor FROM swept", [], |row| row.get(0)).optional()?)
}

fn set_swept_cursor(db: &Connection, cursor: &str) -> Result<(), Fault> {
    db.execute_batch("CREATE TABLE IF NOT EXISTS swept (cursor TEXT NOT NULL); DELETE FROM swept")?;
    Ok(db.execute("INSERT INTO swept VALUES (?1)", [cursor]).map(drop)?)
}
