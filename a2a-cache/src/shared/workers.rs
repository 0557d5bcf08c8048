//! The threads on which a backend may block.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::util::sync::Unpoison;

/// This also bounds the connections that a burst of misses opens.
const MAX_THREADS: usize = 16;

type Job = Box<dyn FnOnce() + Send>;

/// Threads start as they are needed, and end when this is dropped and the queue is empty.
pub(super) struct Workers {
    jobs: mpsc::Sender<Job>,
    crew: Arc<Crew>,
}

struct Crew {
    queue: Mutex<mpsc::Receiver<Job>>,
    threads: AtomicUsize,
    unfinished: AtomicUsize,
    last_finished: Mutex<Option<Instant>>,
}

impl Workers {
    pub(super) fn new() -> Self {
        let (jobs, queue) = mpsc::channel();
        let crew = Crew {
            queue: Mutex::new(queue),
            threads: 0.into(),
            unfinished: 0.into(),
            last_finished: Mutex::default(),
        };
        Self { jobs, crew: Arc::new(crew) }
    }

    pub(super) fn submit(&self, job: impl FnOnce() + Send + 'static) {
        let wanted = (self.crew.unfinished.fetch_add(1, SeqCst) + 1).min(MAX_THREADS);
        _ = self.jobs.send(Box::new(job));
        let hired = self.crew.threads.try_update(SeqCst, SeqCst, |n| (n < wanted).then_some(n + 1));
        if hired.is_ok() && self.spawn().is_err() {
            self.crew.threads.fetch_sub(1, SeqCst);
        }
    }

    /// Whether any job has finished in the last `span`.
    pub(super) fn is_making_progress(&self, span: Duration) -> bool {
        self.crew.last_finished.lock().unpoison().is_some_and(|at| at.elapsed() < span)
    }

    fn spawn(&self) -> io::Result<()> {
        let crew = self.crew.clone();
        let work = move || {
            let next = || crew.queue.lock().unpoison().recv();
            while let Ok(job) = next() {
                _ = catch_unwind(AssertUnwindSafe(job));
                *crew.last_finished.lock().unpoison() = Some(Instant::now());
                crew.unfinished.fetch_sub(1, SeqCst);
            }
        };
        thread::Builder::new().name("a2a-cache-io".to_owned()).spawn(work).map(drop)
    }
}
