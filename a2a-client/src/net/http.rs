//! HTTP under the network policy.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, RETRY_AFTER};
use reqwest::{Method, Response, StatusCode};
use url::Url;

use super::network::{AllowedAddresses, Refusal, System};
use super::pools::Pools;
use super::proxy::{self, Proxy, is_socks};
use super::tls::{self, CertificateRequest};
use crate::{Access, Error, ErrorKind, Handshake, Resolve};

const MAX_REDIRECTS: usize = 5;

/// The connections to all peers.
pub struct Http {
    pools: Pools,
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
        Self { pools: Pools::new(resolver) }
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
            return self.exchange(access, request, &headers(None)).await;
        };
        Box::pin(async {
            let token = tokens.header(self, access).await?;
            let response = self.exchange(access, request, &headers(Some(&token))).await?;
            if response.status() != StatusCode::UNAUTHORIZED
                || !tokens.discard(&token, &access.peer)
            {
                return Ok(response);
            }
            let token = tokens.header(self, access).await?;
            let response = self.exchange(access, request, &headers(Some(&token))).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                tokens.note_second_refusal(&access.peer);
            }
            Ok(response)
        })
        .await
    }

    /// Sends `request` with `headers` in place of its own, and follows redirects within its origin.
    pub(crate) async fn exchange(
        &self,
        access: &Access,
        request: &Request,
        headers: &HeaderMap,
    ) -> Result<Response, Error> {
        let has_credential = access.has_secret();
        let proxy = access.network.proxy_for(&request.url);
        let allowed = match &proxy {
            Some(proxy) if is_socks(&proxy.url) => Err(Refusal::SocksProxy),
            Some(proxy) => AllowedAddresses::through(&proxy.url, &request.url, has_credential),
            None => AllowedAddresses::of(&request.url, has_credential, access.allow_private),
        };
        let allowed = allowed.map_err(|refusal| access.error(ErrorKind::Refused(refusal)))?;
        let client = self.pools.client(access, allowed, proxy.clone())?;
        let (mut url, mut redirects) = (request.url.clone(), 0);
        loop {
            let mut outgoing = reqwest::Request::new(request.method.clone(), url);
            *outgoing.headers_mut() = headers.clone();
            *outgoing.body_mut() = request.body.clone().map(Into::into);
            let (outcome, asked) = tls::watch(client.execute(outgoing)).await;
            let response = outcome
                .map_err(|error| explain(access, &request.url, proxy.as_ref(), asked, error))?;
            match redirect(&request.method, &response) {
                Some(next) if redirects < MAX_REDIRECTS => (url, redirects) = (next, redirects + 1),
                _ => return Ok(response),
            }
        }
    }
}

/// Where to repeat the request, if `response` redirects within its origin and keeps the method.
fn redirect(method: &Method, response: &Response) -> Option<Url> {
    let status = response.status().as_u16();
    if !(matches!(status, 307 | 308) || matches!(status, 301 | 302) && method == Method::GET) {
        return None;
    }
    let (from, location) = (response.url(), response.headers().get(LOCATION)?);
    let to = from.join(str::from_utf8(location.as_bytes()).ok()?).ok()?;
    (to.scheme() == from.scheme() && to.authority() == from.authority()).then_some(to)
}

/// The error of a request that got no response, with the setting that would help.
fn explain(
    access: &Access,
    url: &Url,
    proxy: Option<&Proxy>,
    asked: Option<CertificateRequest>,
    error: reqwest::Error,
) -> Error {
    if let Some(distrust) = tls::distrust(&error) {
        return access.caused_by(ErrorKind::Handshake(distrust), error.without_url());
    }
    let has_identity = access.network.0.identity.is_some();
    let is_refusal = asked.is_some() && tls::is_refusal(&error);
    let error = match (is_refusal, has_identity) {
        (false, _) => access.failure(error),
        (true, true) => access
            .caused_by(ErrorKind::Handshake(Handshake::CertificateRefused), error.without_url()),
        (true, false) => access
            .caused_by(ErrorKind::Handshake(Handshake::CertificateRequired), error.without_url()),
    };
    let note = match (asked, proxy) {
        (Some(CertificateRequest { issuers }), _) => {
            let from = if issuers.is_empty() { "" } else { " from " };
            let ours = if has_identity { "was sent" } else { "is not set" };
            let issuers = issuers.join(" or ");
            format!("`client_certificate` {ours}, and it asked for a certificate{from}{issuers}")
        }
        _ if *error.kind() != ErrorKind::Connect => return error,
        (None, Some(proxy)) => format!("the proxy is {}", proxy.url.authority()),
        (None, None) => match proxy::variable_for(url) {
            Some(name) if access.network.0.proxies.is_none() => {
                format!(
                    "{name} is set, and is used only with `proxy = 'env'` in `[policy]` or the peer"
                )
            }
            _ => return error,
        },
    };
    let detail = format!("{}; {}", error.detail().unwrap_or_default(), access.redact(&note));
    error.with_detail(detail)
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
