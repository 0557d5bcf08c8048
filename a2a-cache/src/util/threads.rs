//! Threads for work that blocks. They start as they are needed, and end when they have been idle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures_channel::oneshot;

use super::fork::PerProcess;
use super::sync::Unpoison;

const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// Runs, and returns a way to deliver its result. Its thread is listed as idle in between, so that
/// one caller's requests keep to one thread.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

type IdleThread = (ThreadId, mpsc::Sender<Job>);

/// The last to finish is the next to be used, so that the threads left from a burst end.
static IDLE: PerProcess<Mutex<Vec<IdleThread>>> = PerProcess::new();

/// Starts `job`, which runs even if the future is dropped. The output is `None` if it panics, or no
/// thread could be started.
pub(crate) fn unblock<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    job: F,
) -> impl Future<Output = Option<T>> + use<T, F> {
    let (sender, receiver) = oneshot::channel();
    let job: Job = Box::new(|| {
        let output = catch_unwind(AssertUnwindSafe(job)).ok();
        Box::new(|| _ = sender.send(output))
    });
    let idle = IDLE.get().lock().unpoison().pop();
    match idle {
        Some((_, thread)) => _ = thread.send(job),
        None => _ = thread::Builder::new().name("a2a-cache-io".to_owned()).spawn(|| work(job)),
    }
    async { receiver.await.ok().flatten() }
}

fn work(first: Job) {
    let (id, idle, (sender, jobs)) = (thread::current().id(), IDLE.get(), mpsc::channel());
    let mut next = Some(first);
    while let Some(job) = next {
        let deliver = job();
        idle.lock().unpoison().push((id, sender.clone()));
        deliver();
        next = jobs.recv_timeout(LONGEST_IDLE).ok().or_else(|| {
            // If this thread is no longer listed, a job is on its way to it.
            let was_listed = idle.lock().unpoison().extract_if(.., |idle| idle.0 == id).count() > 0;
            if was_listed { None } else { jobs.recv().ok() }
        });
    }
}
