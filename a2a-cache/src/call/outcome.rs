//! What steps 3 and 4 come to, and what a call remembers on its way there.

use std::sync::Arc;
use std::time::Instant;

use super::answer::Answer;
use super::flight::{CallFlight, CallLeader};
use super::not_recorded::NotRecorded;
use super::stream::Joiner;
use crate::memory::Entry;
use crate::policy::MissCause;
use crate::shared::{Budget, Lease};

/// What a miss, or one step of it, comes to. If the call has to run, `R` is what it has for that so far:
/// in the end a [`RunPermit`], and then the run itself.
pub(super) enum Outcome<R> {
    Answer(Answer),
    Run(R),
    /// A place in an identical call's stream, which has its first item.
    Live(Box<dyn Joiner>),
    /// The call would have to wait for another's run, and may not.
    Busy,
    NotRecorded(Box<NotRecorded>),
}

impl<R> Outcome<R> {
    /// What the call has for its run, or else the outcome that ends it.
    pub(super) fn into_run<T>(self) -> Result<R, Outcome<T>> {
        Err(match self {
            Self::Run(run) => return Ok(run),
            Self::Answer(answer) => Outcome::Answer(answer),
            Self::Live(joiner) => Outcome::Live(joiner),
            Self::Busy => Outcome::Busy,
            Self::NotRecorded(failure) => Outcome::NotRecorded(failure),
        })
    }
}

/// What would have answered a call.
pub(super) enum WouldHit {
    Entry(Arc<Entry>),
    Flight(Arc<CallFlight>),
    OtherProcess,
}

/// The right to run the handler. Dropping it lets another call take over, and counts nothing.
pub(super) enum RunPermit {
    /// The call is within a run of the same key.
    Reentered,
    /// The call runs only because this is a dry run.
    WouldHit(WouldHit),
    /// `lease` is first, so that its release is under way before a follower takes over.
    Leading { lease: Option<Lease>, leader: CallLeader, cause: MissCause },
}

impl RunPermit {
    pub(super) fn avoids_a_deadlock(&self) -> bool {
        matches!(self, Self::Leading { cause: MissCause::Reentered, .. })
    }
}

/// How far a call has got. An item of a batch keeps this from one try to the next.
pub(super) struct Attempt {
    /// If not, the call is [`Outcome::Busy`] where it would wait.
    pub waits_if_busy: bool,
    /// Why the call runs alone where it would wait, if it does.
    pub runs_alone: Option<MissCause>,
    /// Why it runs, if it takes over from a run that it waited for.
    pub cause: Option<MissCause>,
    /// The flight that the call was last busy with. Its answer may not be kept anywhere else.
    pub busy_with: Option<Arc<CallFlight>>,
    pub budget: Budget,
    pub since: Instant,
    /// How many flights it has followed to their end.
    pub flights: u32,
    /// How many of those gave no answer, and were not cancelled.
    pub failures: u32,
    /// Whether it took over from a run that is stalled or outdated, and may still hold the lease.
    pub took_over: bool,
}

impl Attempt {
    pub(super) fn never_wait(&mut self, cause: MissCause) {
        self.runs_alone.get_or_insert(cause);
    }
}
