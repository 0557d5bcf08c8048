//! Step 4: a leader reads the answer from the backend, takes the lease, or waits for its holder.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Call;
use super::answer::Answer;
use super::flight::CallFlight;
use super::outcome::Outcome;
use crate::backend::driver::ClaimMode;
use crate::backend::{BackendError, Claim, Slot};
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

/// How long a holder whose run has outlasted `max_wait` takes to give up its lease.
const HANDOVER: Duration = Duration::from_secs(1);

/// What a leader has when there is no answer for it.
#[derive(Default)]
pub(super) struct NoAnswer {
    /// `None` if the call does not use the backend.
    pub lease: Option<Lease>,
    /// `None` for a plain miss.
    pub cause: Option<MissCause>,
}

struct Reader<'a> {
    call: &'a Call,
    flight: &'a CallFlight,
    shared: &'a Arc<SharedTier>,
    slot: Arc<Slot>,
    /// Made when it is first needed, which a hit may not be.
    lease: Option<Lease>,
    budget: Budget,
    /// Covers what is read. It is the flight's, unless the entry has tags that the call lacks.
    token: Arc<InvalidationToken>,
    /// Whether an unreadable entry has been counted.
    counted_unreadable: bool,
    waits_if_busy: bool,
}

/// What keeps the call from running, or else why it is to run if it is not a plain miss.
type Reading = ControlFlow<Outcome<NoAnswer>, Option<MissCause>>;

impl Call {
    /// Waits for another process's run for `max_wait` at most.
    pub(super) async fn read_or_lease(
        &self,
        shared: &Arc<SharedTier>,
        flight: &CallFlight,
        budget: Budget,
        max_wait: Duration,
        waits_if_busy: bool,
    ) -> Outcome<NoAnswer> {
        let slot = Arc::new(Slot::new(shared.namespace.clone(), self.key.name.clone(), &self.tags));
        let (call, token, lease) = (self, flight.work.token.clone(), None);
        let mut reader = Reader {
            call,
            flight,
            shared,
            slot,
            lease,
            budget,
            token,
            counted_unreadable: false,
            waits_if_busy,
        };
        let outcome = reader.read_or_lease(max_wait).await.unwrap_or_else(|error| {
            self.agent.record_error("the backend was passed over", &error);
            Continue(Some(MissCause::BackendDown))
        });
        shared.note_lookup(matches!(outcome, Break(Outcome::Answer(_))));
        match outcome {
            Break(found) => found,
            Continue(cause) if self.cache.settings.mode.only_reads() => {
                Outcome::Run(NoAnswer { lease: None, cause })
            }
            Continue(cause) => {
                let mut lease = reader.take_lease();
                lease.begin_run(reader.budget);
                Outcome::Run(NoAnswer { lease: Some(lease), cause })
            }
        }
    }
}

impl Reader<'_> {
    async fn read_or_lease(&mut self, max_wait: Duration) -> Result<Reading, BackendError> {
        let (call, shared) = (self.call, self.shared);
        if !shared.is_usable(&mut self.budget).await {
            return Ok(Continue(Some(MissCause::BackendDown)));
        }
        let (mut mode, only_reads) =
            (ClaimMode::UnlessStored, call.cache.settings.mode.only_reads());
        if call.context.refresh {
            mode = ClaimMode::WithoutReading;
        } else if only_reads || call.polling.is_item || shared.expects_hit() {
            let entry = shared
                .get(&self.slot, call.polling.caller, &call.polling.dispatch, &mut self.budget)
                .await?;
            if let Some(answer) = self.accept(entry, Source::Shared).await? {
                return Ok(Break(Outcome::Answer(answer)));
            }
            if only_reads {
                return Ok(Continue(self.counted_unreadable.then_some(MissCause::Unreadable)));
            }
            mode = ClaimMode::AndRead;
        }
        match self.claim(&mut mode, Source::Shared).await? {
            Break(found) => Ok(Break(found)),
            Continue(claim) if claim.granted => Ok(Continue(None)),
            Continue(claim) => Ok(self.wait_for_holder(claim, mode, max_wait).await),
        }
    }

    /// Looks again and again, and goes on through an outage for as long as the holder's lease may last.
    async fn wait_for_holder(
        &mut self,
        first: Claim,
        mut mode: ClaimMode,
        max_wait: Duration,
    ) -> Reading {
        let (call, shared) = (self.call, self.shared);
        let (mut wait, mut claim, mut answered) =
            (Wait::new(&shared.pollers), first, Instant::now());
        loop {
            // After one failed run, one process takes over. After two, all run.
            let (failures, policy) =
                (claim.failures.saturating_sub(first.failures), &call.times.policy);
            let after_failure = (failures > 0).then_some(policy.stale_if_error);
            let grace =
                after_failure.max((!claim.granted).then(|| call.grace_while_waiting(wait.since)));
            if let Some(answer) = grace.and_then(|grace| call.local_answer(self.flight, grace)) {
                return Break(Outcome::Answer(answer));
            }
            if failures > 1 || claim.granted || max_wait.is_zero() {
                return Continue((failures > 1).then_some(MissCause::NothingShared));
            }
            // A holder gives up its lease after its own `max_wait`, which may be longer than ours.
            if wait.since.elapsed() >= max_wait
                || claim.age >= call.cache.settings.max_wait.saturating_add(HANDOVER)
            {
                return Continue(Some(MissCause::WaitedTooLong));
            }
            if answered.elapsed() >= shared.lease_term {
                return Continue(Some(MissCause::BackendDown));
            }
            if !self.waits_if_busy {
                return Break(Outcome::Busy);
            }
            wait.pause().await;
            self.budget = shared.budget(&call.polling.dispatch);
            if shared.is_usable(&mut self.budget).await
                && let Ok(found) = self.claim(&mut mode, Source::Joined).await
            {
                (claim, answered) = (found?, Instant::now());
            }
        }
    }

    fn take_lease(&mut self) -> Lease {
        let new = || {
            let (call, token) = (self.call, self.flight.work.token.clone());
            self.shared.lease(
                self.slot.clone(),
                token,
                call.polling.caller,
                call.polling.dispatch.clone(),
            )
        };
        self.lease.take().unwrap_or_else(new)
    }

    /// The answer in the backend, or else the state of the lease.
    async fn claim(
        &mut self,
        mode: &mut ClaimMode,
        source: Source,
    ) -> Result<ControlFlow<Outcome<NoAnswer>, Claim>, BackendError> {
        loop {
            let lease = self.take_lease();
            let lease = self.lease.insert(lease);
            let claimed =
                lease.claim(*mode, self.call.handler.expects_late_tags, &mut self.budget).await?;
            match (self.accept(claimed.entry, source).await?, claimed.claim) {
                (Some(answer), _) => return Ok(Break(Outcome::Answer(answer))),
                (None, Some(claim)) => return Ok(Continue(claim)),
                // The entry is stale or unreadable, so the lease is needed all the same.
                (None, None) => *mode = ClaimMode::AndRead,
            }
        }
    }

    /// The answer in `entry`, if it is fresh. A stale one is offered to the flight.
    async fn accept(
        &mut self,
        entry: Option<Vec<u8>>,
        source: Source,
    ) -> Result<Option<Answer>, BackendError> {
        let (call, local) = (self.call, &self.call.cache.local);
        let Some(mut loaded) = self.load(entry) else { return Ok(None) };
        if !self.covers(&loaded) {
            // An invalidation of those tags could have slipped by, so read again under them.
            self.token = local.issue_token(call.key.clone(), &loaded.tags);
            let slot = Arc::new(Slot { tags: loaded.tags, ..Slot::clone(&self.slot) });
            let entry = self
                .shared
                .get(&slot, call.polling.caller, &call.polling.dispatch, &mut self.budget)
                .await?;
            match self.load(entry) {
                Some(again) if self.covers(&again) => loaded = again,
                _ => return Ok(None),
            }
        }
        let Loaded { value, freshness, spending, .. } = loaded;
        let value = match local.keeps_answers().then(|| catch_panic(|| value.copy())) {
            Some(Ok(value)) => value,
            Some(Err(_)) => return Ok(None),
            None => WeighedValue { value, weight: 0 },
        };
        let entry = Arc::new(Entry::new(
            value,
            freshness,
            spending,
            call.agent.clone(),
            self.token.clone(),
        ));
        local.insert(&entry);
        let answer = call
            .accept(entry.clone(), source, freshness.received, Duration::ZERO)
            .filter(|_| !call.is_due(&entry));
        if answer.is_none() {
            self.flight.offer_stale(entry);
        }
        Ok(answer)
    }

    fn covers(&self, loaded: &Loaded) -> bool {
        loaded.tags.iter().all(|tag| self.token.tags.binary_search(tag).is_ok())
    }

    fn load(&mut self, entry: Option<Vec<u8>>) -> Option<Loaded> {
        let (Call { cache, key, handler, agent, .. }, bytes) = (self.call, entry?);
        let loaded = record::read(
            &bytes,
            key,
            handler.codec,
            cache.settings.limits,
            cache.local.clock.now(),
        );
        if let Err(reason) = &loaded
            && !std::mem::replace(&mut self.counted_unreadable, true)
        {
            let file = self.shared.file(&key.name).map(|file| format!(" ({})", file.display()));
            let reason = format_args!("{reason}{}", file.unwrap_or_default());
            agent.record_error("a stored entry was passed over", &reason);
            cache.local.history.record(key, MissCause::Unreadable);
        }
        if loaded.as_ref().is_ok_and(|loaded| *loaded.tags == *self.token.tags) {
            self.call.note_record(&self.token, &bytes);
        }
        self.call.as_recording(loaded.ok()?)
    }
}

/// A wait for another process's run.
struct Wait<'a> {
    since: Instant,
    pause: Duration,
    pollers: &'a AtomicU32,
}

impl<'a> Wait<'a> {
    fn new(pollers: &'a AtomicU32) -> Self {
        pollers.fetch_add(1, Relaxed);
        Self { since: Instant::now(), pause: Duration::from_millis(1), pollers }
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
