//! How a run inherits the tags of the answers that it uses.
//!
//! The run keeps the ticket of each tagged answer. An invalidation between the use and the store
//! revokes that ticket, and one that came before the use does not.
//!
//! | The inner call | The enclosing run keeps |
//! |---|---|
//! | is answered from the cache, or stores its result | that answer's ticket, which has all its tags |
//! | runs, and stores nothing | the inner run's ticket, and those that it kept |
//! | is not cached at all | a new ticket for its tags; its body counts as the enclosing run's |
//! | is on another manager | also a new ticket for the same tags, from its own manager |

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};

use crate::run::Revision;
use crate::sync::Unpoison;
use crate::tags::{self, MAX_TAGS};
use crate::ticket::Ticket;

/// What a run has used so far.
#[derive(Default)]
pub(crate) struct Inherited {
    /// The run's own ticket, once it has begun.
    own: Option<Arc<Ticket>>,
    /// By address, so that an answer that is used many times is kept once.
    tickets: HashMap<usize, Arc<Ticket>>,
    /// Each is on one of `tickets` that the run's own manager issued.
    tags: BTreeSet<String>,
    /// Inner runs that stream their answer, so that this run may end before they do.
    streaming: Vec<Arc<Mutex<Revision>>>,
}

impl Inherited {
    /// Past the limit the run can't be stored, so there is no need to keep more.
    fn is_full(&self) -> bool {
        self.tags.len() > MAX_TAGS
    }

    fn add_ticket(&mut self, ticket: &Arc<Ticket>) {
        let address = Arc::as_ptr(ticket).addr();
        if ticket.tags.is_empty() || self.is_full() || self.tickets.contains_key(&address) {
            return;
        }
        self.tickets.insert(address, ticket.clone());
        if self.own.as_ref().is_some_and(|own| own.has_same_manager(ticket)) {
            self.tags.extend(ticket.tags.iter().cloned());
        } else {
            self.add_tags(&ticket.tags);
        }
    }

    /// `tags` must be sorted.
    fn add_tags(&mut self, tags: &[String]) {
        let new: Vec<_> = tags.iter().filter(|tag| !self.tags.contains(*tag)).cloned().collect();
        if let Some(own) = self.own.as_ref().filter(|_| !new.is_empty()) {
            self.add_ticket(&own.reissue(&new));
        }
    }
}

/// The tickets of the answers that a run has used, through its streaming inner runs too.
fn used_by(run: &Mutex<Revision>) -> Vec<Arc<Ticket>> {
    let streaming = run.lock().unpoison().inherited.streaming.clone();
    let theirs: Vec<_> = streaming.iter().flat_map(|inner| own_and_used_by(inner)).collect();
    let inherited = &mut run.lock().unpoison().inherited;
    for ticket in &theirs {
        inherited.add_ticket(ticket);
    }
    inherited.tickets.values().cloned().collect()
}

fn own_and_used_by(run: &Mutex<Revision>) -> Vec<Arc<Ticket>> {
    let revision = run.lock().unpoison();
    let (own, mut tags) = (revision.inherited.own.clone(), revision.tags.clone());
    drop(revision);
    let own = own.map(|own| {
        tags.extend_from_slice(&own.tags);
        tags::normalize(&mut tags);
        own.with_late_tags(&tags)
    });
    own.into_iter().chain(used_by(run)).collect()
}

/// The run whose handler is making a call, if there is one. Work that outlives it adds nothing.
#[derive(Clone, Default)]
pub(crate) struct EnclosingRun(Option<Weak<Mutex<Revision>>>);

impl EnclosingRun {
    pub(crate) const NONE: Self = Self(None);

    /// This run, or `other` if there is none or it is over.
    pub(crate) fn or(self, other: &Self) -> Self {
        if self.0.as_ref().is_some_and(|run| run.strong_count() > 0) { self } else { other.clone() }
    }

    #[inline]
    fn update(&self, change: impl FnOnce(&mut Inherited)) {
        if let Some(run) = self.0.as_ref().and_then(Weak::upgrade) {
            change(&mut run.lock().unpoison().inherited);
        }
    }

    /// Notes that the run uses the answer that holds `ticket`.
    #[inline]
    pub(crate) fn inherit(&self, ticket: &Arc<Ticket>) {
        if self.0.is_some() && !ticket.tags.is_empty() {
            self.update(|inherited| inherited.add_ticket(ticket));
        }
    }

    /// Notes that the run is starting an uncached call with these tags.
    pub(crate) fn inherit_tags(&self, mut tags: Vec<String>) {
        tags::normalize(&mut tags);
        self.update(|inherited| inherited.add_tags(&tags));
    }
}

/// A run's place between the calls that it makes and the run that called it. Dropping it passes
/// the run's tags up, so that they arrive however the run ends.
pub(crate) struct Inheritance {
    run: Arc<Mutex<Revision>>,
    outer: EnclosingRun,
}

impl Inheritance {
    /// A run that brings its own `revision` is one that streams its answer.
    pub(crate) fn begin(
        revision: Option<Arc<Mutex<Revision>>>,
        ticket: &Arc<Ticket>,
        outer: &EnclosingRun,
    ) -> Self {
        if let Some(revision) = &revision {
            outer.update(|inherited| inherited.streaming.push(revision.clone()));
        }
        let run = revision.unwrap_or_default();
        run.lock().unpoison().inherited.own = Some(ticket.clone());
        Self { run, outer: outer.clone() }
    }

    pub(crate) fn revision(&self) -> &Mutex<Revision> {
        &self.run
    }

    /// The run, as the calls in its body see it.
    pub(crate) fn for_body(&self) -> EnclosingRun {
        EnclosingRun(Some(Arc::downgrade(&self.run)))
    }

    /// The tickets of the answers that the run has used, and their tags.
    pub(crate) fn collect(&self) -> (Vec<Arc<Ticket>>, Vec<String>) {
        let tickets = used_by(&self.run);
        (tickets, self.run.lock().unpoison().inherited.tags.iter().cloned().collect())
    }

    /// Passes up the ticket of the run's answer. It stands for those of `used` from its own manager.
    pub(crate) fn end_with(mut self, ticket: &Arc<Ticket>, used: &[Arc<Ticket>]) {
        let outer = std::mem::take(&mut self.outer);
        outer.inherit(ticket);
        for foreign in used.iter().filter(|used| !used.has_same_manager(ticket)) {
            outer.inherit(foreign);
        }
    }
}

impl Drop for Inheritance {
    fn drop(&mut self) {
        if self.outer.0.is_some() {
            for ticket in own_and_used_by(&self.run) {
                self.outer.inherit(&ticket);
            }
        }
    }
}
