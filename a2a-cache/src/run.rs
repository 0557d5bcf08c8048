//! One run of a handler, and what becomes of its result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::call::Call;
use crate::cause::Cause;
use crate::context::Context;
use crate::entry::{Entry, Life};
use crate::flight::{Landing, Lead};
use crate::key::Refusal;
use crate::shared::Lease;
use crate::shared::record::{self, Unshareable};
use crate::stats::Counter;
use crate::sync::{Boxed, Unpoison};
use crate::value::{Held, Part, Verdict};
use crate::{Report, Ttl, tags};

pub(crate) struct Run {
    /// The context in which the handler's body runs.
    pub body: Context,
    duty: Duty,
}

#[expect(clippy::large_enum_variant, reason = "a run is boxed whole")]
enum Duty {
    /// Nothing is stored. The caller's context hears the report.
    Report(Context, Report),
    Store(Storing),
}

/// What a run learns of its answer only as it goes.
#[derive(Default)]
pub(crate) struct Revision {
    pub ttl: Option<Ttl>,
    pub tags: Vec<String>,
    /// Why there is no answer to store.
    pub refusal: Option<Refusal>,
}

struct Storing {
    call: Call,
    /// Declared before `lead`, so that its release is under way before a waiter takes over.
    lease: Option<Lease>,
    lead: Lead,
    started: Instant,
}

/// What the caller does with the handler's result.
pub(crate) enum End {
    Return,
    /// Drops it, and returns this stale answer.
    Substitute(Arc<Entry>),
    /// Drops it, and returns its copy once that is stored.
    Store(Boxed<Arc<Entry>>),
}

fn count_miss(call: &Call, cause: Cause) {
    call.agent.count(Counter::Misses);
    tracing::debug!(key = ?call.key.name, ?cause, "cache miss");
}

impl Run {
    pub(crate) fn uncached(context: Context) -> Box<Self> {
        Box::new(Self {
            body: context.for_body(None),
            duty: Duty::Report(context, Report::ran(None)),
        })
    }

    /// A run within a run of the same key, which has the last word on the answer.
    pub(crate) fn unstored(call: Call, cause: Cause) -> Box<Self> {
        count_miss(&call, cause);
        let report = Report::ran(Some(call.key.name.clone()));
        Box::new(Self {
            body: call.context.for_body(None),
            duty: Duty::Report(call.context, report),
        })
    }

    pub(crate) fn leading(call: Call, lead: Lead, lease: Option<Lease>, cause: Cause) -> Box<Self> {
        count_miss(&call, cause);
        let body = call.context.for_body(Some(&lead.flight));
        Box::new(Self {
            body,
            duty: Duty::Store(Storing { call, lease, lead, started: Instant::now() }),
        })
    }

    /// Judges the handler's result.
    pub(crate) fn end(self: Box<Self>, part: Part<'_>, wanted: &dyn Fn() -> bool) -> End {
        match self.duty {
            Duty::Report(context, report) => {
                context.report(|| report.clone());
                End::Return
            }
            Duty::Store(storing) => storing.end(part, wanted),
        }
    }
}

impl Call {
    /// Takes on the run's revision. Returns the run's reason for having no answer, if it gave one.
    fn revise(&mut self) -> Option<Refusal> {
        let Revision { ttl, tags, refusal } =
            std::mem::take(&mut *self.revision.take()?.lock().unpoison());
        self.ttl = ttl.map_or(self.ttl, Ttl::duration);
        self.tags.extend(tags);
        refusal
    }
}

impl Storing {
    fn end(mut self, part: Part<'_>, wanted: &dyn Fn() -> bool) -> End {
        let cost = self.started.elapsed();
        self.call.agent.time_run(cost);
        self.call.context.report(|| Report::ran(Some(self.call.key.name.clone())));
        let verdict = if let Some(refusal) = self.call.revise() {
            Verdict::Declined(refusal)
        } else if tags::normalize(&mut self.call.tags) {
            Verdict::of(part, self.call.codec, self.call.core.limits, wanted)
        } else {
            Verdict::Refused(Refusal::Tags)
        };
        let (landing, refusal) = match verdict {
            Verdict::Store(held) => return End::Store(Box::pin(self.store(held, cost))),
            Verdict::Failed => (Landing::Failed, Refusal::IsErr),
            Verdict::Declined(refusal) => (Landing::Unstorable, refusal),
            Verdict::Refused(refusal) => {
                self.call.agent.complain("a result was not cached", &refusal);
                (Landing::Unstorable, refusal)
            }
        };
        let Self { call, lease, lead, .. } = self;
        call.core.departures.gone(&call.key, Cause::NotStorable(refusal));
        let stale = matches!(landing, Landing::Failed)
            .then(|| call.at_hand(&lead.flight, call.policy.stale_if_error))
            .flatten();
        if let Some(lease) = lease {
            lease.fail();
        }
        lead.land(landing);
        stale.map_or(End::Return, |answer| {
            call.agent.count(Counter::Stale);
            End::Substitute(answer.report(&call.context, &call.core.clock))
        })
    }

    async fn store(self, held: Held, cost: Duration) -> Arc<Entry> {
        let Self { call, lease, lead, .. } = self;
        let grace = call.policy.stale_if_error.max(call.policy.stale_while_revalidate);
        let now = call.core.clock.now();
        let life = Life { born: now, arrived: now, cost, ttl: call.ttl, grace };
        let ticket = call.core.tickets.widen(&lead.flight.ticket, &call.tags);
        let entry = Arc::new(Entry::new(held, life, call.agent.clone(), ticket));
        let unshared = match lease {
            Some(lease) => share(&call, &entry, lease).await.err(),
            None if call.core.shared.is_none() => Some(Cause::NotStorable(Refusal::NoRoom)),
            None if call.anonymous => Some(keep_local(&call, Unshareable::Anonymous)),
            None => Some(Cause::BackendDown),
        };
        if let (false, Some(cause)) = (call.core.remember(&entry), unshared) {
            call.core.departures.gone(&call.key, cause);
        }
        lead.land(Landing::Answered(entry.clone()));
        entry
    }
}

fn keep_local(call: &Call, reason: Unshareable) -> Cause {
    call.agent.keep_local(reason);
    Cause::NotShareable(reason)
}

/// An error says why the backend does not have the entry.
async fn share(call: &Call, entry: &Entry, lease: Lease) -> Result<(), Cause> {
    let record = match record::write(entry, call.codec, call.core.limits) {
        Ok(record) => record,
        Err(reason) => {
            lease.fail();
            return Err(keep_local(call, reason));
        }
    };
    let keep = entry.life.ttl.checked_add(entry.life.grace).filter(|keep| *keep != Duration::MAX);
    match lease.store(record, keep.map_or(Ttl::Never, Ttl::After), call.tags.clone()).await {
        Ok(true) => Ok(()),
        // The backend knows of an invalidation before this process hears of it.
        Ok(false) => {
            entry.ticket.revoke();
            Err(Cause::Invalidated)
        }
        Err(error) => {
            call.agent.complain("a result was not shared", &error);
            Err(Cause::BackendDown)
        }
    }
}
