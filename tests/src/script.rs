//! Streams that a test feeds a step at a time, and reads back as text.
//!
//! | Step | The stream | A reader shows |
//! |---|---|---|
//! | a letter | gives that letter | the letter |
//! | `!` | gives an `Err` | `!` |
//! | `.` | ends | `.` |
//! | `#` | panics | `#` |
//! | `-` | calls `do_not_cache` | nothing |
//! | `+` | adds the tag `added` | nothing |

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use a2a_cache::{CachedRun, KeyPart};
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{Stream, StreamExt, future};

use crate::Runs;
use crate::runs::PATIENCE;

/// The error of the step `!`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure;

/// What a scripted stream gives.
pub type Token = Result<char, Failure>;

type Channel = (UnboundedSender<char>, Option<UnboundedReceiver<char>>);

/// The steps of each of a handler's runs. As an argument it adds nothing to a key.
#[derive(Clone, Debug, Default, KeyPart)]
pub struct Script {
    #[key(skip)]
    channels: Arc<Mutex<Vec<Channel>>>,
    runs: Runs,
}

impl Script {
    /// A script whose first runs begin with these steps.
    #[must_use]
    pub fn new(runs: &[&str]) -> Self {
        let script = Self::default();
        (1..).zip(runs).for_each(|(run, steps)| script.feed(run, steps));
        script
    }

    /// Adds steps to a run. Runs count from 1.
    pub fn feed(&self, run: usize, steps: &str) {
        self.channel(run, |(sender, _)| {
            steps.chars().for_each(|step| _ = sender.unbounded_send(step));
        });
    }

    /// Begins the next run.
    pub fn open(&self) -> impl Stream<Item = Token> + Send + Unpin + use<> {
        let steps = self.channel(self.runs.tick(), |(_, receiver)| receiver.take().unwrap());
        steps.take_while(|step| future::ready(*step != '.')).filter_map(|step| {
            match step {
                '#' => resume_unwind(Box::new("the script panics")),
                '-' => CachedRun::current().do_not_cache(),
                '+' => CachedRun::current().tags("added"),
                '!' => return future::ready(Some(Err(Failure))),
                letter => return future::ready(Some(Ok(letter))),
            }
            future::ready(None)
        })
    }

    /// The runs that have begun.
    #[must_use]
    pub fn runs(&self) -> usize {
        self.runs.count()
    }

    /// Whether a run's stream has been dropped.
    #[must_use]
    pub fn is_stopped(&self, run: usize) -> bool {
        self.channel(run, |(sender, _)| sender.is_closed())
    }

    fn channel<T>(&self, run: usize, with: impl FnOnce(&mut Channel) -> T) -> T {
        let mut channels = self.channels.lock().unwrap();
        while channels.len() < run {
            let (sender, receiver) = unbounded();
            channels.push((sender, Some(receiver)));
        }
        with(&mut channels[run - 1])
    }
}

/// An item that a [`Reader`] can show.
pub trait Shown {
    /// Its step.
    fn shown(self) -> char;
}

impl Shown for char {
    fn shown(self) -> char {
        self
    }
}

impl<E> Shown for Result<char, E> {
    fn shown(self) -> char {
        self.unwrap_or('!')
    }
}

/// Reads a stream as steps, with no async runtime.
pub struct Reader<'a> {
    steps: futures::stream::LocalBoxStream<'a, char>,
    signal: Arc<Signal>,
}

struct Signal {
    is_woken: AtomicBool,
    thread: std::thread::Thread,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.thread.unpark();
    }
}

impl<'a> Reader<'a> {
    /// Takes a stream, and does not poll it yet.
    pub fn new(stream: impl Stream<Item: Shown> + 'a) -> Self {
        let steps = stream.map(Shown::shown).chain(futures::stream::iter(['.']));
        let steps = AssertUnwindSafe(steps).catch_unwind().map(|step| step.unwrap_or('#'));
        let signal = Signal { is_woken: AtomicBool::new(true), thread: std::thread::current() };
        Self { steps: steps.fuse().boxed_local(), signal: Arc::new(signal) }
    }

    /// The steps that come without waiting. Like a runtime, it polls only after a wake-up.
    pub fn ready(&mut self) -> String {
        std::iter::from_fn(|| if let Poll::Ready(step) = self.poll() { step } else { None })
            .collect()
    }

    /// Waits for `count` steps, or for the end.
    pub fn take(&mut self, count: usize) -> String {
        let start = std::time::Instant::now();
        let mut steps = Vec::new();
        while steps.len() < count {
            assert!(start.elapsed() < PATIENCE, "the stream hangs after {steps:?}");
            match self.poll() {
                Poll::Ready(Some(step)) => steps.push(step),
                Poll::Ready(None) => break,
                Poll::Pending => std::thread::park_timeout(PATIENCE),
            }
        }
        steps.into_iter().collect()
    }

    /// Waits for all the steps that are left.
    pub fn rest(&mut self) -> String {
        self.take(usize::MAX)
    }

    fn poll(&mut self) -> Poll<Option<char>> {
        let waker = Waker::from(self.signal.clone());
        while self.signal.is_woken.swap(false, SeqCst) {
            let step = self.steps.poll_next_unpin(&mut Context::from_waker(&waker));
            if step.is_ready() {
                self.signal.is_woken.store(true, SeqCst);
                return step;
            }
        }
        Poll::Pending
    }
}

/// Waits for all the steps of a stream.
pub fn read(stream: impl Stream<Item: Shown>) -> String {
    Reader::new(stream).rest()
}
