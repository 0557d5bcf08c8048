//! Records a route for each task that appears in a call's replies.

use std::sync::Arc;

use a2a::{StreamResponse, Task};
use a2a_cache_client::Events;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;

use super::config::KnownPeer;
use super::{RouteCache, RouteHandle};
use crate::exchange::writes::Writes;

pub(super) struct RouteRecorder {
    pub routes: RouteCache,
    pub peer: Arc<KnownPeer>,
    pub agent: String,
    pub route: RouteHandle,
}

impl RouteRecorder {
    pub(super) fn record(&self, task_id: &str, finished: bool) {
        self.routes.record(
            &self.peer.config.name,
            &self.agent,
            task_id,
            self.route.clone(),
            finished,
        );
    }

    pub(super) fn saw(&self, task: &Task) {
        self.record(&task.id, task.status.state.is_terminal());
    }

    /// Also obeys the markers in `events`, if the peer's answers are cached.
    pub(super) fn watch(self, events: Events, writes: Option<Writes>) -> Events {
        let mut is_first = true;
        events.watched(move |event| {
            match event {
                StreamResponse::Task(task) => self.saw(task),
                StreamResponse::StatusUpdate(update) => {
                    self.record(&update.task_id, update.status.state.is_terminal());
                }
                StreamResponse::ArtifactUpdate(update) if std::mem::take(&mut is_first) => {
                    self.record(&update.task_id, false);
                }
                StreamResponse::ArtifactUpdate(_) | StreamResponse::Message(_) => {}
            }
            OptionFuture::from(writes.as_ref().map(|writes| writes.before(event))).map(drop)
        })
    }
}
