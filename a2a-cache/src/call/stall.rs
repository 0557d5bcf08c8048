//! Tells a run that is slow from one that nobody polls.
//!
//! A future can be left half done inside `buffered` or `select!` while its own task goes on to make
//! the same call. It is woken and never polled, and waiting for it would be a deadlock.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use crate::util::sync::Unpoison;

/// How long a woken run may go unpolled before another caller takes over.
pub(crate) const STALL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct StallDetector(Mutex<State>);

#[derive(Default)]
struct State {
    waker: Option<Waker>,
    polling: bool,
    /// Since when the run has been ready to go on.
    woken: Option<Instant>,
}

impl StallDetector {
    pub(crate) fn is_stalled(&self) -> bool {
        let state = self.0.lock().unpoison();
        !state.polling && state.woken.is_some_and(|since| since.elapsed() >= STALL)
    }

    /// Notes that the run can go on as soon as it is polled.
    pub(crate) fn note_ready(&self) {
        self.0.lock().unpoison().woken = Some(Instant::now());
    }

    /// Polls `future`, and notes when it is woken.
    pub(crate) async fn watch<F: Future + Unpin>(self: Arc<Self>, mut future: F) -> F::Output {
        poll_fn(|cx| self.poll(cx, |cx| Pin::new(&mut future).poll(cx))).await
    }

    /// One poll of [`watch`](Self::watch).
    pub(crate) fn poll<T>(
        self: &Arc<Self>,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> T,
    ) -> T {
        let polling = State { waker: Some(cx.waker().clone()), polling: true, woken: None };
        let previous = std::mem::replace(&mut *self.0.lock().unpoison(), polling);
        drop(previous);
        let polled = poll(&mut Context::from_waker(&Waker::from(self.clone())));
        let mut state = self.0.lock().unpoison();
        state.polling = false;
        state.woken = state.woken.map(|_| Instant::now());
        polled
    }
}

impl Wake for StallDetector {
    fn wake(self: Arc<Self>) {
        let mut state = self.0.lock().unpoison();
        state.woken.get_or_insert_with(Instant::now);
        let waker = state.waker.clone();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
