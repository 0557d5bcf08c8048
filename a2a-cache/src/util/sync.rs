//! Locks and waiting. In unit tests these are `shuttle`'s, so that `model` checks the real code.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{LockResult, PoisonError};
use std::task::Poll;
use std::time::Duration;

#[cfg(test)]
pub(crate) use shuttle::{
    future::block_on,
    sync::{Mutex, RwLock, atomic::AtomicBool},
    thread_local,
};
#[cfg(not(test))]
pub(crate) use {
    pollster::block_on,
    std::sync::{Mutex, RwLock, atomic::AtomicBool},
    std::thread_local,
};

pub(crate) type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub trait Unpoison<T> {
    /// No user code runs under our locks, so a poisoned one still guards whole data.
    fn unpoison(self) -> T;
}

impl<T> Unpoison<T> for LockResult<T> {
    #[inline]
    fn unpoison(self) -> T {
        self.unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a value on cache lines of its own, so that its neighbours' writers don't slow it.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

/// Sleeps on any executor, and under [`block_on`]. In the model, time stands still.
pub(crate) async fn sleep(duration: Duration) {
    if cfg!(test) {
        std::future::pending::<()>().await;
    }
    super::timer::Timer::after(duration).await;
}

/// The output of `future`, or `None` if that takes longer than `limit`.
pub(crate) async fn within<F: Future>(limit: Duration, future: F) -> Option<F::Output> {
    let (mut future, mut timer) = (pin!(future), pin!(sleep(limit)));
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
    })
    .await
}
