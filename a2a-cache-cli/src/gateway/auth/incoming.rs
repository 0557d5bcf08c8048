//! An A2A request that has been read whole, and who sent it.

use std::sync::Arc;

use a2a_cache::command::util::hex_digest;
use a2a_cache::exchange::headers::Headers;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::MessageContent;
use axum::body::Bytes;
use http::request::Parts;

use super::callers::Caller;
use crate::gateway::caching::Caching;
use crate::gateway::dialect::{A2aRequest, params_of};

pub(crate) struct Incoming {
    pub parts: Parts,
    pub body: Bytes,
    pub a2a: A2aRequest,
    /// The headers as the executor's rules take them, without the cookies that are ignored.
    pub headers: Headers,
    pub caller: Arc<Caller>,
}

/// The name in one of a header's cookies, or in a `Set-Cookie`.
pub(crate) fn cookie_name(cookie: &str) -> &str {
    cookie.split('=').next().unwrap_or_default().trim()
}

impl Incoming {
    pub(crate) fn new(caching: &Caching, parts: Parts, body: Bytes, a2a: A2aRequest) -> Self {
        let mut headers = Headers::with_capacity(parts.headers.keys_len());
        for (name, value) in &parts.headers {
            // Bytes that are not ASCII stay distinct.
            let mut text = value.as_bytes().escape_ascii().to_string();
            if name == "cookie" && !caching.ignored_cookies.is_empty() {
                let is_kept =
                    |it: &&str| !caching.ignored_cookies.iter().any(|name| name == cookie_name(it));
                text =
                    text.split(';').map(str::trim).filter(is_kept).collect::<Vec<_>>().join("; ");
                if text.is_empty() {
                    continue;
                }
            }
            headers.entry(name.as_str().to_owned()).or_default().push(text);
        }
        // A caller is whoever sends the same headers and query, for the same tenant.
        let (audience, query) =
            (caching.owners.audience(&headers, None), a2a.query().collect::<Vec<_>>());
        let tenant = a2a.tenant.as_deref().unwrap_or_default();
        let id = hex_digest(&[&[&audience.digest(), tenant], &query[..]].concat());
        let caller =
            caching.credentials.note_request(&id, audience.headers.is_empty() && query.is_empty());
        Self { parts, body, a2a, headers, caller }
    }

    /// The parts and metadata of a send, as its caller wrote them.
    pub(crate) fn message_content(&self) -> Option<MessageContent> {
        let mut call = Json::parse(str::from_utf8(&self.body).ok()?)?;
        params_of(self.a2a.binding, &mut call)?.take("message").map(MessageContent::of)
    }

    /// The caller's id in format 1 of the tasks of hits, which tied them to one endpoint.
    pub(crate) fn owner_in_format_1(&self, caching: &Caching) -> String {
        let (audience, a2a) = (caching.owners.audience(&self.headers, None).digest(), &self.a2a);
        hex_digest(&[&audience, &a2a.endpoint, a2a.tenant.as_deref().unwrap_or_default()])
    }
}
