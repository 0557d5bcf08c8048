//! An executor's say in how its run is cached.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use a2a_server::ExecutorContext;
use tokio::sync::Notify;

use super::Settings;
use super::directive::Directive;
use crate::run::Revision;
use crate::sync::Unpoison;
use crate::{Tags, Ttl};

/// The requests under way, by task id. The SDK's context has no room for a handle of ours.
static REQUESTS: LazyLock<Mutex<HashMap<String, CachedRun>>> = LazyLock::new(Mutex::default);

/// Lets an executor say how its run is to be cached, at any time before its final event.
///
/// It speaks to every [`CachedExecutor`](super::CachedExecutor) that the request has come through.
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
pub struct CachedRun {
    /// Outermost first.
    layers: Vec<Arc<Control>>,
}

/// One request in one `CachedExecutor`.
pub(super) struct Control {
    pub settings: Arc<Settings>,
    pub directive: Directive,
    pub revision: Arc<Mutex<Revision>>,
    pub lifetime: Mutex<Lifetime>,
    pub is_unwanted: AtomicBool,
    pub is_running: AtomicBool,
    pub canceled: Notify,
}

/// What a run has learned of how long its answer lasts.
#[derive(Clone, Copy, Default)]
pub(super) struct Lifetime {
    /// What the executor set.
    pub ttl: Option<Ttl>,
    /// The least time that an inner cache's answer has left.
    pub limit: Option<Duration>,
    /// The greatest age of an inner cache's answer.
    pub age: Duration,
}

impl Control {
    pub(super) fn new(settings: Arc<Settings>, directive: Directive) -> Arc<Self> {
        let (revision, lifetime, is_unwanted, is_running, canceled) = Default::default();
        Arc::new(Self {
            settings,
            directive,
            revision,
            lifetime,
            is_unwanted,
            is_running,
            canceled,
        })
    }

    pub(super) fn register(self: &Arc<Self>, task_id: &str) -> Registration {
        let mut requests = REQUESTS.lock().unpoison();
        requests.entry(task_id.to_owned()).or_default().layers.push(self.clone());
        Registration { task_id: task_id.to_owned(), control: self.clone() }
    }
}

/// Keeps a request findable.
pub(super) struct Registration {
    task_id: String,
    control: Arc<Control>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut requests = REQUESTS.lock().unpoison();
        let Some(run) = requests.get_mut(&self.task_id) else { return };
        run.layers.retain(|layer| !Arc::ptr_eq(layer, &self.control));
        if run.layers.is_empty() {
            requests.remove(&self.task_id);
        }
    }
}

impl CachedRun {
    /// The run that was given `context`. If it is not being recorded, the handle does nothing.
    #[must_use]
    pub fn of(context: &ExecutorContext) -> Self {
        REQUESTS.lock().unpoison().get(&context.task_id).cloned().unwrap_or_default()
    }

    /// Keeps this run out of the cache.
    pub fn do_not_cache(&self) {
        for layer in &self.layers {
            layer.is_unwanted.store(true, SeqCst);
        }
    }

    /// Sets how long this run is replayed. A `CachedExecutor` further out keeps it no longer than that.
    pub fn ttl(&self, ttl: impl Into<Ttl>) {
        if let Some(innermost) = self.layers.last() {
            innermost.lifetime.lock().unpoison().ttl = Some(ttl.into());
        }
    }

    /// Adds to this run's tags. If one has been invalidated since the run began, it is not stored.
    pub fn tags(&self, tags: impl Tags) {
        let mut added = Vec::new();
        tags.append_to(&mut added);
        for layer in &self.layers {
            layer.revision.lock().unpoison().tags.extend_from_slice(&added);
        }
    }

    /// What the caller asked of the innermost cache, if the request has come through one.
    pub(super) fn directive(&self) -> Option<Directive> {
        self.layers.last().map(|layer| layer.directive)
    }

    /// Notes that the run uses an inner cache's answer, which is `age` old and has `left` to live.
    pub(super) fn builds_on(&self, age: Duration, left: Option<Duration>) {
        for layer in &self.layers {
            let mut lifetime = layer.lifetime.lock().unpoison();
            lifetime.age = lifetime.age.max(age);
            lifetime.limit = lifetime.limit.into_iter().chain(left).min();
        }
    }

    /// Stops the request in the executor that has `settings`. Returns whether it was only waiting there.
    pub(super) fn cancel(&self, settings: &Arc<Settings>) -> bool {
        // A run may answer a cancel by completing early, and that is not the answer.
        self.do_not_cache();
        self.layers.iter().rfind(|layer| Arc::ptr_eq(&layer.settings, settings)).is_some_and(
            |own| {
                own.canceled.notify_one();
                !own.is_running.load(SeqCst)
            },
        )
    }
}

impl fmt::Debug for CachedRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedRun").finish_non_exhaustive()
    }
}
