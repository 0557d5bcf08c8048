//! The crate's error.

use crate::backend::BackendError;

/// Why a cache could not be set up or managed. A cached call itself never fails with this.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A cache URL could not be used. The URL is left out, as it may hold a password.
    #[error("invalid cache URL: {reason}")]
    InvalidUrl {
        /// What is wrong with it.
        reason: String,
    },

    /// A cache URL names a backend that this build does not have.
    #[error(r#"this cache URL needs a2a-cache's "{feature}" feature; add it in Cargo.toml"#)]
    MissingFeature {
        /// The Cargo feature.
        feature: &'static str,
    },

    /// The shared backend did not do what it was asked.
    #[error(transparent)]
    Backend(#[from] BackendError),

    /// The thread that a shared backend needs could not be started.
    #[error("can't start the cache's background thread: {0}")]
    Thread(std::io::Error),

    /// A text is not a TTL.
    #[error(r#"invalid TTL {text:?}: write a duration above zero, such as "10m", or "never""#)]
    InvalidTtl {
        /// The text.
        text: String,
    },

    /// A text is not a [`CacheKey`](crate::CacheKey).
    #[error("invalid cache key {text:?}: write the agent, a colon and 64 hex digits")]
    InvalidKey {
        /// The text.
        text: String,
    },

    /// A text is not a [`Target`](crate::Target).
    #[error("invalid target {text:?}: write all, or key:, tag: or agent: and a name")]
    InvalidTarget {
        /// The text.
        text: String,
    },

    /// A setting has a value that can't work.
    #[error("invalid `{setting}`: it must {requirement}")]
    InvalidSetting {
        /// The builder method.
        setting: &'static str,
        /// What the value has to be.
        requirement: &'static str,
    },

    /// An environment variable could not be used.
    #[error("environment variable {name}: {cause}")]
    Environment {
        /// The variable.
        name: &'static str,
        /// What is wrong with its value.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Error {
    pub(crate) fn url(reason: impl Into<String>) -> Self {
        Self::InvalidUrl { reason: reason.into() }
    }
}
