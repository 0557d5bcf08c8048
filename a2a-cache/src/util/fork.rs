//! A forked child has its parent's memory but none of its threads, so it needs its own copy of
//! whatever a thread serves.

use std::sync::OnceLock;

/// The process in which something was made.
#[derive(Clone, Default)]
pub(crate) struct Process(forkguard::Guard);

impl Process {
    /// Whether this code runs in a forked child of that process.
    #[inline]
    pub(crate) fn has_forked(&self) -> bool {
        self.0.clone().detected_fork()
    }
}

/// A global that each process makes for itself, on first use.
pub(crate) struct PerProcess<T>(OnceLock<Box<Made<T>>>);

struct Made<T> {
    process: Process,
    value: T,
    for_child: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(crate) fn get(&self) -> &T {
        let made = self.0.get_or_init(|| {
            Box::new(Made {
                process: Process::default(),
                value: T::default(),
                for_child: Self::new(),
            })
        });
        if made.process.has_forked() { made.for_child.get() } else { &made.value }
    }
}
