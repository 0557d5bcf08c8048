//! Work that is done once for all who ask for it at the same time.
//!
//! The first to ask for a key *leads* a flight and does the work. The others *follow* it, and wait.
//!
//! | A flight is | From when | A new caller | Its followers |
//! |---|---|---|---|
//! | listed | its leader joins first | follows it | wait |
//! | unlisted | it is [unlisted](Flights::unlist), is no longer [joinable](Work::is_joinable), or began [alone](Flights::lead_alone) | leads a new one | wait |
//! | finished | its leader [finishes](Leader::finish) | leads a new one | get the outcome |
//! | cancelled, or panicked | its leader is dropped unfinished | leads a new one | learn which, and may join again |
//!
//! Threads and tasks wait on the same list of wakers. No two locks here are ever held together.

use std::future::poll_fn;
use std::hash::Hash;
use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;

use super::sync::{Mutex, Unpoison};

/// With this many flights listed, further ones are not, and so can't be joined.
const MAX_FLIGHTS: usize = 1 << 16;

/// What a flight is about.
pub(crate) trait Work {
    type Key: Clone + Eq + Hash;
    type Outcome: Clone;

    fn key(&self) -> &Self::Key;

    fn is_joinable(&self) -> bool {
        true
    }

    /// Called once the flight's ending can be seen.
    fn ended(&self, _ending: &Ending<Self::Outcome>) {}
}

/// How a flight ended.
#[derive(Clone)]
pub(crate) enum Ending<T> {
    Finished(T),
    Cancelled,
    Panicked,
}

pub(crate) struct Flight<W: Work> {
    pub work: W,
    state: Mutex<State<W::Outcome>>,
}

struct State<T> {
    ending: Option<Ending<T>>,
    /// By the number of the wait.
    wakers: HashMap<u64, Waker>,
    waits_so_far: u64,
}

/// Takes a wait's waker off the list when the wait is dropped.
struct Wait<'a, W: Work>(&'a Flight<W>, u64);

impl<W: Work> Drop for Wait<'_, W> {
    fn drop(&mut self) {
        let waker = self.0.state.lock().unpoison().wakers.remove(&self.1);
        drop(waker);
    }
}

impl<W: Work> Flight<W> {
    pub(crate) fn new(work: W) -> Arc<Self> {
        let state = Mutex::new(State { ending: None, wakers: HashMap::default(), waits_so_far: 0 });
        Arc::new(Self { work, state })
    }

    /// `None` while it is under way.
    pub(crate) fn ending(&self) -> Option<Ending<W::Outcome>> {
        self.state.lock().unpoison().ending.clone()
    }

    /// Waits for the flight's end, or returns `None` as soon as `has_news`. Whoever makes that true
    /// must then call [`wake_followers`](Self::wake_followers).
    pub(crate) async fn wait(
        &self,
        mut has_news: impl FnMut() -> bool,
    ) -> Option<Ending<W::Outcome>> {
        let wait = {
            let mut state = self.state.lock().unpoison();
            state.waits_so_far += 1;
            Wait(self, state.waits_so_far)
        };
        poll_fn(|cx| {
            let mut state = self.state.lock().unpoison();
            if let Some(ending) = &state.ending {
                return Poll::Ready(Some(ending.clone()));
            }
            let replaced = state.wakers.insert(wait.1, cx.waker().clone());
            drop(state);
            drop(replaced);
            if has_news() { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }

    pub(crate) fn wake_followers(&self) {
        let wakers = std::mem::take(&mut self.state.lock().unpoison().wakers);
        wakers.into_values().for_each(Waker::wake);
    }
}

/// The flights that can be joined.
pub(crate) struct Flights<W: Work>(Mutex<HashMap<W::Key, Arc<Flight<W>>>>);

pub(crate) enum Role<W: Work> {
    Lead(Leader<W>),
    Follow(Arc<Flight<W>>),
}

impl<W: Work> Default for Flights<W> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<W: Work> Flights<W> {
    /// Follows the flight that has the same key, or else leads one for `work`.
    pub(crate) fn join(self: &Arc<Self>, work: W) -> Role<W> {
        let mut table = self.0.lock().unpoison();
        let listed = table.get(work.key()).cloned();
        if let Some(flight) = listed.as_ref().filter(|flight| flight.work.is_joinable()) {
            drop(table);
            return Role::Follow(flight.clone());
        }
        let leader = self.lead_alone(work);
        if listed.is_some() || table.len() < MAX_FLIGHTS {
            table.insert(leader.flight.work.key().clone(), leader.flight.clone());
        }
        drop(table);
        Role::Lead(leader)
    }

    /// The flight that a call for `key` would follow now.
    pub(crate) fn listed(&self, key: &W::Key) -> Option<Arc<Flight<W>>> {
        let listed = self.0.lock().unpoison().get(key).cloned();
        listed.filter(|flight| flight.work.is_joinable())
    }

    /// Leads a flight that nobody can join.
    pub(crate) fn lead_alone(self: &Arc<Self>, work: W) -> Leader<W> {
        Leader { flights: self.clone(), flight: Flight::new(work), outcome: None }
    }

    /// Keeps later callers from joining `flight`.
    pub(crate) fn unlist(&self, flight: &Arc<Flight<W>>) {
        let (mut table, key) = (self.0.lock().unpoison(), flight.work.key());
        if table.get(key).is_some_and(|listed| Arc::ptr_eq(listed, flight)) {
            table.remove(key);
        }
    }
}

/// The duty to end a flight. However it is dropped, the followers hear of it.
pub(crate) struct Leader<W: Work> {
    flights: Arc<Flights<W>>,
    pub flight: Arc<Flight<W>>,
    outcome: Option<W::Outcome>,
}

impl<W: Work> Leader<W> {
    pub(crate) fn finish(mut self, outcome: W::Outcome) {
        self.outcome = Some(outcome);
    }
}

impl<W: Work> Drop for Leader<W> {
    fn drop(&mut self) {
        let unfinished =
            if std::thread::panicking() { Ending::Panicked } else { Ending::Cancelled };
        let ending = self.outcome.take().map_or(unfinished, Ending::Finished);
        self.flights.unlist(&self.flight);
        self.flight.state.lock().unpoison().ending = Some(ending.clone());
        self.flight.wake_followers();
        self.flight.work.ended(&ending);
    }
}
