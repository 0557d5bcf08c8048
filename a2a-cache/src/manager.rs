//! The cache as users hold it, and the state that its calls share.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::backend::memory::Memory;
use crate::cause::{Cause, Departures};
use crate::clock::{Clock, unix_millis};
use crate::context::{Context, NotAFuture};
use crate::entry::Entry;
use crate::flight::Flights;
use crate::inherit::EnclosingRun;
use crate::key::{KeyRef, Limits};
use crate::shared::Shared;
use crate::stats::Agents;
use crate::ticket::Register;
use crate::{CacheBuilder, Error, Stats, Target, Ttl, installed};

/// A cache: its answers, its settings and its statistics. Clones are handles to the same one.
///
/// A handler uses the manager named by its `cache` option, or else the one whose
/// [`scope`](Self::scope) it runs in, or else the [installed](Self::install) one. Until one is
/// installed, that is bounded memory with the default settings.
#[derive(Clone)]
pub struct CacheManager {
    pub(crate) core: Arc<Core>,
    /// The run in which this handle was taken. Its scopes carry that run to other threads and tasks.
    pub(crate) run: EnclosingRun,
}

pub(crate) struct Core {
    pub namespace: String,
    pub ttl: Ttl,
    pub limits: Limits,
    pub max_wait: Duration,
    pub disabled: bool,
    pub clock: Clock,
    pub hasher: foldhash::fast::RandomState,
    pub memory: Option<Memory>,
    pub shared: Option<Arc<Shared>>,
    pub flights: Arc<Flights>,
    pub tickets: Arc<Register>,
    pub departures: Departures,
    pub agents: Agents,
}

impl Core {
    /// Drops what `target` names from memory, and keeps runs under way from storing it there.
    pub(crate) fn forget(&self, target: &Target) {
        let tickets = self.tickets.revoke(target);
        for ticket in &tickets {
            self.departures.gone(&ticket.key, Cause::Invalidated);
            if let Some(memory) = &self.memory {
                memory.remove(ticket);
            }
        }
        self.departures.invalidated(target);
    }

    /// Whether no invalidation of `entry` can have gone unheard too long by `time`.
    #[inline]
    fn trusts(&self, entry: &Entry, time: u64) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.trusts(entry.arrived, time))
    }

    /// The entry in memory, fresh or not, if it can be trusted.
    pub(crate) fn recall(&self, key: KeyRef<'_>, now: SystemTime) -> Option<Arc<Entry>> {
        self.memory.as_ref()?.get(key).filter(|entry| self.trusts(entry, unix_millis(now)))
    }

    /// The entry in memory if it is fresh. In its last millisecond, only `recall` may find it.
    #[inline]
    pub(crate) fn fresh(&self, key: KeyRef<'_>, ttl: Duration) -> Option<Arc<Entry>> {
        let entry = self.memory.as_ref()?.get(key)?;
        let holds = |time| entry.is_fresh(ttl, time) && self.trusts(&entry, time);
        (holds(self.clock.soon()) || holds(self.clock.next_milli())).then_some(entry)
    }

    /// Returns whether memory took the entry.
    pub(crate) fn remember(&self, entry: &Arc<Entry>) -> bool {
        let outcome = self.memory.as_ref().map(|memory| memory.insert(entry, entry.life.arrived));
        match &outcome {
            Some(Ok(gone)) => {
                if entry.is_fresh(Duration::MAX, entry.arrived) {
                    self.departures.back(&entry.key);
                }
                let is_replaced =
                    |other: &Arc<Entry>| other.key == entry.key && !Arc::ptr_eq(other, entry);
                gone.iter()
                    .filter(|other| !is_replaced(other))
                    .for_each(|other| self.departures.let_go(other));
            }
            Some(Err(refusal)) => {
                entry.agent.complain("an answer was not kept in memory", refusal);
                self.departures.let_go(entry);
            }
            None => self.departures.let_go(entry),
        }
        matches!(outcome, Some(Ok(_)))
    }
}

impl CacheManager {
    /// Starts from the default settings.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }

    /// A cache with the default settings, on the backend that [`url`](CacheBuilder::url) names.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, or names a backend whose feature is off.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        Self::builder().url(url).build()
    }

    /// A cache with the default settings, except what the [environment](CacheBuilder::env) sets.
    ///
    /// # Errors
    ///
    /// If a variable has a value that can't be used.
    pub fn from_env() -> Result<Self, Error> {
        Self::builder().env().build()
    }

    /// A cache that does nothing: every call runs its handler.
    #[must_use]
    pub fn disabled() -> Self {
        Self::builder().disabled(true).assemble()
    }

    /// The manager that a handler without a `cache` option would use here.
    ///
    /// Taken inside a handler, it ties its scopes to that run: on any thread or task, the run
    /// inherits the tags of the calls made in them.
    #[must_use]
    pub fn current() -> Self {
        let Context { cache, run, .. } = Context::current();
        Self { run, ..cache.unwrap_or_else(|| installed::with(Self::clone)) }
    }

    /// Makes this the process's cache from the next call on, in place of any other.
    pub fn install(&self) {
        installed::replace(self.clone());
    }

    /// Runs `body` with this manager in place of the installed one, so that tests can run side by
    /// side. Threads and tasks that `body` spawns need a scope of their own.
    pub fn scope<R: NotAFuture<M>, M>(&self, body: impl FnOnce() -> R) -> R {
        Context::with_cache(self).enter(body)
    }

    /// [`scope`](Self::scope) for a future.
    pub fn ascope<F: Future>(&self, body: F) -> impl Future<Output = F::Output> + use<F> {
        let cache = Self { core: self.core.clone(), run: Context::current().run.or(&self.run) };
        async move { Context::with_cache(&cache).drive(pin!(body)).await }
    }

    /// Drops the answers that `target` names. A run that is under way for one of them still answers
    /// its caller, but its result is not stored and later callers don't join it.
    ///
    /// A tag also names the answers that were built on an answer with that tag. A key or an agent
    /// does not.
    ///
    /// With a shared backend, other processes drop them from their memory within a second.
    ///
    /// # Errors
    ///
    /// If the backend did not acknowledge it. This process has dropped the answers all the same, and
    /// tries again when the backend is back, but until then others may serve them.
    pub fn invalidate(&self, target: Target) -> Result<(), Error> {
        crate::sync::block_on(self.ainvalidate(target))
    }

    /// [`invalidate`](Self::invalidate) for async code.
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub async fn ainvalidate(&self, target: Target) -> Result<(), Error> {
        match &self.core.shared {
            Some(shared) => shared.invalidate(&self.core, &target).await?,
            None => self.core.forget(&target),
        }
        Ok(())
    }

    /// Asks the shared backend, if there is one, whether it works. Calls don't need it to; use this
    /// to fail fast at the start, or in a health check.
    ///
    /// # Errors
    ///
    /// If it can't be reached or denies access.
    pub fn check(&self) -> Result<(), Error> {
        crate::sync::block_on(self.acheck())
    }

    /// [`check`](Self::check) for async code.
    ///
    /// # Errors
    ///
    /// As for `check`.
    pub async fn acheck(&self) -> Result<(), Error> {
        if let Some(shared) = &self.core.shared {
            shared.check().await?;
        }
        Ok(())
    }

    /// What this manager has done so far, and what it holds in memory.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.core.agents.snapshot()
    }

    /// The namespace that keeps this cache's answers apart from other applications'.
    #[must_use]
    pub fn namespace(&self) -> &str {
        &self.core.namespace
    }
}

/// A new cache in memory, with the default settings.
impl Default for CacheManager {
    fn default() -> Self {
        Self::builder().assemble()
    }
}

impl fmt::Debug for CacheManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheManager")
            .field("namespace", &self.core.namespace)
            .field("ttl", &self.core.ttl)
            .field("disabled", &self.core.disabled)
            .finish_non_exhaustive()
    }
}
