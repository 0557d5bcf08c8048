//! A request's events on their way to a consumer that may be slow.
//!
//! Adding one never waits. A run gets ahead of its consumer only while it is recorded, so the backlog
//! stays within the size limit.

use std::collections::VecDeque;
use std::sync::Mutex;

use a2a::{A2AError, StreamResponse};
use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, mpsc};

use crate::server::events::Events;
use crate::util::sync::Unpoison;

/// How many events the consumer can take without the relay's help.
const BUFFER: usize = 32;

pub(super) type Item = Result<StreamResponse, A2AError>;

pub(super) struct Outbox {
    consumer: mpsc::Sender<Item>,
    backlog: Mutex<VecDeque<Item>>,
    added: Notify,
}

impl Outbox {
    pub(super) fn new() -> (Self, Events) {
        let (consumer, mut events) = mpsc::channel(BUFFER);
        let events = stream::poll_fn(move |cx| events.poll_recv(cx)).boxed();
        (Self { consumer, backlog: Mutex::default(), added: Notify::new() }, events)
    }

    pub(super) fn add(&self, item: Item) {
        let mut backlog = self.backlog.lock().unpoison();
        if backlog.is_empty()
            && let Ok(room) = self.consumer.try_reserve()
        {
            return room.send(item);
        }
        backlog.push_back(item);
        self.added.notify_one();
    }

    /// Returns when the backlog is empty, or the consumer has gone.
    pub(super) async fn flush(&self) {
        while !self.backlog.lock().unpoison().is_empty()
            && let Ok(room) = self.consumer.reserve().await
        {
            if let Some(item) = self.backlog.lock().unpoison().pop_front() {
                room.send(item);
            }
        }
    }

    /// Passes on the backlog for as long as it is polled.
    pub(super) async fn deliver(&self) {
        loop {
            self.added.notified().await;
            self.flush().await;
        }
    }

    pub(super) async fn closed(&self) {
        self.consumer.closed().await;
    }
}
