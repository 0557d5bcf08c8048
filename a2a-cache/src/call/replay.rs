//! Steps 3 and 4 in [`Mode::Replay`](crate::Mode::Replay): a call finds its recording, or fails.
//!
//! It joins no flight and claims no lease, and so never gets the right to run.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::Call;
use super::join::Acquired;
use super::read_or_lease::Found;
use crate::policy::{CacheKey, MissCause, NotShareable};
use crate::shared::Budget;
use crate::stats::Counter;

/// A call that would have to run its handler, in a mode where none may run.
#[derive(Debug)]
pub struct NotRecorded {
    handler: String,
    agent: String,
    key: Option<CacheKey>,
    /// Where the recording is or would be, if the backend keeps a file for each.
    file: Option<PathBuf>,
    cause: MissCause,
}

impl NotRecorded {
    pub(crate) fn new(handler: &str, agent: &str, cause: MissCause) -> Self {
        Self { handler: handler.to_owned(), agent: agent.to_owned(), key: None, file: None, cause }
    }

    /// Fails the call of a handler, whose result type has no place for an error of ours.
    pub(super) fn panic(&self) -> ! {
        panic!("{self}")
    }
}

impl fmt::Display for NotRecorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { handler, agent, key, file, cause } = self;
        write!(
            f,
            "a2a-cache is in replay mode, and can't answer `{handler}` of agent {agent:?}: "
        )?;
        match cause {
            MissCause::Unreadable => f.write_str("its recording is damaged, or of another type"),
            MissCause::BackendDown => f.write_str("the backend is down, too slow or closed"),
            MissCause::Disabled => f.write_str("the cache is disabled"),
            MissCause::Bypassed => f.write_str("the call bypasses the cache"),
            MissCause::NoKey(why) => write!(f, "the call has no key, as {why}"),
            MissCause::NotShareable(why) => why.fmt(f),
            _ => f.write_str("there is no recording for these arguments and this code"),
        }?;
        if let Some(file) = file {
            write!(f, " (file {})", file.display())?;
        } else if let Some(key) = key {
            write!(f, " (key {})", key.digest())?;
        }
        f.write_str(match cause {
            MissCause::NewKey | MissCause::Unreadable => ". To record it, run",
            _ => ". Change that, and to record it, run",
        })?;
        f.write_str(" once with A2A_CACHE_MODE=record, or with `Mode::Record`")
    }
}

impl Call {
    pub(super) async fn find_recording(&self, budget: Budget) -> Acquired {
        let leader = self.cache.flights.lead_alone(self.work());
        let found = match (self.local_answer(&leader.flight, Duration::ZERO), self.shared()) {
            (Some(answer), _) => Found::Answer(answer),
            (None, Some(shared)) => {
                self.read_or_lease(shared, &leader.flight, budget, Duration::ZERO, false).await
            }
            (None, None) => Found::Nothing { lease: None, cause: self.why_no_backend() },
        };
        let cause = match found {
            Found::Answer(answer) => return self.answer_with(answer),
            Found::Nothing { cause: Some(cause), .. } => cause,
            Found::Nothing { .. } | Found::Busy => MissCause::NewKey,
        };
        self.agent.count(Counter::Misses);
        let mut failure = NotRecorded::new(&self.handler, self.key.name.agent(), cause);
        failure.key = Some(self.key.name.clone());
        failure.file = self.shared().and_then(|shared| shared.file(&self.key.name));
        Acquired::NotRecorded(Box::new(failure))
    }

    fn why_no_backend(&self) -> Option<MissCause> {
        self.cache.has_backend().then_some(if self.is_anonymous {
            MissCause::NotShareable(NotShareable::Anonymous)
        } else {
            MissCause::BackendDown
        })
    }
}
