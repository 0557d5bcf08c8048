//! Steps 3 and 4 in [`Mode::Replay`](crate::Mode::Replay): a call finds its recording, or fails.
//!
//! It joins no flight and claims no lease, and so never gets the right to run.

use std::time::Duration;

use super::Call;
use super::not_recorded::NotRecorded;
use super::outcome::{Outcome, RunPermit};
use crate::policy::{MissCause, NotShareable};
use crate::shared::Budget;
use crate::stats::Counter;

impl Call {
    pub(super) async fn find_recording(&self, budget: Budget) -> Outcome<RunPermit> {
        let leader = self.cache.flights.lead_alone(self.work());
        let found = self.look_as_leader(&leader.flight, budget, Duration::ZERO, false).await;
        let cause = match found.into_run() {
            Ok(missing) => {
                missing.cause.or_else(|| self.why_no_backend()).unwrap_or(MissCause::NewKey)
            }
            Err(answered) => return answered,
        };
        self.agent.count(Counter::Misses);
        let mut failure = NotRecorded::new(&self.handler.name, self.key.name.agent(), cause);
        failure.key = Some(self.key.name.clone());
        failure.file = self.shared().and_then(|shared| shared.file(&self.key.name));
        Outcome::NotRecorded(Box::new(failure))
    }

    fn why_no_backend(&self) -> Option<MissCause> {
        (self.cache.has_backend() && self.shared().is_none()).then_some(
            if self.handler.is_anonymous {
                MissCause::NotShareable(NotShareable::Anonymous)
            } else {
                MissCause::BackendDown
            },
        )
    }
}
