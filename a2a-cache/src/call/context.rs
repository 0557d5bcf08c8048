//! What surrounds a call: a scoped manager, a bypass or refresh, an observer, the enclosing run.
//!
//! A thread has one current context. A future carries its own and swaps it in for each poll, so
//! this works on any executor. Spawned threads and tasks start with none.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;

use super::flight::CallFlight;
use super::{CachedRun, Components};
use crate::stats::Report;
use crate::util::sync::{Mutex, Unpoison, thread_local};

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub cache: Option<Arc<Components>>,
    pub bypass: bool,
    pub refresh: bool,
    pub(super) observer: Option<Arc<Observer>>,
    /// The flight whose handler is running.
    pub(super) inside: Option<Arc<CallFlight>>,
    /// The run whose handler is running. Unlike `inside`, a scope carries it to spawned work.
    pub run: CachedRun,
}

pub(super) struct Observer {
    last: Mutex<Option<Report>>,
    outer: Option<Arc<Observer>>,
}

impl Observer {
    fn take(&self) -> Option<Report> {
        self.last.lock().unpoison().take()
    }
}

thread_local! {
    static CURRENT: RefCell<Context> = const {
        RefCell::new(Context {
            cache: None,
            bypass: false,
            refresh: false,
            observer: None,
            inside: None,
            run: CachedRun::NONE,
        })
    };
}

impl Context {
    #[inline]
    pub(crate) fn current() -> Self {
        CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default()
    }

    /// The context of a handler's body, where a refresh or an observer of its call does not reach.
    pub(super) fn for_body(&self, flight: Option<&Arc<CallFlight>>, run: CachedRun) -> Self {
        let inside = flight.or(self.inside.as_ref()).cloned();
        Self { cache: self.cache.clone(), bypass: self.bypass, inside, run, ..Self::default() }
    }

    /// This context, with what a scope has `carried` here. A refresh or an observer enters no handler's body.
    pub(crate) fn within(mut self, carried: &Self) -> Self {
        if self.run.0.is_none() {
            self.refresh |= carried.refresh;
            self.observer = self.observer.or_else(|| carried.observer.clone());
        }
        self.bypass |= carried.bypass;
        self.run = self.run.or(&carried.run);
        self
    }

    fn observed() -> (Self, Arc<Observer>) {
        let mut context = Self::current();
        let observer =
            Arc::new(Observer { last: Mutex::new(None), outer: context.observer.take() });
        (Self { observer: Some(observer.clone()), ..context }, observer)
    }

    pub(super) fn is_observed(&self) -> bool {
        self.observer.is_some()
    }

    #[inline]
    pub(crate) fn report(&self, report: impl Fn() -> Report) {
        for observer in std::iter::successors(self.observer.as_ref(), |inner| inner.outer.as_ref())
        {
            *observer.last.lock().unpoison() = Some(report());
        }
    }

    /// Runs `body` with this as the current context.
    pub(crate) fn enter<R>(&mut self, body: impl FnOnce() -> R) -> R {
        struct Swapped<'a>(&'a mut Context);

        impl Swapped<'_> {
            fn swap(&mut self) {
                _ = CURRENT.try_with(|current| std::mem::swap(&mut *current.borrow_mut(), self.0));
            }
        }

        impl Drop for Swapped<'_> {
            fn drop(&mut self) {
                self.swap();
            }
        }

        let mut guard = Swapped(self);
        guard.swap();
        body()
    }

    /// Polls `future` with this as the current context.
    pub(crate) async fn drive<F: Future>(&mut self, mut future: Pin<&mut F>) -> F::Output {
        poll_fn(|cx| self.enter(|| future.as_mut().poll(cx))).await
    }
}

/// Keeps `refresh(|| handler()).await` from compiling, as the future would run after the refresh
/// had ended. For a future both impls apply, and the compiler's error quotes them.
pub trait NotAFuture<M> {}

pub struct ForAFutureWriteAbypassArefreshAobserveOrAscope;

impl<R> NotAFuture<()> for R {}
impl<R: Future> NotAFuture<ForAFutureWriteAbypassArefreshAobserveOrAscope> for R {}

/// Runs `call` without the cache: nothing is read, joined or stored, in nested handlers either.
pub fn bypass<R: NotAFuture<M>, M>(call: impl FnOnce() -> R) -> R {
    Context { bypass: true, ..Context::current() }.enter(call)
}

/// [`bypass`] for a future.
pub async fn abypass<F: Future>(call: F) -> F::Output {
    Context { bypass: true, ..Context::current() }.drive(pin!(call)).await
}

/// Makes each handler that `call` calls drop its answer, run, and store the new one.
///
/// The handlers that those call in turn use the cache as usual.
pub fn refresh<R: NotAFuture<M>, M>(call: impl FnOnce() -> R) -> R {
    Context { refresh: true, ..Context::current() }.enter(call)
}

/// [`refresh`] for a future.
pub async fn arefresh<F: Future>(call: F) -> F::Output {
    Context { refresh: true, ..Context::current() }.drive(pin!(call)).await
}

/// Runs `call`, and returns its result with a report on the last handler that it called.
///
/// Calls nested in that handler are not reported. The report is `None` if it called none.
pub fn observe<R: NotAFuture<M>, M>(call: impl FnOnce() -> R) -> (R, Option<Report>) {
    let (mut context, observer) = Context::observed();
    (context.enter(call), observer.take())
}

/// [`observe`] for a future.
pub async fn aobserve<F: Future>(call: F) -> (F::Output, Option<Report>) {
    let (mut context, observer) = Context::observed();
    let output = context.drive(pin!(call)).await;
    (output, observer.take())
}
