//! Step 4: a leader reads the answer from the backend, takes the lease, or waits for its holder.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::Call;
use super::answer::Answer;
use super::flight::CallFlight;
use crate::backend::{BackendError, Slot};
use crate::key::catch_panic;
use crate::memory::{Entry, InvalidationToken};
use crate::policy::MissCause;
use crate::shared::record::{self, Loaded};
use crate::shared::{Budget, Lease, SharedTier};
use crate::stats::Source;
use crate::util::sync::sleep;
use crate::value::WeighedValue;

/// The longest pause between two looks at another process's run, unless very many calls wait.
const POLL: Duration = Duration::from_millis(20);
/// Spaces all of a process's polls at least this far apart.
const POLL_SPACING: Duration = Duration::from_micros(200);

/// What the leader found.
pub(super) enum Found {
    Answer(Answer),
    Nothing {
        /// Without one, the result stays in this process.
        lease: Option<Lease>,
        /// `None` for a plain miss.
        cause: Option<MissCause>,
    },
}

impl Found {
    fn without_lease(cause: MissCause) -> Self {
        Self::Nothing { lease: None, cause: Some(cause) }
    }
}

struct Reader<'a> {
    call: &'a Call,
    flight: &'a CallFlight,
    shared: &'a Arc<SharedTier>,
    slot: Arc<Slot>,
    budget: Budget,
    /// Covers what is read. It is the flight's, unless the entry has tags that the call lacks.
    token: Arc<InvalidationToken>,
    /// Whether an unreadable entry has been counted.
    counted_unreadable: bool,
}

impl Call {
    /// Waits for another process's run for `max_wait` at most.
    pub(super) async fn read_or_lease(
        &self,
        shared: &Arc<SharedTier>,
        flight: &CallFlight,
        mut budget: Budget,
        max_wait: Duration,
    ) -> Found {
        if !shared.is_usable(&mut budget).await {
            return Found::without_lease(MissCause::BackendDown);
        }
        let slot = Arc::new(Slot::new(shared.namespace.clone(), self.key.name.clone(), &self.tags));
        let token = flight.work.token.clone();
        let mut reader =
            Reader { call: self, flight, shared, slot, budget, token, counted_unreadable: false };
        reader.read_or_lease(max_wait).await.unwrap_or_else(|error| {
            self.agent.record_error("the backend was passed over", &error);
            Found::without_lease(MissCause::BackendDown)
        })
    }
}

impl Reader<'_> {
    async fn read_or_lease(&mut self, max_wait: Duration) -> Result<Found, BackendError> {
        let mut wait = None::<Wait<'_>>;
        loop {
            let source = if wait.is_some() { Source::Joined } else { Source::Shared };
            if let Some(answer) = self.read(source).await? {
                return Ok(Found::Answer(answer));
            }
            let (claim, lease) = self
                .shared
                .claim(&self.slot, self.call.expects_late_tags, &mut self.budget)
                .await?;
            let failed_meanwhile = wait.as_ref().is_some_and(|wait| claim.failures > wait.failures);
            let cause = failed_meanwhile.then_some(MissCause::NothingShared);
            if let Some(lease) = lease {
                // The last holder may have stored its answer between the read and the claim.
                return Ok(match self.read(source).await? {
                    Some(answer) => Found::Answer(answer),
                    None => Found::Nothing { lease: Some(lease.with_budget(self.budget)), cause },
                });
            }
            let grace = self.call.policy.stale_while_revalidate;
            if let Some(answer) = self.call.local_answer(self.flight, grace) {
                return Ok(Found::Answer(answer));
            }
            if failed_meanwhile || max_wait.is_zero() {
                return Ok(Found::Nothing { lease: None, cause });
            }
            let wait = wait.get_or_insert_with(|| Wait::new(&self.shared.pollers, claim.failures));
            if wait.since.elapsed() >= max_wait || claim.age >= self.call.cache.settings.max_wait {
                return Ok(Found::without_lease(MissCause::WaitedTooLong));
            }
            wait.pause().await;
            self.budget = self.shared.budget();
        }
    }

    /// The fresh answer in the backend. A stale one is offered to the flight.
    async fn read(&mut self, source: Source) -> Result<Option<Answer>, BackendError> {
        let (call, local) = (self.call, &self.call.cache.local);
        if call.context.refresh {
            return Ok(None);
        }
        let Some(mut loaded) = self.load(self.slot.clone()).await? else { return Ok(None) };
        if !self.covers(&loaded) {
            // An invalidation of those tags could have slipped by, so read again under them.
            self.token = local.issue_token(call.key.clone(), &loaded.tags);
            let slot = Slot { tags: loaded.tags, ..Slot::clone(&self.slot) };
            match self.load(Arc::new(slot)).await? {
                Some(again) if self.covers(&again) => loaded = again,
                _ => return Ok(None),
            }
        }
        let Loaded { value, freshness, .. } = loaded;
        let value = match local.keeps_answers().then(|| catch_panic(|| value.copy())) {
            Some(Ok(value)) => value,
            Some(Err(_)) => return Ok(None),
            None => WeighedValue { value, weight: 0 },
        };
        let entry = Arc::new(Entry::new(value, freshness, call.agent.clone(), self.token.clone()));
        local.insert(&entry);
        let answer = call.accept(entry.clone(), source, freshness.received, Duration::ZERO);
        if answer.is_none() {
            self.flight.offer_stale(entry);
        }
        Ok(answer)
    }

    fn covers(&self, loaded: &Loaded) -> bool {
        loaded.tags.iter().all(|tag| self.token.tags.binary_search(tag).is_ok())
    }

    async fn load(&mut self, slot: Arc<Slot>) -> Result<Option<Loaded>, BackendError> {
        let Call { cache, key, codec, caller, agent, .. } = self.call;
        let Some(bytes) = self.shared.get(&slot, *caller, &mut self.budget).await? else {
            return Ok(None);
        };
        let loaded =
            record::read(&bytes, key, *codec, cache.settings.limits, cache.local.clock.now());
        if let Err(reason) = &loaded
            && !std::mem::replace(&mut self.counted_unreadable, true)
        {
            agent.record_error("a stored entry was passed over", reason);
            cache.local.history.record(key, MissCause::Unreadable);
        }
        if loaded.as_ref().is_ok_and(|loaded| *loaded.tags == *self.token.tags) {
            self.token.note_record(&bytes);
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
