//! The stream that a caller gets.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::plan::State;
use crate::util::sync::Unpoison;
use crate::value::Storable;

/// The items of a cached stream. It is `Unpin`, and is `Send` and `Sync` if the handler's is `Send`.
#[must_use = "streams do nothing unless polled"]
pub struct CachedStream<S, I, T>(
    /// Never locked. It is here to make the stream `Sync`.
    Mutex<State<S, I, T>>,
);

impl<S, I, T> From<State<S, I, T>> for CachedStream<S, I, T> {
    fn from(state: State<S, I, T>) -> Self {
        Self(Mutex::new(state))
    }
}

impl<S, I, T> Unpin for CachedStream<S, I, T> {}

impl<S: Stream<Item = I>, I, T: Storable> Stream for CachedStream<S, I, T> {
    type Item = I;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<I>> {
        let slot = self.get_mut().0.get_mut().unpoison();
        // Out of its slot, a run is dropped by a panic, and those who wait for it hear of that at once.
        let mut state = std::mem::replace(slot, State::Panicked);
        let poll = state.poll_next(cx);
        *slot = if matches!(poll, Poll::Ready(None)) { State::Ended } else { state };
        poll
    }
}

impl<S: Stream<Item = I>, I, T: Storable> State<S, I, T> {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<I>> {
        match self {
            Self::Pending { step, plan, source, opened, .. } => {
                let step = ready!(step.as_mut().poll(cx));
                let source = source.take().expect("a call is resolved once");
                *self = plan.resume(step, source, *opened);
                self.poll_next(cx)
            }
            Self::Replaying(items) => Poll::Ready(items.next()),
            Self::Solo(run) => run.poll_next(cx),
            Self::Live(reader) => Pin::new(reader).poll_next(cx),
            Self::Ended => Poll::Ready(None),
            Self::Panicked => panic!("a cached stream was polled after it panicked"),
        }
    }
}
