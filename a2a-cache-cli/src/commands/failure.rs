//! Why a command failed.

use std::io;

use a2a_cache::backend::BackendError;
use a2a_cache::server::TaskStoreError;

use crate::gateway;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("give a redis://, disk:// or dir:// URL, with --url or in A2A_CACHE_URL")]
    NoBackend,
    #[error("tasks are kept in Redis; give a redis:// URL")]
    NotRedis,
    #[error("there is no token on the first line of the input")]
    NoToken,
    #[error("there is no file at {0}")]
    NoFile(String),
    #[error("there is no folder at {0}")]
    NoFolder(String),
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
    Gateway(#[from] gateway::StartError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Failure {
    pub(super) fn exit_code(&self) -> u8 {
        match self {
            Self::NotFound | Self::Declined | Self::Unsuited => 1,
            Self::NoBackend
            | Self::NotRedis
            | Self::NoToken
            | Self::NoFile(_)
            | Self::NoFolder(_)
            | Self::Url(_)
            | Self::Gateway(gateway::StartError::Cache(_)) => 2,
            Self::Backend(_) | Self::Tasks(_) | Self::Gateway(_) | Self::Io(_) => 3,
        }
    }
}
