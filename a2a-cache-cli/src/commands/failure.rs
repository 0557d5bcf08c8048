//! Why a command failed.

use std::collections::BTreeSet;
use std::io;

use a2a_cache::backend::BackendError;
use a2a_cache::server::TaskStoreError;

use crate::gateway::StartError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("tasks are kept in Redis; give a redis:// URL")]
    NotRedis,
    #[error("there is no token on the first line of the input")]
    NoToken,
    #[error("the namespace has no agent {agent:?}; it has {known:?}")]
    UnknownAgent { agent: String, known: BTreeSet<String> },
    #[error("can't read the file of --used: {0}")]
    Used(#[source] io::Error),
    #[error(
        "the file of --used names no recording of this backend; replay with A2A_CACHE_USED set to it"
    )]
    NothingUsed,
    #[error(transparent)]
    Url(#[from] a2a_cache::Error),
    #[error("no entry has that key")]
    NotFound,
    #[error("nothing was removed; answer y, or give --yes")]
    Declined,
    #[error("the backend works as a cache, but is not known to suit tasks")]
    Unsuited,
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("{0}; some tasks may be left, so run this again")]
    Tasks(#[from] TaskStoreError),
    #[error(transparent)]
    Gateway(#[from] StartError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Failure {
    pub(super) fn exit_code(&self) -> u8 {
        match self {
            Self::NotFound
            | Self::Declined
            | Self::Unsuited
            | Self::UnknownAgent { .. }
            | Self::NothingUsed => 1,
            Self::Backend(_)
            | Self::Store(StoreError::Backend(_))
            | Self::Tasks(_)
            | Self::Io(_) => 3,
            Self::Store(_)
            | Self::NotRedis
            | Self::NoToken
            | Self::Used(_)
            | Self::Url(_)
            | Self::Gateway(StartError::Cache(_) | StartError::TwoModes | StartError::Used(_)) => 2,
            Self::Gateway(_) => 3,
        }
    }
}
