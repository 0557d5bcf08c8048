//! What all the calls of one manager share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::flight::CallWork;
use super::run_state::RunOwner;
use super::write::Tiers;
use crate::error::BackendError;
use crate::key::{KeyRef, NearKeys};
use crate::memory::{Entry, InvalidationToken, LocalTier, MaxAge};
use crate::policy::{Settings, Target};
use crate::shared::{Allowance, Dependency, SharedTier};
use crate::stats::AgentTable;
use crate::util::clock::unix_millis;
use crate::util::fork::Process;
use crate::util::single_flight::Flights;
use crate::util::sync::{sleep, within};

/// The settings, the tiers and the flights.
pub(crate) struct Components {
    pub settings: Settings,
    pub agents: Arc<AgentTable>,
    pub(super) hasher: foldhash::fast::RandomState,
    pub(super) local: Arc<LocalTier>,
    pub shared: Option<Arc<SharedTier>>,
    pub(super) flights: Arc<Flights<CallWork>>,
    pub(super) near_keys: NearKeys,
    /// How many runs are on tasks of their own.
    pub(super) detached: AtomicUsize,
    process: Process,
    for_child: OnceLock<Arc<Self>>,
    /// Whether this is a forked child's copy of a manager whose backend it can't use.
    has_lost_backend: bool,
}

impl Components {
    pub(crate) fn new(
        settings: Settings,
        local: Arc<LocalTier>,
        shared: Option<Arc<SharedTier>>,
    ) -> Self {
        let (agents, hasher, flights, process, for_child) = Default::default();
        if let Some(shared) = &shared {
            shared.keep_totals(&agents);
        }
        Self {
            settings,
            agents,
            hasher,
            local,
            shared,
            flights,
            near_keys: NearKeys::default(),
            detached: AtomicUsize::new(0),
            process,
            for_child,
            has_lost_backend: false,
        }
    }

    /// These components, or in a forked child new ones: it has none of the threads that would finish
    /// these flights or hear of invalidations.
    #[inline]
    pub(crate) fn in_this_process(self: &Arc<Self>) -> &Arc<Self> {
        if self.process.has_forked() { self.in_child() } else { self }
    }

    #[cold]
    fn in_child(&self) -> &Arc<Self> {
        let anew = || {
            let (local, mut settings) = (Arc::new(self.local.anew()), self.settings.clone());
            let shared =
                self.shared.as_ref().and_then(|shared| shared.for_child(&settings, local.clone()));
            if self.has_backend() && shared.is_none() {
                tracing::warn!(
                    "this backend can't be used across a fork, so calls in this process are not \
                     cached; build the manager after forking"
                );
                settings.disabled = true;
            }
            let mut child = Self::new(settings, local, shared);
            child.has_lost_backend =
                self.has_lost_backend || self.has_backend() != child.has_backend();
            Arc::new(child)
        };
        self.for_child.get_or_init(anew).in_this_process()
    }

    /// The answer that holds `token`, as a run that uses it keeps it.
    pub(super) fn dependency(
        &self,
        token: &Arc<InvalidationToken>,
        allows: Allowance,
    ) -> Dependency {
        Dependency { token: token.clone(), tier: self.shared.clone(), is_answer: true, allows }
    }

    /// Drops `entry` from memory if the backend's copy may have gained a tag that has been invalidated since.
    #[cold]
    pub(super) fn drops_if_retagged(&self, entry: &Entry) -> bool {
        let is_doubtful = self.shared.as_ref().is_some_and(|shared| shared.is_up())
            && entry.token.predates_a_tags_invalidation();
        if is_doubtful {
            self.local.forget(&entry.token);
        }
        is_doubtful
    }

    pub(crate) fn tiers(&self) -> Tiers {
        match &self.shared {
            _ if self.settings.mode.uses_recordings() => Tiers::Recordings,
            Some(shared) => Tiers::Shared(shared.clone()),
            None => Tiers::Memory(self.local.clone()),
        }
    }

    /// `None` on a disabled cache.
    pub(crate) fn owner(&self, agent: &str) -> Option<RunOwner> {
        (!self.settings.disabled)
            .then(|| RunOwner { agent: self.agents.get(agent), tiers: self.tiers() })
    }

    pub(crate) fn has_backend(&self) -> bool {
        self.shared.is_some()
    }

    /// The shared tier, for an operation that must not pretend to have reached it.
    fn backend(&self) -> Result<Option<&Arc<SharedTier>>, BackendError> {
        let reason = match &self.shared {
            _ if self.has_lost_backend => "it was opened before this process was forked",
            Some(shared) if shared.is_stopped() => "its manager has been closed",
            shared => return Ok(shared.as_ref()),
        };
        Err(BackendError::Unavailable(reason.to_owned()))
    }

    pub(crate) async fn invalidate(&self, target: &Target) -> Result<(), BackendError> {
        match target {
            _ if self.settings.mode.only_reads() => Ok(()),
            Target::Key(key) if self.settings.mode.only_counts() => {
                let real = self.drop_answers(target).await;
                real.and(self.drop_answers(&Target::Key(key.dry_run_twin())).await)
            }
            _ => self.drop_answers(target).await,
        }
    }

    async fn drop_answers(&self, target: &Target) -> Result<(), BackendError> {
        match self.backend()? {
            Some(shared) => shared.invalidate(target).await?,
            None => self.local.invalidate(target),
        }
        Ok(())
    }

    pub(crate) async fn sweep(&self) -> Result<(), BackendError> {
        match self.backend()? {
            Some(shared) if !self.settings.mode.only_reads() => shared.sweep().await,
            _ => Ok(()),
        }
    }

    pub(crate) async fn check(&self) -> Result<(), BackendError> {
        let Some(shared) = self.backend()? else { return Ok(()) };
        shared.check().await
    }

    pub(crate) async fn close(&self) -> Result<(), BackendError> {
        let detached = async {
            while self.detached.load(SeqCst) > 0 {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let detached = within(self.settings.max_wait, detached).await;
        if let Some(shared) = &self.shared {
            shared.close().await?;
        }
        detached.ok_or_else(|| {
            BackendError::Unavailable("a detached run outlasted `max_wait`".to_owned())
        })
    }

    /// The entry in memory if it is fresh. In its last millisecond, only `any_in_memory` may find it.
    #[inline]
    pub(super) fn fresh_in_memory(&self, key: KeyRef<'_>, max_age: MaxAge) -> Option<Arc<Entry>> {
        let (entry, clock) = (self.local.get(key)?, &self.local.clock);
        let holds = |time| entry.is_fresh(max_age, time) && self.trusts(&entry, time);
        (holds(clock.soon()) || holds(clock.next_milli())).then_some(entry)
    }

    /// The entry in memory, fresh or not.
    pub(super) fn any_in_memory(&self, key: KeyRef<'_>) -> Option<Arc<Entry>> {
        self.local.get(key).filter(|entry| self.trusts(entry, unix_millis(self.local.clock.now())))
    }

    /// Whether this process has been in touch with the backend recently enough to serve `entry` at `time`.
    #[inline]
    fn trusts(&self, entry: &Entry, time: u64) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.trusts(entry.received_ms, time))
    }
}

impl Drop for Components {
    fn drop(&mut self) {
        match self.shared.take() {
            // Its connections and files are the parent's, and the child must not close them.
            Some(shared) if self.process.has_forked() => std::mem::forget(shared),
            Some(shared) => shared.stop(),
            None => {}
        }
    }
}
