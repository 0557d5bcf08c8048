//! The cache as users hold it: a handle, its builder, and which one is current.

mod builder;
mod current;
mod mistakes;
mod storage;
mod write;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

pub use self::builder::CacheBuilder;
use self::current::find;
pub use self::storage::Storage;
pub use self::write::WriteGuard;
use crate::call::{Components, Context, Handler, Lookup, NotAFuture};
use crate::error::Error;
use crate::key::KeyWriter;
#[cfg(any(feature = "client", feature = "server"))]
use crate::policy::Limits;
use crate::policy::{Mode, Target};
use crate::stats::Stats;
use crate::util::sync::block_on;
use crate::value::Shape;

/// A cache: its answers, its settings and its statistics. Clones are handles to the same one.
///
/// A handler uses the manager named by its `cache` option, or else the one whose
/// [`scope`](Self::scope) it runs in, or else the [installed](Self::install) one. Until one is
/// installed, that is bounded memory with the default settings.
#[derive(Clone)]
pub struct CacheManager {
    pub(crate) components: Arc<Components>,
    /// Where [`current`](Self::current) was called. Its scopes carry that to other threads and tasks.
    taken_in: Context,
}

impl CacheManager {
    /// The manager that a handler without a `cache` option would use here.
    ///
    /// Its scopes carry to any thread or task all that surrounds this call: the handler's run, a bypass,
    /// a refresh and an observer.
    #[must_use]
    pub fn current() -> Self {
        let mut taken_in = Context::current();
        let components =
            taken_in.cache.take().unwrap_or_else(|| current::with_installed(Arc::clone));
        Self { components, taken_in: Context::default().within(&taken_in) }
    }

    /// Makes this the process's cache from the next call on, in place of any other.
    pub fn install(&self) {
        current::install(self.components.clone());
    }

    /// Runs `body` with this manager in place of the installed one, so that tests can run side by
    /// side. Threads and tasks that `body` spawns need a scope of their own.
    pub fn scope<R: NotAFuture<M>, M>(&self, body: impl FnOnce() -> R) -> R {
        self.context().enter(body)
    }

    /// [`scope`](Self::scope) for a future. It carries all that surrounds this call to wherever it is polled.
    pub fn ascope<F: Future>(&self, body: F) -> impl Future<Output = F::Output> + use<F> {
        let cache = Self { components: self.components.clone(), taken_in: self.context() };
        async move { cache.context().drive(pin!(body)).await }
    }

    /// Drops the answers that `target` names. A run that is under way for one of them still answers
    /// its caller, but its result is not stored and later callers don't join it.
    ///
    /// The answers that were built on those go too.
    ///
    /// With a shared backend, other processes drop them from their memory within a second.
    /// In [`Mode::Replay`] it does nothing.
    ///
    /// # Errors
    ///
    /// If the backend did not acknowledge it. This process has dropped the answers all the same, and
    /// tries again when the backend is back, but until then others may serve them.
    pub fn invalidate(&self, target: Target) -> Result<(), Error> {
        block_on(self.ainvalidate(target))
    }

    /// [`invalidate`](Self::invalidate) for async code.
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub async fn ainvalidate(&self, target: Target) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.components, &Self::current().components) {
            mistakes::check_is_used(self.components.in_this_process());
        }
        Ok(self.components.in_this_process().invalidate(&target).await?)
    }

    /// [Invalidates](Self::invalidate) `target`, and returns once the backend no longer has the bytes
    /// of its answers. Without this they are gone within a minute, as long as any process of the
    /// namespace runs. On Redis it scans the whole database.
    ///
    /// # Errors
    ///
    /// As for `invalidate`, or if the backend failed before all the bytes were gone. Call it again.
    pub fn erase(&self, target: Target) -> Result<(), Error> {
        block_on(self.aerase(target))
    }

    /// [`erase`](Self::erase) for async code.
    ///
    /// # Errors
    ///
    /// As for `erase`.
    pub async fn aerase(&self, target: Target) -> Result<(), Error> {
        // A key's list has a tag, so the sweep looks for the answers that were built on it too.
        for target in target.erased_with() {
            self.ainvalidate(target).await?;
        }
        Ok(self.components.in_this_process().sweep().await?)
    }

    /// Finishes this manager's runs and background work, and leaves a disk cache whole in its one file.
    /// Call it before the program ends, so that the answers that were paid for are stored.
    ///
    /// It waits for the runs of handlers with `detach` for `max_wait` at most, and then for ten times the
    /// backend's timeout, which is 5 s by default. Afterwards, calls on this manager and its clones run their
    /// handlers, and invalidations fail. Without a shared backend, or a second time, it does only the first.
    ///
    /// # Errors
    ///
    /// If a run, a store, an invalidation or a sweep was not finished in that time. It is closed all the same.
    pub fn close(&self) -> Result<(), Error> {
        block_on(self.aclose())
    }

    /// [`close`](Self::close) for async code.
    ///
    /// # Errors
    ///
    /// As for `close`.
    pub async fn aclose(&self) -> Result<(), Error> {
        Ok(self.components.in_this_process().close().await?)
    }

    /// Asks the shared backend, if there is one, whether it works. Calls don't need it to; use this
    /// to fail fast at the start, or in a health check.
    ///
    /// # Errors
    ///
    /// If it can't be reached or denies access.
    pub fn check(&self) -> Result<(), Error> {
        block_on(self.acheck())
    }

    /// [`check`](Self::check) for async code.
    ///
    /// # Errors
    ///
    /// As for `check`.
    pub async fn acheck(&self) -> Result<(), Error> {
        Ok(self.components.in_this_process().check().await?)
    }

    /// What this manager has done so far, and what it holds in memory.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.components.in_this_process().agents.snapshot()
    }

    /// The namespace that keeps this cache's answers apart from other applications'.
    #[must_use]
    pub fn namespace(&self) -> &str {
        &self.components.settings.namespace
    }

    /// Whether this cache serves answers as usual, or is a dry run, records or replays.
    #[must_use]
    pub fn mode(&self) -> Mode {
        self.components.settings.mode
    }

    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) fn limits(&self) -> Limits {
        self.components.settings.limits
    }

    fn new(components: Components) -> Self {
        Self { components: Arc::new(components), taken_in: Context::default() }
    }

    /// The current context, within this manager's scope.
    fn context(&self) -> Context {
        let mut context = Context::current().within(&self.taken_in);
        context.cache = Some(self.components.clone());
        context
    }
}

/// `tokio::spawn` within the current manager's [scope](CacheManager::ascope). Needs the `tokio` feature.
///
/// A handler's answer then depends on the cached calls that the task makes, and a bypass reaches them.
///
/// ```
/// # use a2a_cache::a2a_cached;
/// # #[a2a_cached] async fn search(query: String) -> String { query }
/// #[a2a_cached]
/// async fn research(topic: &str) -> Result<String, tokio::task::JoinError> {
///     let news = a2a_cache::spawn(search(format!("news of {topic}")));
///     Ok(search(topic.to_owned()).await + &news.await?)
/// }
/// ```
///
/// # Panics
///
/// Outside a Tokio runtime.
#[cfg(feature = "tokio")]
#[track_caller]
pub fn spawn<F>(task: F) -> tokio::task::JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(CacheManager::current().ascope(task))
}

impl fmt::Debug for CacheManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheManager")
            .field("namespace", &self.components.settings.namespace)
            .field("ttl", &self.components.settings.ttl)
            .field("disabled", &self.components.settings.disabled)
            .field("mode", &self.mode())
            .finish_non_exhaustive()
    }
}

/// Starts a call of `handler` on `cache`, or else on the current manager.
#[inline]
pub fn lookup<R>(
    handler: &Handler<'_>,
    cache: Option<&CacheManager>,
    shape: Shape<R>,
    write_key: &dyn Fn(&mut KeyWriter),
) -> Lookup<R> {
    Lookup::new(find(handler, cache.map(|cache| &cache.components), &shape.codec, write_key), shape)
}
