//! Answers in a SQLite file.

mod batch;
mod eviction;
mod file;
mod hits;
#[cfg(feature = "__command")]
mod inventory;
mod platform;
mod sweep;
mod tables;
mod totals;
mod wal;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use self::file::File;
use self::tables::Row;
use super::contract::{DEFAULT_TIMEOUT, usable_timeout};
use super::{
    Backend, BackendError, Caller, Changes, Claim, Invalidation, QuickRead, Release, Slot,
};

const MIN_BYTES: u64 = 1 << 20;
/// How long writing the counted hits may hold up a request for changes.
const HITS_TIME_PER_POLL: Duration = Duration::from_millis(20);
const HITS_TIME_AT_CLOSE: Duration = Duration::from_millis(500);

/// Shares answers through a file, among the processes of one machine and across restarts.
///
/// Needs the `disk` feature.
///
/// Creating one does no I/O. The file and its directory are made on first use, readable by their
/// owner alone. A file that holds something else is left as it is, and
/// [`check`](crate::CacheManager::check) says so.
///
/// ```
/// let backend = a2a_cache::DiskBackend::new("cache/answers.db").max_bytes(4 << 30);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DiskBackend {
    file: Arc<File>,
    max_bytes: u64,
    timeout: Duration,
}

impl DiskBackend {
    /// A backend of 1 GiB at `path`, which must be on a local file system.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // The working directory may change, and SQLite gives some relative names a meaning.
        Self::sized(std::path::absolute(&path).unwrap_or(path), 1 << 30, DEFAULT_TIMEOUT)
    }

    /// Sets the bound on the file and its write-ahead log together. The least is 1 MiB.
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self::sized(self.file.path().to_owned(), bytes.max(MIN_BYTES), self.timeout)
    }

    /// Sets the most time that one call may lose to the disk. The default is half a second.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: usable_timeout(timeout), ..self }
    }

    fn sized(path: PathBuf, max_bytes: u64, timeout: Duration) -> Self {
        Self { file: Arc::new(File::new(path, (max_bytes / 16).min(4 << 20))), max_bytes, timeout }
    }

    /// How many bytes the file's pages may take.
    fn room(&self) -> u64 {
        // The log grows to twice its size and one transaction, and there is its index besides.
        self.max_bytes - 4 * self.file.wal_bytes
    }
}

impl Backend for DiskBackend {
    fn get(&self, slot: &Slot) -> Result<Option<Vec<u8>>, BackendError> {
        self.file.read(|db| Row::new(db, slot).get(&self.file.hits))
    }

    fn claim(&self, slot: &Slot, holder: &str, term: Duration) -> Result<Claim, BackendError> {
        self.file.write(false, |db| Row::new(db, slot).claim(holder, term))
    }

    fn renew(&self, slot: &Slot, holder: &str, term: Duration) -> Result<(), BackendError> {
        self.file.write(false, |db| Row::new(db, slot).renew(holder, term))
    }

    fn release(
        &self,
        slot: &Slot,
        holder: &str,
        release: Release<'_>,
    ) -> Result<bool, BackendError> {
        self.file.write(false, |db| Row::new(db, slot).release(holder, release, self))
    }

    fn invalidate(&self, namespace: &str, invalidation: &Invalidation) -> Result<(), BackendError> {
        self.file.follow_path();
        self.file
            .write(true, |db| tables::invalidate(db, namespace, invalidation, self.file.wal_bytes))
    }

    fn changes(&self, namespace: &str, cursor: Option<&str>) -> Result<Changes, BackendError> {
        self.file.follow_path();
        if cursor.is_some() && self.file.read(|db| tables::is_untidy(db))? {
            // A failure to tidy must not keep invalidations from being heard.
            _ = self.file.write(false, |db| tables::tidy(db, self.file.wal_bytes));
        }
        if cursor.is_some() {
            self.write_hits(HITS_TIME_PER_POLL);
        }
        self.file.read(|db| tables::changes(db, namespace, cursor))
    }

    fn sweep(&self, _namespace: &str) -> Result<(), BackendError> {
        sweep::sweep(&self.file)
    }

    fn close(&self) -> Result<(), BackendError> {
        self.write_hits(HITS_TIME_AT_CLOSE);
        self.file.close()
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn quick_get<'a>(&'a self, slot: &'a Slot, caller: Caller) -> QuickRead<'a> {
        let read = (caller == Caller::Thread)
            .then(|| self.file.read_now(|db| Row::new(db, slot).get(&self.file.hits)));
        Box::pin(std::future::ready(read.flatten().map(Ok)))
    }
}
