//! What a dry run counts for a call that would have hit.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::key::{Encoder, catch_panic};
use crate::memory::Entry;
use crate::policy::{Limits, Spending};
use crate::stats::{AgentCounters, Counter};
use crate::value::ErasedValue;

/// Picks what is compared of a stored value, leaving out the ids and times that differ in each run.
pub(crate) type Compared = fn(&dyn Any) -> serde_json::Value;

/// What is counted for one call, once both its own result and the other are known.
pub(super) struct Tally {
    pub agent: Arc<AgentCounters>,
    pub compared: Option<Compared>,
    pub limits: Limits,
    /// Whether the run came to its end, and was not dropped.
    pub has_ended: bool,
    /// A digest of the call's own result, unless that could not have been stored.
    pub result: Option<[u8; 32]>,
    pub time: Option<Duration>,
    pub cost: Spending,
}

impl Tally {
    /// `answer` is what the flight that the call would have joined gave.
    pub(super) fn count_join(&self, answer: Option<&Entry>) {
        match answer {
            Some(entry) => self.count_hit(Some(entry)),
            None => self.agent.count(Counter::Misses),
        }
    }

    pub(super) fn count_hit(&self, answer: Option<&Entry>) {
        self.agent.count_would_hit(&self.cost, self.time.unwrap_or_default());
        if let Some(answer) = answer.filter(|_| self.has_ended)
            && self.digest(&*answer.value) != self.result
        {
            self.agent.count(Counter::WouldDiffer);
            tracing::debug!(key = ?answer.key.name.dry_run_twin(), "a hit would have differed");
        }
    }

    pub(super) fn digest(&self, value: &dyn ErasedValue) -> Option<[u8; 32]> {
        let mut encoder = Encoder::default();
        encoder.reset(self.limits);
        let outcome = catch_panic(|| match self.compared {
            Some(compared) => encoder.serialized(&compared(value)),
            None => value.encode(&mut encoder),
        });
        outcome.ok().map(|()| Sha256::digest(encoder.bytes()).into())
    }
}
