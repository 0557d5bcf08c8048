//! Push notifications. Each task has a queue and a sender of its own, so that no run waits for a webhook.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::StreamResponse;
use a2a_server::HttpPushSender;
use futures_util::future::join_all;
use tokio::sync::watch;

use crate::server::tasks::error::{Result, with_retries};
use crate::server::tasks::ledger::Ledger;
use crate::server::tasks::rows::Detail;
use crate::util::sync::Unpoison;

/// Past this in all queues, the longest is emptied, and its webhooks get the whole task instead.
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// How long a queue waits for a store that fails.
const OUTAGE_TIMEOUT: Duration = Duration::from_mins(10);

pub(super) struct Webhooks {
    sender: HttpPushSender,
    ledger: Arc<dyn Ledger>,
    queues: Mutex<Queues>,
    /// Each queue's sender holds a receiver.
    busy: watch::Sender<()>,
}

#[derive(Default)]
struct Queues {
    by_task: HashMap<String, Queue>,
    bytes: usize,
}

#[derive(Default)]
struct Queue {
    /// The JSON of each event, with the task's version after the write that held it.
    events: VecDeque<(u64, Vec<u8>)>,
    bytes: usize,
    /// Whether events before these were dropped.
    has_gap: bool,
    newest_version: u64,
}

/// What a task's webhooks are to get next.
enum Next {
    Event(u64, Vec<u8>),
    WholeTask,
}

impl Queues {
    fn empty_the_longest(&mut self) {
        if let Some(queue) = self.by_task.values_mut().max_by_key(|queue| queue.bytes) {
            self.bytes -= std::mem::take(&mut queue.bytes);
            (queue.events, queue.has_gap) = (VecDeque::new(), true);
        }
    }

    /// What follows version `done`, and the newest version queued. An empty queue is removed.
    fn next(&mut self, id: &str, done: u64) -> Option<(Next, u64)> {
        let queue = self.by_task.get_mut(id)?;
        if std::mem::take(&mut queue.has_gap) {
            return Some((Next::WholeTask, queue.newest_version));
        }
        while let Some((version, json)) = queue.events.pop_front() {
            queue.bytes -= json.capacity();
            self.bytes -= json.capacity();
            if version > done {
                return Some((Next::Event(version, json), queue.newest_version));
            }
        }
        self.by_task.remove(id);
        None
    }
}

impl Webhooks {
    pub(super) fn new(sender: HttpPushSender, ledger: Arc<dyn Ledger>) -> Arc<Self> {
        Arc::new(Self { sender, ledger, queues: Mutex::default(), busy: watch::Sender::default() })
    }

    /// Queues the events of the write that made `version`.
    pub(super) fn enqueue(self: &Arc<Self>, id: &str, version: u64, events: &[StreamResponse]) {
        let events: Vec<_> =
            events.iter().filter_map(|event| serde_json::to_vec(event).ok()).collect();
        let bytes: usize = events.iter().map(Vec::capacity).sum();
        let mut queues = self.queues.lock().unpoison();
        let entry = queues.by_task.entry(id.to_owned());
        let has_sender = matches!(entry, Entry::Occupied(_));
        let queue = entry.or_default();
        queue.events.extend(events.into_iter().map(|json| (version, json)));
        queue.newest_version = version.max(queue.newest_version);
        queue.bytes += bytes;
        queues.bytes += bytes;
        while queues.bytes > MAX_QUEUED_BYTES {
            queues.empty_the_longest();
        }
        drop(queues);
        if !has_sender {
            tokio::spawn(self.clone().drain(id.to_owned(), self.busy.subscribe()));
        }
    }

    /// Returns when every queue is empty.
    pub(super) async fn idle(&self) {
        self.busy.closed().await;
    }

    async fn drain(self: Arc<Self>, id: String, _busy: watch::Receiver<()>) {
        // The events up to this version need not be sent.
        let mut done = 0;
        let next = |done| self.queues.lock().unpoison().next(&id, done);
        while let Some((next, newest)) = next(done) {
            let skipped = self.send(&id, next, newest).await.unwrap_or_else(|error| {
                tracing::error!(task_id = id, %error, "push notifications were given up");
                Some(newest)
            });
            done = done.max(skipped.unwrap_or(0));
        }
    }

    /// Sends `next`. If that makes queued events needless, returns the version up to which to skip them.
    async fn send(&self, id: &str, next: Next, newest: u64) -> Result<Option<u64>> {
        // Read for each event, so that a webhook gets nothing once it is deleted.
        let begin =
            |version| with_retries(OUTAGE_TIMEOUT, move || self.ledger.begin_push(id, version));
        let (latest, mut configs) =
            begin(if let Next::Event(version, _) = next { version } else { 0 }).await?;
        let (event, skipped) = match next {
            _ if configs.is_empty() => (None, Some(newest)),
            Next::Event(version, json) if version == latest => {
                (serde_json::from_slice(&json).ok(), None)
            }
            // Events were dropped, or another replica has pushed later ones.
            _ => {
                let load = || self.ledger.load(id, Detail::WHOLE);
                let Some(record) = with_retries(OUTAGE_TIMEOUT, load).await? else {
                    return Ok(Some(newest));
                };
                (_, configs) = begin(record.version).await?;
                (Some(StreamResponse::Task(record.task)), Some(record.version))
            }
        };
        if let Some(event) = event {
            let sends = configs.iter().map(|config| self.sender.send_push(config, event.clone()));
            for error in join_all(sends).await.into_iter().filter_map(std::result::Result::err) {
                tracing::warn!(task_id = id, code = error.code, "a push notification failed");
            }
        }
        Ok(skipped)
    }
}
