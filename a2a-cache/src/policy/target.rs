//! Names for stored answers: of one, and of those to invalidate.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::error::Error;

/// Starts a tag that stands for another, which is known only by its digest.
const DIGEST_MARK: &str = "\0sha256:";

/// Starts the tag that a gateway's run watches while its task is working.
pub const TASK_TAG: &str = "gateway-task:";

/// The name by which a tag is known where its text must not be kept.
pub(crate) fn tag_digest(tag: &str) -> [u8; 32] {
    let mut digest = [0; 32];
    match tag.strip_prefix(DIGEST_MARK).map(|hex| hex::decode_to_slice(hex, &mut digest)) {
        Some(Ok(())) => digest,
        _ => Sha256::digest(tag).into(),
    }
}

/// What a gateway's copies of an answer have in place of its `tag`, so that a purge reaches them and a write does not.
pub(crate) fn tag_of_copies(tag: &str) -> String {
    format!("copies-of:{}", hex::encode(tag_digest(tag)))
}

/// The name of one answer: its agent, and a SHA-256 of everything else that it depends on.
///
/// [`observe`](crate::observe) reports it. It prints as, and parses from, `agent:digest`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CacheKey {
    agent: Arc<str>,
    digest: [u8; 32],
}

impl CacheKey {
    pub(crate) fn new(agent: &str, digest: [u8; 32]) -> Self {
        Self { agent: agent.into(), digest }
    }

    /// The agent that the answer belongs to.
    #[must_use]
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The digest, as 64 lowercase hex digits.
    #[must_use]
    pub fn digest(&self) -> String {
        let mut digits = vec![0; 64];
        _ = hex::encode_to_slice(self.digest, &mut digits);
        String::from_utf8(digits).unwrap_or_default()
    }

    /// The name under which a dry run stores this key's answer. The twin of that is this key again.
    pub(crate) fn dry_run_twin(&self) -> Self {
        Self { agent: self.agent.clone(), digest: self.digest.map(|byte| !byte) }
    }

    /// The tag on a gateway's copies of this answer, from which it serves the tasks of hits.
    pub(crate) fn tag_of_copies(&self) -> String {
        format!("hits-of:{}", self.digest())
    }

    pub(crate) fn digest_bytes(&self) -> &[u8; 32] {
        &self.digest
    }
}

impl fmt::Display for CacheKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.agent, self.digest())
    }
}

impl fmt::Debug for CacheKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

impl FromStr for CacheKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut digest = [0; 32];
        match text.rsplit_once(':') {
            Some((agent, hex)) if hex::decode_to_slice(hex, &mut digest).is_ok() => {
                Ok(Self::new(agent, digest))
            }
            _ => Err(Error::InvalidKey { text: text.to_owned() }),
        }
    }
}

/// The answers that an invalidation drops, within the manager's namespace.
///
/// Names match exactly; no character is a wildcard.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// One answer.
    Key(CacheKey),
    /// The answers with a tag, of any agent.
    Tag(String),
    /// The answers of an agent.
    Agent(String),
    /// Every answer.
    All,
}

impl Target {
    /// One answer, by the key that [`observe`](crate::observe) reported.
    #[must_use]
    pub fn key(key: CacheKey) -> Self {
        Self::Key(key)
    }

    /// The answers with a tag, of any agent.
    pub fn tag(tag: impl Into<String>) -> Self {
        Self::Tag(tag.into())
    }

    /// The answers of an agent.
    pub fn agent(agent_id: impl Into<String>) -> Self {
        Self::Agent(agent_id.into())
    }

    /// Every answer.
    #[must_use]
    pub fn all() -> Self {
        Self::All
    }

    /// Whether it only keeps a gateway's run out of the cache, as its task was canceled or continued.
    pub(crate) fn is_a_running_task(&self) -> bool {
        matches!(self, Self::Tag(tag) if tag.starts_with(TASK_TAG))
    }

    /// This, and the other entries that hold its answers: a dry run's, and a gateway's copies.
    pub(crate) fn erased_with(&self) -> Vec<Self> {
        match self {
            Self::Key(key) => {
                vec![self.clone(), Self::Key(key.dry_run_twin()), Self::Tag(key.tag_of_copies())]
            }
            Self::Tag(tag) => vec![self.clone(), Self::Tag(tag_of_copies(tag))],
            Self::Agent(_) | Self::All => vec![self.clone()],
        }
    }

    /// Its text in a log, which has a tag's digest in place of the tag.
    pub(crate) fn to_log(&self) -> String {
        match self {
            Self::Tag(tag) => format!("tag-sha256:{}", hex::encode(tag_digest(tag))),
            other => other.to_string(),
        }
    }

    /// Reads [`to_log`](Self::to_log), and the tags in plain text that a log in format 1 has.
    pub(crate) fn from_log(text: &str) -> Option<Self> {
        match text.strip_prefix("tag-sha256:") {
            Some(hex) if hex.len() == 64 => Some(Self::Tag([DIGEST_MARK, hex].concat())),
            _ => text.parse().ok(),
        }
    }
}

/// Prints `all`, or `key:`, `tag:` or `agent:` and the name. A backend can log that and parse it back.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => write!(f, "key:{key}"),
            Self::Tag(tag) => write!(f, "tag:{tag}"),
            Self::Agent(agent) => write!(f, "agent:{agent}"),
            Self::All => f.write_str("all"),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once(':') {
            Some(("key", key)) => key.parse().map(Self::Key),
            Some(("tag", tag)) => Ok(Self::tag(tag)),
            Some(("agent", agent)) => Ok(Self::agent(agent)),
            None if text == "all" => Ok(Self::All),
            _ => Err(Error::InvalidTarget { text: text.to_owned() }),
        }
    }
}
