//! What a stream's call makes of its outcome: the state in which its stream begins.

use std::iter::Map;
use std::pin::Pin;
use std::sync::Arc;
use std::vec;

use futures_core::Stream;

use super::items::Items;
use super::reader::{LiveStream, Sharing};
use super::{LiveRun, Solo};
use crate::call::guard::{Run, RunGuard};
use crate::call::outcome::Outcome;
use crate::call::{Hit, Miss};
use crate::util::sync::Boxed;
use crate::value::Storable;

pub(super) enum State<S, I, T> {
    /// A miss that has yet to learn whether it will run.
    Pending {
        step: Boxed<Outcome<Box<Run>>>,
        plan: Plan<S, I, T>,
        /// The handler's stream, which is polled only if the call runs.
        source: Option<Pin<Box<S>>>,
        opened: Opened,
        /// The run that was under way at the call. It must not stop before this stream has joined it.
        _kept_alive: Option<Arc<dyn LiveRun>>,
    },
    Replaying(Map<vec::IntoIter<T>, fn(T) -> I>),
    Solo(Box<Solo<S, I, T>>),
    Live(LiveStream<I>),
    Ended,
    /// It must not pass for having ended.
    Panicked,
}

/// What the handler's types allow.
pub(super) struct Plan<S, I, T> {
    pub items: Items<I, T>,
    /// `None` if identical calls have to wait for the end.
    pub sharing: Option<Sharing<S, I, T>>,
    pub cache_if: fn(&Vec<T>) -> bool,
}

/// Whether a handler's body has run by the time that its call learns that it has to.
#[derive(Clone, Copy)]
pub(super) enum Opened {
    Not,
    /// No run saw its tags, its `do_not_cache` or the invalidations since, so its stream is not shared.
    OutsideARun,
}

impl<S: Stream<Item = I>, I, T: Storable> Plan<S, I, T> {
    pub(super) fn replay(&self, hit: &Hit<Vec<T>>) -> State<S, I, T> {
        State::Replaying(hit.value().into_iter().map(self.items.wrap))
    }

    pub(super) fn pending(self, miss: Miss<Vec<T>>, source: S, opened: Opened) -> State<S, I, T> {
        let kept_alive = miss.live_run();
        State::Pending {
            step: miss.step(),
            plan: self,
            source: Some(Box::pin(source)),
            opened,
            _kept_alive: kept_alive,
        }
    }

    pub(super) fn answer_or_guard(
        &self,
        step: Outcome<Box<Run>>,
    ) -> Result<State<S, I, T>, RunGuard<Vec<T>>> {
        let shape = self.items.shape;
        match (step, &self.sharing) {
            (Outcome::Answer(answer), _) => {
                Ok(self.replay(&Hit { entry: answer.entry, rebuild: shape.rebuild }))
            }
            (Outcome::Run(run), _) => Err(RunGuard { run, shape, wanted: self.cache_if }),
            (Outcome::NotRecorded(failure), _) => failure.panic(),
            (Outcome::Live(joiner), Some(sharing)) => Ok(State::Live((sharing.join)(joiner))),
            (Outcome::Live(_) | Outcome::Busy, _) => {
                unreachable!("it has waited, and reads live only if it can be shared")
            }
        }
    }

    /// Goes on from `step`, for a call that already has its handler's stream.
    pub(super) fn resume(
        &self,
        step: Outcome<Box<Run>>,
        source: Pin<Box<S>>,
        opened: Opened,
    ) -> State<S, I, T> {
        self.answer_or_guard(step).unwrap_or_else(|guard| match opened {
            Opened::Not => self.run(source, guard),
            Opened::OutsideARun => self.run(source, guard.without_storing()),
        })
    }

    /// Starts the run on the stream that the body gave, or ends it on the body's error.
    pub(super) fn begin<E>(
        &self,
        opened: Result<Pin<Box<S>>, E>,
        guard: RunGuard<Vec<T>>,
    ) -> Result<State<S, I, T>, E> {
        match opened {
            Ok(source) => Ok(self.run(source, guard)),
            Err(error) => guard.fail().map(|stale| self.replay(&stale)).ok_or(error),
        }
    }

    pub(super) fn run(&self, source: Pin<Box<S>>, mut guard: RunGuard<Vec<T>>) -> State<S, I, T> {
        guard.report();
        // A sync function may have opened the stream, but a task reads it.
        if let Some(lease) = guard.run.as_leading().and_then(|run| run.lease.as_mut()) {
            lease.pass_to_task();
        }
        match &self.sharing {
            Some(sharing) if guard.call().is_some() => {
                State::Live((sharing.lead)(source, self.items, guard))
            }
            _ => State::Solo(Box::new(Solo::new(source, self.items, guard))),
        }
    }
}
