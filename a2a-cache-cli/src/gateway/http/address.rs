//! Where callers reach the gateway, and so what becomes of the agent's URLs.

use std::net::SocketAddr;

use a2a_cache_client::card_locations;
use http::header::{CONTENT_LOCATION, HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};
use url::{Position, Url};

use super::request_headers::FORWARDED_PROTO;

pub(crate) struct Address {
    /// The origin of `--public-url`.
    public: Option<String>,
    /// The agent's own path, and the path that callers use for it. Each is empty, or like `/agents`.
    agent_path: String,
    public_path: String,
    bound: SocketAddr,
}

/// What follows `base` in `path`, if `path` is there or under it.
fn below<'a>(path: &'a str, base: &str) -> Option<&'a str> {
    path.strip_prefix(base).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

impl Address {
    pub(crate) fn new(public: Option<&Url>, upstream: &Url, bound: SocketAddr) -> Self {
        let card = card_locations(upstream).remove(0);
        let agent_path = card.path().rsplit_once("/.well-known/").map_or("", |(path, _)| path);
        let public_path = public.map_or("", |url| url.path().trim_end_matches('/'));
        let public_path = if public_path.is_empty() { agent_path } else { public_path };
        Self {
            public: public.map(|url| url[..Position::BeforePath].to_owned()),
            agent_path: agent_path.to_owned(),
            public_path: public_path.to_owned(),
            bound,
        }
    }

    /// The gateway's origin, for the caller that sent these headers.
    pub(crate) fn origin(&self, request: &HeaderMap) -> String {
        self.public.clone().unwrap_or_else(|| {
            let is_https = request.get(FORWARDED_PROTO).is_some_and(|scheme| scheme == "https");
            let scheme = if is_https { "https" } else { "http" };
            let host = request.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
            match host.filter(|host| !host.as_str().contains('@')) {
                Some(host) => format!("{scheme}://{host}"),
                None => format!("{scheme}://{}", self.bound),
            }
        })
    }

    /// Whether `path` is the agent's, and not that of another on its host.
    pub(crate) fn is_agents(&self, path: &str) -> bool {
        below(path, &self.agent_path).is_some()
    }

    /// The path that callers use for the agent's `path`. An agent that knows its public path has used that.
    pub(crate) fn outward(&self, path: &str) -> String {
        let Self { agent_path, public_path, .. } = self;
        let is_public = below(path, public_path).is_some();
        match below(path, agent_path) {
            Some(rest) if !is_public || agent_path.len() >= public_path.len() => {
                [public_path, rest].concat()
            }
            _ if is_public => path.to_owned(),
            _ => [public_path.strip_suffix(agent_path).unwrap_or(public_path), path].concat(),
        }
    }

    /// The path at which a request arrives, if a caller sends it to the agent's `path` as the card gives it.
    pub(crate) fn on_arrival(&self, path: &str) -> String {
        let outward = self.outward(path);
        below(&outward, &self.public_path)
            .map_or_else(|| path.to_owned(), |rest| [&self.agent_path, rest].concat())
    }

    /// Makes a response's locations at the agent point to the gateway.
    pub(crate) fn relocate(&self, upstream: &Url, response: &mut HeaderMap) {
        for name in [LOCATION, CONTENT_LOCATION] {
            if let Some(value) = response.get_mut(name)
                && let Some(location) = self.location(upstream, value)
            {
                *value = location;
            }
        }
    }

    fn location(&self, upstream: &Url, written: &HeaderValue) -> Option<HeaderValue> {
        let written = written.to_str().ok()?;
        let url = if written.starts_with('/') { upstream.join(written) } else { written.parse() };
        let url = url.ok().filter(|url| url.origin() == upstream.origin())?;
        let path = &url[Position::BeforePath..];
        // A location needs no origin, but a path that starts with `//` would then be read as one.
        let origin =
            self.public.as_deref().unwrap_or(if path.starts_with("//") { "/." } else { "" });
        format!("{origin}{}", self.outward(path)).parse().ok()
    }
}
