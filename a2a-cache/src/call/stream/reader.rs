//! One caller's place in a [live](super::live) run.

use std::any::{Any, TypeId};
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::joiner::{FirstItem, Joiner, ReadingCall};
use super::live::{FIRST_CALLER, Live, Next, ReaderId, Source, StreamEnd};
use super::recorder::Recorder;
use super::{Items, LiveRun, Solo};
use crate::call::Call;
use crate::call::guard::RunGuard;
use crate::error::StreamError;
use crate::policy::Spending;
use crate::shared::Dependency;
use crate::util::sync::Unpoison;
use crate::value::Storable;

pub(super) type LiveStream<I> = Box<dyn Stream<Item = I> + Send + Unpin>;
type Lead<S, I, T> = fn(Pin<Box<S>>, Items<I, T>, RunGuard<Vec<T>>) -> LiveStream<I>;

/// The ways to start and to join a live run. Only a `Send + 'static` stream has them, so the code that
/// holds this needs no such bounds.
pub struct Sharing<S, I, T> {
    pub(super) run_type: TypeId,
    pub(super) lead: Lead<S, I, T>,
    pub(super) join: fn(Box<dyn Joiner>) -> LiveStream<I>,
}

impl<S: Stream<Item = I> + Send + 'static, I: Send + 'static, T: Storable> Sharing<S, I, T> {
    pub(crate) fn new() -> Self {
        Self {
            run_type: TypeId::of::<Live<I, T>>(),
            lead: |source, items, guard| Box::new(Reader::lead(source, items, guard)),
            join: |joiner| {
                let joiner: Box<dyn Any> = joiner;
                joiner.downcast::<Reader<I, T>>().expect("a call joins only a run of its own type")
            },
        }
    }
}

pub(super) struct Reader<I, T> {
    live: Arc<Live<I, T>>,
    id: ReaderId,
    call: ReadingCall,
    /// Whether the run was older than `max_wait` when this reader came.
    is_late: bool,
    /// What the enclosing run has been given.
    inherited: Arc<[Dependency]>,
    /// How much of the run's cost a joiner has counted as saved.
    saved: Arc<Spending>,
    /// Set once the reader has left the log.
    after: Option<After<I, T>>,
}

impl Call {
    pub(in crate::call) fn as_reader(&self) -> ReadingCall {
        let max_wait = self.cache.settings.max_wait;
        ReadingCall { outer: self.context.run.clone(), agent: self.agent.clone(), max_wait }
    }
}

enum After<I, T> {
    Alone(Box<Solo<Source<I>, I, T>>),
    Ended,
}

impl<I: Send + 'static, T: Storable> Reader<I, T> {
    pub(super) fn new(live: Arc<Live<I, T>>, id: ReaderId, call: ReadingCall) -> Self {
        let is_late = live.started.elapsed() > call.max_wait;
        Self {
            live,
            id,
            call,
            is_late,
            inherited: Arc::default(),
            saved: Arc::default(),
            after: None,
        }
    }

    fn lead(source: Pin<Box<Source<I>>>, items: Items<I, T>, guard: RunGuard<Vec<T>>) -> Self {
        let (call, flight) = guard.call().zip(guard.flight()).expect("only a leader is joined");
        let reading = call.as_reader();
        let (flight, size_limit) = (flight.clone(), call.cache.settings.limits.bytes);
        let live = Arc::new(Live::new(Recorder::new(source, items, guard), size_limit));
        flight.offer_live(&(live.clone() as Arc<dyn LiveRun>));
        Self::new(live, FIRST_CALLER, reading)
    }

    /// The next value, or else how the log ends for this reader.
    fn poll_log(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arc<T>, Option<StreamError>>> {
        loop {
            let mut state = self.live.state.lock().unpoison();
            let place = state.places[&self.id];
            let next = match (state.value(place), &state.ending) {
                (Some(value), _) => {
                    state.places.insert(self.id, place + 1);
                    Ok(value)
                }
                _ if place < state.dropped => Err(Some(StreamError::FellBehind)),
                (None, Some(StreamEnd::Whole)) => Err(None),
                (None, Some(StreamEnd::Broken { why, .. })) => Err(Some(*why)),
                (None, None) => {
                    let Some(recorder) = state.recorder.take() else {
                        self.live.waiting.add(self.id, cx.waker());
                        return Poll::Pending;
                    };
                    drop(state);
                    ready!(self.live.advance(recorder, self.id, cx));
                    continue;
                }
            };
            let is_unwanted = state.is_unwanted;
            let news = (!Arc::ptr_eq(&self.inherited, &state.dependencies))
                .then(|| state.dependencies.clone());
            let is_saving = self.id != FIRST_CALLER && !Arc::ptr_eq(&self.saved, &state.cost);
            let cost = is_saving.then(|| state.cost.clone());
            drop(state);
            if let Some(cost) = cost {
                self.call.outer.count_saved(&self.call.agent, &cost.since(&self.saved));
                self.saved = cost;
            }
            if let Some(news) = news {
                self.call.outer.inherit_all(news.iter().cloned());
                self.inherited = news;
            }
            if is_unwanted {
                self.call.outer.do_not_cache();
            }
            return Poll::Ready(next);
        }
    }

    /// The first caller gets what broke the run, and then the rest of the handler's stream.
    fn go_on_alone(&mut self) -> Option<I> {
        let mut state = self.live.state.lock().unpoison();
        let recorder = state.recorder.take();
        let Some(StreamEnd::Broken { next, .. }) = &mut state.ending else { return None };
        let copy = self.copy_of(next.as_ref()).map(Next::Error);
        let next = std::mem::replace(next, copy);
        drop(state);
        if let Some(recorder) = recorder {
            self.after =
                Some(After::Alone(Box::new(Solo::resume(*recorder, self.call.outer.clone()))));
        }
        match next? {
            Next::Error(item) | Next::Private(item) => Some(item),
            Next::Panic(panic) => resume_unwind(panic),
        }
    }

    fn copy_of(&self, next: Option<&Next<I>>) -> Option<I> {
        let Next::Error(error) = next? else { return None };
        self.live.items.clone_error?(error)
    }

    /// The run's own error if this reader can have it, and otherwise one of ours.
    fn error(&self, why: StreamError) -> I {
        let mut state = self.live.state.lock().unpoison();
        let has_first_caller = state.places.contains_key(&FIRST_CALLER);
        if why == StreamError::Failed
            && let Some(StreamEnd::Broken { next, .. }) = &mut state.ending
        {
            if let Some(copy) = self.copy_of(next.as_ref()) {
                return copy;
            }
            if let Some(Next::Error(error)) =
                next.take_if(|next| !has_first_caller && matches!(next, Next::Error(_)))
            {
                return error;
            }
        }
        drop(state);
        self.live.items.convert_error.map_or_else(|| panic!("{why}"), |convert| convert(why))
    }
}

impl<I, T> Unpin for Reader<I, T> {}

impl<I: Send + 'static, T: Storable> Stream for Reader<I, T> {
    type Item = I;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<I>> {
        let this = self.get_mut();
        match &mut this.after {
            Some(After::Alone(run)) => return run.poll_next(cx),
            Some(After::Ended) => return Poll::Ready(None),
            None => {}
        }
        let why = match ready!(this.poll_log(cx)) {
            Ok(value) => return Poll::Ready(Some((this.live.items.wrap)(T::clone(&value)))),
            Err(why) => why,
        };
        this.after = Some(After::Ended);
        Poll::Ready(match why {
            None if this.id == FIRST_CALLER => None,
            None => {
                this.call.agent.count_saved_time(this.live.state.lock().unpoison().took);
                None
            }
            Some(why) if this.id == FIRST_CALLER && why != StreamError::FellBehind => {
                this.go_on_alone()
            }
            Some(why) => Some(this.error(why)),
        })
    }
}

impl<I: Send + 'static, T: Storable> Joiner for Reader<I, T> {
    fn first_item(&self) -> Option<FirstItem> {
        let state = self.live.state.lock().unpoison();
        if self.is_late || state.dependencies.iter().any(|answer| answer.token.is_revoked()) {
            return Some(FirstItem::Outdated);
        }
        let is_broken = matches!(state.ending, Some(StreamEnd::Broken { .. }));
        if is_broken || state.is_unwanted || state.dropped > 0 {
            return Some(FirstItem::Never);
        }
        let ready = state.value(0).map(|_| FirstItem::Ready);
        ready.or(state.ending.as_ref().map(|_| FirstItem::Never))
    }

    fn poll_first_item(&self, cx: &mut Context<'_>) -> Poll<FirstItem> {
        loop {
            // Waiting before looking means that no event can fall between the two.
            self.live.waiting.add(self.id, cx.waker());
            if let Some(first) = self.first_item() {
                return Poll::Ready(first);
            }
            let mut state = self.live.state.lock().unpoison();
            let has_no_event = state.ending.is_none() && state.value(state.dropped).is_none();
            let Some(recorder) = state.recorder.take_if(|_| has_no_event) else {
                return Poll::Pending;
            };
            drop(state);
            ready!(self.live.advance(recorder, self.id, cx));
        }
    }
}

impl<I, T> Drop for Reader<I, T> {
    fn drop(&mut self) {
        self.live.waiting.remove(self.id);
        let mut state = self.live.state.lock().unpoison();
        state.places.remove(&self.id);
        // After a break, the rest of the handler's stream is for the first caller alone.
        let is_over = self.id == FIRST_CALLER && state.ending.is_some();
        let recorder = state.recorder.take_if(|_| is_over);
        drop(state);
        drop(recorder);
    }
}

impl<I: Send + 'static, T: Storable> LiveRun for Live<I, T> {
    fn subscribe(self: Arc<Self>, call: ReadingCall) -> Option<Box<dyn Joiner>> {
        let id = {
            let mut state = self.state.lock().unpoison();
            state.readers_so_far += 1;
            let id = state.is_open.then_some(state.readers_so_far)?;
            state.places.insert(id, 0);
            id
        };
        Some(Box::new(Reader::new(self, id, call)))
    }
}
