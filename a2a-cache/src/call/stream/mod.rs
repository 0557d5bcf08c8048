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
mod joiner;
mod live;
mod plan;
mod reader;
mod recorder;
mod solo;

use futures_core::Stream;

pub use self::cached::CachedStream;
pub use self::deferred::{Deferred, Owning};
pub use self::items::Items;
pub(super) use self::joiner::{FirstItem, Joiner, LiveRun};
use self::plan::{Opened, Plan};
pub use self::reader::Sharing;
use self::solo::Solo;
use super::Lookup;
use crate::value::Storable;

/// A call of a handler that returns a stream `S` of items `I`, each of which holds a `T` or an error.
pub struct StreamCall<S, I, T> {
    lookup: Lookup<Vec<T>>,
    plan: Plan<S, I, T>,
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
