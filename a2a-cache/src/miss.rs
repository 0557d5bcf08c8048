//! The typed end of a miss: the only code past the lookup that is compiled for each handler.
//!
//! Sync and async callers run the same futures. A sync caller blocks on them.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::Caller;
use crate::call::{Call, Step};
use crate::cause::Cause;
use crate::context::Context;
use crate::entry::Entry;
use crate::key::Refusal;
use crate::run::{End, Run};
use crate::sync::{Boxed, block_on};
use crate::value::Shape;
use crate::{Tags, tags};

/// What is left to do for a call that memory could not answer.
pub(crate) enum Plan {
    /// With the call's tags, which the enclosing run inherits.
    Uncached(Context, Vec<String>),
    Cached(Call),
}

impl Plan {
    #[cold]
    pub(crate) fn uncached(agent: &str, context: &Context, cause: Cause) -> Box<Self> {
        cause.log(agent);
        Box::new(Self::Uncached(context.clone(), Vec::new()))
    }

    /// Boxed, so that neither a handler's future nor its stack frame holds the cache's state.
    fn begin(self: Box<Self>, caller: Caller) -> Boxed<Step> {
        Box::pin(async move {
            match *self {
                Self::Uncached(context, tags) => Step::Run(Run::uncached(context, tags)),
                Self::Cached(mut call) => {
                    call.caller = caller;
                    if tags::normalize(&mut call.tags) {
                        return call.begin().await;
                    }
                    call.agent.complain("a call has no key", &Refusal::Tags);
                    Cause::NoKey(Refusal::Tags).log(call.key.name.agent());
                    Step::Run(Run::uncached(call.context, call.tags))
                }
            }
        })
    }

    fn begin_blocking(self: Box<Self>) -> Step {
        block_on(self.begin(Caller::Thread))
    }
}

/// A call that memory could not answer.
pub struct Miss<R> {
    plan: Box<Plan>,
    ending: Ending<R>,
}

/// What becomes of the handler's result.
struct Ending<R> {
    shape: Shape<R>,
    wanted: fn(&R) -> bool,
}

impl<R> Ending<R> {
    fn rebuild(&self, entry: &Entry) -> R {
        (self.shape.rebuild)(&*entry.value)
    }

    /// Settles a result that won't be stored, or else starts to store it. The result is not kept
    /// for that, since an error type that is not `Send` must not be held across an `await`.
    fn settle(&self, run: Box<Run>, result: R) -> Result<R, Boxed<Arc<Entry>>> {
        match run.end((self.shape.split)(&result), &|| (self.wanted)(&result)) {
            End::Return => Ok(result),
            End::Substitute(stale) => Ok(self.rebuild(&stale)),
            End::Store(storing) => Err(storing),
        }
    }
}

impl<R> Miss<R> {
    pub(crate) fn new(plan: Box<Plan>, shape: Shape<R>) -> Self {
        Self { plan, ending: Ending { shape, wanted: |_| true } }
    }

    /// Adds to the answer's tags.
    pub fn tag<T: Tags + ?Sized>(&mut self, tags: &T) {
        match &mut *self.plan {
            Plan::Cached(Call { tags: known, .. }) | Plan::Uncached(_, known) => {
                tags.append_to(known);
            }
        }
    }

    /// Waits no longer than this for an identical call's run.
    pub(crate) fn wait_at_most(&mut self, limit: Duration) {
        if let Plan::Cached(call) = &mut *self.plan {
            call.max_wait = call.max_wait.min(limit);
        }
    }

    /// Lets the run change its TTL and add tags.
    #[cfg(feature = "server")]
    pub(crate) fn revised_by(&mut self, revision: Arc<std::sync::Mutex<crate::run::Revision>>) {
        if let Plan::Cached(call) = &mut *self.plan {
            call.revision = Some(revision);
        }
    }

    /// Stores the result only if `wanted` accepts it.
    pub fn cache_if(&mut self, wanted: fn(&R) -> bool) {
        self.ending.wanted = wanted;
    }

    /// Gets the answer, from `body` if need be.
    pub fn run(self, body: impl FnOnce() -> R) -> R {
        let Self { plan, ending } = self;
        let mut run = match plan.begin_blocking() {
            Step::Answer(entry) => return ending.rebuild(&entry),
            Step::Run(run) => run,
        };
        let result = run.body.enter(body);
        ending.settle(run, result).unwrap_or_else(|storing| ending.rebuild(&block_on(storing)))
    }

    /// [`run`](Self::run) for a future.
    pub fn arun(self, body: impl Future<Output = R>) -> impl Future<Output = R> {
        let (Self { plan, ending }, mut body) = (self, Box::pin(body));
        let pulse =
            if let Plan::Cached(call) = &*plan { call.pulse.clone() } else { Arc::default() };
        pulse.watch(Box::pin(async move {
            let mut run = match plan.begin(Caller::Task).await {
                Step::Answer(entry) => return ending.rebuild(&entry),
                Step::Run(run) => run,
            };
            let result = run.body.drive(body.as_mut()).await;
            let storing = match ending.settle(run, result) {
                Ok(result) => return result,
                Err(storing) => storing,
            };
            let entry = storing.await;
            ending.rebuild(&entry)
        }))
    }
}
