//! One run of the executor, written to the ledger as it goes.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use a2a::{A2AError, Message, StreamResponse, Task, TaskState, TaskStatus, error_code};
use a2a_cache_client::{Assembler, is_settled};
use a2a_server::ExecutorContext;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use super::Node;
use crate::server::events::{copy_context, new_status, status_event};
use crate::server::ledger::{BATCH, Condition, Entry, Result, Write, Written};

/// How often a turn is renewed, and so how soon a cancel on another replica is noticed.
const HEARTBEAT: Duration = Duration::from_millis(300);
/// How long a run waits for a store that fails.
const PATIENCE: Duration = Duration::from_secs(25);
const CANCEL_HOOK_TIMEOUT: Duration = Duration::from_secs(30);

/// An executor's error that is about the request, for the caller who sent it.
pub(super) type Rejection = Arc<OnceLock<A2AError>>;

pub(super) struct Turn {
    node: Arc<Node>,
    task: Task,
    assembler: Assembler,
    holder: String,
    writes: u64,
    rejection: Rejection,
}

/// What the executor has given since the last write.
#[derive(Default)]
struct Batch {
    entries: Vec<Entry>,
    ends: bool,
    is_direct: bool,
}

/// The turn is no longer ours.
struct Lost;

/// The executor's events, with a panic as an error.
fn guarded(
    start: impl FnOnce() -> BoxStream<'static, Result<StreamResponse>>,
) -> BoxStream<'static, Result<StreamResponse>> {
    let panicked = || Err(A2AError::internal("the executor panicked"));
    match std::panic::catch_unwind(AssertUnwindSafe(start)) {
        Ok(events) => AssertUnwindSafe(events)
            .catch_unwind()
            .map(move |item| item.unwrap_or_else(|_| panicked()))
            .boxed(),
        Err(_) => stream::iter([panicked()]).boxed(),
    }
}

impl Node {
    /// Lets the executor clean up after a task that is already stored as canceled.
    pub(super) async fn tell_canceled(&self, context: ExecutorContext) {
        _ = timeout(CANCEL_HOOK_TIMEOUT, guarded(|| self.executor.cancel(context)).count()).await;
    }

    /// Returns when the turn is no longer `holder`'s, or can no longer be taken to be.
    async fn keep_turn(self: Arc<Self>, id: String, holder: String) {
        let mut renewed = Instant::now();
        while renewed.elapsed() < PATIENCE {
            sleep(HEARTBEAT).await;
            match self.ledger.renew(&id, &holder).await {
                Ok(true) => renewed = Instant::now(),
                Ok(false) => return,
                Err(_) => {}
            }
        }
    }
}

impl Turn {
    pub(super) fn new(node: Arc<Node>, task: Task, holder: String, rejection: Rejection) -> Self {
        Self { node, task, assembler: Assembler::default(), holder, writes: 0, rejection }
    }

    /// Runs the executor, or else ends the turn with `fault`.
    pub(super) async fn run(mut self, context: ExecutorContext, fault: Option<A2AError>) {
        let node = self.node.clone();
        let status_before = context
            .message
            .as_ref()
            .and_then(|message| message.task_id.as_ref())
            .and(context.stored_task.as_ref());
        let status_before = status_before
            .map(|task| task.status.clone())
            .filter(|status| status.state != TaskState::Submitted);
        let for_cancel =
            ExecutorContext { message: None, metadata: None, ..copy_context(&context) };
        // A task of its own, so that an executor that hogs this one does not lose the turn.
        let mut heartbeat =
            tokio::spawn(node.clone().keep_turn(self.task.id.clone(), self.holder.clone()));
        let events = fault.map_or_else(
            || guarded(|| node.executor.execute(context)),
            |fault| stream::iter([Err(fault)]).boxed(),
        );
        let outcome = self.drive(events, status_before, (&mut heartbeat).map(drop)).await;
        heartbeat.abort();
        if outcome.is_err()
            && let Ok(Some(record)) = node.ledger.load(&self.task.id).await
            && record.task.status.state == TaskState::Canceled
        {
            node.tell_canceled(ExecutorContext { stored_task: Some(record.task), ..for_cancel })
                .await;
        }
    }

    async fn drive(
        &mut self,
        mut events: BoxStream<'static, Result<StreamResponse>>,
        status_before: Option<TaskStatus>,
        mut lost: impl Future<Output = ()> + Unpin,
    ) -> std::result::Result<(), Lost> {
        loop {
            let mut batch = Batch::default();
            let mut next = tokio::select! {
                item = events.next() => Some(item),
                () = &mut lost => return Err(Lost),
            };
            // Whatever is ready goes into one write. Nothing is read past the event that ends the turn.
            while let Some(item) = next {
                self.take(item, status_before.as_ref(), &mut batch);
                next = (!batch.ends && batch.entries.len() < BATCH)
                    .then(|| events.next().now_or_never())
                    .flatten();
            }
            let ends = self.store(&mut batch).await?;
            let stored = batch.entries.iter().filter_map(|entry| {
                if let Entry::Event(event) = entry { Some(event) } else { None }
            });
            let announced = self.node.announce(&self.task.id, stored);
            if ends {
                announced.await;
                return Ok(());
            }
            tokio::select! {
                () = announced => {}
                () = &mut lost => return Err(Lost),
            }
            tokio::task::consume_budget().await;
        }
    }

    fn take(
        &mut self,
        item: Option<Result<StreamResponse>>,
        status_before: Option<&TaskStatus>,
        batch: &mut Batch,
    ) {
        let is_first = self.writes == 0 && batch.entries.is_empty();
        match item {
            Some(Ok(StreamResponse::Message(message))) if is_first => {
                self.answer_directly(message, status_before, batch);
            }
            Some(Ok(StreamResponse::Message(_))) => {
                self.fail("the agent sent a direct message within a task", batch);
            }
            Some(Ok(event)) => {
                let event = self.adopt(event);
                self.assembler.apply(&mut self.task, event.clone());
                batch.entries.push(Entry::Event(event));
                batch.ends = self.task.status.state.is_terminal();
            }
            Some(Err(error)) if error.code == error_code::INTERNAL_ERROR => {
                // Its text is the executor's own, and may hold anything.
                tracing::error!(task_id = self.task.id, %error, "a run failed");
                self.fail("the agent failed with an internal error", batch);
            }
            Some(Err(error)) => {
                self.fail(&error.message, batch);
                _ = self.rejection.set(error);
            }
            None if is_settled(&self.task.status.state) => {
                batch.entries.push(Entry::TurnEnded);
                batch.ends = true;
            }
            None => self.fail("the agent stopped without finishing the task", batch),
        }
    }

    /// A new task is complete with that. One that was continued goes back to what it was.
    fn answer_directly(
        &mut self,
        message: Message,
        status_before: Option<&TaskStatus>,
        batch: &mut Batch,
    ) {
        if let Some(status) = status_before {
            self.task.status = TaskStatus { timestamp: Some(chrono::Utc::now()), ..status.clone() };
            self.task.history.get_or_insert_default().push(message.clone());
        } else {
            self.task.status = TaskStatus {
                message: Some(message.clone()),
                ..new_status(&self.task, TaskState::Completed, None)
            };
        }
        let entries = vec![Entry::Event(StreamResponse::Message(message)), Entry::TurnEnded];
        *batch = Batch { entries, ends: true, is_direct: status_before.is_none() };
    }

    fn fail(&mut self, reason: &str, batch: &mut Batch) {
        self.task.status = new_status(&self.task, TaskState::Failed, Some(reason));
        batch.entries.push(Entry::Event(status_event(&self.task)));
        batch.ends = true;
    }

    /// Makes an event this task's, gives its status a time, and keeps it from erasing the history.
    fn adopt(&self, mut event: StreamResponse) -> StreamResponse {
        let (id, context_id, status) = match &mut event {
            StreamResponse::Task(task) => {
                let mut history = self.task.history.clone().unwrap_or_default();
                let is_new = |message: &Message| {
                    history.iter().all(|seen| seen.message_id != message.message_id)
                };
                let added: Vec<_> =
                    task.history.take().into_iter().flatten().filter(is_new).collect();
                history.extend(added);
                task.history = Some(history);
                // An executor that repeats the task as it found it is not asking its question again.
                if self.writes == 0
                    && task.status.timestamp.is_some_and(|at| Some(at) < self.task.status.timestamp)
                    && !task.status.state.is_terminal()
                {
                    task.status = self.task.status.clone();
                }
                (&mut task.id, &mut task.context_id, Some(&mut task.status))
            }
            StreamResponse::StatusUpdate(update) => {
                (&mut update.task_id, &mut update.context_id, Some(&mut update.status))
            }
            StreamResponse::ArtifactUpdate(update) => {
                (&mut update.task_id, &mut update.context_id, None)
            }
            StreamResponse::Message(_) => return event,
        };
        id.clone_from(&self.task.id);
        context_id.clone_from(&self.task.context_id);
        if let Some(status) = status {
            status.timestamp.get_or_insert_with(chrono::Utc::now);
        }
        event
    }

    /// Writes a batch, riding out a restart of Redis. Returns whether that ended the turn.
    async fn store(&mut self, batch: &mut Batch) -> std::result::Result<bool, Lost> {
        self.writes += 1;
        let (start, mut with_snapshot) = (Instant::now(), true);
        loop {
            let condition = Condition::Holds(&self.holder, self.writes);
            let append = Write::append(&self.task.id, &self.task.status, condition, &batch.entries);
            let snapshot = Some(&self.task).filter(|_| batch.ends && with_snapshot);
            match self
                .node
                .ledger
                .write(&Write { snapshot, is_direct: batch.is_direct, ..append })
                .await
            {
                Ok(Written::At(_)) => return Ok(batch.ends),
                Err(error) if error.code == error_code::INVALID_PARAMS && with_snapshot => {
                    (*batch, with_snapshot) = (Batch::default(), false);
                    self.fail(&error.message, batch);
                }
                Err(_) if start.elapsed() < PATIENCE => sleep(HEARTBEAT).await,
                Err(_) if with_snapshot => {
                    tracing::error!(
                        task_id = self.task.id,
                        "gave up a run whose events could not be stored"
                    );
                    (*batch, with_snapshot) = (Batch::default(), false);
                    self.fail("the task could not be stored", batch);
                }
                Ok(_) | Err(_) => return Err(Lost),
            }
        }
    }
}
