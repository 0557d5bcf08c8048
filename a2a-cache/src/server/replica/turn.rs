//! One run of the executor, written to the ledger as it goes.
//!
//! A turn is in one of four states, its [`TurnState`]:
//!
//! | State | The executor has | Next |
//! |---|---|---|
//! | `Silent` | sent nothing yet | any other state |
//! | `Echoed` | only repeated the task as it was before this turn | `Running` or `Ending` |
//! | `Running` | sent an event of its own | `Ending` |
//! | `Ending` | finished, failed or been stopped, and is read no further | the last write |
//!
//! It ends in one of these ways:
//!
//! | The turn | And the task is then |
//! |---|---|
//! | gets a final state | in that state |
//! | gets a direct message first | completed with it if new, and otherwise as it was before the turn |
//! | sees the stream end after a question | waiting for input, on no replica |
//! | sees an error, a panic, an early end, or an event that can't be stored | failed, with a reason |
//! | is stopped by a shutdown | failed, unless it has asked its question |
//! | is ended from outside, by a cancel or the reaper | as that left it; after a cancel the executor is told |
//! | finds that its task was deleted | gone, since a turn's writes never create one |

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use a2a::{A2AError, Message, StreamResponse, Task, TaskState, TaskStatus, error_code};
use a2a_cache_client::{is_settled, needs_caller};
use a2a_server::ExecutorContext;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::sleep;

use super::cancel::CancelInbox;
use super::shutdown::TurnPermit;
use super::{Node, Result};
use crate::server::events::{Events, catching_panics, copy_context, new_status, status_event};
use crate::server::tasks::change::TaskEditor;
use crate::server::tasks::error::{Result as LedgerResult, with_retries};
use crate::server::tasks::ledger::{BATCH, Condition, Write, Written};
use crate::server::tasks::log::LogEntry;

/// How often a turn is renewed, and so how soon a cancel on another replica is noticed.
const HEARTBEAT: Duration = Duration::from_millis(300);
/// How long a run waits for a store that fails.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(25);

/// An executor's error that is about the request, for the caller who sent it.
pub(super) type Rejection = Arc<OnceLock<A2AError>>;

/// A turn whose beginning has been stored.
pub(super) struct Start {
    pub editor: TaskEditor,
    pub holder: String,
    pub version: u64,
    /// `None` for a new task.
    pub status_before: Option<TaskStatus>,
    pub permit: TurnPermit,
    pub context: ExecutorContext,
    /// Ends the turn at once, without the executor.
    pub fault: Option<A2AError>,
}

pub(super) struct Turn {
    node: Arc<Node>,
    editor: TaskEditor,
    holder: String,
    writes: u64,
    status_before: Option<TaskStatus>,
    progress: TurnState,
    rejection: Rejection,
    /// The events since the last write, if there may be webhooks.
    unannounced: Vec<StreamResponse>,
}

#[derive(Clone, Copy, PartialEq)]
enum TurnState {
    /// The executor has given nothing yet.
    Silent,
    /// It has only repeated the task as it found it.
    Echoed,
    Running,
    /// The next write is the last.
    Ending {
        is_direct: bool,
    },
}

/// The turn is no longer ours.
struct Lost;

/// Whether `status` is a copy of `before`. Messages are compared by id, as the copy's time may be rounded.
fn repeats(status: &TaskStatus, before: &TaskStatus) -> bool {
    match (&status.message, &before.message) {
        (Some(new), Some(old)) => {
            status.state == before.state
                && new.message_id == old.message_id
                && new.parts == old.parts
        }
        // This could also be a new question without text. The stream then ends next, and `ask_again` asks it.
        (None, None) if before.state == TaskState::InputRequired => status.state == before.state,
        _ => status == before,
    }
}

impl Node {
    /// Renews the turn. Returns when `holder` has lost it, or the store has failed for too long to tell.
    async fn keep_turn(self: Arc<Self>, id: String, holder: String) {
        let mut renewed = Instant::now();
        loop {
            sleep(HEARTBEAT).await;
            match self.ledger.renew(&id, &holder).await {
                Ok(true) => renewed = Instant::now(),
                Err(error) if error.is_worth_retrying(renewed.elapsed(), OUTAGE_TIMEOUT) => {}
                Ok(false) | Err(_) => return,
            }
        }
    }
}

impl Turn {
    pub(super) fn spawn(node: Arc<Node>, start: Start) -> Rejection {
        let Start { editor, holder, version, status_before, permit, context, fault } = start;
        let inbox = CancelInbox::open(node.clone(), (context.task_id.clone(), version));
        let rejection = Rejection::default();
        let turn = Self {
            node,
            editor,
            holder,
            writes: 0,
            status_before: status_before.filter(|status| status.state != TaskState::Submitted),
            progress: TurnState::Silent,
            rejection: rejection.clone(),
            unannounced: Vec::new(),
        };
        tokio::spawn(turn.run(context, fault, permit, inbox));
        rejection
    }

    async fn run(
        mut self,
        context: ExecutorContext,
        fault: Option<A2AError>,
        mut permit: TurnPermit,
        inbox: CancelInbox,
    ) {
        let for_cancel = ExecutorContext {
            message: None,
            stored_task: None,
            metadata: None,
            ..copy_context(&context)
        };
        // The heartbeat is a separate Tokio task, so it goes on while the executor blocks this one.
        let mut heartbeat =
            tokio::spawn(self.node.clone().keep_turn(context.task_id.clone(), self.holder.clone()));
        let events = fault.map_or_else(
            || catching_panics(|| self.node.executor.execute(context)),
            |fault| stream::iter([Err(fault)]).boxed(),
        );
        let outcome = self.drive(events, &mut permit, (&mut heartbeat).map(drop)).await;
        heartbeat.abort();
        if outcome.is_err() {
            inbox.deliver(for_cancel).await;
        }
    }

    async fn drive(
        &mut self,
        mut events: Events,
        permit: &mut TurnPermit,
        mut lost: impl Future<Output = ()> + Unpin,
    ) -> std::result::Result<(), Lost> {
        while !self.is_ending() {
            tokio::select! {
                biased;
                () = &mut lost => return Err(Lost),
                () = permit.revoked() => self.stop(),
                item = events.next() => self.take(item),
            }
            // Whatever is ready goes into one write. Nothing is read past the event that ends the turn.
            for _ in 1..BATCH {
                let ready = (!self.is_ending()).then(|| events.next().now_or_never()).flatten();
                let Some(item) = ready else { break };
                self.take(item);
            }
            let version = self.store().await?;
            self.node.announce(&self.task().id, version, &self.unannounced);
            self.unannounced.clear();
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn task(&self) -> &Task {
        self.editor.task()
    }

    fn is_ending(&self) -> bool {
        matches!(self.progress, TurnState::Ending { .. })
    }

    /// Takes the executor's next item, or the end of its stream.
    fn take(&mut self, item: Option<Result<StreamResponse>>) {
        let taken = match item {
            Some(Ok(StreamResponse::Message(message))) if self.progress == TurnState::Silent => {
                self.answer_directly(message)
            }
            Some(Ok(StreamResponse::Message(_))) => {
                return self.fail("the agent sent a direct message within a task");
            }
            Some(Ok(event)) => self.apply(event),
            Some(Err(error)) if error.code == error_code::INTERNAL_ERROR => {
                // Its text is the executor's own, and may hold anything.
                tracing::error!(task_id = self.task().id, %error, "a run failed");
                return self.fail("the agent failed with an internal error");
            }
            Some(Err(error)) => {
                self.fail(&error.message);
                _ = self.rejection.set(error);
                return;
            }
            None => match self.status_before.clone() {
                _ if is_settled(&self.task().status.state) => self.end_turn(false),
                Some(question)
                    if self.progress == TurnState::Echoed && needs_caller(&question.state) =>
                {
                    self.ask_again(question)
                }
                _ => return self.fail("the agent stopped without finishing the task"),
            },
        };
        if let Err(error) = taken {
            self.fail(&error.to_string());
        }
    }

    fn apply(&mut self, mut event: StreamResponse) -> LedgerResult<()> {
        let mut progress = TurnState::Running;
        if let (StreamResponse::Task(task), Some(before)) = (&mut event, &self.status_before)
            && self.progress == TurnState::Silent
            && repeats(&task.status, before)
        {
            // Clients would take the old question for a new one, and stop reading.
            (task.status, progress) = (self.task().status.clone(), TurnState::Echoed);
        }
        let entry = LogEntry::of(self.adopt(event), self.task());
        self.editor.apply(&entry)?;
        if self.node.webhooks.is_some() {
            self.unannounced.extend(entry.into_event(self.editor.task()));
        }
        if self.task().status.state == TaskState::Completed {
            self.editor.join_chunks();
        }
        let has_ended = self.task().status.state.is_terminal();
        self.progress = if has_ended { TurnState::Ending { is_direct: false } } else { progress };
        Ok(())
    }

    /// Makes an event this task's, and gives its status a time.
    fn adopt(&self, mut event: StreamResponse) -> StreamResponse {
        let (id, context_id, status) = match &mut event {
            StreamResponse::Task(task) => {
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
        id.clone_from(&self.task().id);
        context_id.clone_from(&self.task().context_id);
        if let Some(status) = status {
            status.timestamp.get_or_insert_with(chrono::Utc::now);
        }
        event
    }

    fn answer_directly(&mut self, message: Message) -> LedgerResult<()> {
        let event = StreamResponse::Message(message.clone());
        let entry = LogEntry::Event(event.clone());
        if let Some(status) = self.status_before.clone() {
            self.editor.set_status(TaskStatus { timestamp: Some(chrono::Utc::now()), ..status })?;
            self.editor.apply(&entry)?;
        } else {
            let status = new_status(self.task(), TaskState::Completed, None);
            self.editor.set_status(TaskStatus { message: Some(message), ..status })?;
            self.editor.log(&entry)?;
        }
        self.unannounced.push(event);
        self.end_turn(self.status_before.is_none())
    }

    /// Restores the earlier question, after an executor that only repeated the task.
    fn ask_again(&mut self, question: TaskStatus) -> LedgerResult<()> {
        self.set_own_status(TaskStatus { timestamp: Some(chrono::Utc::now()), ..question })?;
        self.end_turn(false)
    }

    fn stop(&mut self) {
        if !needs_caller(&self.task().status.state) || self.end_turn(false).is_err() {
            self.fail("the replica that was running this task was shut down");
        }
    }

    fn end_turn(&mut self, is_direct: bool) -> LedgerResult<()> {
        self.progress = TurnState::Ending { is_direct };
        self.editor.log(&LogEntry::TurnEnded)
    }

    fn fail(&mut self, reason: &str) {
        // This fails only for JSON that is nested too deeply, and a reason is plain text.
        _ = self.set_own_status(new_status(self.task(), TaskState::Failed, Some(reason)));
        self.progress = TurnState::Ending { is_direct: false };
    }

    fn set_own_status(&mut self, status: TaskStatus) -> LedgerResult<()> {
        self.editor.force_status(status)?;
        self.unannounced.push(status_event(self.task()));
        Ok(())
    }

    /// Writes what has changed. If that fails, tries to store the task as failed. Returns the new version.
    async fn store(&mut self) -> std::result::Result<u64, Lost> {
        let mut written = self.write(OUTAGE_TIMEOUT).await;
        if let Err(error) = written {
            tracing::error!(task_id = self.task().id, %error, "gave up a run whose events could not be stored");
            self.unannounced.clear();
            self.fail(&format!("the task could not be stored: {error}"));
            written = self.write(Duration::ZERO).await;
        }
        if let Ok(Written::At(version)) = written { Ok(version) } else { Err(Lost) }
    }

    /// Retries through an outage of up to `limit`, such as a restart of Redis.
    async fn write(&mut self, limit: Duration) -> LedgerResult<Written> {
        self.writes += 1;
        let change = self.editor.take_change();
        let write = Write {
            is_direct: self.progress == TurnState::Ending { is_direct: true },
            ..Write::new(self.editor.task(), Condition::Holds(&self.holder, self.writes), &change)
        };
        with_retries(limit, || self.node.ledger.write(&write)).await
    }
}
