//! What the cache did for one call.

use std::fmt;
use std::time::Duration;

use crate::policy::{CacheKey, MissCause};

/// What the cache did for one call. [`observe`](crate::observe) returns it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Where the answer came from.
    pub source: Source,
    /// The time since the answer was computed; zero if this call computed it.
    pub age: Duration,
    /// Whether the answer was past its TTL, as `stale_if_error` and `stale_while_revalidate` allow.
    pub stale: bool,
    /// The answer's key, or `None` if the call was [`Uncached`](Source::Uncached).
    pub key: Option<CacheKey>,
    /// Why the call ran its handler, or `None` for a [hit](Self::is_hit).
    pub cause: Option<MissCause>,
    /// For a [new key](MissCause::NewKey), the one argument or `key(…)` in which a recent call of the same
    /// handler differed. A handler with only one has none.
    pub differs_in: Option<&'static str>,
}

impl Report {
    /// Whether the answer came from another call's run.
    #[must_use]
    pub fn is_hit(&self) -> bool {
        !matches!(self.source, Source::Handler | Source::Uncached)
    }

    /// Whether, in a [dry run](crate::Mode::DryRun), the call would have hit or joined an identical one.
    #[must_use]
    pub fn would_hit(&self) -> bool {
        self.cause == Some(MissCause::WouldHit)
    }

    /// Of a call that reads an identical call's stream as it goes.
    pub(crate) fn joined(key: CacheKey) -> Self {
        Self {
            source: Source::Joined,
            age: Duration::ZERO,
            stale: false,
            key: Some(key),
            cause: None,
            differs_in: None,
        }
    }

    pub(crate) fn ran(key: Option<CacheKey>, cause: MissCause) -> Self {
        let source = if key.is_some() { Source::Handler } else { Source::Uncached };
        Self {
            source,
            age: Duration::ZERO,
            stale: false,
            key,
            cause: Some(cause),
            differs_in: None,
        }
    }
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// This process's memory.
    Memory,
    /// The shared backend.
    Shared,
    /// An identical call that was already running, in this process or another.
    Joined,
    /// The handler, after a miss.
    Handler,
    /// The handler, without a lookup: the cache was bypassed or disabled, or there was no key.
    Uncached,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Memory => "memory hit",
            Self::Shared => "shared hit",
            Self::Joined => "joined",
            Self::Handler => "miss",
            Self::Uncached => "uncached",
        })
    }
}
