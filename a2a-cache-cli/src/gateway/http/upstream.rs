//! The only way to the agent.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, VIA};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::connections::BUFFER_BYTES;
use crate::gateway::StartError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than servers keep an idle connection (gunicorn 2 s, uvicorn and Node 5 s), so that a
/// request does not cross the agent's close. Such a request could not safely be sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// Finds an agent whose machine has vanished in the middle of a silent stream.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

pub(crate) struct Upstream {
    url: Url,
    scheme: Scheme,
    authority: Authority,
    host: HeaderValue,
    /// It repeats a request only if none of it was written.
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

/// Its text is for callers, so it does not name the agent's address.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    #[error("the agent can't be reached")]
    Unreachable(#[source] legacy::Error),
    #[error("the connection to the agent broke before it answered")]
    Broken(#[source] legacy::Error),
    #[error("the request's target can't be sent to the agent")]
    Target(#[from] http::Error),
}

impl Upstream {
    pub(crate) fn new(url: Url) -> Result<Self, StartError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        let provider = Arc::new(aws_lc_rs::default_provider());
        let (scheme, tls) = if url.scheme() == "https" {
            let tls = HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider)?;
            (Scheme::HTTPS, tls)
        } else {
            // Plain HTTP must work on a machine that has no CAs.
            let unused = ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth();
            (Scheme::HTTP, HttpsConnectorBuilder::new().with_tls_config(unused))
        };
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(BUFFER_BYTES)
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
        let authority = url.authority().parse().map_err(std::io::Error::other)?;
        let host = url.authority().parse().map_err(std::io::Error::other)?;
        Ok(Self { url, scheme, authority, host, client })
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    /// Sends `request` to the agent. Of its target, only the path and query count. It must have no
    /// header that describes the caller's connection.
    pub(crate) async fn send(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, UpstreamError> {
        let path = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::builder()
            .scheme(self.scheme.clone())
            .authority(self.authority.clone())
            .path_and_query(path.unwrap_or_else(|| PathAndQuery::from_static("/")))
            .build()?;
        let received = std::mem::replace(request.version_mut(), Version::HTTP_11);
        let via = if received == Version::HTTP_10 { "1.0 a2a-cache" } else { "1.1 a2a-cache" };
        let is_unsized = request.body().size_hint().exact().is_none();
        let headers = request.headers_mut();
        headers.append(VIA, HeaderValue::from_static(via));
        headers.insert(HOST, self.host.clone());
        if is_unsized && !headers.contains_key(CONTENT_LENGTH) {
            // Without this, hyper would leave out the body of a GET.
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let mut response = self.client.request(request).await.map_err(|error| {
            if error.is_connect() {
                UpstreamError::Unreachable(error)
            } else {
                UpstreamError::Broken(error)
            }
        })?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            drop_hop_by_hop(response.headers_mut());
        }
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Body::new))
    }
}

/// Whether the agent has turned away the request's credential, or its lack of one.
pub(crate) fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// Drops the headers that describe one connection, and those that `Connection` names.
pub(crate) fn drop_hop_by_hop(headers: &mut HeaderMap) {
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        if name == CONNECTION {
            let lists: Vec<_> = headers.get_all(CONNECTION).iter().cloned().collect();
            for list in lists.iter().filter_map(|list| list.to_str().ok()) {
                for named in list.split(',') {
                    headers.remove(named.trim());
                }
            }
        } else if name == TRANSFER_ENCODING {
            headers.remove(CONTENT_LENGTH);
        }
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
    )
}
