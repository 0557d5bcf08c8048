//! Reading files, and changing them under the folder's lock.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::layout::{Layout, digest_of};
use crate::backend::BackendError;

const IGNORE_ALL: &[u8] = b"*\n";

/// Never an outage: a folder that can't be written to, or has one bad file, still has answers.
fn refusal(action: &str, path: &Path, error: &io::Error) -> BackendError {
    BackendError::Refused(format!("can't {action} {}: {error}", path.display()))
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn read(path: &Path) -> Result<Option<Vec<u8>>, BackendError> {
    unless_missing(fs::read(path)).map_err(|error| refusal("read", path, &error))
}

/// What is in a folder, which is nothing if it is missing.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>, BackendError> {
    let paths = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let paths = unless_missing(paths).map_err(|error| refusal("list", folder, &error))?;
    Ok(paths.unwrap_or_default())
}

pub(super) fn to_json(value: &impl Serialize) -> Result<Vec<u8>, BackendError> {
    serde_json::to_vec(value).map_err(|error| BackendError::Refused(error.to_string()))
}

/// The right to change the folder. The system takes it back from a process that dies.
pub(super) struct Writer<'a> {
    pub layout: &'a Layout,
    lock: File,
}

impl<'a> Writer<'a> {
    pub(super) fn lock(layout: &'a Layout) -> Result<Self, BackendError> {
        let folder = layout.ignored();
        let lock = || {
            fs::create_dir_all(&folder)?;
            let lock = File::create(folder.join("lock"))?;
            lock.lock()?;
            let ignore = folder.join(".gitignore");
            if !fs::read(&ignore).is_ok_and(|rules| rules == IGNORE_ALL) {
                fs::write(ignore, IGNORE_ALL)?;
            }
            Ok(Self { layout, lock })
        };
        lock().map_err(|error| refusal("write to", &layout.root, &error))
    }

    /// A reader sees the old file or the new one, whole.
    pub(super) fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), BackendError> {
        let temporary = self.layout.ignored().join("temporary");
        fs::write(&temporary, bytes)
            .and_then(|()| path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::rename(&temporary, path))
            .map_err(|error| refusal("write", path, &error))
    }

    #[expect(clippy::unused_self, reason = "it proves that the lock is held")]
    pub(super) fn remove(&self, path: &Path) -> Result<(), BackendError> {
        let removed = unless_missing(fs::remove_file(path));
        removed.map(drop).map_err(|error| refusal("remove", path, &error))
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread has forked has the file open.
        _ = self.lock.unlock();
    }
}

/// The answers' files in an agent's folder.
pub(super) fn answers_in(agent: &Path) -> Result<Vec<PathBuf>, BackendError> {
    Ok(list(agent)?.into_iter().filter(|path| digest_of(path).is_some()).collect())
}

/// The answers' files of all the agents in a namespace's folder.
pub(super) fn answers_of(namespace: &Path) -> Result<Vec<PathBuf>, BackendError> {
    let mut paths = Vec::new();
    for agent in list(namespace)?.iter().filter(|path| path.is_dir()) {
        paths.extend(answers_in(agent)?);
    }
    Ok(paths)
}
