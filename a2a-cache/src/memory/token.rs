//! How an invalidation finds the runs and answers that it names.
//!
//! A run takes a token before it starts, and its answer keeps that token. Revoking it therefore
//! covers both the stored answer and the run that has yet to store one.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};

use super::recent_tags::{RecentTags, TagMemory};
use crate::key::Key;
use crate::policy::{CacheKey, Target, tag_digest};
use crate::util::sync::{AtomicBool, Mutex, Unpoison};

pub(crate) struct InvalidationToken {
    pub key: Arc<Key>,
    /// Sorted.
    pub tags: Box<[String]>,
    serial: u64,
    revoked: AtomicBool,
    /// A hash of the first record with exactly these tags that was read or written under it.
    record: OnceLock<u64>,
    issuer: Arc<InvalidationIndex>,
}

/// A borrowed [`Target`], other than everything.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Label<'a> {
    Key(&'a CacheKey),
    /// By its digest, which is all that a backend's log tells.
    Tag([u8; 32]),
    Agent(&'a str),
}

impl<'a> Label<'a> {
    pub(crate) fn of(target: &'a Target) -> Option<Self> {
        match target {
            Target::Key(key) => Some(Self::Key(key)),
            Target::Tag(tag) => Some(Self::Tag(tag_digest(tag))),
            Target::Agent(agent) => Some(Self::Agent(agent)),
            Target::All => None,
        }
    }
}

impl InvalidationToken {
    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(SeqCst)
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, SeqCst);
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = Label<'_>> {
        let name = &self.key.name;
        let tags = self.tags.iter().map(|tag| Label::Tag(tag_digest(tag)));
        [Label::Key(name), Label::Agent(name.agent())].into_iter().chain(tags)
    }

    /// Whether `target` names it, or an answer that it is built on.
    pub(crate) fn is_named_by(&self, target: &Target) -> bool {
        let is_built_on = || target.dependents().iter().any(|tag| self.has(Label::of(tag)));
        self.has(Label::of(target)) || (!self.tags.is_empty() && is_built_on())
    }

    /// Every token has `None`, which stands for everything.
    fn has(&self, named: Option<Label<'_>>) -> bool {
        named.is_none_or(|named| self.labels().any(|label| label == named))
    }

    /// Whether any tag has been invalidated since it was issued.
    pub(crate) fn predates_a_tags_invalidation(&self) -> bool {
        let tables = self.issuer.tables.lock().unpoison();
        tables.recent_tags.has_any_since(self.serial)
    }

    /// Keeps the tags that are invalidated from now on known, for a run that may add tags later.
    pub(crate) fn remember_tags(&self) -> TagMemory {
        self.issuer.tables.lock().unpoison().recent_tags.hold()
    }

    pub(crate) fn has_same_manager(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.issuer, &other.issuer)
    }

    /// Remembers its answer's record, so that a run that uses the answer can look for it later.
    pub(crate) fn note_record(&self, record: &[u8]) {
        self.record.get_or_init(|| self.issuer.hasher.hash_one(record));
    }

    pub(crate) fn has_record(&self, record: &[u8]) -> bool {
        self.record.get() == Some(&self.issuer.hasher.hash_one(record))
    }

    /// A new token for the same key, with `tags` in place of its own.
    pub(crate) fn reissue(&self, tags: &[String]) -> Arc<Self> {
        self.issuer.issue(self.key.clone(), tags)
    }

    /// A token with more `tags`, revoked if it would be had it had them from the start.
    pub(crate) fn with_late_tags(self: &Arc<Self>, tags: &[String]) -> Arc<Self> {
        if *self.tags == *tags {
            return self.clone();
        }
        let (new, InvalidationIndex { hasher, tables, .. }) = (self.reissue(tags), &*self.issuer);
        let hashes: Vec<_> =
            tags.iter().map(|tag| hasher.hash_one(Label::Tag(tag_digest(tag)))).collect();
        let was_named = tables.lock().unpoison().recent_tags.may_have_since(self.serial, &hashes);
        // `revoke` marks what it found before it lets go of the lock, so no such token is missed.
        if was_named || self.is_revoked() {
            new.revoke();
        }
        new
    }

    /// A token with more `tags`, which come from `used`. It is revoked if one of those is.
    pub(crate) fn with_inherited_tags<'a>(
        self: &Arc<Self>,
        tags: &[String],
        mut used: impl ExactSizeIterator<Item = &'a Self>,
    ) -> Arc<Self> {
        if used.len() == 0 {
            return self.clone();
        }
        // Issued first, so that an invalidation either finds it or has marked the others by now.
        let new = self.reissue(tags);
        if self.is_revoked() || used.any(Self::is_revoked) {
            new.revoke();
        }
        new
    }

    fn rows(&self) -> impl Iterator<Item = (u64, u64)> {
        self.labels().map(|label| (self.issuer.hasher.hash_one(label), self.serial))
    }
}

impl Drop for InvalidationToken {
    fn drop(&mut self) {
        let rows: Vec<_> = self.rows().collect();
        let mut tables = self.issuer.tables.lock().unpoison();
        for row in rows {
            tables.rows.remove(&row);
        }
    }
}

/// The live tokens. A token leaves when it is dropped, so this grows only with the entries.
#[derive(Default)]
pub(super) struct InvalidationIndex {
    hasher: foldhash::fast::RandomState,
    /// Dropping a token takes this lock, so none may be dropped under it.
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    issued: u64,
    recent_tags: RecentTags,
    /// By the hash of a label, then by serial number.
    rows: BTreeMap<(u64, u64), Weak<InvalidationToken>>,
}

impl InvalidationIndex {
    pub(crate) fn issue(
        self: &Arc<Self>,
        key: Arc<Key>,
        tags: &[String],
    ) -> Arc<InvalidationToken> {
        let (tags, issuer) = (tags.into(), self.clone());
        let mut tables = self.tables.lock().unpoison();
        tables.issued += 1;
        let (serial, revoked) = (tables.issued, AtomicBool::new(false));
        let token = Arc::new(InvalidationToken {
            key,
            tags,
            serial,
            revoked,
            record: OnceLock::new(),
            issuer,
        });
        tables.rows.extend(token.rows().map(|row| (row, Arc::downgrade(&token))));
        token
    }

    /// Revokes the tokens that `target` names, and those built on them, and returns them.
    pub(crate) fn revoke(&self, target: &Target) -> Vec<Arc<InvalidationToken>> {
        let dependents = target.dependents();
        let labels: Vec<_> = [target].into_iter().chain(&dependents).map(Label::of).collect();
        let is_named = |token: &Arc<InvalidationToken>| labels.iter().any(|it| token.has(*it));
        let mut tables = self.tables.lock().unpoison();
        if let Some(label @ Label::Tag(_)) = labels[0] {
            let issued = tables.issued;
            tables.recent_tags.add(self.hasher.hash_one(label), issued);
        }
        let rows = labels.iter().flat_map(|label| {
            let hash = label.map(|label| self.hasher.hash_one(label));
            tables.rows.range((hash.unwrap_or(0), 0)..=(hash.unwrap_or(u64::MAX), u64::MAX))
        });
        let mut tokens: Vec<_> = rows.filter_map(|row| row.1.upgrade()).collect();
        tokens.iter().filter(|token| is_named(token)).for_each(|token| token.revoke());
        drop(tables);
        tokens.retain(is_named);
        tokens
    }
}
