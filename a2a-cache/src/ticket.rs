//! How an invalidation finds the runs and answers that it names.
//!
//! A run takes a ticket before it starts, and its answer keeps that ticket. Revoking it therefore
//! covers both the stored answer and the run that has yet to store one.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use crate::key::Key;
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
#[derive(Default)]
pub(crate) struct Register {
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
    pub(crate) fn issue(self: &Arc<Self>, key: Arc<Key>, tags: &[String]) -> Arc<Ticket> {
        let (tags, register) = (tags.into(), self.clone());
        let mut index = self.index.lock().unpoison();
        index.issued += 1;
        let (serial, revoked) = (index.issued, AtomicBool::new(false));
        let ticket = Arc::new(Ticket { key, tags, serial, revoked, register });
        index.rows.extend(ticket.rows().map(|row| (row, Arc::downgrade(&ticket))));
        ticket
    }

    /// A ticket with more `tags`, revoked if it would be had it had them from the start.
    pub(crate) fn widen(self: &Arc<Self>, ticket: &Arc<Ticket>, tags: &[String]) -> Arc<Ticket> {
        if *ticket.tags == *tags {
            return ticket.clone();
        }
        let wider = self.issue(ticket.key.clone(), tags);
        let hashes: Vec<_> = tags.iter().map(|tag| self.hasher.hash_one(Label::Tag(tag))).collect();
        let index = self.index.lock().unpoison();
        let mut since = index.recent_tags.iter().take_while(|(_, issued)| *issued >= ticket.serial);
        let was_named =
            since.clone().count() == RECENT_TAGS || since.any(|(hash, _)| hashes.contains(hash));
        drop(index);
        // `revoke` marks what it found before it lets go of the lock, so no such ticket is missed.
        if was_named || ticket.is_revoked() {
            wider.revoke();
        }
        wider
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
        let is_named =
            |ticket: &Ticket| label.is_none_or(|label| ticket.labels().any(|l| l == label));
        tickets.iter().filter(|ticket| is_named(ticket)).for_each(|ticket| ticket.revoke());
        drop(index);
        tickets.retain(|ticket| is_named(ticket));
        tickets
    }
}
