//! The write-ahead log. SQLite's own checkpoints never wait, so readers that overlap let it grow for ever.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rusqlite::Connection;

use super::fault::Fault;

pub(super) const BUSY_WAIT: Duration = Duration::from_secs(5);

const FIRST_ATTEMPT: Duration = Duration::from_millis(10);
const LONGEST_ATTEMPT: Duration = Duration::from_millis(160);

#[derive(Clone, Copy)]
pub(super) enum Checkpoint {
    /// Copies the whole log into the file.
    Full,
    /// Also empties the log.
    Truncate,
}

/// The size of the log of the file at `path`, in bytes.
pub(super) fn length(db: &Connection, path: &Path) -> io::Result<u64> {
    // The log lies beside the file that SQLite opened, which is not `path` if that is a link.
    let mut name = match db.path() {
        Some(opened) => opened.into(),
        None => fs::canonicalize(path)?.into_os_string(),
    };
    name.push("-wal");
    match fs::metadata(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        metadata => Ok(metadata?.len()),
    }
}

/// Fails with [`Fault::Held`] if other connections are in its way for longer than `limit`.
pub(super) fn checkpoint(db: &Connection, mode: Checkpoint, limit: Duration) -> Result<(), Fault> {
    let sql = match mode {
        Checkpoint::Full => "PRAGMA wal_checkpoint(FULL)",
        Checkpoint::Truncate => "PRAGMA wal_checkpoint(TRUNCATE)",
    };
    // A checkpoint holds up writers while it waits, and doesn't notice when a later reader takes over
    // the slot that it waits for. So it makes short attempts, with pauses between them.
    let (start, mut attempt) = (Instant::now(), FIRST_ATTEMPT.min(limit));
    let outcome = loop {
        db.busy_timeout(attempt)?;
        let is_blocked: bool = db.query_row(sql, [], |row| row.get(0))?;
        if !is_blocked {
            break Ok(());
        }
        if start.elapsed() >= limit {
            break Err(Fault::Held);
        }
        thread::sleep(attempt);
        attempt = LONGEST_ATTEMPT.min(attempt * 2);
    };
    db.busy_timeout(BUSY_WAIT)?;
    outcome
}
