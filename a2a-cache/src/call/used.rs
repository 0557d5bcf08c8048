//! The answers that a run has used, from which its own answer gets its tags and its time.
//!
//! The run keeps their invalidation tokens. An invalidation between the use and the store revokes such
//! a token, and an earlier one does not. After the store, the answer's [tags](built_on) take over.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::policy::built_on;
use crate::shared::{Allowance, Dependency};

/// Past this many, one token stands for them all. Fewer are handed to each item of a batch or a stream.
const MAX_KEPT: usize = 1 << 16;
const MAX_HANDED_ON: usize = 32;

pub(super) struct UsedAnswers {
    /// The token that the run took when it began.
    pub own: Dependency,
    /// By the token's address, so that an answer that is used many times is kept once.
    answers: HashMap<usize, Dependency>,
    /// Tokens that must stay unrevoked until the store, and that give the answer nothing.
    watched: Vec<Dependency>,
    /// The tags that have a token of the run's own manager issued for them.
    taken_on: BTreeSet<String>,
    /// What all of them together allow.
    pub allows: Allowance,
    count: usize,
}

impl UsedAnswers {
    pub(super) fn new(own: Dependency) -> Self {
        let (answers, watched, taken_on, allows, count) = Default::default();
        Self { own, answers, watched, taken_on, allows, count }
    }

    pub(super) fn add(&mut self, mut answer: Dependency) {
        self.allows.restrict(std::mem::take(&mut answer.allows));
        let address = Arc::as_ptr(&answer.token).addr();
        if self.answers.contains_key(&address) {
            return;
        }
        if !self.own.token.has_same_manager(&answer.token) {
            self.take_on(&answer.tags().collect::<Vec<_>>());
        }
        self.answers.insert(address, answer);
        self.count += 1;
        if self.answers.len() > MAX_KEPT {
            self.merge();
        }
    }

    /// Takes on `tags` from now, so that an earlier invalidation of them does not count.
    pub(super) fn take_on(&mut self, tags: &[String]) {
        let mut new: Vec<_> =
            tags.iter().filter(|tag| self.taken_on.insert((*tag).clone())).cloned().collect();
        new.sort_unstable();
        if !new.is_empty() {
            self.add(self.own.standing_in(self.own.token.reissue(&new)));
        }
    }

    #[cfg(feature = "__command")]
    pub(super) fn watch(&mut self, token: Arc<crate::memory::InvalidationToken>) {
        self.watched.push(self.own.standing_in(token));
    }

    /// How many there have been.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// What the run's answer inherits.
    pub(super) fn tags(&self) -> impl Iterator<Item = String> {
        let is_ours = |answer: &&Dependency| self.own.token.has_same_manager(&answer.token);
        self.answers.values().filter(is_ours).flat_map(Dependency::tags)
    }

    /// All that must still be valid when the run's answer is stored.
    pub(super) fn to_check(&self) -> Vec<Dependency> {
        self.answers.values().chain(&self.watched).cloned().collect()
    }

    pub(super) fn into_answers(self) -> impl Iterator<Item = Dependency> {
        self.answers.into_values()
    }

    /// All of them, in few enough tokens to hand on again and again.
    pub(super) fn few(&mut self) -> impl Iterator<Item = Dependency> {
        if self.answers.len() > MAX_HANDED_ON {
            self.merge();
        }
        self.answers.values().map(|answer| Dependency { allows: self.allows, ..answer.clone() })
    }

    /// Replaces the answers of each manager with one token that has all their tags.
    fn merge(&mut self) {
        self.taken_on.clear();
        let mut rest: Vec<_> = self.answers.drain().map(|(_, answer)| answer).collect();
        while let Some(first) = rest.first().cloned() {
            let same: Vec<_> =
                rest.extract_if(.., |other| other.token.has_same_manager(&first.token)).collect();
            let tags = built_on::fit(&[], same.iter().flat_map(Dependency::tags));
            let tokens = same.iter().map(|answer| &*answer.token);
            let merged = first.token.with_inherited_tags(&tags, tokens);
            self.answers.insert(Arc::as_ptr(&merged).addr(), first.standing_in(merged));
        }
    }
}
