//! Step 2: a call that memory could not answer, with the type of its result.
//!
//! This and `guard` are the only code past the lookup that is compiled for each handler. Sync and
//! async callers run the same futures, and a sync caller blocks on them.

use std::any::TypeId;
use std::sync::Arc;

use super::guard::{Finished, Run, RunGuard, UncachedCall};
use super::not_recorded::NotRecorded;
use super::outcome::Outcome;
use super::record::warn_not_recorded;
use super::stream::LiveRun;
use super::{CachedRun, Call, Components, Context, Hit};
use crate::backend::Caller;
use crate::policy::{MissCause, NoKey, Tags, tags};
use crate::util::sync::{Boxed, block_on};
use crate::value::Shape;

/// What is left to do for a call that memory could not answer.
#[expect(clippy::large_enum_variant, reason = "it is boxed whole")]
pub(crate) enum PendingCall {
    Cached(Call),
    Uncached(UncachedCall),
}

impl PendingCall {
    #[cold]
    pub(super) fn uncached(
        cache: &Components,
        handler: &str,
        agent: &str,
        context: &Context,
        cause: MissCause,
    ) -> Box<Self> {
        tracing::debug!(agent, ?cause, "cache miss");
        let mode = cache.settings.mode;
        if mode.must_store() {
            warn_not_recorded(handler, agent, cause);
        }
        let refusal = (mode.only_reads()).then(|| NotRecorded::new(handler, agent, cause).into());
        Box::new(Self::Uncached(UncachedCall {
            context: context.clone(),
            owner: cache.owner(agent),
            cause,
            tags: Vec::new(),
            refusal,
        }))
    }

    /// A call whose tags are past the limits is not cached.
    pub(super) fn with_checked_tags(mut self: Box<Self>) -> Box<Self> {
        if let Self::Cached(call) = &mut *self
            && !tags::normalize(&mut call.tags)
        {
            call.agent.record_error("a call has no key", &NoKey::Tags);
            let tags = std::mem::take(&mut call.tags);
            self = Self::uncached(
                &call.cache,
                &call.handler.name,
                call.key.name.agent(),
                &call.context,
                MissCause::NoKey(NoKey::Tags),
            );
            *self.tags() = tags;
        }
        self
    }

    /// Gives itself back if it may not wait for another's run, and would have to.
    async fn try_resolve(
        self: Box<Self>,
        caller: Caller,
        may_wait: bool,
    ) -> Result<Outcome<Box<Run>>, Box<Self>> {
        match *self.with_checked_tags() {
            Self::Cached(mut call) => {
                call.polling.caller = caller;
                let joined = call.join(may_wait).await;
                joined.map_err(|call| Box::new(Self::Cached(call)))
            }
            Self::Uncached(UncachedCall { refusal: Some(failure), .. }) => {
                Ok(Outcome::NotRecorded(failure))
            }
            Self::Uncached(call) => Ok(Outcome::Run(Run::uncached(call))),
        }
    }

    /// Boxed, so that neither a handler's future nor its stack frame holds the cache's state.
    fn resolve(self: Box<Self>, caller: Caller) -> Boxed<Outcome<Box<Run>>> {
        Box::pin(async move {
            let resolved = self.try_resolve(caller, true).await;
            resolved.unwrap_or_else(|_| unreachable!("a call that may wait is never busy"))
        })
    }

    fn tags(&mut self) -> &mut Vec<String> {
        let (Self::Cached(Call { tags, .. }) | Self::Uncached(UncachedCall { tags, .. })) = self;
        tags
    }
}

/// A call that memory could not answer.
pub struct Miss<R> {
    pub(super) pending: Box<PendingCall>,
    shape: Shape<R>,
    pub(super) wanted: fn(&R) -> bool,
}

/// What a [`Miss`] comes to.
pub(crate) enum Resolved<R> {
    /// Another call's run, or the backend, had the answer.
    Hit(Hit<R>),
    /// The caller is to run the handler.
    Run(RunGuard<R>),
}

impl<R> Resolved<R> {
    fn new(
        step: Outcome<Box<Run>>,
        shape: Shape<R>,
        wanted: fn(&R) -> bool,
    ) -> Result<Self, Box<NotRecorded>> {
        Ok(match step {
            Outcome::NotRecorded(failure) => return Err(failure),
            Outcome::Answer(answer) => {
                Self::Hit(Hit { entry: answer.entry, rebuild: shape.rebuild })
            }
            Outcome::Run(run) => Self::Run(RunGuard { run, shape, wanted }),
            Outcome::Live(_) | Outcome::Busy => unreachable!("it waits, and reads no stream"),
        })
    }
}

impl<R> Miss<R> {
    pub(crate) fn new(pending: Box<PendingCall>, shape: Shape<R>) -> Self {
        Self { pending, shape, wanted: |_| true }
    }

    /// Adds to the answer's tags.
    pub fn tag<T: Tags + ?Sized>(&mut self, tags: &T) {
        tags.append_to(self.pending.tags());
    }

    /// Stores the result only if `wanted` accepts it.
    pub fn cache_if(&mut self, wanted: fn(&R) -> bool) {
        self.wanted = wanted;
    }

    /// Waits no longer than this for an identical call's run.
    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) fn wait_at_most(&mut self, limit: std::time::Duration) {
        if let PendingCall::Cached(call) = &mut *self.pending {
            call.times.max_wait = call.times.max_wait.min(limit);
        }
    }

    /// Spends a request to the backend so that tags which the run adds are checked exactly.
    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) fn expect_late_tags(&mut self) {
        if let PendingCall::Cached(call) = &mut *self.pending {
            call.handler.expects_late_tags = true;
        }
    }

    /// Counts the call, and later hits on its answer, in `counters` and not in its agent's.
    #[cfg(feature = "__command")]
    pub(crate) fn count_in(&mut self, counters: &Arc<crate::stats::AgentCounters>) {
        if let PendingCall::Cached(call) = &mut *self.pending {
            call.agent = counters.clone();
        }
    }

    /// Has a dry run compare only a part of two results.
    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) fn compare_only(&mut self, compared: super::tally::Compared) {
        if let PendingCall::Cached(call) = &mut *self.pending {
            call.handler.compared = Some(compared);
        }
    }

    /// Lets the call read a live run of this type.
    pub(super) fn read_live(&mut self, run_type: TypeId) {
        if let PendingCall::Cached(call) = &mut *self.pending
            && !call.is_dry_run()
        {
            call.handler.live_type = Some(run_type);
        }
    }

    /// The live run that the call would join now.
    pub(super) fn live_run(&self) -> Option<Arc<dyn LiveRun>> {
        let PendingCall::Cached(call) = &*self.pending else { return None };
        call.live_run(&*call.cache.flights.listed(&call.key)?).filter(|_| !call.context.refresh)
    }

    pub(super) fn is_observed(&self) -> bool {
        self.context().is_observed()
    }

    /// Runs the handler as for a call that is not cached.
    pub(super) fn outside_a_run<T>(&self, handler: impl FnOnce() -> T) -> T {
        let context = self.context();
        let owner = match &*self.pending {
            PendingCall::Cached(call) => Some(call.owner()),
            PendingCall::Uncached(call) => call.owner.clone(),
        };
        context.for_body(None, CachedRun::uncached_within(&context.run, owner)).enter(handler)
    }

    fn context(&self) -> &Context {
        let (PendingCall::Cached(Call { context, .. })
        | PendingCall::Uncached(UncachedCall { context, .. })) = &*self.pending;
        context
    }

    /// Waits for an identical call's answer, or for the right to run the handler.
    pub(crate) async fn resolve(self) -> Result<Resolved<R>, Box<NotRecorded>> {
        let (shape, wanted) = (self.shape, self.wanted);
        Resolved::new(self.step().await, shape, wanted)
    }

    /// [`resolve`](Self::resolve) without the result's type.
    pub(super) fn step(self) -> Boxed<Outcome<Box<Run>>> {
        let stall = if let PendingCall::Cached(call) = &*self.pending {
            call.polling.stall.clone()
        } else {
            Arc::default()
        };
        Box::pin(stall.watch(self.pending.resolve(Caller::Task)))
    }

    /// Blocks for the backend, but gives the miss back if it would have to wait for another's run.
    pub(super) fn step_without_waiting(self) -> Result<Outcome<Box<Run>>, Self> {
        let resolved = block_on(Box::pin(self.pending.try_resolve(Caller::Thread, false)));
        resolved.map_err(|pending| Self { pending, ..self })
    }

    /// Gets the answer, from `body` if need be.
    pub fn run(self, body: impl FnOnce() -> R) -> R {
        let step = block_on(self.pending.resolve(Caller::Thread));
        let guard = match Resolved::new(step, self.shape, self.wanted)
            .unwrap_or_else(|failure| failure.panic())
        {
            Resolved::Hit(hit) => return hit.value(),
            Resolved::Run(guard) => guard,
        };
        let result = guard.enter(body);
        match guard.finish(result) {
            Finished::Return(result) => result,
            Finished::Storing(storing) => block_on(storing.stored()).value(),
        }
    }

    /// [`run`](Self::run) for a future.
    pub fn arun(self, body: impl Future<Output = R>) -> impl Future<Output = R> {
        let body = Box::pin(body);
        Box::pin(async move {
            let guard = match self.resolve().await.unwrap_or_else(|failure| failure.panic()) {
                Resolved::Hit(hit) => return hit.value(),
                Resolved::Run(guard) => guard,
            };
            guard.run(body).await
        })
    }
}
