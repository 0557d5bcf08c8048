//! A live run and a place in it, without their types, as a flight and its followers hold them.

use std::any::Any;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::call::CachedRun;
use crate::stats::AgentCounters;

/// A live run without its types, as a flight holds it.
pub(crate) trait LiveRun: Any + Send + Sync {
    /// A reader for `call`, unless the run can no longer be read from its start.
    fn subscribe(self: Arc<Self>, call: ReadingCall) -> Option<Box<dyn Joiner>>;
}

/// A reader without its types, until it has its first item. Until then its call may still leave
/// the run, and get its answer in another way.
pub(crate) trait Joiner: Any + Send {
    /// What the run has so far. `None` if it has nothing yet.
    fn first_item(&self) -> Option<FirstItem>;

    /// Polls the run until [`first_item`](Self::first_item) has something to say.
    fn poll_first_item(&self, cx: &mut Context<'_>) -> Poll<FirstItem>;
}

pub(crate) enum FirstItem {
    Ready,
    /// The run rests on something that has been invalidated, or was older than `max_wait` when the
    /// call came, and so may never end.
    Outdated,
    /// The run will share no item.
    Never,
}

/// What a reader keeps of its call.
pub(crate) struct ReadingCall {
    /// The run whose handler made the call.
    pub outer: CachedRun,
    pub agent: Arc<AgentCounters>,
    pub max_wait: Duration,
}
