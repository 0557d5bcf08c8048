//! Why a call missed. `docs/monitoring.md` lists the causes.

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::time::SystemTime;

use crate::Target;
use crate::entry::Entry;
use crate::key::{Key, Refusal};
use crate::shared::record::Unshareable;
use crate::sync::Unpoison;
use crate::ticket::{Label, Ticket};

/// At least this many notes are kept, and at most twice as many.
const NOTES: usize = 3500;

/// Why a caller runs the handler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    NewKey,
    Expired,
    Invalidated,
    Evicted,
    NotStorable(Refusal),
    NotShareable(Unshareable),
    Unreadable,
    BackendDown,
    Refresh,
    /// The run that it waited for gave nothing to share.
    NothingShared,
    WaitedTooLong,
    Reentered,
    NoKey(Refusal),
    Bypassed,
    Disabled,
}

impl Cause {
    /// Logs the miss of a call that was never looked up, and so has no key.
    pub(crate) fn log(self, agent: &str) {
        tracing::debug!(agent, cause = ?self, "cache miss");
    }
}

/// What became of the answers that memory does not hold. It only explains, and never decides.
#[derive(Default)]
pub(crate) struct Departures {
    hasher: foldhash::fast::RandomState,
    notes: Mutex<Notes>,
}

#[derive(Clone, Copy)]
enum Fate {
    Gone(Cause),
    /// It was valid when last seen, and the backend may have it.
    LetGo {
        expires: Option<SystemTime>,
    },
}

/// By the hash of a key or of an invalidation's target, each with its serial number.
#[derive(Default)]
struct Notes {
    newer: foldhash::HashMap<u64, (u64, Fate)>,
    older: foldhash::HashMap<u64, (u64, Fate)>,
    written: u64,
}

impl Notes {
    fn write(&mut self, hash: u64, fate: Fate) {
        if self.newer.len() == NOTES {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.written += 1;
        self.newer.insert(hash, (self.written, fate));
    }

    fn read(&self, hash: u64) -> Option<(u64, Fate)> {
        self.newer.get(&hash).or_else(|| self.older.get(&hash)).copied()
    }
}

impl Departures {
    fn write(&self, hash: u64, fate: Fate) {
        self.notes.lock().unpoison().write(hash, fate);
    }

    pub(crate) fn gone(&self, key: &Key, cause: Cause) {
        self.write(key.hash, Fate::Gone(cause));
    }

    pub(crate) fn let_go(&self, entry: &Entry) {
        if entry.ticket.is_revoked() {
            return self.gone(&entry.key, Cause::Invalidated);
        }
        let expires = entry.life.born.checked_add(entry.life.ttl);
        self.write(entry.key.hash, Fate::LetGo { expires });
    }

    /// Memory has a fresh answer again.
    pub(crate) fn back(&self, key: &Key) {
        let notes = &mut *self.notes.lock().unpoison();
        notes.newer.remove(&key.hash);
        notes.older.remove(&key.hash);
    }

    pub(crate) fn invalidated(&self, target: &Target) {
        self.write(self.hasher.hash_one(Label::of(target)), Fate::Gone(Cause::Invalidated));
    }

    /// Why there is no answer for the run that holds `ticket`.
    pub(crate) fn explain(&self, ticket: &Ticket, now: SystemTime) -> Cause {
        let notes = self.notes.lock().unpoison();
        let (serial, expires) = match notes.read(ticket.key.hash) {
            None => return Cause::NewKey,
            Some((_, Fate::Gone(cause))) => return cause,
            Some((serial, Fate::LetGo { expires })) => (serial, expires),
        };
        let targets = ticket.labels().map(Some).chain([None]);
        let mut invalidations = targets.filter_map(|label| notes.read(self.hasher.hash_one(label)));
        if invalidations.any(|(later, _)| later > serial) {
            Cause::Invalidated
        } else if expires.is_some_and(|expires| now >= expires) {
            Cause::Expired
        } else {
            Cause::Evicted
        }
    }
}
