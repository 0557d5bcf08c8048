//! Streams that run a sync handler's body only when they are first polled.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::util::sync::Unpoison;

/// The stream that a body returns.
pub struct Deferred<F, S> {
    body: Option<F>,
    stream: Option<Pin<Box<S>>>,
}

impl<F: FnOnce() -> S, S: Stream> Deferred<F, S> {
    /// The body's stream must not borrow what the body owns.
    pub fn new(body: F) -> Self {
        Self { body: Some(body), stream: None }
    }
}

impl<F, S> Unpin for Deferred<F, S> {}

impl<F: FnOnce() -> S, S: Stream> Stream for Deferred<F, S> {
    type Item = S::Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        if let Some(body) = self.body.take() {
            self.stream = Some(Box::pin(body()));
        }
        self.stream.as_mut().map_or(Poll::Ready(None), |stream| stream.as_mut().poll_next(cx))
    }
}

/// The items that a future puts in its `Outlet`. The future can own the text that its stream
/// borrows, which makes the whole `'static`.
pub struct Owning<F, I> {
    future: Option<Pin<Box<F>>>,
    slot: Arc<Mutex<Option<I>>>,
}

/// Where the future of an [`Owning`] puts its items.
pub struct Outlet<I>(Arc<Mutex<Option<I>>>);

impl<F: Future<Output = ()>, I> Owning<F, I> {
    /// Calls `start` at once, and polls its future along with the stream.
    pub fn new(start: impl FnOnce(Outlet<I>) -> F) -> Self {
        let slot = Arc::default();
        Self { future: Some(Box::pin(start(Outlet(Arc::clone(&slot))))), slot }
    }
}

impl<I> Outlet<I> {
    /// Hands on the items of `stream`, one for each poll.
    pub async fn forward(self, stream: impl Stream<Item = I>) {
        let mut stream = pin!(stream);
        poll_fn(move |cx| match stream.as_mut().poll_next(cx) {
            Poll::Ready(None) => Poll::Ready(()),
            Poll::Ready(item) => {
                *self.0.lock().unpoison() = item;
                Poll::Pending
            }
            Poll::Pending => Poll::Pending,
        })
        .await;
    }
}

impl<F: Future<Output = ()>, I> Stream for Owning<F, I> {
    type Item = I;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<I>> {
        if self.future.as_mut().is_none_or(|future| future.as_mut().poll(cx).is_ready()) {
            self.future = None;
            return Poll::Ready(None);
        }
        self.slot.lock().unpoison().take().map_or(Poll::Pending, |item| Poll::Ready(Some(item)))
    }
}
