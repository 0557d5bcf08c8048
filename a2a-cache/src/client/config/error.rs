//! Why a configuration is refused.

use a2a_cache_client::Cause;

/// Why a configuration is refused. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The text is not TOML, or not a configuration.
    #[error("line {line}: {reason}")]
    #[non_exhaustive]
    Toml {
        /// Where, from 1.
        line: usize,
        /// What is wrong.
        reason: String,
        /// The parser's error, without its copy of the text.
        source: Cause,
    },
    /// Two peers have one name.
    #[error("two peers are named {0:?}")]
    DuplicateName(String),
    /// A credential names an environment variable that has no value.
    #[error("peer {peer:?}: the environment variable {variable} is not set, or is empty")]
    #[non_exhaustive]
    UnsetVariable {
        /// The peer's name.
        peer: String,
        /// The variable's name.
        variable: String,
    },
    /// A field of a peer has a value that can't be used.
    #[error("peer {peer:?}: `{field}` must {requirement}")]
    #[non_exhaustive]
    InvalidPeer {
        /// The peer's name.
        peer: String,
        /// The field.
        field: &'static str,
        /// What it has to be.
        requirement: &'static str,
        /// Why the value could not be parsed, if that is the reason.
        source: Option<Cause>,
    },
    /// A proxy, a CA or a client certificate can't be used.
    #[error("{}: `{field}`: {reason}", peer.as_ref().map_or("policy".into(), |name| format!("peer {name:?}")))]
    #[non_exhaustive]
    Network {
        /// The peer's name, or `None` if the field is the policy's.
        peer: Option<String>,
        /// The field.
        field: &'static str,
        /// What is wrong, and with which file.
        reason: String,
    },
    /// The configuration's own file can't be read.
    #[error("can't read {}: {reason}", path.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        path: std::path::PathBuf,
        /// What the system said.
        reason: String,
    },
    /// A limit is zero, so that no call could succeed.
    #[error("`limits.{0}` must be above zero")]
    ZeroLimit(&'static str),
}

pub(super) fn invalid(peer: &str, field: &'static str, requirement: &'static str) -> ConfigError {
    ConfigError::InvalidPeer { peer: peer.to_owned(), field, requirement, source: None }
}

/// `cause` must not quote the value. The errors of `url` and `http` never do.
pub(super) fn unparsable(
    peer: &str,
    field: &'static str,
    requirement: &'static str,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> ConfigError {
    let (peer, source) = (peer.to_owned(), Some(Cause::new(cause)));
    ConfigError::InvalidPeer { peer, field, requirement, source }
}
