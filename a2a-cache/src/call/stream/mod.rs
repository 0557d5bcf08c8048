//! A call whose answer is a stream. Its entry is the list of its items.
//!
//! It takes the steps of any call, and its run lasts until the stream ends.
//!
//! | The call | Its stream reads from |
//! |---|---|
//! | is a hit | the stored items |
//! | runs, and can be shared as it goes | a `live` run, which any of its readers polls |
//! | joins such a run | the same, from its first item |
//! | runs, and can't be shared as it goes | a `solo` run. Identical calls wait for its end. |
//!
//! Both kinds of run poll the handler's stream through a `recorder`, which finishes the run's guard.

mod cached;
mod deferred;
mod items;
mod live;
mod reader;
mod recorder;
mod solo;

use std::pin::Pin;

use futures_core::Stream;

pub use self::cached::CachedStream;
use self::cached::State;
pub use self::deferred::{Deferred, Owning};
pub use self::items::Items;
pub(super) use self::live::LiveRun;
pub use self::reader::Sharing;
pub(super) use self::reader::{FirstItem, Joiner};
use self::solo::Solo;
use super::guard::Run;
use super::guard::RunGuard;
use super::outcome::Outcome;
use super::{Hit, Lookup, Miss};
use crate::value::Storable;

/// A call of a handler that returns a stream `S` of items `I`, each of which holds a `T` or an error.
pub struct StreamCall<S, I, T> {
    lookup: Lookup<Vec<T>>,
    plan: Plan<S, I, T>,
}

/// What the handler's types allow.
struct Plan<S, I, T> {
    items: Items<I, T>,
    /// `None` if identical calls have to wait for the end.
    sharing: Option<Sharing<S, I, T>>,
    cache_if: fn(&Vec<T>) -> bool,
}

/// Whether a handler's body has run by the time that its call learns that it has to.
#[derive(Clone, Copy)]
enum Opened {
    Not,
    /// No run saw its tags, its `do_not_cache` or the invalidations since, so its stream is not shared.
    OutsideARun,
}

impl<S: Stream<Item = I>, I, T: Storable> StreamCall<S, I, T> {
    /// `sharing` is given if the stream is `Send + 'static`.
    #[must_use]
    pub fn new(
        mut lookup: Lookup<Vec<T>>,
        items: Items<I, T>,
        sharing: Option<Sharing<S, I, T>>,
    ) -> Self {
        let mut plan = Plan {
            sharing: sharing.filter(|_| items.can_fail_a_joiner()),
            items,
            cache_if: |_| true,
        };
        if let Lookup::Miss(miss) = &mut lookup {
            plan.cache_if = miss.wanted;
            if let Some(sharing) = &plan.sharing {
                miss.read_live(sharing.run_type);
            }
        }
        Self { lookup, plan }
    }

    /// For a stream that does nothing until it is polled. The call does not block, unless it is
    /// observed and so has to say where its answer comes from.
    pub fn lazy(self, source: S) -> CachedStream<S, I, T> {
        let Self { lookup, plan } = self;
        match lookup {
            Lookup::Hit(hit) => plan.replay(&hit),
            Lookup::Miss(miss) if !miss.is_observed() => plan.pending(miss, source, Opened::Not),
            Lookup::Miss(miss) => match miss.step_without_waiting() {
                Ok(step) => plan.resume(step, Box::pin(source), Opened::Not),
                Err(miss) => plan.pending(miss, source, Opened::Not),
            },
        }
        .into()
    }

    /// For a body that has to run during the call, as it borrows or may fail.
    ///
    /// # Errors
    ///
    /// The body's.
    pub fn open<E>(self, body: impl FnOnce() -> Result<S, E>) -> Result<CachedStream<S, I, T>, E> {
        let Self { lookup, plan } = self;
        let state = match lookup {
            Lookup::Hit(hit) => plan.replay(&hit),
            Lookup::Miss(miss) => match miss.step_without_waiting() {
                Ok(step) => match plan.answer_or_guard(step) {
                    Ok(answer) => answer,
                    Err(guard) => plan.begin(guard.enter(body).map(Box::pin), guard)?,
                },
                // To block would hold up the thread that may have to poll the other call's stream.
                Err(miss) => {
                    let source = miss.outside_a_run(body)?;
                    plan.pending(miss, source, Opened::OutsideARun)
                }
            },
        };
        Ok(state.into())
    }

    /// [`open`](Self::open) for an async body.
    ///
    /// # Errors
    ///
    /// The body's.
    pub fn aopen<E>(
        self,
        body: impl Future<Output = Result<S, E>>,
    ) -> impl Future<Output = Result<CachedStream<S, I, T>, E>> {
        let (Self { lookup, plan }, mut body) = (self, Box::pin(body));
        async move {
            let step = match lookup {
                Lookup::Hit(hit) => return Ok(plan.replay(&hit).into()),
                Lookup::Miss(miss) => miss.step().await,
            };
            let guard = match plan.answer_or_guard(step) {
                Ok(answer) => return Ok(answer.into()),
                Err(guard) => guard,
            };
            let opened = guard.drive(body.as_mut()).await;
            plan.begin(opened.map(Box::pin), guard).map(Into::into)
        }
    }
}

impl<S: Stream<Item = I>, I, T: Storable> Plan<S, I, T> {
    fn replay(&self, hit: &Hit<Vec<T>>) -> State<S, I, T> {
        State::Replaying(hit.value().into_iter().map(self.items.wrap))
    }

    fn pending(self, miss: Miss<Vec<T>>, source: S, opened: Opened) -> State<S, I, T> {
        let kept_alive = miss.live_run();
        State::Pending {
            step: miss.step(),
            plan: self,
            source: Some(Box::pin(source)),
            opened,
            _kept_alive: kept_alive,
        }
    }

    fn answer_or_guard(&self, step: Outcome<Box<Run>>) -> Result<State<S, I, T>, RunGuard<Vec<T>>> {
        let shape = self.items.shape;
        match (step, &self.sharing) {
            (Outcome::Answer(entry), _) => Ok(self.replay(&Hit { entry, rebuild: shape.rebuild })),
            (Outcome::Run(run), _) => Err(RunGuard { run, shape, wanted: self.cache_if }),
            (Outcome::NotRecorded(failure), _) => failure.panic(),
            (Outcome::Live(joiner), Some(sharing)) => Ok(State::Live((sharing.join)(joiner))),
            (Outcome::Live(_), None) => unreachable!("only a stream that can be shared reads live"),
        }
    }

    /// Goes on from `step`, for a call that already has its handler's stream.
    fn resume(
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
    fn begin<E>(
        &self,
        opened: Result<Pin<Box<S>>, E>,
        guard: RunGuard<Vec<T>>,
    ) -> Result<State<S, I, T>, E> {
        match opened {
            Ok(source) => Ok(self.run(source, guard)),
            Err(error) => guard.fail().map(|stale| self.replay(&stale)).ok_or(error),
        }
    }

    fn run(&self, source: Pin<Box<S>>, mut guard: RunGuard<Vec<T>>) -> State<S, I, T> {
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
