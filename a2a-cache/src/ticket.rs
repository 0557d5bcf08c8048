//! How an invalidation finds the runs and answers that it names.
//!
//! A run takes a ticket before it starts, and its answer keeps that ticket. Revoking it therefore
//! covers both the stored answer and the run that has yet to store one.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};

use crate::key::Key;
use crate::shared::Shared;
use crate::sync::{AtomicBool, Mutex, Unpoison};
use crate::{CacheKey, Target};

/// How many invalidations of tags are remembered, for runs that learn of their tags late.
const RECENT_TAGS: usize = 4096;

pub(crate) struct Ticket {
    pub key: Arc<Key>,
    /// Sorted.
    pub tags: Box<[String]>,
    serial: u64,
    revoked: AtomicBool,
    /// A hash of the first record with exactly these tags that was read or written under it.
    record: OnceLock<u64>,
    register: Arc<Register>,
}

/// A borrowed [`Target`], other than everything.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Label<'a> {
    Key(&'a CacheKey),
    Tag(&'a str),
    Agent(&'a str),
}

impl<'a> Label<'a> {
    pub(crate) fn of(target: &'a Target) -> Option<Self> {
        match target {
            Target::Key(key) => Some(Self::Key(key)),
            Target::Tag(tag) => Some(Self::Tag(tag)),
            Target::Agent(agent) => Some(Self::Agent(agent)),
            Target::All => None,
        }
    }
}

impl Ticket {
    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(SeqCst)
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, SeqCst);
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = Label<'_>> {
        let name = &self.key.name;
        let tags = self.tags.iter().map(|tag| Label::Tag(tag));
        [Label::Key(name), Label::Agent(name.agent())].into_iter().chain(tags)
    }

    pub(crate) fn is_named_by(&self, target: &Target) -> bool {
        Label::of(target).is_none_or(|named| self.labels().any(|label| label == named))
    }

    pub(crate) fn has_same_manager(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.register, &other.register)
    }

    /// The shared tier of the manager that issued it.
    pub(crate) fn shared(&self) -> Option<&Shared> {
        self.register.shared.as_deref()
    }

    /// Remembers its answer's record, so that a run that uses the answer can look for it later.
    pub(crate) fn note_record(&self, record: &[u8]) {
        if !self.tags.is_empty() {
            self.record.get_or_init(|| self.register.hasher.hash_one(record));
        }
    }

    pub(crate) fn has_record(&self, record: &[u8]) -> bool {
        self.record.get() == Some(&self.register.hasher.hash_one(record))
    }

    /// A new ticket for the same key, with `tags` in place of its own.
    pub(crate) fn reissue(&self, tags: &[String]) -> Arc<Self> {
        self.register.issue(self.key.clone(), tags)
    }

    /// A ticket with more `tags`, revoked if it would be had it had them from the start.
    pub(crate) fn with_late_tags(self: &Arc<Self>, tags: &[String]) -> Arc<Self> {
        if *self.tags == *tags {
            return self.clone();
        }
        let (wider, Register { hasher, index, .. }) = (self.reissue(tags), &*self.register);
        let hashes: Vec<_> = tags.iter().map(|tag| hasher.hash_one(Label::Tag(tag))).collect();
        let index = index.lock().unpoison();
        let mut since = index.recent_tags.iter().take_while(|(_, issued)| *issued >= self.serial);
        let was_named =
            since.clone().count() == RECENT_TAGS || since.any(|(hash, _)| hashes.contains(hash));
        drop(index);
        // `revoke` marks what it found before it lets go of the lock, so no such ticket is missed.
        if was_named || self.is_revoked() {
            wider.revoke();
        }
        wider
    }

    /// A ticket with more `tags`, which come from `used`. It is revoked if one of those is.
    pub(crate) fn with_inherited_tags(
        self: &Arc<Self>,
        tags: &[String],
        used: &[Arc<Self>],
    ) -> Arc<Self> {
        if used.is_empty() {
            return self.clone();
        }
        // Issued first, so that an invalidation either finds it or has marked the others by now.
        let wider = self.reissue(tags);
        if self.is_revoked() || used.iter().any(|ticket| ticket.is_revoked()) {
            wider.revoke();
        }
        wider
    }

    fn rows(&self) -> impl Iterator<Item = (u64, u64)> {
        self.labels().map(|label| (self.register.hasher.hash_one(label), self.serial))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut index = self.register.index.lock().unpoison();
        for row in self.rows() {
            index.rows.remove(&row);
        }
    }
}

/// The live tickets. A ticket leaves when it is dropped, so this grows only with the entries.
pub(crate) struct Register {
    shared: Option<Arc<Shared>>,
    hasher: foldhash::fast::RandomState,
    /// Dropping a ticket takes this lock, so none may be dropped under it.
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    issued: u64,
    /// The hashes of the tags revoked last, each with `issued` at that time.
    recent_tags: VecDeque<(u64, u64)>,
    /// By the hash of a label, then by serial number.
    rows: BTreeMap<(u64, u64), Weak<Ticket>>,
}

impl Register {
    pub(crate) fn new(shared: Option<Arc<Shared>>) -> Self {
        Self { shared, hasher: foldhash::fast::RandomState::default(), index: Mutex::default() }
    }

    pub(crate) fn issue(self: &Arc<Self>, key: Arc<Key>, tags: &[String]) -> Arc<Ticket> {
        let (tags, register) = (tags.into(), self.clone());
        let mut index = self.index.lock().unpoison();
        index.issued += 1;
        let (serial, revoked) = (index.issued, AtomicBool::new(false));
        let ticket =
            Arc::new(Ticket { key, tags, serial, revoked, record: OnceLock::new(), register });
        index.rows.extend(ticket.rows().map(|row| (row, Arc::downgrade(&ticket))));
        ticket
    }

    /// Revokes the tickets that `target` names, and returns them.
    pub(crate) fn revoke(&self, target: &Target) -> Vec<Arc<Ticket>> {
        let label = Label::of(target);
        let hash = label.map(|label| self.hasher.hash_one(label));
        let range = (hash.unwrap_or(0), 0)..=(hash.unwrap_or(u64::MAX), u64::MAX);
        let mut index = self.index.lock().unpoison();
        if let (Some(Label::Tag(_)), Some(hash)) = (label, hash) {
            let issued = index.issued;
            index.recent_tags.push_front((hash, issued));
            index.recent_tags.truncate(RECENT_TAGS);
        }
        let mut tickets: Vec<_> =
            index.rows.range(range).filter_map(|row| row.1.upgrade()).collect();
        tickets
            .iter()
            .filter(|ticket| ticket.is_named_by(target))
            .for_each(|ticket| ticket.revoke());
        drop(index);
        tickets.retain(|ticket| ticket.is_named_by(target));
        tickets
    }
}
