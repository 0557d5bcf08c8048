//! One run of a handler, and what becomes of its result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Report;
use crate::call::{Call, Cause};
use crate::context::Context;
use crate::entry::{Entry, Life};
use crate::flight::{Landing, Lead};
use crate::stats::{Counter, Subject};
use crate::sync::Boxed;
use crate::value::{Held, Part, Verdict};

pub(crate) struct Run {
    /// The context in which the handler's body runs.
    pub body: Context,
    duty: Duty,
}

enum Duty {
    /// Nothing is stored. The caller's context hears the report.
    Report(Context, Report),
    Store(Storing),
}

struct Storing {
    call: Call,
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

    pub(crate) fn leading(call: Call, lead: Lead, cause: Cause) -> Box<Self> {
        count_miss(&call, cause);
        let body = call.context.for_body(Some(&lead.flight));
        Box::new(Self { body, duty: Duty::Store(Storing { call, lead, started: Instant::now() }) })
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
    fn end(self, part: Part<'_>, wanted: &dyn Fn() -> bool) -> End {
        let Self { call, lead, started } = self;
        let cost = started.elapsed();
        call.context.report(|| Report::ran(Some(call.key.name.clone())));
        match Verdict::of(part, call.core.limits, wanted) {
            Verdict::Store(held) => {
                return End::Store(Box::pin(async move { store(&call, lead, held, cost) }));
            }
            Verdict::Failed => {
                lead.land(Landing::Failed);
                let Some(answer) = call.remembered(call.policy.stale_if_error) else {
                    return End::Return;
                };
                call.agent.count(Counter::Stale);
                return End::Substitute(answer.report(&call.context));
            }
            Verdict::Declined => {}
            Verdict::Refused(refusal) => call.agent.refuse(Subject::Result, refusal),
        }
        lead.land(Landing::Unstorable);
        End::Return
    }
}

fn store(call: &Call, lead: Lead, held: Held, cost: Duration) -> Arc<Entry> {
    let grace = call.policy.stale_if_error.max(call.policy.stale_while_revalidate);
    let life = Life { born: call.core.clock.now(), cost, ttl: call.ttl, grace };
    let entry = Arc::new(Entry::new(held, life, call.agent.clone(), lead.flight.ticket.clone()));
    if let Err(refusal) = call.core.memory.insert(&entry, life.born) {
        call.agent.refuse(Subject::Result, refusal);
    }
    lead.land(Landing::Answered(entry.clone()));
    entry
}
