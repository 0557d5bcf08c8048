//! Notices a run that is dropped before its end.

use std::sync::Arc;

use super::Call;
use crate::key::Key;
use crate::memory::LocalTier;
use crate::policy::MissCause;
use crate::stats::{AgentCounters, Counter};

/// Counts its run as abandoned when it is dropped, unless that has [ended](Self::end) or panicked.
pub(super) struct AbandonWatch(Option<(Arc<AgentCounters>, Arc<LocalTier>, Arc<Key>)>);

impl AbandonWatch {
    pub(super) fn new(call: &Call) -> Self {
        Self(Some((call.agent.clone(), call.cache.local.clone(), call.key.clone())))
    }

    pub(super) fn end(&mut self) {
        self.0 = None;
    }
}

impl Drop for AbandonWatch {
    fn drop(&mut self) {
        if let Some((agent, local, key)) = self.0.take().filter(|_| !std::thread::panicking()) {
            agent.count(Counter::Abandoned);
            local.history.record(&key, MissCause::Abandoned);
        }
    }
}
