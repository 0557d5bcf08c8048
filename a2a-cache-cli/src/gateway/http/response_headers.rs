//! The agent's headers on the replies that the gateway makes itself.

use std::sync::Mutex;

use a2a_cache::command::util::Unpoison;
use a2a_cache::exchange::headers::{Treatment, matches};
use a2a_cache::exchange::recording::{Recording, Unkeyed};
use a2a_cache::exchange::reply_headers::GATEWAY_CACHE_CONTROL;
use hashlink::LruCache;
use http::header::ORIGIN;
use http::{HeaderMap, HeaderName, HeaderValue};

/// They describe the bytes of one body.
pub(crate) const OF_THE_BODY: [&str; 11] = [
    "accept-ranges",
    "content-digest",
    "content-length",
    "content-md5",
    "digest",
    "etag",
    "last-modified",
    "repr-digest",
    "signature",
    "signature-input",
    "trailer",
];
/// They are true of one reply alone.
const OF_ONE_REPLY: [&str; 8] = [
    "a2a-cache-control",
    "age",
    "authentication-info",
    "cache-status",
    "date",
    "dpop-nonce",
    "server-timing",
    "set-cookie",
];
/// They differ between a stream and a blocking reply.
const OF_THE_FORM: [&str; 5] =
    ["cache-control", "content-type", "expires", "pragma", "x-accel-buffering"];
const OF_THE_ANSWER: [&str; 3] = ["a2a-extensions", "content-language", "x-a2a-extensions"];
/// What the agent lets browsers do. A final `-` stands for all that start so.
const POLICY: [&str; 16] = [
    "access-control-",
    "content-security-policy",
    "content-security-policy-report-only",
    "cross-origin-",
    "origin-agent-cluster",
    "permissions-policy",
    "referrer-policy",
    "strict-transport-security",
    "timing-allow-origin",
    "vary",
    "x-content-type-options",
    "x-dns-prefetch-control",
    "x-download-options",
    "x-frame-options",
    "x-permitted-cross-domain-policies",
    "x-xss-protection",
];
/// A recorded value that is this and the name of a request id stands for that id.
const ECHO: char = '\0';
const MAX_POLICIES: usize = 1024;

fn is_policy(name: &str) -> bool {
    POLICY.iter().any(|listed| matches(listed, name))
}

/// The headers that a hit repeats. One that we don't know may be meant for its caller alone, so a public answer has none.
pub(crate) fn record(
    headers: &HeaderMap,
    unkeyed: &Unkeyed,
    is_public: bool,
) -> Vec<(String, String)> {
    let kept = |(name, value): (&HeaderName, &HeaderValue)| {
        let (name, value) = (name.as_str(), value.to_str().ok()?);
        let is_request_id = Treatment::of(name, &[value]) == Treatment::ShownOnly;
        let value =
            if is_policy(name) || OF_THE_FORM.contains(&name) || OF_THE_ANSWER.contains(&name) {
                value.to_owned()
            } else if OF_THE_BODY.contains(&name) || OF_ONE_REPLY.contains(&name) {
                return None;
            } else if let Some(id) = unkeyed.name_of(value).or(is_request_id.then_some(name)) {
                format!("{ECHO}{id}")
            } else {
                (!is_public && !unkeyed.is_mentioned_in(value)).then(|| value.to_owned())?
            };
        Some((name.to_owned(), value))
    };
    headers.iter().filter_map(kept).collect()
}

/// Gives a hit the recorded headers, in place of the gateway's own of the same names.
pub(crate) fn repeat(
    recording: &Recording,
    is_stream: bool,
    unkeyed: impl Fn() -> Unkeyed,
    reply: &mut HeaderMap,
) {
    let has_same_form = is_stream != recording.events.is_empty();
    for (name, value) in &recording.headers {
        let value = match value.strip_prefix(ECHO) {
            Some(id) => unkeyed().id(id).and_then(|id| id.parse().ok()),
            None => value.parse().ok(),
        };
        let (Ok(header), Some(value)) = (name.parse::<HeaderName>(), value) else { continue };
        if !OF_THE_FORM.contains(&name.as_str()) {
            reply.append(header, value);
        } else if has_same_form {
            reply.insert(header, value);
        }
    }
}

/// Whether a header says something of the answer, or to browsers, and so holds for every reply about its task.
pub(crate) fn is_lasting(name: &str) -> bool {
    is_policy(name) || OF_THE_ANSWER.contains(&name)
}

pub(crate) fn lasting(headers: &HeaderMap) -> Vec<(String, String)> {
    let kept = headers.iter().filter(|(name, _)| is_lasting(name.as_str()));
    kept.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())))
        .collect()
}

pub(crate) fn repeat_lasting(recorded: &[(String, String)], reply: &mut HeaderMap) {
    let kept = recorded.iter().filter(|(name, _)| is_lasting(name));
    for (name, value) in
        kept.filter_map(|(name, value)| name.parse::<HeaderName>().ok().zip(value.parse().ok()))
    {
        reply.append(name, value);
    }
}

/// The policy in the agent's latest reply at each path, for each `Origin`.
pub(crate) struct Policies(Mutex<LruCache<(Option<HeaderValue>, String), HeaderMap>>);

impl Default for Policies {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_POLICIES)))
    }
}

/// A request's `Origin` and its path.
pub(crate) fn policy_key(request: &HeaderMap, path: &str) -> (Option<HeaderValue>, String) {
    // A copy, so that the key does not keep the request's whole buffer alive.
    let origin = request.get(ORIGIN).and_then(|it| HeaderValue::from_bytes(it.as_bytes()).ok());
    (origin, path.to_owned())
}

impl Policies {
    pub(crate) fn learn(&self, key: (Option<HeaderValue>, String), agents: &HeaderMap) {
        const MAX_KEY_BYTES: usize = 2048;
        let mut policy = HeaderMap::new();
        for (name, value) in agents.iter().filter(|(name, _)| is_policy(name.as_str())) {
            if let Ok(value) = HeaderValue::from_bytes(value.as_bytes()) {
                policy.append(name, value);
            }
        }
        if key.0.as_ref().map_or(0, HeaderValue::len) + key.1.len() <= MAX_KEY_BYTES {
            self.0.lock().unpoison().insert(key, policy);
        }
    }

    pub(crate) fn apply(&self, key: &(Option<HeaderValue>, String), own: &mut HeaderMap) {
        own.extend(self.0.lock().unpoison().get(key).cloned().unwrap_or_default());
    }
}

/// So that a cache in front of the gateway keeps the answer no longer than the gateway does.
pub(crate) fn tell_time_left(headers: &mut HeaderMap, left: Option<std::time::Duration>) {
    if let Some(value) = left.and_then(|left| format!("max-age={}", left.as_secs()).parse().ok()) {
        headers.insert(GATEWAY_CACHE_CONTROL, value);
    }
}
