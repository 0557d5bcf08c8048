//! The failure of a call that has no recording to replay.

use std::fmt;
use std::path::PathBuf;

use crate::policy::{CacheKey, MissCause};

/// A call that would have to run its handler, in a mode where none may run.
#[derive(Debug)]
pub struct NotRecorded {
    handler: String,
    agent: String,
    pub(super) key: Option<CacheKey>,
    /// Where the recording is or would be, if the backend keeps a file for each.
    pub(super) file: Option<PathBuf>,
    cause: MissCause,
}

impl NotRecorded {
    pub(crate) fn new(handler: &str, agent: &str, cause: MissCause) -> Self {
        Self { handler: handler.to_owned(), agent: agent.to_owned(), key: None, file: None, cause }
    }

    #[cfg(feature = "__command")]
    pub(crate) fn report(&self) -> crate::stats::Report {
        crate::stats::Report::ran(self.key.clone(), self.cause)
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
