//! Timers that work on any executor. One thread serves them all.
//!
//! The timer crates start their thread once, so their timers never fire in a forked child.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::fork::PerProcess;

static TIMERS: PerProcess<Timers> = PerProcess::new();

#[derive(Default)]
struct Timers {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// By deadline and serial number.
    waiting: BTreeMap<(Instant, u64), Waker>,
    added: u64,
    /// When the thread will next look. A later timer need not wake it.
    next_look: Option<Instant>,
    has_thread: bool,
}

impl Timers {
    fn serve(&self) {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let now = Instant::now();
            let later = queue.waiting.split_off(&(now, u64::MAX));
            let due = std::mem::replace(&mut queue.waiting, later);
            queue.next_look = queue.waiting.first_key_value().map(|((at, _), _)| *at);
            queue = if !due.is_empty() {
                drop(queue);
                due.into_values().for_each(Waker::wake);
                self.queue.lock().unwrap_or_else(PoisonError::into_inner)
            } else if let Some(at) = queue.next_look {
                self.changed.wait_timeout(queue, at - now).unwrap_or_else(PoisonError::into_inner).0
            } else {
                self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner)
            };
        }
    }
}

/// A future that is ready at its deadline.
pub(super) struct Timer {
    deadline: Instant,
    /// Set once it is in the queue.
    serial: Option<u64>,
}

impl Timer {
    pub(super) fn after(duration: Duration) -> Self {
        const LONGEST: Duration = Duration::from_hours(365 * 24);
        Self { deadline: Instant::now() + duration.min(LONGEST), serial: None }
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if Instant::now() >= self.deadline {
            return Poll::Ready(());
        }
        let timers = TIMERS.get();
        let mut queue = timers.queue.lock().unwrap_or_else(PoisonError::into_inner);
        queue.added += 1;
        let serial = *self.serial.get_or_insert(queue.added);
        let replaced = queue.waiting.insert((self.deadline, serial), cx.waker().clone());
        if !queue.has_thread {
            let thread = thread::Builder::new().name("a2a-cache-timer".to_owned());
            queue.has_thread = thread.spawn(|| timers.serve()).is_ok();
        } else if queue.next_look.is_none_or(|at| self.deadline < at) {
            queue.next_look = Some(self.deadline);
            timers.changed.notify_one();
        }
        // Dropping a waker may drop a task that holds a timer.
        drop(queue);
        drop(replaced);
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            let waker = TIMERS
                .get()
                .queue
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .waiting
                .remove(&(self.deadline, serial));
            drop(waker);
        }
    }
}
