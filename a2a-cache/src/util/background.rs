//! Work that no caller waits for. One thread polls all of it, so none of it may block.

use std::io;
use std::panic::catch_unwind;
use std::pin::Pin;
use std::sync::{Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;

use async_task::Runnable;

use super::fork::PerProcess;
use super::sync::{Boxed, Unpoison};

/// `None` until the thread has started.
static QUEUE: PerProcess<Mutex<Option<mpsc::Sender<Runnable>>>> = PerProcess::new();

fn queue() -> io::Result<mpsc::Sender<Runnable>> {
    let mut queue = QUEUE.get().lock().unpoison();
    if let Some(queue) = &*queue {
        return Ok(queue.clone());
    }
    let (sender, tasks) = mpsc::channel::<Runnable>();
    let work = move || tasks.into_iter().for_each(|task| _ = catch_unwind(|| task.run()));
    thread::Builder::new().name("a2a-cache".to_owned()).spawn(work)?;
    Ok(queue.insert(sender).clone())
}

/// Starts the thread, without which [`spawn`] drops its task.
pub(crate) fn start() -> io::Result<()> {
    queue().map(drop)
}

pub(crate) fn spawn(future: impl Future<Output: Send> + Send + 'static) {
    if let Ok(queue) = queue() {
        let (first_poll, task) = async_task::spawn(future, move |task| _ = queue.send(task));
        task.detach();
        first_poll.schedule();
    }
}

/// Polls `future` once here, so that its request is ahead of this thread's next one, and then spawns it.
pub(crate) fn begin(future: impl Future<Output: Send> + Send + 'static) {
    _ = Pin::new(&mut RunToEnd::new(future)).poll(&mut Context::from_waker(Waker::noop()));
}

/// A future that its owner polls, and that goes on in the background if it is dropped unfinished.
pub(crate) struct RunToEnd<T: Send + 'static>(Option<Boxed<T>>);

impl<T: Send> RunToEnd<T> {
    pub(crate) fn new(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(future)))
    }
}

impl<T: Send> Future for RunToEnd<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // Taken out, so that a future that panics is not polled again.
        let mut future = self.0.take().expect("it is not polled after its end");
        let poll = future.as_mut().poll(cx);
        self.0 = poll.is_pending().then_some(future);
        poll
    }
}

impl<T: Send> Drop for RunToEnd<T> {
    fn drop(&mut self) {
        if let Some(future) = self.0.take() {
            spawn(future);
        }
    }
}
