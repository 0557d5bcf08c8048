//! A stream's run that several readers share as it goes.
//!
//! The run keeps its values in a log, and each reader has a place in it. A reader at the end of the log
//! borrows the recorder and polls it, so nobody depends on another reader. The readers own the run
//! together, and it stops when the last is dropped.
//!
//! | The run is | New readers | The log |
//! |---|---|---|
//! | going, and may be stored | start at the first value | is whole |
//! | going, but is past the size limit | are turned away | keeps what some reader has yet to read |
//! | [`Whole`](StreamEnd::Whole) | as before its end | is read to its end |
//! | [`Broken`](StreamEnd::Broken) | are turned away | is read to its end. The first caller then goes on alone, and the others fail. |

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_core::Stream;

use super::Items;
use super::recorder::{Event, Recorder};
use crate::error::StreamError;
use crate::policy::Spending;
use crate::shared::Dependency;
use crate::util::sync::{Mutex, Unpoison};
use crate::value::Storable;

/// Past the size limit, a reader may fall this many bytes behind, or the limit if that is more.
const MIN_LAG: usize = 16 << 20;
/// What the log spends on a value, beside the value.
const OVERHEAD: usize = 64;

pub(super) type Source<I> = dyn Stream<Item = I> + Send;
pub(super) type ReaderId = u64;
/// The reader of the call that started the run.
pub(super) const FIRST_CALLER: ReaderId = 0;

pub(super) struct Live<I, T> {
    pub items: Items<I, T>,
    pub state: Mutex<State<I, T>>,
    pub waiting: Arc<Waiting>,
    /// Wakes all who are `waiting`, since any one of them may have stopped polling.
    waker: Waker,
    max_lag: usize,
    pub started: Instant,
}

pub(super) struct State<I, T> {
    /// `None` while a reader polls it, and once it has ended.
    pub recorder: Option<Box<Recorder<Source<I>, I, T>>>,
    /// Each value, with its size. A reader clones a value outside the lock.
    log: VecDeque<(Arc<T>, usize)>,
    /// How many values have been dropped from the front of the log.
    pub dropped: usize,
    bytes: usize,
    /// How many values each reader has read.
    pub places: HashMap<ReaderId, usize>,
    pub readers_so_far: ReaderId,
    pub is_open: bool,
    pub ending: Option<StreamEnd<I>>,
    /// The answers that the run rests on. It is replaced whenever they change.
    pub dependencies: Arc<[Dependency]>,
    /// What the run has cost so far. It is replaced in the same way.
    pub cost: Arc<Spending>,
    pub is_unwanted: bool,
    /// How long a whole run took, which is what it saved each joiner.
    pub took: Duration,
}

pub(super) enum StreamEnd<I> {
    Whole,
    /// What came after the log is not for joiners.
    Broken {
        why: StreamError,
        next: Option<Next<I>>,
    },
}

/// What the first caller gets after the log of a broken run.
pub(super) enum Next<I> {
    Error(I),
    /// An item that is for nobody else.
    Private(I),
    Panic(Box<dyn Any + Send>),
}

impl<I, T> State<I, T> {
    pub(super) fn value(&self, place: usize) -> Option<Arc<T>> {
        self.log.get(place.checked_sub(self.dropped)?).map(|(value, _)| value.clone())
    }

    /// Takes off the log what all have read, and what is over `max_lag`.
    fn trim(&mut self, max_lag: usize) -> Vec<Arc<T>> {
        let unread = self.places.values().copied().filter(|place| *place >= self.dropped).min();
        let mut taken = Vec::new();
        while self.log.len() > 1
            && (self.bytes > max_lag || unread.is_none_or(|unread| self.dropped < unread))
            && let Some((value, size)) = self.log.pop_front()
        {
            (self.dropped, self.bytes) = (self.dropped + 1, self.bytes - size);
            taken.push(value);
        }
        taken
    }
}

impl<I: Send + 'static, T: Storable> Live<I, T> {
    pub(super) fn new(recorder: Recorder<Source<I>, I, T>, size_limit: usize) -> Self {
        let waiting = Arc::<Waiting>::default();
        Self {
            items: recorder.items,
            started: recorder.started,
            state: Mutex::new(State {
                recorder: Some(Box::new(recorder)),
                log: VecDeque::new(),
                dropped: 0,
                bytes: 0,
                places: HashMap::from_iter([(FIRST_CALLER, 0)]),
                readers_so_far: FIRST_CALLER,
                is_open: true,
                ending: None,
                dependencies: Arc::default(),
                cost: Arc::default(),
                is_unwanted: false,
                took: Duration::ZERO,
            }),
            waker: waiting.clone().into(),
            waiting,
            max_lag: size_limit.max(MIN_LAG),
        }
    }

    /// Polls the recorder that `reader` has borrowed, and puts it back. It is ready if the state changed.
    pub(super) fn advance(
        &self,
        mut recorder: Box<Recorder<Source<I>, I, T>>,
        reader: ReaderId,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let wakes = self.waiting.wakes();
        // The recorder moves in, so that a panic drops its guard while unwinding.
        let polled = catch_unwind(AssertUnwindSafe(move || {
            (recorder.poll(&mut Context::from_waker(&self.waker), || self.values()), recorder)
        }));
        let mut state = self.state.lock().unpoison();
        let (poll, mut recorder) = match polled {
            Ok(polled) => polled,
            Err(panic) => {
                let next = Some(Next::Panic(panic));
                state.is_open = false;
                state.ending = Some(StreamEnd::Broken { why: StreamError::Panicked, next });
                drop(state);
                self.waker.wake_by_ref();
                return Poll::Ready(());
            }
        };
        state.is_unwanted = recorder.is_unwanted;
        if !Arc::ptr_eq(&state.cost, &recorder.cost) {
            state.cost = recorder.cost.clone();
        }
        if let Some(dependencies) = recorder.dependencies.take() {
            state.dependencies = dependencies.into();
        }
        let Poll::Ready(event) = poll else {
            // A run that has no value yet and will share none must not keep its joiners.
            state.is_open &= !recorder.is_unwanted;
            state.recorder = Some(recorder);
            self.waiting.add(reader, cx.waker());
            drop(state);
            // Whoever was woken during the poll found the recorder gone.
            if self.waiting.wakes() != wakes {
                self.waker.wake_by_ref();
            }
            return Poll::Pending;
        };
        let trimmed = self.apply(&mut state, event, &recorder);
        let mut recorder = Some(recorder);
        if !matches!(state.ending, Some(StreamEnd::Whole)) {
            state.recorder = recorder.take();
        }
        drop(state);
        self.waker.wake_by_ref();
        drop((trimmed, recorder));
        Poll::Ready(())
    }

    /// Returns the values that it took off the log, to be dropped outside the lock.
    fn apply(
        &self,
        state: &mut State<I, T>,
        event: Event<I, T>,
        recorder: &Recorder<Source<I>, I, T>,
    ) -> Vec<Arc<T>> {
        let (why, next) = match event {
            Event::End => {
                state.is_open &= !recorder.is_unwanted;
                (state.ending, state.took) = (Some(StreamEnd::Whole), recorder.started.elapsed());
                return Vec::new();
            }
            Event::Value(value, _) if recorder.is_unwanted => {
                (StreamError::NotShared, Some(Next::Private((self.items.wrap)(value))))
            }
            Event::Value(value, size) => {
                state.log.push_back((Arc::new(value), size + OVERHEAD));
                state.bytes += size + OVERHEAD;
                state.is_open = recorder.is_recording();
                return if state.is_open { Vec::new() } else { state.trim(self.max_lag) };
            }
            Event::Failure(item) if recorder.is_unwanted || state.log.is_empty() => {
                (StreamError::Failed, item.map(Next::Private))
            }
            Event::Failure(item) => (StreamError::Failed, item.map(Next::Error)),
        };
        (state.is_open, state.ending) = (false, Some(StreamEnd::Broken { why, next }));
        Vec::new()
    }

    fn values(&self) -> Vec<T> {
        let state = self.state.lock().unpoison();
        let values: Vec<_> = state.log.iter().map(|(value, _)| value.clone()).collect();
        drop(state);
        values.into_iter().map(|value| T::clone(&value)).collect()
    }
}

/// The readers that wait for the run's next event.
#[derive(Default)]
pub(super) struct Waiting(Mutex<Wakers>);

#[derive(Default)]
struct Wakers {
    by_reader: HashMap<ReaderId, Waker>,
    wakes: u64,
}

impl Waiting {
    pub(super) fn add(&self, reader: ReaderId, waker: &Waker) {
        let replaced = self.0.lock().unpoison().by_reader.insert(reader, waker.clone());
        drop(replaced);
    }

    pub(super) fn remove(&self, reader: ReaderId) {
        let waker = self.0.lock().unpoison().by_reader.remove(&reader);
        drop(waker);
    }

    /// How often they have been woken.
    fn wakes(&self) -> u64 {
        self.0.lock().unpoison().wakes
    }
}

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut waiting = self.0.lock().unpoison();
        waiting.wakes += 1;
        let wakers: Vec<_> = waiting.by_reader.drain().map(|(_, waker)| waker).collect();
        drop(waiting);
        wakers.into_iter().for_each(Waker::wake);
    }
}
