//! The flight of a call: one run of a handler, for all the identical calls that overlap.
//!
//! [`single_flight`](crate::util::single_flight) has the states of any flight. This is what a call's
//! followers do in each:
//!
//! | The flight | Its followers |
//! |---|---|
//! | is running | wait, or take a stale answer if `stale_while_revalidate` allows |
//! | is running a stream that they can read live | do the same until its first item, and then read it |
//! | is running, but is [stalled](super::stall) | unlist it and join again, so that one takes over |
//! | has run for `max_wait` | the same |
//! | finished as [`Answered`](FlightOutcome::Answered) | take the answer, or join again if it was invalidated |
//! | was cancelled | join again |
//! | finished without an answer, or panicked | join again the first time, and each run alone the second. After an `Err`, they take a stale answer if `stale_if_error` allows. |

use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use foldhash::HashSet;

use super::StallDetector;
use super::stream::LiveRun;
use super::tally::Tally;
use crate::key::Key;
use crate::memory::{Entry, InvalidationToken, TagMemory};
use crate::util::single_flight::{Ending, Flight, Leader, Work};
use crate::util::sync::{Mutex, Unpoison};

pub(super) type CallFlight = Flight<CallWork>;
pub(super) type CallLeader = Leader<CallWork>;

#[derive(Clone)]
pub(crate) enum FlightOutcome {
    Answered(Arc<Entry>),
    /// The handler returned an `Err`.
    Failed,
    /// The handler returned something else that is not to be shared.
    NotStored,
    /// Two runs in other processes gave nothing to share.
    FailedTwice,
}

pub(super) fn answer_of(ending: &Ending<FlightOutcome>) -> Option<&Entry> {
    let Ending::Finished(FlightOutcome::Answered(entry)) = ending else { return None };
    Some(entry)
}

pub(crate) struct CallWork {
    pub(super) token: Arc<InvalidationToken>,
    /// Its run may add tags at its end.
    _tag_memory: TagMemory,
    pub(super) stall: Arc<StallDetector>,
    /// When its handler began to run. Until then its leader may be waiting for another process.
    pub(super) started: OnceLock<Instant>,
    /// What an agent's run has said so far, for the streams that join it.
    #[cfg(feature = "server")]
    pub(super) draft: OnceLock<Arc<dyn std::any::Any + Send + Sync>>,
    /// The flight whose handler made this call.
    parent: Option<Arc<CallFlight>>,
    /// An expired answer that the leader found in the backend.
    stale_entry: Mutex<Option<Arc<Entry>>>,
    /// The run of a stream, if followers can read it as it goes. Its readers own it.
    live: Mutex<Option<Weak<dyn LiveRun>>>,
    /// The flights that this one's handler, or a call nested in it, is waiting for.
    waits_for: Mutex<Vec<Arc<CallFlight>>>,
    /// In a dry run, the calls that would have joined this one, and have ended before it.
    pub(super) would_join: Mutex<Vec<Tally>>,
    /// For the flight of a whole batch, the keys that its handler computes, from when it runs.
    items: Option<OnceLock<HashSet<Arc<Key>>>>,
}

impl Work for CallWork {
    type Key = Arc<Key>;
    type Outcome = FlightOutcome;

    fn key(&self) -> &Arc<Key> {
        &self.token.key
    }

    fn is_joinable(&self) -> bool {
        !self.token.is_revoked()
    }

    fn ended(&self, ending: &Ending<FlightOutcome>) {
        let would_join = std::mem::take(&mut *self.would_join.lock().unpoison());
        for call in would_join {
            call.count_join(answer_of(ending));
        }
    }
}

impl CallWork {
    pub(super) fn new(
        token: Arc<InvalidationToken>,
        parent: Option<Arc<CallFlight>>,
        stall: Arc<StallDetector>,
    ) -> Self {
        let (stale_entry, live, waits_for, would_join) = Default::default();
        Self {
            _tag_memory: token.remember_tags(),
            token,
            stall,
            started: OnceLock::new(),
            #[cfg(feature = "server")]
            draft: OnceLock::new(),
            parent,
            stale_entry,
            live,
            waits_for,
            would_join,
            items: None,
        }
    }

    pub(super) fn live(&self) -> Option<Weak<dyn LiveRun>> {
        self.live.lock().unpoison().clone()
    }

    /// Stands for a whole batch, and not for its token's key. Nobody follows it.
    pub(super) fn for_batch(self) -> Self {
        Self { items: Some(OnceLock::new()), ..self }
    }

    /// An item of the batch that is its parent, and so waits for all that the batch waits for.
    pub(super) fn for_item(self) -> Self {
        Self { waits_for: Mutex::new(Vec::from_iter(self.parent.clone())), ..self }
    }

    fn computes(&self, key: &Key) -> bool {
        match &self.items {
            Some(items) => items.get().is_some_and(|items| items.contains(key)),
            None => *self.token.key == *key,
        }
    }

    pub(super) fn stale_entry(&self) -> Option<Arc<Entry>> {
        self.stale_entry.lock().unpoison().clone()
    }
}

impl CallFlight {
    /// Lets the followers read a stream as it goes.
    pub(super) fn offer_live(&self, run: &Arc<dyn LiveRun>) {
        *self.work.live.lock().unpoison() = Some(Arc::downgrade(run));
        self.wake_followers();
    }

    pub(super) fn set_items(&self, keys: impl Iterator<Item = Arc<Key>>) {
        if let Some(items) = &self.work.items {
            items.get_or_init(|| keys.collect());
        }
    }

    /// Lets the followers use an expired answer from the backend.
    pub(super) fn offer_stale(&self, entry: Arc<Entry>) {
        let replaced = self.work.stale_entry.lock().unpoison().replace(entry);
        drop(replaced);
        self.wake_followers();
    }
}

/// `innermost` and the flights that it runs within.
fn enclosing(innermost: Option<&Arc<CallFlight>>) -> impl Iterator<Item = &Arc<CallFlight>> {
    std::iter::successors(innermost, |flight| flight.work.parent.as_ref())
}

/// Whether a caller running within `inside` is already computing `key`.
pub(super) fn reenters(inside: Option<&Arc<CallFlight>>, key: &Key) -> bool {
    enclosing(inside).any(|flight| flight.work.computes(key))
}

/// Records, until it is dropped, that the flights around a caller are waiting for another.
pub(super) struct WaitRecord<'a> {
    flight: &'a Arc<CallFlight>,
    inside: Option<&'a Arc<CallFlight>>,
}

impl<'a> WaitRecord<'a> {
    /// `None` if that would be a deadlock, as `flight` is itself waiting for the caller.
    pub(super) fn new(
        flight: &'a Arc<CallFlight>,
        inside: Option<&'a Arc<CallFlight>>,
    ) -> Option<Self> {
        // Recording before looking means that the caller who closes a circle always sees it.
        for waiter in enclosing(inside) {
            waiter.work.waits_for.lock().unpoison().push(flight.clone());
        }
        let record = Self { flight, inside };
        (inside.is_none() || !record.closes_a_circle()).then_some(record)
    }

    fn closes_a_circle(&self) -> bool {
        // A batch gives flights up and then waits, so a way through one that has ended since is no circle.
        std::iter::from_fn(|| self.search())
            .any(|passed| passed.iter().all(|flight| flight.ending().is_none()))
    }

    /// The flights that were passed in finding that `flight` waits for the caller, if it does.
    fn search(&self) -> Option<Vec<Arc<CallFlight>>> {
        let (mut pending, mut seen) = (vec![self.flight.clone()], HashSet::default());
        let mut passed = Vec::new();
        while let Some(flight) = pending.pop() {
            if enclosing(self.inside).any(|waiter| Arc::ptr_eq(waiter, &flight)) {
                return Some(passed);
            }
            if flight.ending().is_none() && seen.insert(Arc::as_ptr(&flight)) {
                pending.extend(flight.work.waits_for.lock().unpoison().iter().cloned());
                passed.push(flight);
            }
        }
        None
    }
}

impl Drop for WaitRecord<'_> {
    fn drop(&mut self) {
        for waiter in enclosing(self.inside) {
            let waits_for = &mut waiter.work.waits_for.lock().unpoison();
            if let Some(at) = waits_for.iter().position(|other| Arc::ptr_eq(other, self.flight)) {
                waits_for.swap_remove(at);
            }
        }
    }
}
