//! An executor's say in how its run is cached.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};

use a2a_server::ExecutorContext;
use tokio::sync::Notify;

use crate::run::Revision;
use crate::sync::Unpoison;
use crate::{Tags, Ttl};

/// The requests under way, by task id. The SDK's context has no room for a handle of ours.
static REQUESTS: LazyLock<Mutex<HashMap<String, CachedRun>>> = LazyLock::new(Mutex::default);

/// Lets an executor say how its run is to be cached, at any time before its final event.
///
/// ```
/// # use std::time::Duration;
/// # fn execute(context: a2a_cache::a2a_server::ExecutorContext) {
/// let run = a2a_cache::server::CachedRun::of(&context);
/// run.ttl(Duration::from_mins(5));
/// run.tags("weather");
/// # }
/// ```
#[derive(Clone, Default)]
pub struct CachedRun(pub(super) Arc<Control>);

#[derive(Default)]
pub(super) struct Control {
    pub revision: Arc<Mutex<Revision>>,
    pub is_unwanted: AtomicBool,
    pub is_running: AtomicBool,
    pub canceled: Notify,
}

/// Keeps a request findable.
pub(super) struct Registration(String);

impl Drop for Registration {
    fn drop(&mut self) {
        REQUESTS.lock().unpoison().remove(&self.0);
    }
}

impl CachedRun {
    /// The run that was given `context`. If it is not being recorded, the handle does nothing.
    #[must_use]
    pub fn of(context: &ExecutorContext) -> Self {
        Self::find(context).unwrap_or_default()
    }

    /// Keeps this run out of the cache.
    pub fn do_not_cache(&self) {
        self.0.is_unwanted.store(true, SeqCst);
    }

    /// Sets how long this run is replayed.
    pub fn ttl(&self, ttl: impl Into<Ttl>) {
        self.0.revision.lock().unpoison().ttl = Some(ttl.into());
    }

    /// Adds to this run's tags. If one has been invalidated since the run began, it is not stored.
    pub fn tags(&self, tags: impl Tags) {
        let mut added = Vec::new();
        tags.append_to(&mut added);
        self.0.revision.lock().unpoison().tags.extend(added);
    }

    pub(super) fn find(context: &ExecutorContext) -> Option<Self> {
        REQUESTS.lock().unpoison().get(&context.task_id).cloned()
    }

    pub(super) fn register(&self, task_id: &str) -> Registration {
        REQUESTS.lock().unpoison().insert(task_id.to_owned(), self.clone());
        Registration(task_id.to_owned())
    }

    /// Stops the request. Returns whether it was only waiting.
    pub(super) fn cancel(&self) -> bool {
        // A run may answer a cancel by completing early, and that is not the answer.
        self.do_not_cache();
        self.0.canceled.notify_one();
        !self.0.is_running.load(SeqCst)
    }
}

impl fmt::Debug for CachedRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedRun").finish_non_exhaustive()
    }
}
