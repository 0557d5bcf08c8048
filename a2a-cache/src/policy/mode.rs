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
