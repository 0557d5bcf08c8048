//! Whether the gateway has callers. Without any it leaves the agent alone, which may then scale to zero.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Activity {
    requests: AtomicUsize,
    /// The sends that may be waiting for another's run.
    waiting: AtomicUsize,
}

/// Counts a send as waiting until it is dropped.
pub(crate) struct Waiting<'a>(&'a Activity);

impl Activity {
    pub(crate) fn note_request(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_waiting(&self) -> Waiting<'_> {
        self.waiting.fetch_add(1, Relaxed);
        Waiting(self)
    }

    /// A test of whether a request has come since the last test, or a send is waiting.
    pub(crate) fn has_callers(&self) -> impl FnMut() -> bool {
        let mut known = self.requests.load(Relaxed);
        move || {
            let before = std::mem::replace(&mut known, self.requests.load(Relaxed));
            before != known || self.waiting.load(Relaxed) > 0
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}
