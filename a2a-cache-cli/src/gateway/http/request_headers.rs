//! Which of a caller's headers the agent gets, where that is not all of them.
//!
//! | A request | Has |
//! |---|---|
//! | whose answer others may get | those in its key, its credential and ids, and those that describe the message |
//! | of the gateway's own, for a caller | those that say who the caller is |
//! | of the gateway's own, as anyone | none |
//!
//! Each also has the scheme by which the caller came, as an agent may insist on HTTPS.

use a2a_cache::exchange::audience::HeaderRules;
use a2a_cache::exchange::headers::{Treatment, is_credential};
use http::header::{COOKIE, FORWARDED, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::gateway::auth::incoming::Incoming;
use crate::gateway::caching::Caching;

pub(crate) const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const OF_THE_MESSAGE: [&str; 4] = ["accept", "content-length", "content-type", "date"];
/// An inner cache has to obey them too.
const DIRECTIVES: [&str; 2] = ["a2a-cache-control", "cache-control"];
pub(crate) const OF_THE_PROTOCOL: [&str; 3] = ["a2a-extensions", "a2a-version", "x-a2a-extensions"];

/// `X-Forwarded-Proto`, and the same part of `Forwarded`.
pub(crate) fn schemes(request: &HeaderMap) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let lists = request.get_all(FORWARDED).iter().filter_map(|list| list.to_str().ok());
    let pairs = lists.flat_map(|list| list.split([',', ';'])).map(str::trim);
    let standard =
        pairs.filter(|pair| pair.get(..6).is_some_and(|it| it.eq_ignore_ascii_case("proto=")));
    let usual =
        request.get_all(FORWARDED_PROTO).iter().map(|value| (FORWARDED_PROTO, value.clone()));
    usual.chain(standard.filter_map(|pair| Some((FORWARDED, pair.parse().ok()?))))
}

fn only(incoming: &Incoming, is_kept: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let (all, mut kept) = (&incoming.parts.headers, HeaderMap::new());
    let schemes = schemes(all).filter(|(name, _)| !is_kept(name));
    let chosen = all.iter().filter(|(name, _)| is_kept(name));
    for (name, value) in chosen.map(|(name, value)| (name.clone(), value.clone())).chain(schemes) {
        kept.append(name, value);
    }
    kept.entry(USER_AGENT).or_insert(HeaderValue::from_static("a2a-cache-gateway"));
    kept
}

/// A header that held only ignored cookies goes along, as a load balancer needs it.
fn treatment(rules: &HeaderRules, incoming: &Incoming, name: &HeaderName) -> Treatment {
    match incoming.headers.get(name.as_str()) {
        Some(values) => rules.treatment(name.as_str(), values, None),
        None if name == COOKIE => Treatment::Keyed,
        None => Treatment::Hidden,
    }
}

pub(crate) fn for_a_shared_run(
    caching: &Caching,
    rules: &HeaderRules,
    send: &Incoming,
) -> HeaderMap {
    only(send, |name| {
        OF_THE_MESSAGE.contains(&name.as_str())
            || (caching.obeys_cache_control && DIRECTIVES.contains(&name.as_str()))
            || treatment(rules, send, name) != Treatment::Hidden
    })
}

/// Any header may be good for one use only, so use these only once the caller has sent them twice itself.
pub(crate) fn as_caller(caching: &Caching, incoming: &Incoming) -> HeaderMap {
    only(incoming, |name| {
        OF_THE_PROTOCOL.contains(&name.as_str())
            || treatment(&caching.owners, incoming, name) == Treatment::Keyed
    })
}

/// Bearer tokens, passwords, API keys and cookies are made to be sent many times. Other schemes may sign one request.
pub(crate) fn reusable_credential(incoming: &Incoming) -> Option<HeaderMap> {
    let is_reusable = |value: &String| {
        let scheme = value.split(' ').next().unwrap_or_default();
        scheme.eq_ignore_ascii_case("bearer") || scheme.eq_ignore_ascii_case("basic")
    };
    let mut authorizations = incoming.headers.get("authorization").into_iter().flatten();
    let is_kept = |name: &HeaderName| name == "a2a-version" || is_credential(name.as_str());
    authorizations.all(is_reusable).then(|| only(incoming, is_kept))
}

pub(crate) fn as_anyone(incoming: &Incoming) -> HeaderMap {
    only(incoming, |name| name == "a2a-version")
}
