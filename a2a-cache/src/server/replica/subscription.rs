//! A task's events for one reader, pulled from the ledger no faster than they are read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a::{A2AError, SendMessageResponse, StreamResponse};
use futures_util::stream::{self, StreamExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Node, Result};
use crate::server::events::{Events, ends_stream};
use crate::server::tasks::error::Result as LedgerResult;
use crate::server::tasks::ledger::{TURN_TERM, Tail};
use crate::server::tasks::log::{LiveTask, LogEntry};
use crate::server::tasks::rows::{Detail, Record};
use crate::util::sync::Unpoison;

/// Another replica's writes are found by polling, which slows down while the task does not change.
const QUICKEST_POLL: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_millis(250);

/// The direct message, if that was the answer, and otherwise the task.
pub(super) fn response(record: Record) -> SendMessageResponse {
    match record.task.status.message {
        Some(message) if record.is_direct => SendMessageResponse::Message(message),
        _ => SendMessageResponse::Task(record.task),
    }
}

/// [`response`], as an event.
pub(super) fn response_event(record: Record) -> StreamResponse {
    match response(record) {
        SendMessageResponse::Task(task) => StreamResponse::Task(task),
        SendMessageResponse::Message(message) => StreamResponse::Message(message),
    }
}

pub(super) struct Subscription {
    node: Arc<Node>,
    /// The task as the reader has it, from which the log's abridged `Task` events are made whole.
    live: LiveTask,
    /// The version that the entries so far have made.
    version: u64,
    entries: VecDeque<LogEntry>,
    written: watch::Receiver<()>,
    is_over: bool,
}

impl Subscription {
    /// The events after `record`, which is whole, until the task or a turn ends.
    pub(super) fn after(node: &Arc<Node>, record: &Record) -> Events {
        let id = record.task.id.clone();
        let subscription = Self {
            node: node.clone(),
            live: LiveTask::new(record.task.clone()),
            version: record.version,
            entries: VecDeque::new(),
            written: node.notifier.0.lock().unpoison().entry(id).or_default().subscribe(),
            is_over: false,
        };
        stream::try_unfold(subscription, async |mut it| {
            Ok(it.next().await?.map(|event| (event, it)))
        })
        .boxed()
    }

    async fn next(&mut self) -> Result<Option<StreamResponse>> {
        while !self.is_over {
            let Some(entry) = self.entries.pop_front() else {
                self.refill().await?;
                continue;
            };
            self.is_over = matches!(entry, LogEntry::TurnEnded);
            self.live.apply(entry.clone());
            if let Some(event) = entry.into_event(&self.live.task) {
                self.is_over = ends_stream(&event);
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    async fn refill(&mut self) -> Result<()> {
        let (mut pause, mut last_reply) = (QUICKEST_POLL, Instant::now());
        let mut loaded = last_reply;
        loop {
            self.written.mark_unchanged();
            let has_stopped = self.node.lifecycle.has_stopped();
            // In its log a corrupt task looks like a quiet one, so it is loaded now and then to tell.
            let exists = if loaded.elapsed() > TURN_TERM && !has_stopped {
                loaded = Instant::now();
                self.node
                    .ledger
                    .load(&self.live.task.id, Detail::STATUS)
                    .await
                    .map(|task| task.is_some())
            } else {
                self.poll().await
            };
            match exists {
                _ if !self.entries.is_empty() => return Ok(()),
                Ok(false) => return Err(A2AError::task_not_found(&self.live.task.id)),
                _ if has_stopped => {
                    return Err(A2AError::internal(
                        "this replica has shut down; subscribe to the task again",
                    ));
                }
                Ok(true) => last_reply = Instant::now(),
                Err(error) if error.is_worth_retrying(last_reply.elapsed(), TURN_TERM) => {}
                Err(error) => return Err(error.into()),
            }
            _ = timeout(pause, self.written.changed()).await;
            pause = SLOWEST_POLL.min(pause * 3 / 2);
        }
    }

    /// Returns whether the task exists.
    async fn poll(&mut self) -> LedgerResult<bool> {
        let (ledger, id) = (&self.node.ledger, &self.live.task.id);
        match ledger.tail(id, self.version).await? {
            Some(Tail { version, .. }) if version == self.version => {}
            Some(Tail { entries, .. }) if !entries.is_empty() => {
                self.version += entries.len() as u64;
                self.entries = entries.into();
            }
            // The log lacks what came next, so the whole task stands in for it.
            _ => {
                let Some(record) = ledger.load(id, Detail::WHOLE).await? else { return Ok(false) };
                if std::mem::replace(&mut self.version, record.version) != record.version {
                    let ending = record.turn_since.is_none().then_some(LogEntry::TurnEnded);
                    self.entries.push_back(LogEntry::Event(response_event(record)));
                    self.entries.extend(ending);
                }
            }
        }
        Ok(true)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (mut readers, id) = (self.node.notifier.0.lock().unpoison(), &self.live.task.id);
        // The receiver is dropped under the lock. Otherwise two readers that leave at once could each
        // see the other's, and neither would remove the sender.
        self.written = watch::channel(()).1;
        if readers.get(id).is_some_and(watch::Sender::is_closed) {
            readers.remove(id);
        }
    }
}
