//! What a run learns as it goes: its TTL, its tags, its cost, the answers that it uses, and "don't store".
//!
//! A run inherits the tags of the answers that it uses, by keeping their invalidation tokens. An
//! invalidation between the use and the store revokes such a token, and an earlier one does not.
//!
//! | The inner call | The enclosing run keeps |
//! |---|---|
//! | is answered from the cache, or stores its result | that answer's token, which has all its tags |
//! | runs, and stores nothing | the inner run's token, and those that it kept |
//! | is a `CachedExecutor`, and gives an event | the same, as far as it has got |
//! | is not cached at all | a new token for its tags; its body counts as the enclosing run's |
//! | is on another manager | also a new token for the same tags, from its own manager |

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::{CachedRun, Call};
use crate::memory::InvalidationToken;
use crate::policy::tags::{self, MAX_TAGS};
use crate::policy::{NotStorable, Spending, Ttl};
use crate::shared::{Dependency, Provenance};
use crate::stats::AgentCounters;
use crate::util::sync::Unpoison;

/// Past this many, one token stands for the answers that a batch used, as each item has to check them.
const MAX_USED_PER_ITEM: usize = 32;

pub(super) struct RunState {
    /// The run whose handler made this call.
    pub outer: CachedRun,
    /// Who spends what the handler reports. `None` on a disabled cache, where that is the enclosing run's agent.
    pub agent: Option<Arc<AgentCounters>>,
    /// `None` if the run has ended, or is not cached. What it is told then goes to `outer`.
    pub notes: Mutex<Option<RunNotes>>,
}

pub(super) struct RunNotes {
    /// The token that the run took when it began.
    own: Dependency,
    pub ttl: Option<Ttl>,
    /// What the run would have cost so far with no cache: its own spending, and that of its calls.
    pub cost: Spending,
    /// What the handler added. They count as if the run had had them from the start.
    pub late_tags: Vec<String>,
    pub is_unwanted: bool,
    /// Whether it runs only because this is a dry run.
    pub would_hit: bool,
    /// By the token's address, so that an answer that is used many times is kept once.
    used: HashMap<usize, Dependency>,
    /// Each is on one of the `used` tokens that the run's own manager issued.
    inherited_tags: BTreeSet<String>,
    /// How many late tags and used answers there were at the last [`news`](Self::news).
    passed_on: Option<(usize, usize)>,
}

impl RunNotes {
    pub(super) fn inherit(&mut self, answer: Dependency) {
        let (token, address) = (answer.token.clone(), Arc::as_ptr(&answer.token).addr());
        // Past the limit the run can't be stored, so there is no need to keep more.
        let is_full = self.inherited_tags.len() > MAX_TAGS;
        if token.tags.is_empty() || is_full || self.used.insert(address, answer).is_some() {
            return;
        }
        if self.own.token.has_same_manager(&token) {
            self.inherited_tags.extend(token.tags.iter().cloned());
        } else {
            self.inherit_tags(&token.tags);
        }
    }

    /// Takes on `tags` from now, so that an earlier invalidation of them does not count.
    pub(super) fn inherit_tags(&mut self, tags: &[String]) {
        let mut new: Vec<_> =
            tags.iter().filter(|tag| !self.inherited_tags.contains(*tag)).cloned().collect();
        tags::normalize(&mut new);
        if !new.is_empty() {
            self.inherit(self.own.with_token(self.own.token.reissue(&new)));
        }
    }

    #[cfg(feature = "cli")]
    pub(super) fn watch(&mut self, tag: String) {
        let token = self.own.token.with_late_tags(&[tag]);
        self.used.insert(Arc::as_ptr(&token).addr(), self.own.with_token(token));
    }

    /// All that the run rests on so far, unless that is as it was the last time.
    pub(super) fn news(&mut self) -> Option<Vec<Dependency>> {
        let counts = (self.late_tags.len(), self.used.len());
        (self.passed_on.replace(counts) != Some(counts)).then(|| {
            self.used.values().cloned().chain([self.own.with_token(self.declared())]).collect()
        })
    }

    /// Replaces the answers of each manager with one token that has all their tags.
    fn merge_used(&mut self) {
        let mut rest: Vec<_> = self.used.drain().map(|(_, answer)| answer).collect();
        while let Some(first) = rest.first().cloned() {
            let same = rest.extract_if(.., |other| other.token.has_same_manager(&first.token));
            let tokens: Vec<_> = same.map(|answer| answer.token).collect();
            let mut tags = tokens.iter().flat_map(|token| &token.tags).cloned().collect();
            tags::normalize(&mut tags);
            let merged =
                first.token.with_inherited_tags(&tags, tokens.iter().map(|token| &**token));
            self.used.insert(Arc::as_ptr(&merged).addr(), first.with_token(merged));
        }
    }

    /// The run's token, with the tags that the handler added.
    fn declared(&self) -> Arc<InvalidationToken> {
        let mut tags = [&self.own.token.tags, &self.late_tags[..]].concat();
        tags::normalize(&mut tags);
        self.own.token.with_late_tags(&tags)
    }
}

/// What a run has learned by its end.
pub(super) struct Findings {
    pub ttl: Option<Ttl>,
    pub spending: Spending,
    pub provenance: Provenance,
}

/// A run that is under way. Dropping it ends the run, and passes its tags to the enclosing one.
pub(super) struct ActiveRun(Arc<RunState>);

impl ActiveRun {
    pub(super) fn begin(token: &Arc<InvalidationToken>, call: &Call, outer: &CachedRun) -> Self {
        let own = Dependency { token: token.clone(), tier: call.cache.shared.clone() };
        let (ttl, cost, late_tags, is_unwanted, used, inherited_tags, passed_on) =
            Default::default();
        let notes = RunNotes {
            own,
            ttl,
            cost,
            late_tags,
            is_unwanted,
            used,
            inherited_tags,
            passed_on,
            would_hit: false,
        };
        let (outer, agent) = (outer.nearest_active(), Some(call.agent.clone()));
        Self(Arc::new(RunState { outer, agent, notes: Mutex::new(Some(notes)) }))
    }

    pub(super) fn handle(&self) -> CachedRun {
        CachedRun(Some(self.0.clone()))
    }

    /// Gives all that this run of a batch has learned to the run of one of its `items`.
    pub(super) fn pass_to_item(&self, item: &Self, items: u32) {
        let (mut batch, mut item) =
            (self.0.notes.lock().unpoison(), item.0.notes.lock().unpoison());
        let (Some(batch), Some(item)) = (&mut *batch, &mut *item) else { return };
        if batch.used.len() > MAX_USED_PER_ITEM {
            batch.merge_used();
        }
        // One tag too many is enough to keep every item out.
        tags::normalize(&mut batch.late_tags);
        batch.late_tags.truncate(MAX_TAGS + 1);
        item.cost = batch.cost.part(items);
        item.late_tags.clone_from(&batch.late_tags);
        (item.ttl, item.is_unwanted) = (batch.ttl, batch.is_unwanted);
        batch.used.values().for_each(|answer| item.inherit(answer.clone()));
    }

    /// An error says why the run's result is not to be stored.
    pub(super) fn findings(&self) -> Result<Findings, NotStorable> {
        let notes = self.0.notes.lock().unpoison();
        let notes =
            notes.as_ref().filter(|notes| !notes.is_unwanted).ok_or(NotStorable::DoNotCache)?;
        let declared = notes.declared();
        let mut tags: Vec<_> = declared.tags.iter().chain(&notes.inherited_tags).cloned().collect();
        if !tags::normalize(&mut tags) {
            return Err(NotStorable::Tags);
        }
        let provenance =
            Provenance { declared, tags, used: notes.used.values().cloned().collect() };
        Ok(Findings { ttl: notes.ttl, spending: notes.cost.iter().collect(), provenance })
    }

    /// Ends the run with the token of its answer, which stands for all that it used of its own manager.
    pub(super) fn end_with(self, token: &Arc<InvalidationToken>) {
        self.end(
            |notes| notes.own.with_token(token.clone()),
            |used| !used.token.has_same_manager(token),
        );
    }

    fn end(
        &self,
        own: impl FnOnce(&RunNotes) -> Dependency,
        is_passed_on: impl Fn(&Dependency) -> bool,
    ) {
        let notes = self.0.notes.lock().unpoison().take();
        if let Some(notes) = notes.filter(|_| self.0.outer.0.is_some()) {
            let all =
                std::iter::once(own(&notes)).chain(notes.used.into_values().filter(is_passed_on));
            self.0.outer.update_nearest(|outer| all.for_each(|answer| outer.inherit(answer)));
        }
    }
}

impl Drop for ActiveRun {
    fn drop(&mut self) {
        self.end(|notes| notes.own.with_token(notes.declared()), |_| true);
    }
}
