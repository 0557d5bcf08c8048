//! Lets a run of an agent show what it has so far to the calls that wait for it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::guard::RunGuard;
use super::{Components, Miss, PendingCall};
use crate::key::Key;

/// Finds the draft of the run that a call is waiting for.
#[derive(Clone)]
pub(crate) struct Drafts(Arc<Components>, Arc<Key>, Arc<AtomicBool>);

impl Drafts {
    /// `None` unless `miss` may be served by another's run.
    pub(crate) fn of<R>(miss: &mut Miss<R>) -> Option<Self> {
        let PendingCall::Cached(call) = &mut *miss.pending else { return None };
        let may_join = !call.context.refresh && call.cache.settings.mode.serves_by_ttl();
        may_join.then(|| {
            Self(
                call.cache.clone(),
                call.key.clone(),
                call.has_joined.insert(Arc::default()).clone(),
            )
        })
    }

    pub(crate) fn note_joined(&self) {
        self.2.store(true, Relaxed);
    }

    pub(crate) fn current<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.0.flights.listed(&self.1)?.work.draft.get()?.clone().downcast().ok()
    }
}

impl<R> RunGuard<R> {
    pub(crate) fn offer_draft(&self, draft: Arc<dyn Any + Send + Sync>) {
        self.flight().inspect(|flight| _ = flight.work.draft.set(draft));
    }
}
