//! A leader's way through the shared tier: read the answer, take the lease, or wait for its holder.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::record::{self, Loaded};
use super::{Budget, Lease, Shared};
use crate::Source;
use crate::backend::{BackendError, Slot};
use crate::call::{Answer, Call};
use crate::cause::Cause;
use crate::entry::Entry;
use crate::flight::Lead;
use crate::key::guarded;
use crate::sync::sleep;
use crate::ticket::Ticket;
use crate::value::Held;

/// The longest pause between two looks at another process's run, unless very many calls wait.
const POLL: Duration = Duration::from_millis(20);
/// Spaces all of a process's polls at least this far apart.
const POLL_SPACING: Duration = Duration::from_micros(200);

pub(crate) enum Consulted {
    Answer(Answer),
    /// Without a lease, the result stays in this process. Without a cause, it is a plain miss.
    Run(Option<Lease>, Option<Cause>),
}

struct Consultation<'a> {
    call: &'a Call,
    lead: &'a Lead,
    shared: &'a Arc<Shared>,
    slot: Arc<Slot>,
    budget: Budget,
    /// Covers what is read. It is the flight's, unless the entry has tags that the call lacks.
    ticket: Arc<Ticket>,
    /// Whether an unreadable entry has been counted.
    complained: bool,
}

impl Shared {
    /// Waits for another process's run for `patience` at most.
    pub(crate) async fn consult(
        self: &Arc<Self>,
        call: &Call,
        lead: &Lead,
        mut budget: Budget,
        patience: Duration,
    ) -> Consulted {
        if !self.is_usable(&mut budget).await {
            return Consulted::Run(None, Some(Cause::BackendDown));
        }
        let slot = Slot {
            namespace: self.namespace.clone(),
            key: call.key.name.clone(),
            tags: call.tags.clone(),
        };
        let (slot, ticket) = (Arc::new(slot), lead.flight.ticket.clone());
        let mut consultation =
            Consultation { call, lead, shared: self, slot, budget, ticket, complained: false };
        consultation.run(patience).await.unwrap_or_else(|error| {
            call.agent.complain("the backend was passed over", &error);
            Consulted::Run(None, Some(Cause::BackendDown))
        })
    }
}

impl Consultation<'_> {
    async fn run(&mut self, patience: Duration) -> Result<Consulted, BackendError> {
        let mut wait = None::<Wait<'_>>;
        loop {
            let source = if wait.is_some() { Source::Joined } else { Source::Shared };
            if let Some(answer) = self.read(source).await? {
                return Ok(Consulted::Answer(answer));
            }
            let (claim, lease) = self
                .shared
                .claim(&self.slot, self.call.revision.is_some(), &mut self.budget)
                .await?;
            let failed_meanwhile = wait.as_ref().is_some_and(|wait| claim.failures > wait.failures);
            let cause = failed_meanwhile.then_some(Cause::NothingShared);
            if let Some(lease) = lease {
                // The last holder may have stored its answer between the read and the claim.
                return Ok(match self.read(source).await? {
                    Some(answer) => Consulted::Answer(answer),
                    None => Consulted::Run(Some(lease.with_budget(self.budget)), cause),
                });
            }
            let grace = self.call.policy.stale_while_revalidate;
            if let Some(answer) = self.call.at_hand(&self.lead.flight, grace) {
                return Ok(Consulted::Answer(answer));
            }
            if failed_meanwhile || patience.is_zero() {
                return Ok(Consulted::Run(None, cause));
            }
            let wait = wait.get_or_insert_with(|| Wait::new(&self.shared.pollers, claim.failures));
            if wait.since.elapsed() >= patience || claim.age >= self.call.core.max_wait {
                return Ok(Consulted::Run(None, Some(Cause::WaitedTooLong)));
            }
            wait.pause().await;
            self.budget = self.shared.budget();
        }
    }

    /// The fresh answer in the backend. A stale one is offered to the flight.
    async fn read(&mut self, source: Source) -> Result<Option<Answer>, BackendError> {
        let (call, core) = (self.call, &self.call.core);
        if call.context.refresh {
            return Ok(None);
        }
        let Some(mut loaded) = self.load(self.slot.clone()).await? else { return Ok(None) };
        if !self.covers(&loaded) {
            // An invalidation of those tags could have slipped by, so read again under them.
            self.ticket = core.tickets.issue(call.key.clone(), &loaded.tags);
            let slot = Slot { tags: loaded.tags, ..Slot::clone(&self.slot) };
            match self.load(Arc::new(slot)).await? {
                Some(again) if self.covers(&again) => loaded = again,
                _ => return Ok(None),
            }
        }
        let Loaded { value, life, .. } = loaded;
        let held = match core.memory.as_ref().map(|_| guarded(|| value.copy())) {
            Some(Ok(held)) => held,
            Some(Err(_)) => return Ok(None),
            None => Held { value, weight: 0 },
        };
        let entry = Arc::new(Entry::new(held, life, call.agent.clone(), self.ticket.clone()));
        core.remember(&entry);
        let answer = call.judge(entry.clone(), source, life.arrived, Duration::ZERO);
        if answer.is_none() {
            self.lead.offer(entry);
        }
        Ok(answer)
    }

    fn covers(&self, loaded: &Loaded) -> bool {
        loaded.tags.iter().all(|tag| self.ticket.tags.binary_search(tag).is_ok())
    }

    async fn load(&mut self, slot: Arc<Slot>) -> Result<Option<Loaded>, BackendError> {
        let Call { core, key, codec, caller, agent, .. } = self.call;
        let Some(bytes) = self.shared.get(&slot, *caller, &mut self.budget).await? else {
            return Ok(None);
        };
        let loaded = record::read(&bytes, key, *codec, core.limits, core.clock.now());
        if let Err(reason) = &loaded
            && !std::mem::replace(&mut self.complained, true)
        {
            agent.complain("a stored entry was passed over", reason);
            core.departures.gone(key, Cause::Unreadable);
        }
        if loaded.as_ref().is_ok_and(|loaded| *loaded.tags == *self.ticket.tags) {
            self.ticket.note_record(&bytes);
        }
        Ok(loaded.ok())
    }
}

/// A wait for another process's run.
struct Wait<'a> {
    since: std::time::Instant,
    /// The lease's count of failures when the wait began.
    failures: u64,
    pause: Duration,
    pollers: &'a AtomicU32,
}

impl<'a> Wait<'a> {
    fn new(pollers: &'a AtomicU32, failures: u64) -> Self {
        pollers.fetch_add(1, Relaxed);
        Self {
            since: std::time::Instant::now(),
            failures,
            pause: Duration::from_millis(1),
            pollers,
        }
    }

    async fn pause(&mut self) {
        sleep(self.pause.max(POLL_SPACING * self.pollers.load(Relaxed))).await;
        self.pause = POLL.min(self.pause * 2);
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.pollers.fetch_sub(1, Relaxed);
    }
}
