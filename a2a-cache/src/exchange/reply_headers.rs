//! What the HTTP headers of an agent's reply allow a shared cache, by RFC 9111. They can shorten or
//! forbid storing, and never lengthen it.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

use super::lifetime::Lifetime;
use crate::policy::NotStorable;

/// In a reply, a gateway's `max-age` here is the time that its own copy has left.
pub const GATEWAY_CACHE_CONTROL: &str = "a2a-cache-control";

pub struct ReplyRules<'a> {
    /// Whether the agent says `no-store` on every reply, so that the word means nothing.
    pub ignores_no_store: bool,
    /// Whether callers with different credentials share the answer.
    pub is_public: bool,
    /// Whether requests that share the answer all have one value for this header.
    pub is_in_key: &'a dyn Fn(&str) -> bool,
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    items(headers, "content-type").iter().any(|it| it.starts_with("text/event-stream"))
}

/// The items of a header that is a list, in lowercase.
fn items(headers: &HeaderMap, name: &str) -> Vec<String> {
    let mut items = Vec::new();
    for value in headers.get_all(name) {
        let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
        items.extend(value.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from));
    }
    items
}

/// The least number of seconds among the directives of that name. A malformed one counts as zero.
fn seconds(directives: &[String], name: &str) -> Option<Duration> {
    let arguments = directives.iter().filter_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    arguments.map(super::headers::seconds).min()
}

fn time(headers: &HeaderMap, name: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}

/// How long `Expires` keeps a reply fresh. A malformed one is in the past.
fn until_expiry(headers: &HeaderMap) -> Option<Duration> {
    let sent = time(headers, "date").unwrap_or_else(SystemTime::now);
    let left = time(headers, "expires").and_then(|expiry| expiry.duration_since(sent).ok());
    headers.contains_key("expires").then(|| left.unwrap_or_default())
}

/// How old `Date` says that the reply is at least. It is rounded down, and servers renew it once a second.
fn apparent_age(headers: &HeaderMap) -> Duration {
    let age = time(headers, "date").and_then(|sent| sent.elapsed().ok());
    age.unwrap_or_default().saturating_sub(Duration::from_secs(2))
}

impl ReplyRules<'_> {
    pub fn lifetime(&self, headers: &HeaderMap) -> Result<Lifetime, NotStorable> {
        let directives = items(headers, "cache-control");
        // A directive that names only the cookie allows the rest, and no cookie is ever stored.
        let says = |name| {
            let mut parts = directives.iter().map(|it| it.split_once('=').unwrap_or((it, "")));
            parts.any(|(it, argument)| it == name && argument != "\"set-cookie\"")
        };
        // Middleware that says `no-store` says all the rest that forbids caching along with it.
        let is_ignored = self.ignores_no_store && says("no-store");
        if says("private") && (self.is_public || !is_ignored) {
            return Err(NotStorable::Private);
        }
        // The agent is never told which encodings the caller accepts.
        let is_constant = |name: &str| name == "accept-encoding" || (self.is_in_key)(name);
        if items(headers, "vary").iter().any(|name| name == "*" || !is_constant(name)) {
            return Err(NotStorable::Varies);
        }
        let ages = items(headers, "age");
        let age = ages.first().map_or(Duration::ZERO, |age| super::headers::seconds(age));
        let left = seconds(&items(headers, GATEWAY_CACHE_CONTROL), "max-age");
        let mut lifetime = Lifetime { age, left };
        if is_ignored {
            return Ok(lifetime);
        }
        // The SDKs put one of these two on every stream.
        let forbids = |name| says(name) && !is_event_stream(headers);
        let stated = ["s-maxage", "max-age"].iter().filter_map(|it| seconds(&directives, it)).min();
        let fresh_for = stated.or_else(|| until_expiry(headers));
        let fresh_for = if forbids("no-cache") { Some(Duration::ZERO) } else { fresh_for };
        if forbids("no-store") || (says("no-store") && fresh_for == Some(Duration::ZERO)) {
            return Err(NotStorable::NoStore);
        }
        let age = age.max(apparent_age(headers));
        lifetime.restrict(Lifetime::at_most(fresh_for.map(|time| time.saturating_sub(age))));
        Ok(lifetime)
    }
}
