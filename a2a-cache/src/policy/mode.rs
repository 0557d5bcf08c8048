//! Whether a cache serves answers, only counts them, records them or replays them.

use std::fmt;
use std::str::FromStr;

use crate::error::Error;

/// What a cache does with calls. It prints as, and parses from, the values of `A2A_CACHE_MODE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Answers are stored and served.
    #[default]
    Normal,
    /// Every call runs and gets its own result. The statistics say what would have hit.
    DryRun,
    /// A call is answered from its recording, or else runs and is recorded. Recordings never expire.
    Record,
    /// No handler runs, and no answer is stored or dropped. A call that has no recording panics, or for an
    /// executor or a cached send gives an error.
    Replay,
}

impl Mode {
    /// Whether answers are recordings, which are served whatever their age.
    #[must_use]
    pub fn uses_recordings(self) -> bool {
        matches!(self, Self::Record | Self::Replay)
    }

    /// Whether a call that finds an answer is only counted, and runs all the same.
    pub(crate) fn only_counts(self) -> bool {
        self == Self::DryRun
    }

    /// Whether no handler runs, and nothing is stored or dropped.
    pub(crate) fn only_reads(self) -> bool {
        self == Self::Replay
    }

    /// Whether a result that is not stored is worth a warning, as its replay will fail.
    pub(crate) fn must_store(self) -> bool {
        self == Self::Record
    }

    /// Whether an answer that is fresh by its TTL is served as it is.
    #[inline]
    pub(crate) fn serves_by_ttl(self) -> bool {
        self == Self::Normal
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Normal => "normal",
            Self::DryRun => "dry-run",
            Self::Record => "record",
            Self::Replay => "replay",
        })
    }
}

/// Takes no notice of case, or of how the words of `dry-run` are joined.
impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match &*text.trim().replace(['-', '_', ' '], "").to_ascii_lowercase() {
            "normal" => Ok(Self::Normal),
            "dryrun" => Ok(Self::DryRun),
            "record" => Ok(Self::Record),
            "replay" => Ok(Self::Replay),
            _ => Err(Error::InvalidMode { text: text.to_owned() }),
        }
    }
}
