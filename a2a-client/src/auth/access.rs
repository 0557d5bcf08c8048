//! The settings for calls to one peer: its credential, retries, and reading within a cap.

use std::fmt;
use std::time::Duration;

use reqwest::Response;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep, timeout};

use crate::error::MAX_DETAIL_CHARS;
use crate::{Cause, Error, ErrorKind, Limits, Network, Refusal, Tokens};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// The peer that is being called, with the credential and limits to use.
#[derive(Clone, Debug)]
pub struct Access {
    /// The peer's name, for errors.
    pub peer: String,
    /// The header that authenticates us. Its value must be marked sensitive.
    pub credential: Option<(HeaderName, HeaderValue)>,
    /// In place of `credential`, bearer tokens that are renewed.
    pub tokens: Option<Tokens>,
    /// Extra headers. Those that are secret must be marked sensitive.
    pub headers: HeaderMap,
    /// Whether a host name may lead to a private address.
    pub allow_private: bool,
    /// The proxy and certificates.
    pub network: Network,
    /// Timeouts and size caps.
    pub limits: Limits,
}

/// What may be secret in `Bearer token`, `key` or `name=value; other="value"`.
fn secrets(header: &str) -> impl Iterator<Item = &str> {
    let has_scheme = |(first, _): &(&str, &str)| first.bytes().all(|b| b.is_ascii_alphabetic());
    let parameters = header.split_once(' ').filter(has_scheme).map_or(header, |(_, rest)| rest);
    parameters.split([' ', ';', ',']).flat_map(|word| {
        let value = word.split_once('=').map(|(_, value)| value.trim_matches('"'));
        [word].into_iter().chain(value)
    })
}

/// `error` and its sources.
pub(crate) fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source())
}

impl Access {
    pub(crate) fn error(&self, kind: ErrorKind) -> Error {
        Error::new(&self.peer, kind)
    }

    fn secret_headers(&self) -> impl Iterator<Item = &HeaderValue> {
        let credential = self.credential.as_ref().map(|(_, value)| value);
        self.headers.values().filter(|value| value.is_sensitive()).chain(credential)
    }

    /// Whether requests carry anything that must not travel unencrypted.
    pub(crate) fn has_secret(&self) -> bool {
        self.tokens.is_some() || self.secret_headers().next().is_some()
    }

    /// `text` with our secrets masked, in case the peer repeats them. A secret of five characters
    /// or fewer is not masked, since that would garble ordinary words.
    #[must_use]
    pub fn redact(&self, text: &str) -> String {
        let tokens = self.tokens.as_ref().map(Tokens::secrets).unwrap_or_default();
        let headers = self.secret_headers().filter_map(|value| value.to_str().ok());
        (tokens.iter().map(ExposeSecret::expose_secret))
            .chain(headers.flat_map(secrets))
            .chain(self.network.secrets())
            .filter(|secret| secret.len() > 5)
            .fold(text.to_owned(), |text, secret| {
                text.replace(secret, "***").replace(&secret.replace('/', "\\/"), "***")
            })
    }

    pub(crate) fn allow(
        &self,
        setting: &'static str,
        limit: usize,
        bytes: usize,
    ) -> Result<(), Error> {
        if bytes > limit { Err(self.error(ErrorKind::TooLarge { setting, limit })) } else { Ok(()) }
    }

    pub(crate) fn allow_decoded(&self, bytes: usize) -> Result<(), Error> {
        self.allow("max_decoded_bytes", self.limits.max_decoded_bytes, bytes)
    }

    pub(crate) fn quoting(&self, kind: ErrorKind, said: impl fmt::Display) -> Error {
        self.error(kind).with_detail(self.redact(&said.to_string()))
    }

    /// An error whose detail is the innermost cause, and whose source is `cause` if that is safe to print.
    /// A foreign error can't be redacted, shortened or escaped as a detail is, so an unsafe one is dropped.
    pub(crate) fn caused_by(
        &self,
        kind: ErrorKind,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Error {
        let cause = Cause::new(cause);
        let is_safe = |text: String| {
            text.len() <= MAX_DETAIL_CHARS
                && !text.contains(char::is_control)
                && self.redact(&text) == text
        };
        let error = self.quoting(kind, chain(&*cause).last().unwrap_or(&*cause));
        let may_keep =
            chain(&*cause).all(|link| is_safe(link.to_string()) && is_safe(format!("{link:?}")));
        if may_keep { error.with_source(cause) } else { error }
    }

    pub(crate) fn failure(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        if let Some(refusal) = chain(&error).find_map(|cause| cause.downcast_ref::<Refusal>()) {
            return self.error(ErrorKind::Refused(*refusal));
        }
        let kind = if error.is_connect() || error.is_builder() {
            ErrorKind::Connect
        } else {
            ErrorKind::Transport
        };
        self.caused_by(kind, error)
    }

    /// Repeats `attempt` while `may_repeat` its error, as long as the wait fits within `limit`.
    pub(crate) async fn retrying<T, F: Future<Output = Result<T, Error>>>(
        &self,
        limit: Duration,
        may_repeat: fn(&Error) -> bool,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error> {
        let start = Instant::now();
        let attempts = async {
            let (mut backoff, mut retries_left) = (FIRST_BACKOFF, self.limits.max_retries);
            loop {
                let error = match attempt().await {
                    Err(error) if retries_left > 0 && may_repeat(&error) => error,
                    outcome => return outcome,
                };
                let pause = backoff
                    .mul_f64(0.5 + fastrand::f64() / 2.0)
                    .max(error.retry_after().unwrap_or_default());
                if pause >= limit.saturating_sub(start.elapsed()) {
                    return Err(error);
                }
                sleep(pause).await;
                (backoff, retries_left) = (LONGEST_BACKOFF.min(backoff * 2), retries_left - 1);
            }
        };
        timeout(limit, attempts)
            .await
            .unwrap_or_else(|_| Err(self.error(ErrorKind::Timeout(limit))))
    }

    /// Reads a body, and stops once it is past `limit`.
    pub(crate) async fn read_up_to(
        &self,
        response: &mut Response,
        limit: usize,
    ) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while body.len() <= limit
            && let Some(chunk) = response.chunk().await.map_err(|error| self.failure(error))?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    pub(crate) async fn read(
        &self,
        response: &mut Response,
        setting: &'static str,
        limit: usize,
    ) -> Result<Vec<u8>, Error> {
        if response.content_length().is_none_or(|length| length <= limit as u64) {
            let body = self.read_up_to(response, limit).await?;
            if body.len() <= limit {
                return Ok(body);
            }
        }
        Err(self.error(ErrorKind::TooLarge { setting, limit }))
    }
}
