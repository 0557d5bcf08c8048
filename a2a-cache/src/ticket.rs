//! How an invalidation finds the runs and answers that it names.
//!
//! A run takes a ticket before it starts, and its answer keeps that ticket. Revoking it therefore
//! covers both the stored answer and the run that has yet to store one.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use crate::key::Key;
use crate::sync::{AtomicBool, Mutex, Unpoison};
use crate::{CacheKey, Target};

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
enum Label<'a> {
    Key(&'a CacheKey),
    Tag(&'a str),
    Agent(&'a str),
}

impl Ticket {
    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(SeqCst)
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, SeqCst);
    }

    fn labels(&self) -> impl Iterator<Item = Label<'_>> {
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

    /// Revokes the tickets that `target` names, and returns them.
    pub(crate) fn revoke(&self, target: &Target) -> Vec<Arc<Ticket>> {
        let label = match target {
            Target::Key(key) => Some(Label::Key(key)),
            Target::Tag(tag) => Some(Label::Tag(tag)),
            Target::Agent(agent) => Some(Label::Agent(agent)),
            Target::All => None,
        };
        let hash = label.map(|label| self.hasher.hash_one(label));
        let range = (hash.unwrap_or(0), 0)..=(hash.unwrap_or(u64::MAX), u64::MAX);
        let index = self.index.lock().unpoison();
        let mut tickets: Vec<_> =
            index.rows.range(range).filter_map(|row| row.1.upgrade()).collect();
        drop(index);
        tickets.retain(|ticket| label.is_none_or(|label| ticket.labels().any(|l| l == label)));
        for ticket in &tickets {
            ticket.revoke();
        }
        tickets
    }
}
