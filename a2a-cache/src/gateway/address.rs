//! Where callers reach the gateway, and so what becomes of the agent's URLs.

use std::net::SocketAddr;

use http::header::{CONTENT_LOCATION, HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};
use url::{Position, Url};

pub(super) struct Address {
    /// The origin of `--public-url`.
    public: Option<String>,
    /// What a proxy in front takes off each path. It is empty, or like `/agents`.
    prefix: String,
    bound: SocketAddr,
}

impl Address {
    pub(super) fn new(public: Option<&Url>, upstream: &Url, bound: SocketAddr) -> Self {
        let path = public.map_or("", |url| url.path().trim_end_matches('/'));
        let prefix = path.strip_suffix(upstream.path().trim_end_matches('/')).unwrap_or(path);
        let public = public.map(|url| url[..Position::BeforePath].to_owned());
        Self { public, prefix: prefix.to_owned(), bound }
    }

    /// The gateway's origin, for the caller that sent these headers.
    pub(super) fn origin(&self, request: &HeaderMap) -> String {
        self.public.clone().unwrap_or_else(|| {
            let host = request.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
            match host.filter(|host| !host.as_str().contains('@')) {
                Some(host) => format!("http://{host}"),
                None => format!("http://{}", self.bound),
            }
        })
    }

    /// What callers must put before the agent's `path`. An agent that knows the prefix has put it there.
    pub(super) fn prefix_for(&self, path: &str) -> &str {
        let rest = path.strip_prefix(&self.prefix);
        let has_it = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']));
        if has_it { "" } else { &self.prefix }
    }

    /// Makes a response's locations at the agent point to the gateway.
    pub(super) fn relocate(&self, upstream: &Url, response: &mut HeaderMap) {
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
        format!("{origin}{}{path}", self.prefix_for(path)).parse().ok()
    }
}
