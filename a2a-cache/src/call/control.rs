//! A handler's say in how its run is cached.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::run_state::{CachedRun, RunNotes, RunState};
use super::{Components, Context, RunOwner, Write};
use crate::memory::Entry;
use crate::policy::{Spending, Tags, Ttl};
use crate::shared::{Allowance, Dependency};
use crate::stats::AgentCounters;
use crate::util::sync::Unpoison;

impl CachedRun {
    pub(super) const NONE: Self = Self(None);

    /// The run of the handler that calls this. Outside a handler, the handle does nothing.
    ///
    /// A thread or task that the handler spawns is outside it, unless it has a [scope](crate::CacheManager::ascope).
    #[must_use]
    pub fn current() -> Self {
        Context::current().run
    }

    /// Keeps this run's result out of the cache, and those of the runs that called it too.
    pub fn do_not_cache(&self) {
        for run in self.and_enclosing() {
            if let Some(notes) = &mut *run.notes.lock().unpoison() {
                notes.is_unwanted = true;
            }
        }
    }

    /// Sets how long this run's answer is fresh, in place of its handler's TTL.
    pub fn ttl(&self, ttl: impl Into<Ttl>) {
        let ttl = Some(ttl.into());
        self.update(|notes| notes.ttl = ttl);
    }

    /// Adds to the answer's tags. If one has been invalidated since the run began, it is not stored.
    pub fn tags(&self, tags: impl Tags) {
        let mut added = Vec::new();
        tags.append_to(&mut added);
        if self.update(|notes| notes.late_tags.extend_from_slice(&added)).is_none() {
            self.update_nearest(|outer| outer.used.take_on(&added));
        }
    }

    /// Keeps the result out of the cache if `tag` is invalidated during the run. The answer does not
    /// get the tag, so a later invalidation leaves it alone.
    #[cfg(feature = "__command")]
    pub(crate) fn watch(&self, tag: String) {
        self.update(|notes| notes.used.watch(notes.used.own.token.with_late_tags(&[tag])));
    }

    /// As [`watch`](Self::watch), for the answer that holds `token`.
    #[cfg(feature = "__command")]
    pub(crate) fn watch_answer(&self, token: &Arc<crate::memory::InvalidationToken>) {
        self.update(|notes| notes.used.watch(token.clone()));
    }

    /// [`spent`] for this run, from any thread or task.
    pub fn spent(&self, unit: &str, amount: f64) {
        let Some(agent) = self.and_enclosing().find_map(|run| run.agent.as_ref()) else { return };
        match Spending::of(unit, amount) {
            Ok(spending) if agent.count_spent(&spending) => self.add_cost(&spending),
            Ok(_) => {}
            Err(why) => agent.record_ignored(why),
        }
    }

    /// Adds to the cost of this run, and of those that enclose it.
    #[inline]
    pub(super) fn add_cost(&self, spending: &Spending) {
        for run in self.and_enclosing().take_while(|_| !spending.is_empty()) {
            if let Some(notes) = &mut *run.notes.lock().unpoison() {
                notes.cost.add(spending);
            }
        }
    }

    /// Counts that this run's handler was spared `spending`, in a call to `agent`.
    pub(super) fn count_saved(&self, agent: &AgentCounters, spending: &Spending) {
        agent.count_saved(&agent.columns(spending));
        self.add_cost(spending);
    }

    pub(super) fn mark_would_hit(&self) {
        self.update(|notes| notes.would_hit = true);
    }

    /// Whether this run, or one that encloses it, is made only because this is a dry run.
    pub(super) fn would_hit(&self) -> bool {
        self.and_enclosing()
            .any(|run| run.notes.lock().unpoison().as_ref().is_some_and(|notes| notes.would_hit))
    }

    /// What the run has cost so far.
    pub(crate) fn cost(&self) -> Spending {
        self.update(|notes| notes.cost.clone()).unwrap_or_default()
    }

    /// The handle for the body of a call that is not cached. It passes on to `outer` all but a TTL.
    pub(crate) fn uncached_within(outer: &Self, owner: Option<RunOwner>) -> Self {
        let outer = if owner.is_some() { outer.nearest_active() } else { outer.clone() };
        let is_needed = owner.is_some() || outer.0.is_some();
        Self(is_needed.then(|| RunState::new(outer, owner, None)))
    }

    pub(crate) fn owner(&self) -> Option<RunOwner> {
        let run = self.0.as_ref()?;
        Some(RunOwner { agent: run.agent.clone()?, tiers: run.write.as_ref()?.tiers.clone() })
    }

    /// What this run has written or, on a disabled cache, the run that encloses it.
    pub(crate) fn write(&self) -> Option<&Write> {
        self.and_enclosing().find_map(|run| run.write.as_ref())
    }

    /// Drops what this very run has outdated.
    pub(super) fn end_write(&self) {
        self.0.iter().flat_map(|run| &run.write).for_each(Write::end_now);
    }

    /// Notes that the run uses `entry`, which a call with that TTL got.
    #[inline(never)]
    pub(super) fn build_on(
        &self,
        entry: &Entry,
        is_stale: bool,
        ttl: Duration,
        cache: &Components,
    ) {
        let allows = Allowance { expires: entry.freshness.expires(ttl), is_kept_out: is_stale };
        self.inherit_all([cache.dependency(&entry.token, allows)]);
    }

    pub(super) fn inherit_all(&self, answers: impl IntoIterator<Item = Dependency>) {
        self.update_nearest(|notes| answers.into_iter().for_each(|answer| notes.used.add(answer)));
    }

    /// Whether the run has called `do_not_cache`, its [`news`](RunNotes::news), and its cost unless that is `known`.
    pub(super) fn progress(
        &self,
        known: &Spending,
    ) -> Option<(bool, Option<Vec<Dependency>>, Option<Spending>)> {
        self.update(|notes| {
            (notes.is_unwanted, notes.news(), (notes.cost != *known).then(|| notes.cost.clone()))
        })
    }

    /// The TTL that the run has set.
    #[cfg(feature = "server")]
    pub(crate) fn own_ttl(&self) -> Option<Ttl> {
        self.update(|notes| notes.ttl).flatten()
    }

    /// How long it is until the first of the answers that the run has used expires.
    #[cfg(feature = "server")]
    pub(crate) fn time_left_of_used(&self, cache: &Components) -> Option<Duration> {
        let expires = self.update(|notes| notes.used.allows.expires)??;
        Some(expires.duration_since(cache.local.clock.now()).unwrap_or_default())
    }

    #[cfg(feature = "server")]
    pub(crate) fn is_unwanted(&self) -> bool {
        self.update(|notes| notes.is_unwanted) == Some(true)
    }

    /// Gives the enclosing run the tags that this one has so far.
    #[cfg(feature = "server")]
    pub(crate) fn pass_on_tags(&self) {
        if let Some(run) = self.0.as_ref().filter(|run| run.outer.0.is_some())
            && let Some(Some(answers)) = self.update(RunNotes::news)
        {
            run.outer.inherit_all(answers);
        }
    }

    #[cfg(feature = "server")]
    pub(crate) fn is_under_way(&self) -> bool {
        self.update(|_| ()).is_some()
    }

    /// Whether `other` is this run, or encloses it.
    #[cfg(feature = "server")]
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        other
            .0
            .as_ref()
            .is_some_and(|other| self.and_enclosing().any(|run| Arc::ptr_eq(run, other)))
    }

    /// Whether this run, or one that encloses it, is under way and may be stored.
    pub(crate) fn is_active(&self) -> bool {
        self.update_nearest(|_| ()).is_some()
    }

    /// This handle, or `other` if it is not [active](Self::is_active).
    pub(crate) fn or(self, other: &Self) -> Self {
        if self.is_active() { self } else { other.clone() }
    }

    pub(crate) fn nearest_active(&self) -> Self {
        Self(self.and_enclosing().find(|run| run.notes.lock().unpoison().is_some()).cloned())
    }

    fn and_enclosing(&self) -> impl Iterator<Item = &Arc<RunState>> {
        std::iter::successors(self.0.as_ref(), |run| run.outer.0.as_ref())
    }

    /// `None` unless this very run is under way.
    fn update<T>(&self, change: impl FnOnce(&mut RunNotes) -> T) -> Option<T> {
        self.0.as_ref()?.notes.lock().unpoison().as_mut().map(change)
    }

    /// Changes this run if it is under way, and otherwise the nearest enclosing one that is.
    pub(super) fn update_nearest<T>(&self, change: impl FnOnce(&mut RunNotes) -> T) -> Option<T> {
        let mut runs = self.and_enclosing().map(|run| run.notes.lock().unpoison());
        runs.find(|notes| notes.is_some())?.as_mut().map(change)
    }
}

/// Records that the running handler has spent `amount`, in any `unit`, such as `"tokens"` or `"usd"`.
///
/// The sum is stored with the answer, and each hit or joined call counts it as
/// [saved](crate::AgentStats::saved). Outside a handler this does nothing; on a thread or task that
/// the handler spawned without a scope, use [`CachedRun::spent`].
///
/// ```
/// use a2a_cache::{CacheManager, a2a_cached, spent};
///
/// #[a2a_cached]
/// fn answer(question: &str) -> String {
///     spent("tokens", 1200.0);
///     format!("an answer to {question}")
/// }
///
/// for _ in 0..3 {
///     answer("why?");
/// }
/// let total = CacheManager::current().stats().total();
/// assert_eq!((total.spent("tokens"), total.saved("tokens")), (1200.0, 2400.0));
/// ```
///
/// A manager counts `tokens`, `usd` and the first 14 other units, whose names have up to 32 bytes. Any
/// other amount is ignored and logged, as is one that is negative or not finite.
pub fn spent(unit: &str, amount: f64) {
    CachedRun::current().spent(unit, amount);
}

impl fmt::Debug for CachedRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedRun").finish_non_exhaustive()
    }
}
