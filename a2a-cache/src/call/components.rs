//! What all the calls of one manager share.

use std::sync::Arc;

use super::flight::CallWork;
use crate::error::BackendError;
use crate::key::KeyRef;
use crate::memory::{Entry, LocalTier, MaxAge};
use crate::policy::{Settings, Target};
use crate::shared::SharedTier;
use crate::stats::AgentTable;
use crate::util::clock::unix_millis;
use crate::util::single_flight::Flights;

/// Only the steps of a call use the tiers and the flights.
pub(crate) struct Components {
    pub settings: Settings,
    pub agents: AgentTable,
    pub(super) hasher: foldhash::fast::RandomState,
    pub(super) local: Arc<LocalTier>,
    pub(super) shared: Option<Arc<SharedTier>>,
    pub(super) flights: Arc<Flights<CallWork>>,
}

impl Components {
    pub(crate) fn new(
        settings: Settings,
        local: Arc<LocalTier>,
        shared: Option<Arc<SharedTier>>,
    ) -> Self {
        let (agents, hasher, flights) = Default::default();
        Self { settings, agents, hasher, local, shared, flights }
    }

    pub(crate) fn has_backend(&self) -> bool {
        self.shared.is_some()
    }

    pub(crate) async fn invalidate(&self, target: &Target) -> Result<(), BackendError> {
        match &self.shared {
            Some(shared) => shared.invalidate(target).await?,
            None => self.local.invalidate(target),
        }
        Ok(())
    }

    pub(crate) async fn check(&self) -> Result<(), BackendError> {
        match &self.shared {
            Some(shared) => shared.check().await,
            None => Ok(()),
        }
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
