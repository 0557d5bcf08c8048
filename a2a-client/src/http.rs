//! HTTP under the network policy.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, Response, StatusCode};
use url::Url;

use crate::network::{AllowedAddresses, CheckingResolver, System};
use crate::{Access, Error, ErrorKind, Resolve};

/// Connection pools. There is one for each set of allowed addresses, so that no request reuses a
/// connection that it could not have opened.
pub struct Http {
    resolver: Arc<dyn Resolve>,
    clients: RwLock<HashMap<AllowedAddresses, (Duration, Client)>>,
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

    fn client(
        &self,
        allowed: AllowedAddresses,
        connect_timeout: Duration,
    ) -> reqwest::Result<Client> {
        if let Some((built_with, client)) =
            self.clients.read().unwrap_or_else(PoisonError::into_inner).get(&allowed)
            && *built_with == connect_timeout
        {
            return Ok(client.clone());
        }
        // A proxy would resolve the name itself, and so bypass the check of its addresses.
        let client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(CheckingResolver { resolver: self.resolver.clone(), allowed })
            .connect_timeout(connect_timeout)
            .user_agent(concat!("a2a-cache/", env!("CARGO_PKG_VERSION")))
            .build()?;
        let mut clients = self.clients.write().unwrap_or_else(PoisonError::into_inner);
        clients.insert(allowed, (connect_timeout, client.clone()));
        Ok(client)
    }

    /// Makes one attempt, and returns the response whatever its status. If the peer refuses a token,
    /// the attempt is repeated once with a new one.
    pub(crate) async fn send(&self, access: &Access, request: &Request) -> Result<Response, Error> {
        let headers = |token: Option<&HeaderValue>| {
            let mut headers = access.headers.clone();
            headers.extend(request.headers.clone());
            headers.extend(access.credential.clone());
            headers.extend(token.map(|token| (AUTHORIZATION, token.clone())));
            headers
        };
        let Some(tokens) = &access.tokens else {
            return self.send_with(access, request, headers(None)).await;
        };
        Box::pin(async {
            let token = tokens.header(self, access).await?;
            let response = self.send_with(access, request, headers(Some(&token))).await?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            tokens.discard(&token);
            let token = tokens.header(self, access).await?;
            self.send_with(access, request, headers(Some(&token))).await
        })
        .await
    }

    /// Sends `request` with exactly these headers.
    pub(crate) async fn send_with(
        &self,
        access: &Access,
        request: &Request,
        headers: HeaderMap,
    ) -> Result<Response, Error> {
        let allowed = AllowedAddresses::of(&request.url, access.has_secret(), access.allow_private)
            .map_err(|refusal| access.error(ErrorKind::Refused(refusal)))?;
        let client =
            self.client(allowed, access.limits.connect_timeout).map_err(|e| access.failure(e))?;
        let mut outgoing = reqwest::Request::new(request.method.clone(), request.url.clone());
        *outgoing.headers_mut() = headers;
        *outgoing.body_mut() = request.body.clone().map(Into::into);
        client.execute(outgoing).await.map_err(|error| access.failure(error))
    }
}

pub(crate) fn has_media_type(response: &Response, media_type: &str) -> bool {
    let declared = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    declared
        .and_then(|value| value.split(';').next())
        .is_some_and(|d| d.trim().eq_ignore_ascii_case(media_type))
}

/// Gives `error` the status of `response`, and its `Retry-After` as seconds or as a date.
pub(crate) fn with_status_of(response: &Response, error: Error) -> Error {
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let until = |date| httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).ok();
    let retry_after = header
        .and_then(|text| text.trim().parse().ok().map(Duration::from_secs).or_else(|| until(text)));
    error.with_status(response.status().as_u16(), retry_after)
}
