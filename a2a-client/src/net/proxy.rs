//! Which proxy a request goes through.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderValue;
use url::{Host, Position, Url};

/// For each scheme, the variables that may name its proxy. The first that is set counts.
const HTTP_VARIABLES: [&str; 4] = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
const HTTPS_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];

/// The proxies for plain HTTP and for HTTPS, and the hosts that are called directly.
pub struct Proxies {
    matcher: Matcher,
    /// Each password, in the forms that a proxy's error page might repeat.
    secrets: Vec<String>,
}

/// Why a proxy can't be used. It never quotes the URL, which may hold a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} must be like http://user:password@host:port, with the password percent-encoded; SOCKS is not supported",
    variable.unwrap_or("its URL")
)]
pub struct InvalidProxy {
    variable: Option<&'static str>,
}

/// The proxy of one request.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Proxy {
    /// Has no user or password.
    pub url: Url,
    pub authorization: Option<HeaderValue>,
}

fn first_set(variables: &[&'static str]) -> Option<(&'static str, String)> {
    // Under CGI, a request's `Proxy` header becomes `HTTP_PROXY`.
    let is_forgeable = |name| name == "HTTP_PROXY" && std::env::var_os("REQUEST_METHOD").is_some();
    variables.iter().filter(|name| !is_forgeable(**name)).find_map(|name| {
        Some((*name, std::env::var(name).ok().filter(|value| !value.trim().is_empty())?))
    })
}

/// The variable that names a proxy for `url`, if one is set.
pub(crate) fn variable_for(url: &Url) -> Option<&'static str> {
    let variables = if url.scheme() == "https" { HTTPS_VARIABLES } else { HTTP_VARIABLES };
    first_set(&variables).filter(|_| !is_loopback(url)).map(|(name, _)| name)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

pub(crate) fn is_socks(proxy: &Url) -> bool {
    matches!(proxy.scheme(), "socks4" | "socks4a" | "socks5" | "socks5h")
}

fn parse(text: &str) -> Option<Url> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{}", text.trim())).ok()?;
    // A path, query or fragment is most likely the rest of a password that was not encoded.
    let is_bare =
        matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none();
    (is_bare && (matches!(url.scheme(), "http" | "https") || is_socks(&url))).then_some(url)
}

impl Proxies {
    /// One proxy for all hosts but those in `no_proxy`, which is written as `NO_PROXY` is.
    pub fn from_url(url: &str, no_proxy: &str) -> Result<Self, InvalidProxy> {
        let url = parse(url).filter(|url| !is_socks(url)).ok_or(InvalidProxy { variable: None })?;
        Self::new(Some(&url), Some(&url), no_proxy)
    }

    /// The proxies that the usual variables name now. `no_proxy` adds to `NO_PROXY`. A SOCKS proxy, which may be set
    /// for other programs, fails only the calls that would go through it.
    pub fn from_env(no_proxy: &str) -> Result<Self, InvalidProxy> {
        let [http, https] = [HTTP_VARIABLES, HTTPS_VARIABLES].map(|variables| {
            first_set(&variables)
                .map(|(name, value)| parse(&value).ok_or(InvalidProxy { variable: Some(name) }))
                .transpose()
        });
        let (_, listed) = first_set(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        Self::new(http?.as_ref(), https?.as_ref(), &format!("{listed},{no_proxy}"))
    }

    fn new(plain: Option<&Url>, tls: Option<&Url>, no_proxy: &str) -> Result<Self, InvalidProxy> {
        let matcher = Matcher::builder()
            .http(plain.map_or("", Url::as_str))
            .https(tls.map_or("", Url::as_str))
            .no(no_proxy.replace("*.", ".").replace([' ', ';'], ","))
            .build_strict()
            .map_err(|_| InvalidProxy { variable: None })?;
        let mut secrets = Vec::new();
        for url in plain.into_iter().chain(tls) {
            let Some(password) = url.password() else { continue };
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let basic = BASE64_STANDARD.encode([url.username(), password].map(decode).join(":"));
            secrets.extend([basic, password.to_owned(), decode(password)]);
        }
        Ok(Self { matcher, secrets })
    }

    /// `None` if `url` is called directly. Loopback always is: to a proxy, it means another machine.
    pub(crate) fn choose(&self, url: &Url) -> Option<Proxy> {
        if is_loopback(url) {
            return None;
        }
        let proxy = self.matcher.intercept(&url[..Position::BeforePath].parse().ok()?)?;
        let url = proxy.uri().to_string().parse().ok()?;
        Some(Proxy { url, authorization: proxy.basic_auth().cloned() })
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(String::as_str)
    }
}

impl fmt::Debug for Proxies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxies").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_listed_hosts_are_called_directly() {
        let proxies =
            Proxies::from_url("proxy.test:3128", "*.a.test, b.test 10.0.0.0/8, c.test:81").unwrap();
        let is_direct = |host| proxies.choose(&format!("http://{host}").parse().unwrap()).is_none();
        for host in ["localhost", "127.0.0.2", "[::1]", "x.a.test", "x.b.test:81", "10.1.2.3"] {
            assert!(is_direct(host), "{host}");
        }
        for host in ["ab.test", "192.168.0.1", "c.test:81"] {
            assert!(!is_direct(host), "{host}");
        }
    }
}
