//! Answers in a folder of JSON files, for git.
//!
//! | Path | Holds |
//! |---|---|
//! | `NAMESPACE/AGENT/DIGEST.json` | one answer |
//! | `.a2a-cache/` | the lock, the leases and the logs, with a `.gitignore` that hides them all |
//!
//! A writer holds the lock, and replaces whole files by renaming. So a reader needs no lock, and
//! writes nothing.

mod answer;
mod files;
#[cfg(feature = "__command")]
mod inventory;
mod layout;
mod lease;
mod log;
mod time;

use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use self::answer::AnswerFile;
use self::files::Writer;
use self::layout::Layout;
use self::lease::Lease;
use self::log::Log;
use self::time::{ms_after, now_ms};
use super::{Backend, BackendError, Changes, Claim, Invalidation, Release, Slot};
use crate::policy::Target;

/// Generous, since a test on a busy machine must not miss a recording that is there.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps each answer in a readable JSON file, for recordings that are committed with the tests.
///
/// Threads and processes can share the folder. Creating a backend does no I/O, and reading writes
/// nothing. The folder's size has no bound.
///
/// ```
/// let backend = a2a_cache::DirBackend::new("tests/recordings");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DirBackend {
    layout: Layout,
    first_claim: Arc<Once>,
}

impl DirBackend {
    /// A backend in the folder `path`, which is made when it is first written to.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // The working directory may change.
        let root = std::path::absolute(&path).unwrap_or(path);
        Self { layout: Layout { root }, first_claim: Arc::new(Once::new()) }
    }

    fn remove_answers(
        &self,
        writer: &Writer,
        namespace: &str,
        target: &Target,
    ) -> Result<(), BackendError> {
        let paths = match target {
            Target::Key(key) => vec![self.layout.answer(namespace, key)],
            Target::Agent(agent) => files::answers_in(&self.layout.agent(namespace, agent))?,
            Target::Tag(_) | Target::All => files::answers_of(&self.layout.namespace(namespace))?,
        };
        for path in paths {
            if let Target::Tag(tag) = target {
                let bytes = files::read(&path)?.unwrap_or_default();
                if !AnswerFile::parse(&bytes).is_some_and(|file| file.tags.contains(tag)) {
                    continue;
                }
            }
            writer.remove(&path)?;
            // Its agent's folder and its namespace's, if they are now empty.
            _ = path.ancestors().skip(1).take(2).try_for_each(std::fs::remove_dir);
        }
        Ok(())
    }
}

impl Backend for DirBackend {
    fn get(&self, slot: &Slot) -> Result<Option<Vec<u8>>, BackendError> {
        let bytes = files::read(&self.layout.answer(&slot.namespace, &slot.key))?;
        Ok(bytes.and_then(|bytes| match AnswerFile::parse(&bytes) {
            Some(file) => file.unexpired_entry(),
            // The cache finds it unreadable, says so, and stores over it.
            None => Some(bytes),
        }))
    }

    fn claim(&self, slot: &Slot, holder: &str, term: Duration) -> Result<Claim, BackendError> {
        let writer = Writer::lock(&self.layout)?;
        // Failed runs and killed processes leave their leases behind.
        self.first_claim.call_once(|| _ = lease::remove_where(&writer, |_| false));
        let mut lease = Lease::read(&writer, slot)?;
        let claim = lease.claim(holder, &slot.tags, term);
        if claim.granted {
            lease.write(&writer, slot)?;
        }
        Ok(claim)
    }

    fn renew(&self, slot: &Slot, holder: &str, term: Duration) -> Result<(), BackendError> {
        let writer = Writer::lock(&self.layout)?;
        let mut lease = Lease::read(&writer, slot)?;
        if !lease.is_held_by(holder) {
            return Ok(());
        }
        lease.renew(&slot.tags, term);
        lease.write(&writer, slot)
    }

    fn release(
        &self,
        slot: &Slot,
        holder: &str,
        release: Release<'_>,
    ) -> Result<bool, BackendError> {
        let writer = Writer::lock(&self.layout)?;
        let mut lease = Lease::read(&writer, slot)?;
        if !lease.is_held_by(holder) {
            return Ok(false);
        }
        if let Release::Stored { entry, keep } = release {
            let file = AnswerFile::new(slot, lease.tags.clone(), entry, keep)?;
            writer.write(&self.layout.answer(&slot.namespace, &slot.key), &file.to_bytes()?)?;
        }
        lease.end(release);
        lease.write(&writer, slot).map(|()| true)
    }

    fn invalidate(&self, namespace: &str, invalidation: &Invalidation) -> Result<(), BackendError> {
        let (writer, target) = (Writer::lock(&self.layout)?, &invalidation.target);
        lease::remove_where(&writer, |lease| lease.is_named_by(namespace, target))?;
        self.remove_answers(&writer, namespace, target)?;
        // Last, or a process that hears of it could fill its memory again from the old files.
        let path = self.layout.log(namespace);
        let mut log = Log::read(&path)?;
        log.push(invalidation);
        writer.write(&path, &files::to_json(&log)?)
    }

    fn changes(&self, namespace: &str, cursor: Option<&str>) -> Result<Changes, BackendError> {
        Ok(Log::read(&self.layout.log(namespace))?.since(cursor))
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn file(&self, slot: &Slot) -> Option<PathBuf> {
        Some(self.layout.answer(&slot.namespace, &slot.key))
    }
}
