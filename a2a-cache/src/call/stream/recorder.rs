//! Polls a handler's stream within its run, and finishes the run's guard when the stream ends or fails.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Instant;
use std::vec;

use futures_core::Stream;

use super::Items;
use crate::call::active_run::ActiveRun;
use crate::call::guard::{Finished, RunGuard};
use crate::call::{Context, StallDetector};
use crate::key::{Encoder, catch_panic};
use crate::policy::{Limits, NotStorable, Spending};
use crate::shared::{Allowance, Dependency};
use crate::util::sync::Boxed;
use crate::value::Storable;

/// A stream with more items is not stored. Each takes some memory, however few bytes it encodes to.
const MAX_ITEMS: usize = 1 << 20;

pub(super) struct Recorder<S: ?Sized, I, T> {
    source: Pin<Box<S>>,
    pub items: Items<I, T>,
    body: Context,
    pub stall: Arc<StallDetector>,
    stage: Stage<T>,
    /// The value that completed the stream. It waits for the store, as its reader may then leave.
    last: Option<(T, usize)>,
    /// Measures each item as the size limit does.
    encoder: Encoder,
    /// `None` if the call is not cached.
    limits: Option<Limits>,
    bytes: usize,
    count: usize,
    pub started: Instant,
    /// Whether the run has called `do_not_cache`.
    pub is_unwanted: bool,
    /// All that the run rests on, if that has changed since this was last taken.
    pub dependencies: Option<Vec<Dependency>>,
    /// What the run has cost so far. It is replaced whenever that changes.
    pub cost: Arc<Spending>,
}

enum Stage<T> {
    Recording(RunGuard<Vec<T>>),
    /// Nothing will be stored. The run still gathers tags for those who read it.
    Passing {
        _run: Option<ActiveRun>,
    },
    /// A stale answer stands in for a first item that was an error.
    Replaying(vec::IntoIter<T>),
    Storing(Boxed<()>),
    Ended,
}

pub(super) enum Event<I, T> {
    /// An item that joiners may have too, and its size.
    Value(T, usize),
    /// An error, or the first item of the stale answer that stands in for it.
    Failure(Option<I>),
    End,
}

impl<S: Stream<Item = I> + ?Sized, I, T: Storable> Recorder<S, I, T> {
    pub(super) fn new(source: Pin<Box<S>>, items: Items<I, T>, guard: RunGuard<Vec<T>>) -> Self {
        let (body, limits) = (guard.body(), guard.call().map(|call| call.cache.settings.limits));
        let stall = guard.call().map(|call| call.polling.stall.clone()).unwrap_or_default();
        let started = guard.started().unwrap_or_else(Instant::now);
        let stage =
            if limits.is_some() { Stage::Recording(guard) } else { Stage::Passing { _run: None } };
        let (encoder, bytes, count, is_unwanted, dependencies, cost) = Default::default();
        Self {
            source,
            items,
            body,
            stall,
            stage,
            last: None,
            encoder,
            limits,
            bytes,
            count,
            started,
            is_unwanted,
            dependencies,
            cost,
        }
    }

    /// Whether the values so far may yet be stored.
    pub(super) fn is_recording(&self) -> bool {
        matches!(self.stage, Stage::Recording(_))
    }

    /// `values` gives all the values so far. It is called at the end, if they may be stored.
    pub(super) fn poll(
        &mut self,
        cx: &mut task::Context<'_>,
        values: impl FnOnce() -> Vec<T>,
    ) -> Poll<Event<I, T>> {
        if let Stage::Recording(_) | Stage::Passing { .. } = self.stage {
            let (body, source) = (&mut self.body, self.source.as_mut());
            let poll = self.stall.poll(cx, |cx| body.enter(|| source.poll_next(cx)));
            self.note_progress();
            match (ready!(poll).map(|item| self.record(item)), self.items.complete_if) {
                (Some(Event::Value(last, size)), Some(is_last)) if is_last(&last) => {
                    self.finish(|| values().into_iter().chain([last.clone()]).collect());
                    self.last = Some((last, size));
                }
                (Some(event), _) => return Poll::Ready(event),
                (None, Some(_)) => self.give_up(NotStorable::Incomplete),
                (None, None) => self.finish(values),
            }
        }
        match &mut self.stage {
            Stage::Replaying(stale) => {
                return Poll::Ready(
                    stale.next().map_or(Event::End, |value| Event::Value(value, 0)),
                );
            }
            Stage::Storing(storing) => ready!(storing.as_mut().poll(cx)),
            _ => {}
        }
        self.stage = Stage::Ended;
        Poll::Ready(self.last.take().map_or(Event::End, |(value, size)| Event::Value(value, size)))
    }

    fn note_progress(&mut self) {
        let Some((is_unwanted, news, cost)) = self.body.run.progress(&self.cost) else { return };
        if let Some(cost) = cost {
            self.cost = Arc::new(cost);
        }
        self.is_unwanted = is_unwanted;
        self.dependencies = news.or(self.dependencies.take());
        if is_unwanted {
            self.give_up(NotStorable::DoNotCache);
        }
    }

    fn record(&mut self, item: I) -> Event<I, T> {
        self.count += 1;
        let is_first = self.count == 1;
        let value = match (self.items.split)(item) {
            Ok(value) => value,
            Err(error) => return self.fail(error, is_first),
        };
        let Some(limits) = self.limits else { return Event::Value(value, 0) };
        self.encoder.reset(limits);
        let encoded = catch_panic(|| self.encoder.serialized(&value));
        // Behind a type parameter, an `Err` shows only in how it serializes.
        if self.encoder.holds_err() {
            return self.fail((self.items.wrap)(value), is_first);
        }
        let size = self.encoder.bytes().len().max(1);
        self.bytes = self.bytes.saturating_add(size);
        match encoded {
            Err(error) => self.give_up(error.into()),
            Ok(()) if self.bytes > limits.bytes || self.count > MAX_ITEMS => {
                self.give_up(NotStorable::TooLarge);
            }
            Ok(()) => {}
        }
        Event::Value(value, size)
    }

    fn fail(&mut self, error: I, is_first: bool) -> Event<I, T> {
        if !is_first {
            self.give_up(NotStorable::IsErr);
        } else if let Some(guard) = self.take_guard()
            && let kept_out = as_kept_out(&guard)
            && let Some(stale) = guard.fail()
        {
            self.dependencies = kept_out;
            let mut stale = stale.value().into_iter();
            let first = stale.next().map(self.items.wrap);
            self.stage = Stage::Replaying(stale);
            return Event::Failure(first);
        }
        Event::Failure(Some(error))
    }

    fn give_up(&mut self, reason: NotStorable) {
        if let Some(guard) = self.take_guard() {
            self.stage = Stage::Passing { _run: guard.give_up(reason) };
        }
    }

    fn finish(&mut self, values: impl FnOnce() -> Vec<T>) {
        let Some(guard) = self.take_guard() else { return };
        let kept_out = as_kept_out(&guard);
        match guard.finish(values()) {
            Finished::Storing(storing) => {
                self.stage = Stage::Storing(Box::pin(async { drop(storing.stored().await) }));
            }
            Finished::Return(_) => self.dependencies = kept_out.or(self.dependencies.take()),
        }
    }

    fn take_guard(&mut self) -> Option<RunGuard<Vec<T>>> {
        match std::mem::replace(&mut self.stage, Stage::Passing { _run: None }) {
            Stage::Recording(guard) => Some(guard),
            other => {
                self.stage = other;
                None
            }
        }
    }
}

/// What the readers of a run rest on, if its items turn out to be stale or refused.
fn as_kept_out<T>(guard: &RunGuard<T>) -> Option<Vec<Dependency>> {
    let (call, flight) = guard.call().filter(|call| !call.is_dry_run()).zip(guard.flight())?;
    Some(vec![call.cache.dependency(&flight.work.token, Allowance::KEPT_OUT)])
}
