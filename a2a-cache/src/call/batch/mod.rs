//! A call with many items, each of which is a [`Call`](super::Call) of its own.
//!
//! | File | What happens |
//! |---|---|
//! | this one | Each item is looked up, repeats are set aside, and the results are put in order. |
//! | `acquire` | The items that missed take steps 3 and 4, in an order that rules out deadlock. |
//! | `run` | The handler runs once for those that are left, and each takes steps 5 and 6. |
//! | `together` | The items' futures are polled in step, so that their requests travel together. |

mod acquire;
mod run;
mod together;

use std::collections::hash_map;
use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::HashMap;

pub use self::run::Missing;
use self::run::{BatchRun, Chunks};
use super::guard::End;
use super::{CachedRun, Lookup, Miss, PendingCall, StallDetector};
use crate::backend::Caller;
use crate::error::WrongLength;
use crate::key::Key;
use crate::memory::Entry;
use crate::policy::Spending;
use crate::stats::AgentCounters;
use crate::util::sync::{Boxed, block_on};
use crate::value::{Shape, Storable};

/// What a handler with `each` returns.
#[diagnostic::on_unimplemented(
    message = "with `each`, a handler returns one result for each item, and not `{Self}`",
    label = "write `Vec<T>` or `Result<Vec<T>, E>`"
)]
pub trait BatchOutput: Sized {
    /// The result for one item.
    type Item;

    /// The results.
    ///
    /// # Errors
    ///
    /// The output itself, if it is an `Err`.
    fn into_items(self) -> Result<Vec<Self::Item>, Self>;

    /// The output that holds `items`.
    fn from_items(items: Vec<Self::Item>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T> BatchOutput for Vec<T> {
    type Item = T;

    fn into_items(self) -> Result<Self, Self> {
        Ok(self)
    }

    fn from_items(items: Self) -> Self {
        items
    }
}

#[diagnostic::do_not_recommend]
impl<T, E> BatchOutput for Result<Vec<T>, E> {
    type Item = T;

    fn into_items(self) -> Result<Vec<T>, Self> {
        self.map_err(Err)
    }

    fn from_items(items: Vec<T>) -> Self {
        Ok(items)
    }
}

/// Where the result at one position comes from.
enum Place<T> {
    Missing,
    Answered(Arc<Entry>),
    Computed(T),
    /// The item is the same as the one at this earlier position.
    Repeats(usize),
}

/// The items of one call, whose results are of type `T`.
pub struct Batch<T> {
    places: Vec<Place<T>>,
    pending: Vec<(usize, Box<PendingCall>)>,
    first_positions: HashMap<Arc<Key>, usize>,
    /// The run that made the call, and the agent that repeats are counted for, if there are any.
    repeats_for: Option<(CachedRun, Arc<AgentCounters>)>,
    cost_per_item: Spending,
    shape: Shape<T>,
    wanted: fn(&T) -> bool,
    chunk: usize,
}

impl<T: Storable> Batch<T> {
    /// A batch with no items yet.
    #[must_use]
    pub fn new(shape: Shape<T>) -> Self {
        let (places, pending, first_positions, repeats_for, cost_per_item) = Default::default();
        Self {
            places,
            pending,
            first_positions,
            repeats_for,
            cost_per_item,
            shape,
            wanted: |_| true,
            chunk: usize::MAX,
        }
    }

    /// How to look an item up.
    #[must_use]
    pub fn shape(&self) -> Shape<T> {
        Shape { ..self.shape }
    }

    /// Stores only the results that `wanted` accepts.
    pub fn cache_if(&mut self, wanted: fn(&T) -> bool) {
        self.wanted = wanted;
    }

    /// Adds the next item. If it missed, `describe` gives it its tags.
    pub fn push(&mut self, lookup: Lookup<T>, describe: impl FnOnce(&mut Miss<T>)) {
        let place = match lookup {
            Lookup::Hit(hit) => Place::Answered(hit.entry),
            Lookup::Miss(mut miss) => {
                describe(&mut miss);
                self.add_miss(miss.pending)
            }
        };
        self.places.push(place);
    }

    fn add_miss(&mut self, pending: Box<PendingCall>) -> Place<T> {
        let position = self.places.len();
        // In a dry run, a repeat gets its own result too.
        if let PendingCall::Cached(call) = &*pending
            && !call.is_dry_run()
        {
            match self.first_positions.entry(call.key.clone()) {
                hash_map::Entry::Occupied(first) => {
                    self.repeats_for
                        .get_or_insert_with(|| (call.context.run.clone(), call.agent.clone()));
                    return Place::Repeats(*first.get());
                }
                hash_map::Entry::Vacant(first) => _ = first.insert(position),
            }
        }
        self.pending.push((position, pending.with_checked_tags()));
        Place::Missing
    }

    /// Gives the handler at most this many items at a time.
    pub fn chunk(&mut self, size: NonZeroUsize) {
        self.chunk = size.get();
    }

    /// Gets every item's result, from `body` if need be. The first chunk that fails ends the call.
    pub fn run<R: BatchOutput<Item = T>>(
        mut self,
        wrong_length: fn(WrongLength) -> R,
        mut body: impl FnMut(Missing) -> R,
    ) -> R {
        let mut chunks = block_on(self.resolve(Caller::Thread, Arc::default()));
        while let Some(mut run) = chunks.items.pop() {
            let missing = run.begin();
            let output = run.enter(|| body(missing));
            match self.finish(run, output, wrong_length) {
                Ok(storing) => block_on(storing),
                Err(error) => return error,
            }
        }
        R::from_items(self.into_results())
    }

    /// [`run`](Self::run) for a future.
    pub fn arun<R: BatchOutput<Item = T>, F: Future<Output = R>>(
        mut self,
        wrong_length: fn(WrongLength) -> R,
        mut body: impl FnMut(Missing) -> F,
    ) -> impl Future<Output = R> {
        Box::pin(async move {
            let stall = Arc::<StallDetector>::default();
            let resolved = Box::pin(self.resolve(Caller::Task, stall.clone()));
            let mut chunks = stall.clone().watch(resolved).await;
            while let Some(mut run) = chunks.items.pop() {
                let missing = run.begin();
                let output = stall.clone().watch(Box::pin(run.drive(body(missing)))).await;
                let storing = match self.finish(run, output, wrong_length) {
                    Ok(storing) => storing,
                    Err(error) => return error,
                };
                storing.await;
            }
            R::from_items(self.into_results())
        })
    }

    /// Takes the answers that others have, and returns the runs for the rest.
    async fn resolve(&mut self, caller: Caller, stall: Arc<StallDetector>) -> Chunks {
        let (answers, chunks) =
            acquire::all(std::mem::take(&mut self.pending), caller, stall, self.chunk).await;
        for (position, entry) in answers {
            self.places[position] = Place::Answered(entry);
        }
        chunks
    }

    /// Ends each item's run. Returns the stores to wait for, or else the caller's error.
    fn finish<R: BatchOutput<Item = T>>(
        &mut self,
        mut run: BatchRun,
        output: R,
        wrong_length: fn(WrongLength) -> R,
    ) -> Result<Boxed<()>, R> {
        self.cost_per_item = run.cost_per_item();
        let results = match output.into_items() {
            Ok(results) if results.len() == run.len() => results,
            Ok(results) => {
                let error = WrongLength { items: run.len(), results: results.len() };
                run.fail();
                return Err(wrong_length(error));
            }
            Err(error) => {
                for (position, stale) in run.fail_to_stale().ok_or(error)? {
                    self.places[position] = Place::Answered(stale);
                }
                return Ok(Box::pin(async {}));
            }
        };
        let mut stores = Vec::new();
        for result in results {
            let Some((position, item)) = run.next_item() else { break };
            let end = item.end(Ok(((self.shape.split)(&result), &|| (self.wanted)(&result))));
            self.places[position] = match end {
                End::Return => Place::Computed(result),
                End::Substitute(stale) => Place::Answered(stale),
                End::Store(store) => {
                    stores.push(store);
                    Place::Computed(result)
                }
            };
        }
        Ok(run.store(stores))
    }

    /// With no cache, the handler would have been given the repeats too.
    fn count_repeats(&self) {
        let Some((outer, agent)) = &self.repeats_for else { return };
        for place in &self.places {
            let Place::Repeats(first) = place else { continue };
            match &self.places[*first] {
                Place::Answered(entry) => outer.count_saved(agent, entry.spending()),
                _ => outer.count_saved(agent, &self.cost_per_item),
            }
        }
    }

    fn into_results(self) -> Vec<T> {
        self.count_repeats();
        let mut results = Vec::<T>::with_capacity(self.places.len());
        for place in self.places {
            results.push(match place {
                Place::Answered(entry) => (self.shape.rebuild)(&*entry.value),
                Place::Computed(result) => result,
                Place::Repeats(first) => results[first].clone(),
                Place::Missing => unreachable!("an item is either answered or run"),
            });
        }
        results
    }
}
