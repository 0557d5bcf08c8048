//! One run of a handler, on behalf of the runs of a batch's missing items.

use std::cmp::Reverse;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use super::together::DroppedTogether;
use crate::call::active_run::ActiveRun;
use crate::call::flight::CallFlight;
use crate::call::guard::{End, Run};
use crate::call::{CachedRun, Context};
use crate::memory::Entry;
use crate::policy::Spending;
use crate::shared::{Dispatch, Hold};
use crate::util::sync::Boxed;
use crate::value::ResultPart;

/// Answers, each with its item's position.
pub(super) type Answers = Vec<(usize, Arc<Entry>)>;

/// From the last to the first.
pub(super) type Chunks = DroppedTogether<BatchRun>;

pub(super) struct BatchRun {
    /// Each item's position and run, from the last position to the first.
    runs: DroppedTogether<(usize, Box<Run>)>,
    body: Context,
    /// What the handler says and uses, which holds for every item. `None` if no item is cached.
    active: Option<ActiveRun>,
    /// Taken when the first item ends, so that the leases that fail are released together.
    hold: Option<Hold>,
}

impl BatchRun {
    pub(super) fn in_chunks(
        mut runs: Vec<(usize, Box<Run>)>,
        size: usize,
        dispatch: &Dispatch,
        around: &Context,
        flight: Option<&Arc<CallFlight>>,
    ) -> Chunks {
        runs.sort_unstable_by_key(|(position, _)| Reverse(*position));
        let mut chunks = Vec::new();
        while !runs.is_empty() {
            let chunk = runs.split_off(runs.len().saturating_sub(size));
            chunks.push(Self::new(DroppedTogether::new(chunk, dispatch), around, flight));
        }
        chunks.reverse();
        DroppedTogether::new(chunks, dispatch)
    }

    fn new(
        mut runs: DroppedTogether<(usize, Box<Run>)>,
        around: &Context,
        flight: Option<&Arc<CallFlight>>,
    ) -> Self {
        let (count, mut active) = (u32::try_from(runs.items.len()).unwrap_or(u32::MAX), None);
        for run in runs.items.iter_mut().filter_map(|(_, run)| run.as_leading()) {
            run.items = count;
            let batch = active.get_or_insert_with(|| {
                let token = run.leader.flight.work.token.reissue(&[]);
                ActiveRun::begin(&token, &run.call, &around.run)
            });
            // Nothing shows which item a nested call is for, and it must not be counted twice.
            if run.would_hit.is_some() {
                batch.handle().mark_would_hit();
            }
        }
        let owner = || runs.items.first().and_then(|(_, run)| run.owner());
        let uncached = || CachedRun::uncached_within(&around.run, owner());
        let body =
            around.for_body(flight, active.as_ref().map_or_else(uncached, ActiveRun::handle));
        Self { runs, body, active, hold: None }
    }

    pub(super) fn len(&self) -> usize {
        self.runs.items.len()
    }

    /// What the handler has cost for each item.
    pub(super) fn cost_per_item(&self) -> Spending {
        self.body.run.cost().part(u32::try_from(self.len()).unwrap_or(u32::MAX))
    }

    /// The items to give to the handler, whose time is counted from now.
    pub(super) fn begin(&mut self) -> Missing {
        let now = Instant::now();
        self.runs
            .items
            .iter_mut()
            .filter_map(|(_, run)| run.as_leading())
            .for_each(|run| run.started = now);
        Missing(self.runs.items.iter().rev().map(|(position, _)| *position).collect())
    }

    pub(super) fn enter<T>(&self, handler: impl FnOnce() -> T) -> T {
        self.body.clone().enter(handler)
    }

    pub(super) async fn drive<F: Future>(&self, handler: F) -> F::Output {
        self.body.clone().drive(pin!(handler)).await
    }

    /// The next item's position and run, for the caller to end. The handler must have returned.
    pub(super) fn next_item(&mut self) -> Option<(usize, Box<Run>)> {
        self.hold = self.hold.take().or_else(|| self.runs.dispatch.hold());
        let (position, mut run) = self.runs.items.pop()?;
        if let (Some(batch), Some(run)) = (&self.active, run.as_leading()) {
            batch.pass_to_item(&run.active, run.items);
        }
        Some((position, run))
    }

    pub(super) fn store(self, stores: Vec<Boxed<Arc<Entry>>>) -> Boxed<()> {
        let stores = DroppedTogether::new(stores, &self.runs.dispatch);
        Box::pin(async { _ = stores.join().await })
    }

    /// Ends every item's run as failed.
    pub(super) fn fail(mut self) {
        while let Some((_, mut run)) = self.next_item() {
            if let Some(run) = run.as_leading() {
                run.may_substitute = false;
            }
            run.end(Ok((ResultPart::Err, &|| false)));
        }
    }

    /// As [`fail`](Self::fail), and returns stale answers in place of the error if every item has one.
    pub(super) fn fail_to_stale(mut self) -> Option<Answers> {
        let mut runs = self.runs.items.iter_mut();
        if !runs.all(|(_, run)| run.as_leading().is_some_and(|run| run.stale_answer().is_some())) {
            self.fail();
            return None;
        }
        let (count, mut answers) = (self.len(), Answers::new());
        while let Some((position, run)) = self.next_item() {
            if let End::Substitute(stale) = run.end(Ok((ResultPart::Err, &|| false))) {
                answers.push((position, stale));
            }
        }
        (answers.len() == count).then_some(answers)
    }
}

/// The positions of the items that the handler is to be given, in ascending order.
pub struct Missing(Vec<usize>);

impl Missing {
    /// The missing ones of `items`. Those after the last are left for the next chunk.
    pub fn take<I>(self, items: &mut impl Iterator<Item = (usize, I)>) -> Vec<I> {
        self.positions()
            .filter_map(|position| Some(items.find(|(at, _)| *at == position)?.1))
            .collect()
    }

    pub(crate) fn positions(self) -> impl Iterator<Item = usize> {
        self.0.into_iter()
    }
}
