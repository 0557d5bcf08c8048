//! Step 5: the right to run the handler, and what becomes of its result.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Instant;

use super::abandoned::AbandonWatch;
use super::active_run::{ActiveRun, Findings};
use super::answer::Answer;
use super::dry_run::WouldHitRun;
use super::flight::{CallFlight, CallLeader, FlightOutcome};
use super::not_recorded::NotRecorded;
use super::outcome::WouldHit;
use super::record::RecordWatch;
use super::{CachedRun, Call, Context, Hit, RunOwner, StallDetector};
use crate::memory::Entry;
use crate::policy::{MissCause, NotStorable};
use crate::shared::Lease;
use crate::stats::{Counter, Report};
use crate::util::sync::Boxed;
use crate::value::{ErasedValue, ResultPart, Shape, Verdict};

/// A miss that its holder is to answer. [Finishing](Self::finish) it stores the result, and dropping
/// it lets a waiting call take over.
pub(crate) struct RunGuard<R> {
    pub(super) run: Box<Run>,
    pub(super) shape: Shape<R>,
    pub(super) wanted: fn(&R) -> bool,
}

pub(crate) enum Finished<R> {
    /// The result was not stored. This is it, or a stale answer in place of an error.
    Return(R),
    Storing(Storing<R>),
}

/// A result on its way into the cache. It holds no `R`, whose error type may not be `Send`.
pub(crate) struct Storing<R> {
    entry: Boxed<Arc<Entry>>,
    rebuild: fn(&dyn ErasedValue) -> R,
}

impl<R> Storing<R> {
    pub(super) async fn stored(self) -> Hit<R> {
        Hit { entry: self.entry.await, rebuild: self.rebuild }
    }
}

impl<R> RunGuard<R> {
    /// Runs the handler, so that the calls that it makes belong to this run.
    pub(crate) fn enter<T>(&self, handler: impl FnOnce() -> T) -> T {
        self.run.body.clone().enter(handler)
    }

    /// [`enter`](Self::enter) for a future. If its caller stops polling it, a waiting call takes over.
    pub(crate) async fn drive<F: Future>(&self, handler: F) -> F::Output {
        let (mut body, handler) = (self.run.body.clone(), pin!(handler));
        self.run.stall().watch(pin!(body.drive(handler))).await
    }

    /// Drives the handler to its end, and stores its result.
    pub(super) async fn run(self, mut handler: Pin<Box<impl Future<Output = R>>>) -> R {
        let result = self.drive(handler.as_mut()).await;
        let storing = match self.finish(result) {
            Finished::Return(result) => return result,
            Finished::Storing(storing) => storing,
        };
        storing.stored().await.value()
    }

    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) fn control(&self) -> &CachedRun {
        &self.run.body.run
    }

    /// A test of whether the run has been invalidated, if it also has the given late tags.
    #[cfg(feature = "__command")]
    pub(crate) fn invalidation_check(&self) -> impl Fn(&[String]) -> bool + use<R> {
        let token = self.flight().map(|flight| flight.work.token.clone());
        move |tags| token.as_ref().is_some_and(|token| token.with_late_tags(tags).is_revoked())
    }

    pub(crate) fn finish(self, result: R) -> Finished<R> {
        let Self { run, shape: Shape { split, rebuild, .. }, wanted } = self;
        run.body.run.end_write();
        match run.end(Ok((split(&result), &|| wanted(&result)))) {
            End::Return => Finished::Return(result),
            End::Substitute(stale) => Finished::Return(rebuild(&*stale.value)),
            End::Store(entry) => Finished::Storing(Storing { entry, rebuild }),
        }
    }

    /// Finishes with an error. Returns the stale answer that may stand in for it.
    pub(super) fn fail(self) -> Option<Hit<R>> {
        match self.run.end(Ok((ResultPart::Err, &|| false))) {
            End::Substitute(entry) => Some(Hit { entry, rebuild: self.shape.rebuild }),
            End::Return | End::Store(_) => None,
        }
    }

    /// Sends the waiting calls on their way, while the run goes on. It is too late for a stale answer.
    pub(super) fn give_up(self, reason: NotStorable) -> Option<ActiveRun> {
        let RunKind::Leading(mut run) = self.run.kind else { return None };
        run.abandon_watch.end();
        if run.would_hit.take().is_some() {
            return Some(run.active);
        }
        run.may_substitute = false;
        run.call.agent.time_run(run.started.elapsed());
        let outcome = if reason == NotStorable::IsErr {
            FlightOutcome::Failed
        } else {
            FlightOutcome::NotStored
        };
        Some(run.end_unstored(outcome, reason).1)
    }

    /// Lets a waiting call take over, and goes on as a run that is not cached.
    pub(super) fn without_storing(mut self) -> Self {
        if let Some(run) = self.run.as_leading() {
            run.abandon_watch.end();
        }
        let Some(LeadingRun { call, cause, .. }) = self.leading() else { return self };
        let report = call.report_of_run(*cause);
        Self {
            run: Run::without_storing(call.context.clone(), Some(call.owner()), report, &call.tags),
            ..self
        }
    }

    /// Tells the call's observers of the run now, for a caller that returns before the run ends.
    pub(crate) fn report(&self) {
        self.run.report();
    }

    /// The context in which the handler runs.
    pub(super) fn body(&self) -> Context {
        self.run.body.clone()
    }

    /// `None`, as for the next two, if the run is not cached.
    pub(super) fn call(&self) -> Option<&Call> {
        self.leading().map(|run| &run.call)
    }

    pub(super) fn flight(&self) -> Option<&Arc<CallFlight>> {
        self.leading().map(|run| &run.leader.flight)
    }

    #[cfg(feature = "tokio")]
    pub(super) fn context_mut(&mut self) -> Option<&mut Context> {
        self.run.as_leading().map(|run| &mut run.call.context)
    }

    pub(super) fn started(&self) -> Option<Instant> {
        self.leading().map(|run| run.started)
    }

    fn leading(&self) -> Option<&LeadingRun> {
        let RunKind::Leading(run) = &self.run.kind else { return None };
        Some(run)
    }

    /// Finishes with a copy of what the caller was given, or with the reason why there is none.
    /// Returns the answer that it has become.
    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) async fn store(self, copy: Result<R, NotStorable>) -> Option<Hit<R>> {
        let end = match &copy {
            Ok(copy) => self.run.end(Ok(((self.shape.split)(copy), &|| (self.wanted)(copy)))),
            Err(reason) => self.run.end(Err(*reason)),
        };
        let End::Store(storing) = end else { return None };
        Some(Hit { entry: storing.await, rebuild: self.shape.rebuild })
    }
}

/// A call that runs its handler, and stores nothing.
pub(crate) struct UncachedCall {
    pub(super) context: Context,
    /// `None` on a disabled cache, which counts nothing.
    pub(super) owner: Option<RunOwner>,
    pub(super) cause: MissCause,
    /// The enclosing run inherits them.
    pub(super) tags: Vec<String>,
    /// Set if the handler may not run.
    pub(super) refusal: Option<Box<NotRecorded>>,
}

/// A [`RunGuard`] without its type, so that this is compiled once.
pub(super) struct Run {
    body: Context,
    kind: RunKind,
}

#[expect(clippy::large_enum_variant, reason = "a run is boxed whole")]
enum RunKind {
    /// Nothing is stored. The caller's observers get the report when the run ends.
    Uncached(Context, Report),
    Leading(LeadingRun),
}

/// A run whose result others are waiting for.
pub(super) struct LeadingRun {
    pub call: Call,
    /// Declared before `leader`, so that a follower who takes over finds the cause.
    pub abandon_watch: AbandonWatch,
    /// Declared before `leader`, so that its release is under way before a follower takes over.
    pub lease: Option<Lease>,
    pub leader: CallLeader,
    /// Declared before `active`, whose cost it reads when it is dropped.
    pub would_hit: Option<WouldHitRun>,
    pub active: ActiveRun,
    /// How many items the handler runs for at once. Each has an equal part of its cost.
    pub items: u32,
    /// Whether a stale answer may stand in for an error.
    pub may_substitute: bool,
    pub record_watch: RecordWatch,
    cause: MissCause,
    pub started: Instant,
}

/// What the caller does with the handler's result.
pub(super) enum End {
    Return,
    /// Drops it, and returns this stale answer.
    Substitute(Arc<Entry>),
    /// Drops it, and returns its copy once that is stored.
    Store(Boxed<Arc<Entry>>),
}

/// The handler's result and its `cache_if`, or why the run has no result to store.
type RunResult<'a> = Result<(ResultPart<'a>, &'a dyn Fn() -> bool), NotStorable>;

impl Call {
    fn report_of_run(&self, cause: MissCause) -> Report {
        let differs_in = self.differs_in.filter(|_| cause == MissCause::NewKey);
        Report { differs_in, ..Report::ran(Some(self.reported_key()), cause) }
    }
}

fn count_miss(call: &Call, cause: MissCause) {
    call.agent.count(Counter::Misses);
    tracing::debug!(key = ?call.key.name, ?cause, differs_in = call.report_of_run(cause).differs_in, "cache miss");
}

impl Run {
    pub(super) fn uncached(call: UncachedCall) -> Box<Self> {
        let UncachedCall { context, owner, cause, tags, .. } = call;
        Self::without_storing(context, owner, Report::ran(None, cause), &tags)
    }

    /// A run within a run of the same key. Only the outer one's result is stored.
    pub(super) fn reentered(call: Call) -> Box<Self> {
        count_miss(&call, MissCause::Reentered);
        let report = call.report_of_run(MissCause::Reentered);
        let owner = call.owner();
        Self::without_storing(call.context, Some(owner), report, &call.tags)
    }

    fn without_storing(
        context: Context,
        owner: Option<RunOwner>,
        report: Report,
        tags: &[String],
    ) -> Box<Self> {
        let run = CachedRun::uncached_within(&context.run, owner);
        run.tags(tags);
        Box::new(Self {
            body: context.for_body(None, run),
            kind: RunKind::Uncached(context, report),
        })
    }

    pub(super) fn leading(
        call: Call,
        leader: CallLeader,
        lease: Option<Lease>,
        cause: MissCause,
    ) -> Box<Self> {
        if cause != MissCause::WouldHit {
            count_miss(&call, cause);
        }
        let active = ActiveRun::begin(&leader.flight.work.token, &call, &call.context.run);
        leader.flight.work.started.get_or_init(Instant::now);
        let body = call.context.for_body(Some(&leader.flight), active.handle());
        let run = LeadingRun {
            abandon_watch: AbandonWatch::new(&call),
            record_watch: RecordWatch::new(&call),
            may_substitute: !call.is_dry_run(),
            would_hit: None,
            call,
            lease,
            leader,
            active,
            items: 1,
            cause,
            started: Instant::now(),
        };
        Box::new(Self { body, kind: RunKind::Leading(run) })
    }

    /// A dry run's call that would have hit. Nobody can join it, and its result is not stored.
    pub(super) fn would_hit(call: Call, found: WouldHit) -> Box<Self> {
        let leader = call.cache.flights.lead_alone(call.work());
        let mut this = Self::leading(call, leader, None, MissCause::WouldHit);
        if let Some(run) = this.as_leading() {
            run.abandon_watch.end();
            run.would_hit = Some(WouldHitRun::begin(found, &run.call, run.active.handle()));
        }
        this
    }

    fn stall(&self) -> Arc<StallDetector> {
        match &self.kind {
            RunKind::Leading(run) => run.call.polling.stall.clone(),
            RunKind::Uncached(..) => Arc::default(),
        }
    }

    fn report(&self) {
        match &self.kind {
            RunKind::Uncached(context, report) => context.report(|| report.clone()),
            RunKind::Leading(LeadingRun { call, cause, .. }) => {
                call.context.report(|| call.report_of_run(*cause));
            }
        }
    }

    /// Whose run it is, unless the cache is disabled.
    pub(super) fn owner(&self) -> Option<RunOwner> {
        self.body.run.owner()
    }

    pub(super) fn as_leading(&mut self) -> Option<&mut LeadingRun> {
        match &mut self.kind {
            RunKind::Leading(run) => Some(run),
            RunKind::Uncached(..) => None,
        }
    }

    pub(super) fn end(self: Box<Self>, result: RunResult<'_>) -> End {
        self.report();
        match self.kind {
            RunKind::Uncached(..) => End::Return,
            RunKind::Leading(run) => run.end(result),
        }
    }
}

impl LeadingRun {
    fn end(mut self, result: RunResult<'_>) -> End {
        self.abandon_watch.end();
        let (call, cost) = (&self.call, self.started.elapsed() / self.items);
        call.agent.time_run(cost);
        let verdict = result.map_or_else(Verdict::Declined, |(part, wanted)| {
            Verdict::of(part, call.handler.codec, call.cache.settings.limits, wanted)
        });
        if let Some(would_hit) = self.would_hit.take() {
            let value = if let Verdict::Store(copy) = &verdict { Some(&*copy.value) } else { None };
            would_hit.end(value, cost);
            return End::Return;
        }
        let (outcome, reason) = match verdict {
            Verdict::Store(value) => match self.findings() {
                Ok(findings) => {
                    let stall = call.polling.stall.clone();
                    return End::Store(Box::pin(
                        stall.watch(Box::pin(self.store(value, cost, findings))),
                    ));
                }
                Err(reason) => (FlightOutcome::NotStored, reason),
            },
            Verdict::Failed => (FlightOutcome::Failed, NotStorable::IsErr),
            Verdict::Declined(reason) => (FlightOutcome::NotStored, reason),
        };
        self.end_unstored(outcome, reason).0
    }

    /// A run with no TTL of its own may not outlive the answers that it used.
    fn findings(&self) -> Result<Findings, NotStorable> {
        let (Call { cache, times, .. }, mut findings) = (&self.call, self.active.findings()?);
        if findings.ttl.or(times.policy.ttl).is_some() {
            findings.used_expire = None;
        }
        let has_expired = findings.used_expire.is_some_and(|time| time <= cache.local.clock.now());
        if has_expired { Err(NotStorable::Stale) } else { Ok(findings) }
    }

    /// The answer that would stand in for an error.
    pub(super) fn stale_answer(&self) -> Option<Answer> {
        let grace = self.may_substitute.then_some(self.call.times.policy.stale_if_error)?;
        self.call.local_answer(&self.leader.flight, grace)
    }

    fn end_unstored(self, outcome: FlightOutcome, reason: NotStorable) -> (End, ActiveRun) {
        let stale = matches!(outcome, FlightOutcome::Failed).then(|| self.stale_answer()).flatten();
        let Self { call, lease, leader, active, record_watch, .. } = self;
        active.note_unstored(reason);
        record_watch.end(Some(MissCause::NotStorable(reason)));
        if reason.is_a_fault() {
            call.agent.record_error("a result was not cached", &reason);
        } else if reason.is_a_precaution() {
            call.agent.record_precaution(reason);
        }
        call.cache.local.history.record(&call.key, MissCause::NotStorable(reason));
        if let Some(lease) = lease {
            lease.fail();
        }
        leader.finish(outcome);
        let end = stale.map_or(End::Return, |answer| {
            call.agent.count(Counter::Stale);
            answer.report(&call.context, &call.cache);
            End::Substitute(answer.entry)
        });
        (end, active)
    }
}
