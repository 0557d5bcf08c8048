//! Finding a request's run from its `ExecutorContext`, and canceling it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock, Mutex};

use a2a_server::ExecutorContext;
use tokio::sync::Notify;

use super::by_task::ByTask;
use super::metering;
use crate::call::CachedRun;
use crate::exchange::directive::Directive;
use crate::exchange::lifetime::Lifetime;
use crate::util::sync::Unpoison;

/// The runs being recorded. An executor may call [`CachedRun::of`] on a task that it spawned, where
/// it has only the SDK's context. That has no field for a handle, so the run is found by task id.
pub(super) static RECORDED: LazyLock<ByTask<RecordedRun>> = LazyLock::new(ByTask::default);

impl CachedRun {
    /// The run that was given `context`, from any thread or task. If it is not being recorded, the
    /// handle only counts what is [`spent`](Self::spent). Needs the `server` feature.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn execute(context: a2a_cache::a2a_server::ExecutorContext) {
    /// let run = a2a_cache::CachedRun::of(&context);
    /// run.ttl(Duration::from_mins(5));
    /// run.tags("weather");
    /// # }
    /// ```
    #[must_use]
    pub fn of(context: &ExecutorContext) -> Self {
        let recorded = RecordedRun::of(context).map(|recorded| recorded.run.clone());
        recorded.or_else(|| metering::run_of(context)).unwrap_or_default()
    }
}

/// What an executor can reach of the `CachedExecutor` around it.
pub(super) struct RecordedRun {
    pub run: CachedRun,
    /// What the caller asked for, in headers that the executor is not shown.
    pub directive: Directive,
    /// What the answers of the `CachedExecutor`s inside it allow.
    pub inner_answers: Mutex<Lifetime>,
    pub outer: Option<Arc<RecordedRun>>,
}

impl RecordedRun {
    /// The run that the calling code belongs to. On a spawned task, that is taken to be the task's
    /// innermost run, which passes on what it is told to those around it.
    pub(super) fn of(context: &ExecutorContext) -> Option<Arc<Self>> {
        let (listed, current) = (RECORDED.all(&context.task_id), CachedRun::current());
        if let Some(own) = listed.iter().rfind(|recorded| current.is_within(&recorded.run)) {
            return Some(own.clone());
        }
        let under_way = listed.iter().filter(|recorded| recorded.run.is_under_way());
        let innermost = under_way.clone().next_back().or(listed.last())?;
        if !under_way.clone().all(|recorded| innermost.run.is_within(&recorded.run)) {
            // These runs are side by side, and any of them may be the one that is meant.
            under_way.for_each(|recorded| recorded.run.do_not_cache());
        }
        Some(innermost.clone())
    }

    pub(super) fn uses_answer(&self, lifetime: Lifetime) {
        for run in std::iter::successors(Some(self), |run| run.outer.as_deref()) {
            run.inner_answers.lock().unpoison().restrict(lifetime);
        }
    }
}

/// Lets a cancel stop a request that is waiting or running.
#[derive(Default)]
pub(super) struct Cancellation {
    /// The run that made the request, whose answer may be cut short too.
    outer: CachedRun,
    pub is_running: AtomicBool,
    is_canceled: AtomicBool,
    notify: Notify,
}

impl Cancellation {
    pub(super) fn within(outer: CachedRun) -> Self {
        Self { outer, ..Self::default() }
    }

    /// Returns whether the request was only waiting.
    pub(super) fn cancel(&self) -> bool {
        self.outer.do_not_cache();
        self.is_canceled.store(true, SeqCst);
        self.notify.notify_one();
        !self.is_running.load(SeqCst)
    }

    pub(super) fn is_canceled(&self) -> bool {
        self.is_canceled.load(SeqCst)
    }

    pub(super) async fn canceled(&self) {
        self.notify.notified().await;
    }
}
