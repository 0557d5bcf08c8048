//! Steps 3 and 4 in [`Mode::Replay`](crate::Mode::Replay): a call finds its recording, or fails.
//!
//! It joins no flight and claims no lease, and so never gets the right to run.

use std::time::Duration;

use super::Call;
use super::not_recorded::NotRecorded;
use super::outcome::{Outcome, RunPermit};
use super::read_or_lease::SharedLookup;
use crate::policy::{MissCause, NotShareable};
use crate::shared::Budget;
use crate::stats::Counter;

impl Call {
    pub(super) async fn find_recording(&self, budget: Budget) -> Outcome<RunPermit> {
        let leader = self.cache.flights.lead_alone(self.work());
        let found = match (self.local_answer(&leader.flight, Duration::ZERO), self.shared()) {
            (Some(answer), _) => SharedLookup::Answer(answer),
            (None, Some(shared)) => {
                self.read_or_lease(shared, &leader.flight, budget, Duration::ZERO, false).await
            }
            (None, None) => SharedLookup::Nothing { lease: None, cause: self.why_no_backend() },
        };
        let cause = match found {
            SharedLookup::Answer(answer) => return self.answer_with(answer),
            SharedLookup::Nothing { cause: Some(cause), .. } => cause,
            SharedLookup::Nothing { .. } | SharedLookup::Busy => MissCause::NewKey,
        };
        self.agent.count(Counter::Misses);
        let mut failure = NotRecorded::new(&self.handler, self.key.name.agent(), cause);
        failure.key = Some(self.key.name.clone());
        failure.file = self.shared().and_then(|shared| shared.file(&self.key.name));
        Outcome::NotRecorded(Box::new(failure))
    }

    fn why_no_backend(&self) -> Option<MissCause> {
        self.cache.has_backend().then_some(if self.is_anonymous {
            MissCause::NotShareable(NotShareable::Anonymous)
        } else {
            MissCause::BackendDown
        })
    }
}
