//! The crate's errors.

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
    Thread(#[source] std::io::Error),

    /// A text is not a TTL.
    #[error("invalid TTL {text:?}: {}", ttl_advice(.text))]
    InvalidTtl {
        /// The text.
        text: String,
    },

    /// A text is not a [`Mode`](crate::Mode).
    #[error("invalid mode {text:?}: write normal, dry-run, record or replay")]
    InvalidMode {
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
        #[source]
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Error {
    pub(crate) fn url(reason: impl Into<String>) -> Self {
        Self::InvalidUrl { reason: reason.into() }
    }
}

fn ttl_advice(text: &str) -> String {
    let text = text.trim();
    let lacks_unit = text.ends_with(|last: char| last.is_ascii_digit())
        && humantime::parse_duration(&format!("{text}s")).is_ok_and(|span| !span.is_zero());
    if lacks_unit {
        format!(r#"the unit is missing; write "{text}s" for seconds or "{text}m" for minutes"#)
    } else {
        r#"write a duration above zero, such as "10m", or "never""#.to_owned()
    }
}

/// Why a caller can't have the rest of a stream that it shares with identical calls.
///
/// It is the stream's last item, if the item's error type can be made from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// The run gave an error, which went to the caller that started it.
    #[error("the stream that this call joined has failed")]
    Failed,
    /// The run panicked.
    #[error("the stream that this call joined has panicked")]
    Panicked,
    /// The run called [`do_not_cache`](crate::CachedRun::do_not_cache), and went on.
    #[error("the stream that this call joined called `do_not_cache`, so its rest is not shared")]
    NotShared,
    /// The stream is past the size limit, and its fastest reader is too far ahead of this one.
    #[error("this reader fell too far behind the others of a stream that is over the size limit")]
    FellBehind,
}

/// A handler with `each` did not return one result for each item that it was given.
///
/// Nothing is stored. The caller gets this as its error if the handler's error type is
/// `From<WrongLength>`, as `anyhow::Error` and `Box<dyn Error>` are. Otherwise the call panics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a batch handler was given {items} items, and returned {results} results")]
#[non_exhaustive]
pub struct WrongLength {
    /// How many items the body was given. Those that were cached or repeated are not among them.
    pub items: usize,
    /// How many results it returned.
    pub results: usize,
}

/// Why a backend did not do what it was asked. The text must hold no password and no payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BackendError {
    /// It can't be used for now. Calls leave it alone until it passes a [`check`](crate::backend::Backend::check).
    #[error("the backend is unavailable: {0}")]
    Unavailable(String),
    /// As `Unavailable`, for want of the right credentials.
    #[error("the backend denied access; check the user name and password: {0}")]
    Denied(String),
    /// It works, but turned this request down, as when it is full.
    #[error("the backend refused a request: {0}")]
    Refused(String),
}

impl BackendError {
    pub(crate) fn timeout() -> Self {
        Self::Unavailable("it did not answer in time".to_owned())
    }

    /// Whether the backend as a whole is not to be used for now.
    pub(crate) fn is_outage(&self) -> bool {
        !matches!(self, Self::Refused(_))
    }
}
