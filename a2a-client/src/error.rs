//! Why a call to a peer failed.

use std::fmt;
use std::time::Duration;

use crate::{Cause, Handshake, Refusal};

/// The most of a peer's text that an error keeps.
pub(crate) const MAX_DETAIL_CHARS: usize = 1000;

/// Why a call to a peer failed.
///
/// Its `source()` is the error of the network or the parser, if there was one. A source is left out if
/// it repeats the credential, or quotes text of the peer's that is very long or has control characters.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug, PartialEq)]
struct Inner {
    peer: String,
    kind: ErrorKind,
    status: Option<u16>,
    detail: Option<String>,
    retry_after: Option<Duration>,
    task_id: Option<String>,
    is_of_card: bool,
    source: Option<Cause>,
}

/// What went wrong. Its text is ours alone; what the peer said is in [`Error::detail`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No peer of this name is configured.
    #[error("no such peer; the peers are {known:?}")]
    UnknownPeer {
        /// The names of those that are.
        known: Vec<String>,
    },
    /// The peer's credential can't be used, as when its variable is no longer set, or the token endpoint refuses it.
    #[error("{0}")]
    Credential(String),
    /// No bearer token could be had for now. The peer has not acted on the call.
    #[error("can't get a token")]
    Token,
    /// The request can't be sent as it is.
    #[error("{0}")]
    InvalidRequest(&'static str),
    /// The cache is in replay mode, and has no answer to this send. Nothing was sent.
    #[error("{0}")]
    NotRecorded(String),
    /// The network policy forbids the address. Nothing was sent.
    #[error(transparent)]
    Refused(Refusal),
    /// The card sends calls to an origin that is not listed for the peer. Nothing was sent.
    #[error(
        "its card points to another origin; if you trust it, add it to the peer's `trusted_origins`"
    )]
    UntrustedOrigin,
    /// The card has no interface that this client speaks.
    #[error(
        "it offers neither JSON-RPC nor HTTP+JSON, of A2A 0.2 to 1.x, at a plain HTTP(S) URL of up to \
         2,048 bytes, with a tenant of up to 256"
    )]
    NoUsableInterface {
        /// Each binding and version that it does offer.
        offered: Vec<String>,
    },
    /// The card does not settle which agent is meant, or has none of the given name.
    #[error("name one of its agents")]
    WhichAgent {
        /// The agents that it could be.
        candidates: Vec<String>,
    },
    /// No connection could be made. Nothing was sent.
    #[error("can't connect")]
    Connect,
    /// One side refused the other's certificate. The peer did not get the request.
    #[error(transparent)]
    Handshake(Handshake),
    /// The connection failed, perhaps after the peer got the request.
    #[error("the connection failed")]
    Transport,
    /// The time ran out, perhaps after the peer got the request.
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    /// The peer answered with an A2A error.
    #[error("A2A error {code} ({})", a2a::error_reason(*code))]
    A2a {
        /// One of `a2a::error_code`.
        code: i32,
    },
    /// The peer answered with a redirect to another origin, one that changes the method, or too many.
    #[error("it redirects; configure the address that it redirects to")]
    Redirect,
    /// The peer, or a proxy, answered with an HTML page.
    #[error("it answered with an HTML page")]
    Html,
    /// The peer answered with an HTTP error that is not an A2A one.
    #[error("it answered with an HTTP error")]
    Http,
    /// A reply passed a size cap.
    #[error("its reply is larger than `{setting}`, {limit} bytes")]
    TooLarge {
        /// The field of [`Limits`](crate::Limits).
        setting: &'static str,
        /// Its value.
        limit: usize,
    },
    /// A reply is not what the protocol says.
    #[error("its reply is not valid A2A")]
    Malformed,
    /// The card is not a valid one.
    #[error("its card is not valid")]
    InvalidCard,
    /// A reply has the JSON-RPC id of another request.
    #[error("its reply has the wrong JSON-RPC id")]
    WrongRpcId,
    /// A reply is about another task than the one asked for.
    #[error("its reply is about another task")]
    WrongTaskId,
    /// A stream closed while its task was still running.
    #[error("its stream ended before the task did")]
    StreamEndedEarly,
}

impl Error {
    /// An error of a call to `peer`.
    #[doc(hidden)]
    #[must_use]
    pub fn new(peer: &str, kind: ErrorKind) -> Self {
        let detail = match &kind {
            ErrorKind::NoUsableInterface { offered: names }
            | ErrorKind::WhichAgent { candidates: names } => Some(names.join(", ")),
            _ => None,
        };
        let error = Self(Box::new(Inner {
            peer: peer.to_owned(),
            kind,
            status: None,
            detail: None,
            retry_after: None,
            task_id: None,
            is_of_card: false,
            source: None,
        }));
        error.with_detail(detail.unwrap_or_default())
    }

    /// Adds what the peer said, or the cause.
    #[doc(hidden)]
    #[must_use]
    pub fn with_detail(mut self, detail: impl fmt::Display) -> Self {
        let mut detail = detail.to_string();
        if let Some((end, _)) = detail.char_indices().nth(MAX_DETAIL_CHARS) {
            detail.replace_range(end.., "…");
        }
        self.0.detail = Some(detail).filter(|detail| !detail.trim().is_empty());
        self
    }

    /// Sets the `source()`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_source(mut self, source: Cause) -> Self {
        self.0.source = Some(source);
        self
    }

    /// The same error, for another peer that shares the endpoint.
    #[doc(hidden)]
    #[must_use]
    pub fn of_peer(mut self, peer: &str) -> Self {
        peer.clone_into(&mut self.0.peer);
        self
    }

    /// The same error, for a send that started this task and then failed to poll it.
    #[doc(hidden)]
    #[must_use]
    pub fn of_task(mut self, task_id: String) -> Self {
        self.0.task_id = Some(task_id);
        self
    }

    pub(crate) fn of_card(mut self) -> Self {
        self.0.is_of_card = true;
        self
    }

    pub(crate) fn with_status(mut self, status: u16, retry_after: Option<Duration>) -> Self {
        self.0.status = Some(status);
        self.with_retry_after(retry_after)
    }

    pub(crate) fn with_retry_after(mut self, retry_after: Option<Duration>) -> Self {
        self.0.retry_after = retry_after;
        self
    }

    /// The name of the peer.
    #[must_use]
    pub fn peer(&self) -> &str {
        &self.0.peer
    }

    /// What went wrong.
    #[must_use]
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The HTTP status, if a response came.
    #[must_use]
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// The A2A error code, if the peer gave one.
    #[must_use]
    pub fn code(&self) -> Option<i32> {
        if let ErrorKind::A2a { code } = self.0.kind { Some(code) } else { None }
    }

    /// What the peer said, or the cause. It may be the peer's own text, so don't trust it.
    #[must_use]
    pub fn detail(&self) -> Option<&str> {
        self.0.detail.as_deref()
    }

    /// The task that a send started before it failed to follow it. It may still be running.
    #[must_use]
    pub fn task_id(&self) -> Option<&str> {
        self.0.task_id.as_deref()
    }

    /// How long the peer or its token endpoint asked us to wait, in `Retry-After`.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether it was the fetch of the peer's card that failed. The call itself was then not sent.
    #[must_use]
    pub fn is_card_failure(&self) -> bool {
        self.0.is_of_card
    }

    /// Whether the status says that nothing is at the URL.
    #[doc(hidden)]
    #[must_use]
    pub fn is_gone(&self) -> bool {
        matches!(self.0.status, Some(404 | 410))
    }

    /// What went wrong, in our words alone.
    #[doc(hidden)]
    #[must_use]
    pub fn summary(&self) -> String {
        let stage = match (self.0.is_of_card, &self.0.task_id) {
            (true, None) => "can't fetch its card, so nothing was sent: ",
            (true, Some(_)) => "can't fetch its card: ",
            (false, _) => "",
        };
        format!("{stage}{}", self.0.kind)
    }

    /// Whether the same call might succeed a little later.
    #[must_use]
    pub fn is_transient(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Connect | ErrorKind::Transport | ErrorKind::Timeout(_))
            || self.0.kind == ErrorKind::Token
            || matches!(self.0.status, Some(408 | 429 | 502..=504))
            || (self.0.status == Some(500) && self.code().is_none())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {:?}: {}", self.0.peer, self.summary())?;
        if let Some(status) = self.0.status.filter(|status| *status != 200) {
            write!(f, " (HTTP {status})")?;
        }
        self.detail().map_or(Ok(()), |detail| write!(f, ": {detail:?}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}
