//! A task's events for one reader, pulled from the ledger no faster than they are read.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use a2a::{A2AError, StreamResponse, Task};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Node;
use crate::server::events::ends_stream;
use crate::server::ledger::{Entry, Record, Result, TURN_TERM, Tail};
use crate::sync::Unpoison;

/// News from another replica is polled for: soon after the last, and less often while there is none.
const QUICKEST_POLL: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_millis(250);

/// Wakes the readers of a task as soon as this replica has written to it.
#[derive(Default)]
pub(super) struct Bells(Mutex<HashMap<String, watch::Sender<()>>>);

impl Bells {
    pub(super) fn ring(&self, id: &str) {
        if let Some(bell) = self.0.lock().unpoison().get(id) {
            bell.send_replace(());
        }
    }
}

pub(super) struct Feed {
    node: Arc<Node>,
    id: String,
    /// The version that the entries so far have made.
    version: u64,
    entries: VecDeque<Entry>,
    bell: watch::Receiver<()>,
    is_over: bool,
}

impl Feed {
    /// The events after `record`, until the task or a turn ends.
    pub(super) fn after(
        node: &Arc<Node>,
        record: &Record,
    ) -> BoxStream<'static, Result<StreamResponse>> {
        let id = record.task.id.clone();
        let bell = node.bells.0.lock().unpoison().entry(id.clone()).or_default().subscribe();
        let feed = Self {
            node: node.clone(),
            id,
            version: record.version,
            entries: VecDeque::new(),
            bell,
            is_over: false,
        };
        stream::try_unfold(feed, async |mut feed| Ok(feed.next().await?.map(|event| (event, feed))))
            .boxed()
    }

    async fn next(&mut self) -> Result<Option<StreamResponse>> {
        while !self.is_over {
            match self.entries.pop_front() {
                None => self.refill().await?,
                Some(Entry::TurnBegan) => {}
                Some(Entry::TurnEnded) => self.is_over = true,
                Some(Entry::Event(event)) => {
                    self.is_over = ends_stream(&event);
                    return Ok(Some(event));
                }
            }
        }
        Ok(None)
    }

    async fn refill(&mut self) -> Result<()> {
        let (mut pause, mut heard) = (QUICKEST_POLL, Instant::now());
        let mut loaded = heard;
        while self.entries.is_empty() {
            self.bell.mark_unchanged();
            // A task that has become corrupt has no news, and only loading it shows that.
            let polled = if loaded.elapsed() > TURN_TERM {
                loaded = Instant::now();
                self.load().await.map(drop)
            } else {
                self.poll().await
            };
            match polled {
                Ok(()) => heard = Instant::now(),
                Err(error)
                    if error.code == a2a::error_code::TASK_NOT_FOUND
                        || heard.elapsed() > TURN_TERM =>
                {
                    return Err(error);
                }
                Err(_) => {}
            }
            if self.entries.is_empty() {
                _ = timeout(pause, self.bell.changed()).await;
                pause = SLOWEST_POLL.min(pause * 3 / 2);
            }
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<()> {
        match self.node.ledger.tail(&self.id, self.version).await? {
            Some(Tail { version, .. }) if version == self.version => {}
            Some(Tail { entries, .. }) if !entries.is_empty() => {
                self.version += entries.len() as u64;
                self.entries = entries.into();
            }
            // The log lacks what came next, so the whole task stands in for it.
            _ => {
                let record = self.load().await?;
                if std::mem::replace(&mut self.version, record.version) != record.version {
                    self.catch_up(record.task, record.turn_since.is_none());
                }
            }
        }
        Ok(())
    }

    async fn load(&self) -> Result<Record> {
        self.node.ledger.load(&self.id).await?.ok_or_else(|| A2AError::task_not_found(&self.id))
    }

    fn catch_up(&mut self, task: Task, is_idle: bool) {
        self.entries.push_back(Entry::Event(StreamResponse::Task(task)));
        self.entries.extend(is_idle.then_some(Entry::TurnEnded));
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut bells = self.node.bells.0.lock().unpoison();
        // Letting go under the lock means that the last of two readers to leave knows that it is.
        self.bell = watch::channel(()).1;
        if bells.get(&self.id).is_some_and(watch::Sender::is_closed) {
            bells.remove(&self.id);
        }
    }
}
