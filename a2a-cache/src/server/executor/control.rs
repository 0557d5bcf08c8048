//! Finding a request's run from its `ExecutorContext`, and canceling it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use a2a_server::ExecutorContext;
use tokio::sync::Notify;

use super::directive::Directive;
use crate::call::CachedRun;
use crate::util::sync::Unpoison;

/// The runs being recorded. An executor may call [`CachedRun::of`] on a task that it spawned, where
/// it has only the SDK's context. That has no field for a handle, so the run is found by task id.
pub(super) static RECORDED: LazyLock<ByTask<RecordedRun>> = LazyLock::new(ByTask::default);

impl CachedRun {
    /// The run that was given `context`, from any thread or task. If it is not being recorded, the
    /// handle does nothing. Needs the `server` feature.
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
        RECORDED
            .innermost(&context.task_id)
            .map(|recorded| recorded.run.clone())
            .unwrap_or_default()
    }
}

/// What an executor can reach of the `CachedExecutor` around it.
pub(super) struct RecordedRun {
    pub run: CachedRun,
    /// What the caller asked for, in headers that the executor is not shown.
    pub directive: Directive,
    pub inner_answers: Mutex<InnerAnswers>,
}

/// What a run knows of the answers that it got from `CachedExecutor`s inside it.
#[derive(Clone, Copy, Default)]
pub(super) struct InnerAnswers {
    /// The shortest time that any of them has left.
    pub time_left: Option<Duration>,
    /// The age of the oldest.
    pub age: Duration,
}

impl RecordedRun {
    pub(super) fn uses_answer(&self, age: Duration, time_left: Option<Duration>) {
        let mut answers = self.inner_answers.lock().unpoison();
        answers.age = answers.age.max(age);
        answers.time_left = answers.time_left.into_iter().chain(time_left).min();
    }
}

/// Lets a cancel stop a request that is waiting or running.
#[derive(Default)]
pub(super) struct Cancellation {
    pub is_running: AtomicBool,
    is_canceled: AtomicBool,
    notify: Notify,
}

impl Cancellation {
    /// Returns whether the request was only waiting.
    pub(super) fn cancel(&self) -> bool {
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

/// Values by task id. A task has several, outermost first, where one `CachedExecutor` is inside another.
pub(super) struct ByTask<T>(Arc<Mutex<HashMap<String, Vec<Arc<T>>>>>);

/// Keeps a value in a [`ByTask`] until it is dropped.
pub(super) struct Listed<T> {
    table: ByTask<T>,
    task_id: String,
    pub value: Arc<T>,
}

impl<T> ByTask<T> {
    pub(super) fn insert(&self, task_id: &str, value: T) -> Listed<T> {
        let value = Arc::new(value);
        self.0.lock().unpoison().entry(task_id.to_owned()).or_default().push(value.clone());
        Listed { table: self.clone(), task_id: task_id.to_owned(), value }
    }

    pub(super) fn innermost(&self, task_id: &str) -> Option<Arc<T>> {
        self.0.lock().unpoison().get(task_id)?.last().cloned()
    }
}

impl<T> Default for ByTask<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for ByTask<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for Listed<T> {
    fn drop(&mut self) {
        let mut table = self.table.0.lock().unpoison();
        let Some(values) = table.get_mut(&self.task_id) else { return };
        values.retain(|value| !Arc::ptr_eq(value, &self.value));
        if values.is_empty() {
            table.remove(&self.task_id);
        }
    }
}
