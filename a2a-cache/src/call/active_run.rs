//! A run from its beginning to its end, when it passes on what it has learned.

use std::sync::Arc;
use std::time::SystemTime;

use super::run_state::{RunNotes, RunState};
use super::used::UsedAnswers;
use super::{CachedRun, Call};
use crate::memory::InvalidationToken;
use crate::policy::tags::{self, MAX_TAGS};
use crate::policy::{NotStorable, Spending, Ttl, built_on};
use crate::shared::{Allowance, Dependency, Provenance};
use crate::util::sync::Unpoison;

/// What a run has learned by its end.
pub(super) struct Findings {
    pub ttl: Option<Ttl>,
    /// When the first of the answers that it used expires.
    pub used_expire: Option<SystemTime>,
    pub spending: Spending,
    pub provenance: Provenance,
}

/// A run that is under way. Dropping it ends the run, and passes what it rests on to the enclosing one.
pub(super) struct ActiveRun(Arc<RunState>);

impl ActiveRun {
    pub(super) fn begin(token: &Arc<InvalidationToken>, call: &Call, outer: &CachedRun) -> Self {
        let (ttl, cost, late_tags, is_unwanted, would_hit, passed_on) = Default::default();
        let notes = RunNotes {
            began: call.cache.local.clock.now(),
            usual_ttl: call.times.max_age.ttl,
            ttl,
            cost,
            late_tags,
            is_unwanted,
            would_hit,
            used: UsedAnswers::new(call.cache.dependency(token, Allowance::default())),
            passed_on,
        };
        Self(RunState::new(outer.nearest_active(), Some(call.owner()), Some(notes)))
    }

    pub(super) fn handle(&self) -> CachedRun {
        CachedRun(Some(self.0.clone()))
    }

    /// Gives all that this run of a batch has learned to the run of one of its `items`.
    pub(super) fn pass_to_item(&self, item: &Self, items: u32) {
        let (mut batch, mut item) =
            (self.0.notes.lock().unpoison(), item.0.notes.lock().unpoison());
        let (Some(batch), Some(item)) = (&mut *batch, &mut *item) else { return };
        // One tag too many is enough to keep every item out.
        tags::normalize(&mut batch.late_tags);
        batch.late_tags.truncate(MAX_TAGS + 1);
        item.cost = batch.cost.part(items);
        item.late_tags.clone_from(&batch.late_tags);
        (item.ttl, item.is_unwanted) = (batch.ttl, batch.is_unwanted);
        batch.used.few().for_each(|answer| item.used.add(answer));
    }

    /// Notes what it means for the enclosing run's result that this one's is not stored.
    pub(super) fn note_unstored(&self, reason: NotStorable) {
        use NotStorable::{CacheIf, DoNotCache, ExpiringLink, NoStore, Private, Stale};
        let Some(notes) = &mut *self.0.notes.lock().unpoison() else { return };
        notes.used.allows.restrict(match reason {
            CacheIf | DoNotCache => Allowance::KEPT_OUT,
            ExpiringLink | NoStore | Private | Stale => Allowance::until(Some(notes.began)),
            _ => return,
        });
    }

    /// An error says why the run's result is not to be stored.
    pub(super) fn findings(&self) -> Result<Findings, NotStorable> {
        let notes = self.0.notes.lock().unpoison();
        let is_wanted = |notes: &&RunNotes| !notes.is_unwanted && !notes.used.allows.is_kept_out;
        let notes = notes.as_ref().filter(is_wanted).ok_or(NotStorable::DoNotCache)?;
        let declared = notes.declared();
        let mut tags = built_on::fit(&declared.tags, notes.used.tags());
        if !tags::normalize(&mut tags) {
            return Err(NotStorable::Tags);
        }
        Ok(Findings {
            ttl: notes.ttl,
            used_expire: notes.used.allows.expires,
            spending: notes.cost.iter().collect(),
            provenance: Provenance { declared, tags, used: notes.used.to_check() },
        })
    }

    /// Ends the run with the token of its answer, which stands for all that it used of its own manager.
    pub(super) fn end_with(self, token: &Arc<InvalidationToken>, expires: Option<SystemTime>) {
        self.end(
            |notes| notes.as_dependency(token.clone(), Allowance::until(expires)),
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
            let own = std::iter::once(own(&notes));
            self.0.outer.inherit_all(own.chain(notes.used.into_answers().filter(is_passed_on)));
        }
    }
}

impl Drop for ActiveRun {
    fn drop(&mut self) {
        self.end(RunNotes::unstored, |_| true);
    }
}
