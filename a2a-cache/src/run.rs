//! One run of a handler, and what becomes of its result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::call::Call;
use crate::cause::Cause;
use crate::context::Context;
use crate::entry::{Entry, Life};
use crate::flight::{Landing, Lead};
use crate::inherit::{Inheritance, Inherited};
use crate::key::Refusal;
use crate::shared::record::{self, Unshareable};
use crate::shared::{Lease, Provenance};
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
    pub inherited: Inherited,
}

struct Storing {
    call: Call,
    /// Declared before `lead`, so that its release is under way before a waiter takes over.
    lease: Option<Lease>,
    lead: Lead,
    inheritance: Inheritance,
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
    pub(crate) fn uncached(context: Context, tags: Vec<String>) -> Box<Self> {
        context.run.inherit_tags(tags);
        Box::new(Self {
            body: context.for_body(None),
            duty: Duty::Report(context, Report::ran(None)),
        })
    }

    /// A run within a run of the same key, which has the last word on the answer.
    pub(crate) fn unstored(call: Call, cause: Cause) -> Box<Self> {
        count_miss(&call, cause);
        let report = Report::ran(Some(call.key.name.clone()));
        call.context.run.inherit_tags(call.tags);
        Box::new(Self {
            body: call.context.for_body(None),
            duty: Duty::Report(call.context, report),
        })
    }

    pub(crate) fn leading(call: Call, lead: Lead, lease: Option<Lease>, cause: Cause) -> Box<Self> {
        count_miss(&call, cause);
        let inheritance =
            Inheritance::begin(call.revision.clone(), &lead.flight.ticket, &call.context.run);
        let mut body = call.context.for_body(Some(&lead.flight));
        body.run = inheritance.for_body();
        Box::new(Self {
            body,
            duty: Duty::Store(Storing { call, lease, lead, inheritance, started: Instant::now() }),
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

impl Storing {
    /// Takes on what the run has learned. An error says why it has no answer to store.
    fn revise(&mut self) -> Result<Provenance, Verdict> {
        let revision = self.inheritance.revision().lock().unpoison();
        let call = &mut self.call;
        call.ttl = revision.ttl.map_or(call.ttl, Ttl::duration);
        call.tags.extend_from_slice(&revision.tags);
        if let Some(refusal) = revision.refusal {
            return Err(Verdict::Declined(refusal));
        }
        drop(revision);
        let (used, mut tags) = self.inheritance.collect();
        tags.extend_from_slice(&call.tags);
        if tags::normalize(&mut call.tags) && tags::normalize(&mut tags) {
            Ok(Provenance { declared: std::mem::take(&mut call.tags), tags, used })
        } else {
            Err(Verdict::Refused(Refusal::Tags))
        }
    }

    fn end(mut self, part: Part<'_>, wanted: &dyn Fn() -> bool) -> End {
        let cost = self.started.elapsed();
        self.call.agent.time_run(cost);
        self.call.context.report(|| Report::ran(Some(self.call.key.name.clone())));
        let (verdict, provenance) = match self.revise() {
            Ok(provenance) => {
                (Verdict::of(part, self.call.codec, self.call.core.limits, wanted), provenance)
            }
            Err(verdict) => (verdict, Provenance::default()),
        };
        let (landing, refusal) = match verdict {
            Verdict::Store(held) => {
                return End::Store(Box::pin(self.store(held, cost, provenance)));
            }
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

    async fn store(self, held: Held, cost: Duration, provenance: Provenance) -> Arc<Entry> {
        let Self { call, lease, lead, inheritance, .. } = self;
        let grace = call.policy.stale_if_error.max(call.policy.stale_while_revalidate);
        let now = call.core.clock.now();
        let life = Life { born: now, arrived: now, cost, ttl: call.ttl, grace };
        let Provenance { declared, tags, used } = &provenance;
        let ticket = lead.flight.ticket.with_late_tags(declared).with_inherited_tags(tags, used);
        inheritance.end_with(&ticket, used);
        let entry = Arc::new(Entry::new(held, life, call.agent.clone(), ticket));
        let unshared = match lease {
            Some(lease) => share(&call, &entry, lease, provenance).await.err(),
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
async fn share(
    call: &Call,
    entry: &Entry,
    lease: Lease,
    provenance: Provenance,
) -> Result<(), Cause> {
    let record = match record::write(entry, call.codec, call.core.limits) {
        Ok(record) => record,
        Err(reason) => {
            lease.fail();
            return Err(keep_local(call, reason));
        }
    };
    entry.ticket.note_record(&record);
    let keep = entry.life.ttl.checked_add(entry.life.grace).filter(|keep| *keep != Duration::MAX);
    match lease.store(record, keep.map_or(Ttl::Never, Ttl::After), provenance).await {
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
