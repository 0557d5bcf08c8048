//! HTTP under the network policy: sending, retrying, and reading within a cap.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, Response};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use crate::network::{Guard, Reach, System};
use crate::{Error, ErrorKind, Limits, Refusal, Resolve};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// Connection pools. There is one for each reach, so that no request reuses a connection that it
/// could not have opened.
pub struct Http {
    resolver: Arc<dyn Resolve>,
    clients: RwLock<HashMap<Reach, (Duration, Client)>>,
}

/// Who is being called, and on what terms.
#[derive(Clone, Debug)]
pub struct Access {
    /// The peer's name, for errors.
    pub peer: String,
    /// The header that authenticates us. Its value must be marked sensitive.
    pub credential: Option<(HeaderName, HeaderValue)>,
    /// Whether a host name may lead to a private address.
    pub allow_private: bool,
    /// Timeouts and size caps.
    pub limits: Limits,
}

pub(crate) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
}

impl Default for Http {
    fn default() -> Self {
        Self::with_resolver(System)
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

impl Http {
    /// Pools that find hosts through `resolver`.
    pub fn with_resolver(resolver: impl Resolve) -> Self {
        Self { resolver: Arc::new(resolver), clients: RwLock::default() }
    }

    fn client(&self, reach: Reach, connect_timeout: Duration) -> reqwest::Result<Client> {
        if let Some((built_with, client)) =
            self.clients.read().unwrap_or_else(PoisonError::into_inner).get(&reach)
            && *built_with == connect_timeout
        {
            return Ok(client.clone());
        }
        // A proxy would resolve the name itself, past the guard.
        let client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(Guard { resolver: self.resolver.clone(), reach })
            .connect_timeout(connect_timeout)
            .user_agent(concat!("a2a-cache/", env!("CARGO_PKG_VERSION")))
            .build()?;
        let mut clients = self.clients.write().unwrap_or_else(PoisonError::into_inner);
        clients.insert(reach, (connect_timeout, client.clone()));
        Ok(client)
    }

    /// Makes one attempt, and returns the response whatever its status.
    pub(crate) async fn send(&self, access: &Access, request: &Request) -> Result<Response, Error> {
        let reach = Reach::of(&request.url, access.credential.is_some(), access.allow_private)
            .map_err(|refusal| access.error(ErrorKind::Refused(refusal)))?;
        let client =
            self.client(reach, access.limits.connect_timeout).map_err(|e| access.failure(e))?;
        let mut outgoing = reqwest::Request::new(request.method.clone(), request.url.clone());
        *outgoing.headers_mut() = request.headers.clone();
        outgoing.headers_mut().extend(access.credential.clone());
        *outgoing.body_mut() = request.body.clone().map(Into::into);
        client.execute(outgoing).await.map_err(|error| access.failure(error))
    }
}

impl Access {
    pub(crate) fn error(&self, kind: ErrorKind) -> Error {
        Error::new(&self.peer, kind)
    }

    /// A peer's text, less our credential if it repeats that. One of a few letters is left, as
    /// taking it out would garble ordinary words.
    #[must_use]
    pub fn redact(&self, text: &str) -> String {
        let value = self.credential.as_ref().and_then(|(_, value)| value.to_str().ok());
        match value
            .and_then(|value| value.split_whitespace().next_back())
            .filter(|secret| secret.len() > 5)
        {
            Some(secret) => text.replace(secret, "***").replace(&secret.replace('/', "\\/"), "***"),
            None => text.to_owned(),
        }
    }

    pub(crate) fn quoting(&self, kind: ErrorKind, said: impl fmt::Display) -> Error {
        self.error(kind).with_detail(self.redact(&said.to_string()))
    }

    pub(crate) fn failure(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        if let Some(refusal) = causes.clone().find_map(|cause| cause.downcast_ref::<Refusal>()) {
            return self.error(ErrorKind::Refused(*refusal));
        }
        let kind = if error.is_connect() || error.is_builder() {
            ErrorKind::Connect
        } else {
            ErrorKind::Transport
        };
        self.quoting(kind, causes.last().unwrap_or(&error))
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

pub(crate) fn has_media_type(response: &Response, media_type: &str) -> bool {
    let declared = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    declared
        .and_then(|value| value.split(';').next())
        .is_some_and(|d| d.trim().eq_ignore_ascii_case(media_type))
}

/// Gives `error` the status of `response`, and its `Retry-After` as seconds or as a date.
pub(crate) fn about(response: &Response, error: Error) -> Error {
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let until = |date| httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).ok();
    let retry_after = header
        .and_then(|text| text.trim().parse().ok().map(Duration::from_secs).or_else(|| until(text)));
    error.with_status(response.status().as_u16(), retry_after)
}
