//! The crate's error.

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
