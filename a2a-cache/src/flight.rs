//! One run for many callers: the first caller of a key leads a flight, and the rest wait for it.
//!
//! Threads and tasks wait on the same list of wakers. No two locks here are ever held together.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::{HashMap, HashSet};

use crate::entry::Entry;
use crate::key::Key;
use crate::pulse::Pulse;
use crate::sync::{Mutex, Unpoison};
use crate::ticket::Ticket;

/// With this many runs under way, further ones are not listed, and so can't be joined.
const MAX_FLIGHTS: usize = 1 << 16;

/// How a flight ended.
#[derive(Clone)]
pub(crate) enum Landing {
    Answered(Arc<Entry>),
    /// The handler returned an `Err`.
    Failed,
    /// The handler returned something else that is not to be shared.
    Unstorable,
    Panicked,
    Cancelled,
}

pub(crate) struct Flight {
    pub ticket: Arc<Ticket>,
    /// The flight whose handler made this call.
    parent: Option<Arc<Flight>>,
    pub pulse: Arc<Pulse>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    landing: Option<Landing>,
    /// An expired answer that the leader found in the backend.
    offered: Option<Arc<Entry>>,
    wakers: HashMap<u64, Waker>,
    waiters_so_far: u64,
    /// The flights that this one's handler, or a call nested in it, is waiting for.
    awaits: Vec<Arc<Flight>>,
}

impl Flight {
    pub(crate) fn new(
        ticket: Arc<Ticket>,
        parent: Option<Arc<Self>>,
        pulse: Arc<Pulse>,
    ) -> Arc<Self> {
        Arc::new(Self { ticket, parent, pulse, state: Mutex::default() })
    }

    pub(crate) fn offered(&self) -> Option<Arc<Entry>> {
        self.state.lock().unpoison().offered.clone()
    }

    fn announce<T>(&self, change: impl FnOnce(&mut State) -> T) {
        let mut state = self.state.lock().unpoison();
        let replaced = change(&mut state);
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        drop(replaced);
        wakers.into_values().for_each(Waker::wake);
    }
}

/// `innermost` and the flights that it runs within.
fn lineage(innermost: Option<&Arc<Flight>>) -> impl Iterator<Item = &Arc<Flight>> {
    std::iter::successors(innermost, |flight| flight.parent.as_ref())
}

/// Whether a caller running within `inside` is already computing `key`.
pub(crate) fn reenters(inside: Option<&Arc<Flight>>, key: &Key) -> bool {
    lineage(inside).any(|flight| *flight.ticket.key == *key)
}

/// A caller's place among those waiting for a flight.
pub(crate) struct Waiter<'a> {
    flight: &'a Arc<Flight>,
    inside: Option<&'a Arc<Flight>>,
    number: u64,
    heard_offer: bool,
}

pub(crate) enum News {
    Landed(Landing),
    Offered,
}

impl<'a> Waiter<'a> {
    /// `None` if `flight` is itself waiting for the caller, however indirectly.
    pub(crate) fn new(flight: &'a Arc<Flight>, inside: Option<&'a Arc<Flight>>) -> Option<Self> {
        // Recording before looking means that the caller who closes a circle always sees it.
        for holder in lineage(inside) {
            holder.state.lock().unpoison().awaits.push(flight.clone());
        }
        let mut state = flight.state.lock().unpoison();
        state.waiters_so_far += 1;
        let waiter = Self { flight, inside, number: state.waiters_so_far, heard_offer: false };
        drop(state);
        (inside.is_none() || !waiter.closes_a_circle()).then_some(waiter)
    }

    fn closes_a_circle(&self) -> bool {
        let (mut pending, mut seen) = (vec![self.flight.clone()], HashSet::default());
        while let Some(flight) = pending.pop() {
            if lineage(self.inside).any(|holder| Arc::ptr_eq(holder, &flight)) {
                return true;
            }
            if seen.insert(Arc::as_ptr(&flight)) {
                pending.extend(flight.state.lock().unpoison().awaits.iter().cloned());
            }
        }
        false
    }

    pub(crate) async fn news(&mut self) -> News {
        poll_fn(|cx| {
            let mut state = self.flight.state.lock().unpoison();
            if let Some(landing) = &state.landing {
                return Poll::Ready(News::Landed(landing.clone()));
            }
            if state.offered.is_some() && !std::mem::replace(&mut self.heard_offer, true) {
                return Poll::Ready(News::Offered);
            }
            state.wakers.insert(self.number, cx.waker().clone());
            Poll::Pending
        })
        .await
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let waker = self.flight.state.lock().unpoison().wakers.remove(&self.number);
        drop(waker);
        for holder in lineage(self.inside) {
            let awaits = &mut holder.state.lock().unpoison().awaits;
            if let Some(at) = awaits.iter().position(|other| Arc::ptr_eq(other, self.flight)) {
                awaits.swap_remove(at);
            }
        }
    }
}

/// The flights that can be joined.
#[derive(Default)]
pub(crate) struct Flights(Mutex<HashMap<Arc<Key>, Arc<Flight>>>);

pub(crate) enum Role {
    Lead(Lead),
    Follow(Arc<Flight>),
}

impl Flights {
    /// Follows the flight for the same key, or leads `own` if there is none or it is invalidated.
    pub(crate) fn join(self: &Arc<Self>, own: Arc<Flight>) -> Role {
        let mut table = self.0.lock().unpoison();
        let current = table.get(&own.ticket.key).cloned();
        if let Some(flight) = current.as_ref().filter(|flight| !flight.ticket.is_revoked()) {
            drop(table);
            return Role::Follow(flight.clone());
        }
        let lead = self.solo(own);
        if current.is_some() || table.len() < MAX_FLIGHTS {
            table.insert(lead.flight.ticket.key.clone(), lead.flight.clone());
        }
        drop(table);
        Role::Lead(lead)
    }

    /// Leads a flight that nobody can join.
    pub(crate) fn solo(self: &Arc<Self>, flight: Arc<Flight>) -> Lead {
        Lead { flights: self.clone(), flight, landing: None }
    }

    /// Keeps later callers from joining `flight`.
    pub(crate) fn unlist(&self, flight: &Arc<Flight>) {
        let mut table = self.0.lock().unpoison();
        if table.get(&flight.ticket.key).is_some_and(|listed| Arc::ptr_eq(listed, flight)) {
            table.remove(&flight.ticket.key);
        }
    }
}

/// The duty to end a flight. However it is dropped, the waiters hear of it.
pub(crate) struct Lead {
    flights: Arc<Flights>,
    pub flight: Arc<Flight>,
    landing: Option<Landing>,
}

impl Lead {
    pub(crate) fn offer(&self, stale: Arc<Entry>) {
        self.flight.announce(|state| state.offered.replace(stale));
    }

    pub(crate) fn land(mut self, landing: Landing) {
        self.landing = Some(landing);
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let unfinished =
            if std::thread::panicking() { Landing::Panicked } else { Landing::Cancelled };
        self.flights.unlist(&self.flight);
        self.flight
            .announce(|state| state.landing.replace(self.landing.take().unwrap_or(unfinished)));
    }
}
