//! A stream's run with one reader. Identical calls wait for its end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::Items;
use super::recorder::{Event, Recorder};
use crate::call::CachedRun;
use crate::call::guard::RunGuard;
use crate::value::Storable;

pub(super) struct Solo<S: ?Sized, I, T> {
    recorder: Recorder<S, I, T>,
    values: Vec<T>,
    /// The run whose handler made the call.
    outer: CachedRun,
}

impl<S: Stream<Item = I> + ?Sized, I, T: Storable> Solo<S, I, T> {
    pub(super) fn new(source: Pin<Box<S>>, items: Items<I, T>, guard: RunGuard<Vec<T>>) -> Self {
        let outer = guard.call().map(|call| call.context.run.clone()).unwrap_or_default();
        Self::resume(Recorder::new(source, items, guard), outer)
    }

    /// Also serves for the rest of a live run that only its first caller may read.
    pub(super) fn resume(recorder: Recorder<S, I, T>, outer: CachedRun) -> Self {
        recorder.stall.note_ready();
        Self { recorder, values: Vec::new(), outer }
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<I>> {
        let Self { recorder, values, outer } = self;
        let event = ready!(recorder.poll(cx, || std::mem::take(values)));
        // The next move is the reader's. If it makes none, a waiting call takes over.
        recorder.stall.note_ready();
        outer.inherit_all(recorder.dependencies.take().into_iter().flatten());
        match &event {
            Event::Value(value, _) if recorder.is_recording() => values.push(value.clone()),
            _ => *values = Vec::new(),
        }
        Poll::Ready(match event {
            Event::Value(value, _) => Some((recorder.items.wrap)(value)),
            Event::Failure(item) => item,
            Event::End => None,
        })
    }
}
