//! A request's events on their way to a consumer that may be slow.
//!
//! Adding one never waits. When the backlog grows large its events are merged, so it takes little more
//! memory than the assembled task. While a run is recorded, that task is within the size limit.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use a2a::{A2AError, StreamResponse, TaskArtifactUpdateEvent, TaskStatusUpdateEvent};
use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, mpsc};

use crate::protocol::ids::Metadata;
use crate::server::events::Events;
use crate::util::sync::Unpoison;

/// How many events the consumer can take without the relay's help.
const BUFFER: usize = 32;
/// A backlog is merged each time that it has grown by this much.
const BACKLOG_BYTES: usize = 4 << 20;

pub(super) type Item = Result<StreamResponse, A2AError>;

pub(super) struct Outbox {
    consumer: mpsc::Sender<Item>,
    backlog: Mutex<Backlog>,
    added: Notify,
}

#[derive(Default)]
struct Backlog {
    /// Each with its weight, which is zero once it has been through a merge.
    items: VecDeque<(Item, usize)>,
    weight: usize,
}

impl Outbox {
    pub(super) fn new() -> (Self, Events) {
        let (consumer, mut events) = mpsc::channel(BUFFER);
        let events = stream::poll_fn(move |cx| events.poll_recv(cx)).boxed();
        (Self { consumer, backlog: Mutex::default(), added: Notify::new() }, events)
    }

    pub(super) fn add(&self, item: Item) {
        let mut backlog = self.backlog.lock().unpoison();
        if backlog.items.is_empty()
            && let Ok(room) = self.consumer.try_reserve()
        {
            return room.send(item);
        }
        if backlog.weight > BACKLOG_BYTES {
            backlog.merge();
        }
        let json = item.as_ref().ok().and_then(super::recorder::json_bytes);
        let weight = size_of::<Item>() + json.unwrap_or(0);
        backlog.items.push_back((item, weight));
        backlog.weight += weight;
        self.added.notify_one();
    }

    /// Returns when the backlog is empty, or the consumer has gone.
    pub(super) async fn flush(&self) {
        while !self.backlog.lock().unpoison().items.is_empty()
            && let Ok(room) = self.consumer.reserve().await
        {
            let mut backlog = self.backlog.lock().unpoison();
            if let Some((item, weight)) = backlog.items.pop_front() {
                backlog.weight -= weight;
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

impl Backlog {
    /// Leaves the last snapshot and, of what came after it, one event for each artifact and one status.
    fn merge(&mut self) {
        let (mut merged, mut places) = (Vec::<Item>::new(), HashMap::new());
        let mut status = None::<TaskStatusUpdateEvent>;
        for (item, _) in self.items.drain(..) {
            match item {
                Ok(StreamResponse::Task(_)) => {
                    (merged, places, status) = (vec![item], HashMap::new(), None);
                }
                Ok(StreamResponse::StatusUpdate(mut update)) => {
                    let earlier = status.and_then(|earlier| earlier.metadata);
                    update.metadata = joined(earlier, update.metadata);
                    status = Some(update);
                }
                Ok(StreamResponse::ArtifactUpdate(update)) => {
                    let id = update.artifact.artifact_id.clone();
                    let place = *places.entry(id).or_insert(merged.len());
                    match merged.get_mut(place) {
                        Some(Ok(StreamResponse::ArtifactUpdate(held))) => absorb(held, update),
                        _ => merged.push(Ok(StreamResponse::ArtifactUpdate(update))),
                    }
                }
                Ok(StreamResponse::Message(_)) | Err(_) => merged.push(item),
            }
        }
        merged.extend(status.map(StreamResponse::StatusUpdate).map(Ok));
        *self = Self { items: merged.into_iter().map(|item| (item, 0)).collect(), weight: 0 };
    }
}

fn joined(earlier: Metadata, later: Metadata) -> Metadata {
    let Some(mut all) = earlier else { return later };
    all.extend(later.into_iter().flatten());
    Some(all)
}

/// Merges `next` into `held`, so that applying `held` has the effect of applying both.
fn absorb(held: &mut TaskArtifactUpdateEvent, next: TaskArtifactUpdateEvent) {
    held.metadata = joined(held.metadata.take(), next.metadata);
    held.last_chunk = next.last_chunk;
    if next.append == Some(true) {
        held.artifact.parts.extend(next.artifact.parts);
        held.artifact.metadata = joined(held.artifact.metadata.take(), next.artifact.metadata);
    } else {
        (held.artifact, held.append) = (next.artifact, next.append);
    }
}
