//! The agent's cards: finding them, and serving them as the gateway's.

use std::time::Duration;

use a2a_cache_client::{Binding, card_locations};
use axum::body::{Body, Bytes};
use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, LOCATION};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use serde_json::Value;
use tokio::time::timeout;
use url::{Position, Url};

use super::card_facts::CardFacts;
use super::card_json::{self, Rewriter};
use super::log::Outcome;
use super::upstream::{UpstreamError, is_refusal};
use super::{Gateway, dialect};
use crate::adapter::A2aCacheAdapter;
use crate::call::{Lookup, Resolved};
use crate::policy::NotStorable;
use crate::util::digest::hex_digest;

const WELL_KNOWN: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
const MAX_BYTES: usize = 8 << 20;
const MAX_REDIRECTS: usize = 3;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// With these, the agent could answer with less than the whole card in plain JSON.
const PARTIAL_REQUEST: [&str; 5] =
    ["accept-encoding", "if-modified-since", "if-none-match", "if-range", "range"];
/// These describe the agent's bytes, and not ours.
const STALE_RESPONSE: [&str; 9] = [
    "accept-ranges",
    "content-digest",
    "content-md5",
    "digest",
    "etag",
    "last-modified",
    "repr-digest",
    "signature",
    "signature-input",
];

pub(super) struct Cards {
    /// Where the agent's card may be, in the order to try.
    locations: Vec<Url>,
    pub facts: CardFacts,
}

#[derive(Debug, thiserror::Error)]
enum CardError {
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("the agent's card is too large, compressed or cut short")]
    Unreadable,
    #[error("no card was recorded; run once with A2A_CACHE_MODE=record")]
    NotRecorded,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NoCard {
    /// It needs a credential, or another one.
    Refused,
    Missing,
}

/// The agent's reply to a request for a card.
enum Reply {
    /// The card is the JSON itself, or its `result`.
    Card(http::response::Parts, Value),
    Other(Response<Body>),
}

impl Cards {
    pub(super) fn new(upstream: &Url) -> Self {
        Self { locations: card_locations(upstream), facts: CardFacts::default() }
    }

    /// The card from the first location that has one.
    async fn find(&self, gateway: &Gateway, headers: &HeaderMap) -> Result<Reply, NoCard> {
        for location in &self.locations {
            match fetch(gateway, location.clone(), headers).await.or(Err(NoCard::Missing))? {
                Reply::Card(parts, card) => {
                    self.facts.note(&card);
                    return Ok(Reply::Card(parts, card));
                }
                Reply::Other(response) if is_absent(&response) => {}
                Reply::Other(response) if is_refusal(response.status()) => {
                    return Err(NoCard::Refused);
                }
                Reply::Other(_) => break,
            }
        }
        Err(NoCard::Missing)
    }

    /// Reads the card for its [`facts`](Self::facts).
    pub(super) async fn read_facts(
        &self,
        gateway: &Gateway,
        mut headers: HeaderMap,
    ) -> Result<(), NoCard> {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert("a2a-version", HeaderValue::from_static(Binding::JsonRpc.version()));
        let found = timeout(READ_TIMEOUT, self.find(gateway, &headers)).await;
        found.or(Err(NoCard::Missing))?.map(drop)
    }

    pub(super) fn is_card(&self, request: &Parts) -> bool {
        let path = request.uri.path();
        matches!(request.method, Method::GET | Method::HEAD)
            && (WELL_KNOWN.iter().any(|known| path.trim_end_matches('/').ends_with(known))
                || self.locations.iter().any(|location| location.path() == path))
    }

    /// Answers a request for the public card.
    pub(super) async fn serve(&self, gateway: &Gateway, request: Request<Body>) -> Response<Body> {
        let (mut request, _) = request.into_parts();
        Self::ask_for_whole(&mut request.headers);
        request.headers.remove(CONTENT_LENGTH);
        let mut url = gateway.upstream.url().clone();
        url.set_path(request.uri.path());
        url.set_query(request.uri.query());
        let reply = if gateway.cache.mode().uses_recordings() {
            Box::pin(self.recorded(gateway, &url, &request.headers)).await
        } else {
            Box::pin(self.live(gateway, &url, &request.headers)).await
        };
        let peer = if self.is_entrance(&url) { gateway.upstream.url() } else { &url };
        respond(gateway, &request, peer, reply)
    }

    /// Whether a client that was given the gateway's address looks here first.
    fn is_entrance(&self, url: &Url) -> bool {
        url.path() == WELL_KNOWN[0] || self.locations.first() == Some(url)
    }

    async fn live(
        &self,
        gateway: &Gateway,
        url: &Url,
        headers: &HeaderMap,
    ) -> Result<Reply, CardError> {
        let reply = fetch(gateway, url.clone(), headers).await?;
        if let Reply::Card(_, card) = &reply
            && self.locations.contains(url)
        {
            self.facts.note(card);
        }
        let is_missing = matches!(&reply, Reply::Other(response) if is_absent(response));
        if is_missing && self.is_entrance(url) {
            return Ok(self.find(gateway, headers).await.unwrap_or(reply));
        }
        Ok(reply)
    }

    async fn recorded(
        &self,
        gateway: &Gateway,
        url: &Url,
        headers: &HeaderMap,
    ) -> Result<Reply, CardError> {
        let adapter = A2aCacheAdapter::new(&gateway.cache, &gateway.agent).named("card");
        let hit = match adapter.lookup::<(), _, Value>(&url[Position::BeforePath..]) {
            Lookup::Hit(hit) => hit,
            Lookup::Miss(miss) => match miss.resolve().await.map_err(|_| CardError::NotRecorded)? {
                Resolved::Hit(hit) => hit,
                Resolved::Run(guard) => {
                    let reply = self.live(gateway, url, headers).await;
                    let card = match &reply {
                        Ok(Reply::Card(_, card)) => Ok(card.clone()),
                        _ => Err(NotStorable::IsErr),
                    };
                    guard.store(card).await;
                    return reply;
                }
            },
        };
        let (mut parts, ()) = Response::new(()).into_parts();
        parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(Reply::Card(parts, hit.value()))
    }

    /// Readies the headers of a request whose reply goes to [`rewrite`](Self::rewrite).
    pub(super) fn ask_for_whole(headers: &mut HeaderMap) {
        for name in PARTIAL_REQUEST {
            headers.remove(name);
        }
    }

    /// Makes the extended card in the agent's `response` name the gateway.
    pub(super) async fn rewrite(
        &self,
        gateway: &Gateway,
        request: &Parts,
        response: Response<Body>,
    ) -> Response<Body> {
        let peer = self.locations.first().unwrap_or(gateway.upstream.url());
        respond(gateway, request, peer, read(response).await)
    }
}

/// Whether the response leaves open that the card is at another location.
fn is_absent(response: &Response<Body>) -> bool {
    matches!(response.status().as_u16(), 200 | 400 | 404..=406 | 410)
}

/// Gets `url`. It follows redirects within the agent, since a caller that did would get the agent's own card.
async fn fetch(gateway: &Gateway, mut url: Url, headers: &HeaderMap) -> Result<Reply, CardError> {
    // The agent's own URL may hold its card, but is more often a page, whose redirect is the caller's.
    let is_guess = !url.path().ends_with("json") && url.query().is_none();
    let mut redirects = 0;
    loop {
        let request = Request::get(&url[Position::BeforePath..Position::AfterQuery]);
        let mut request = request.body(Body::empty()).map_err(UpstreamError::from)?;
        request.headers_mut().clone_from(headers);
        let response = gateway.upstream.send(request).await?;
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let next = location.and_then(|location| url.join(location).ok());
        let may_follow =
            !is_guess && response.status().is_redirection() && redirects < MAX_REDIRECTS;
        match next.filter(|next| may_follow && next.origin() == url.origin()) {
            Some(next) => (url, redirects) = (next, redirects + 1),
            None => return read(response).await,
        }
    }
}

async fn read(response: Response<Body>) -> Result<Reply, CardError> {
    let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let is_stream = kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
    if response.status() != StatusCode::OK || is_stream {
        return Ok(Reply::Other(response));
    }
    let (parts, body) = response.into_parts();
    if parts.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        return Err(CardError::Unreadable);
    }
    let bytes = axum::body::to_bytes(body, MAX_BYTES).await.map_err(|_| CardError::Unreadable)?;
    Ok(match serde_json::from_slice::<Value>(&bytes) {
        Ok(json) if card_json::is_card(&json) || card_json::is_card(&json["result"]) => {
            Reply::Card(parts, json)
        }
        _ => Reply::Other(Response::from_parts(parts, bytes.into())),
    })
}

fn respond(
    gateway: &Gateway,
    request: &Parts,
    peer: &Url,
    reply: Result<Reply, CardError>,
) -> Response<Body> {
    let (mut parts, mut json) = match reply {
        Ok(Reply::Card(parts, json)) => (parts, json),
        Ok(Reply::Other(response)) => return response,
        Err(error) => {
            let mut response = dialect::bad_gateway(request, None, &error.to_string());
            response.extensions_mut().insert(Outcome::Failed);
            return response;
        }
    };
    let card = if card_json::is_card(&json) { &mut json } else { &mut json["result"] };
    Rewriter::new(peer, &gateway.address, &gateway.address.origin(&request.headers)).rewrite(card);
    let text = json.to_string();
    let etag = HeaderValue::try_from(format!("\"{}\"", hex_digest(&[&text])));
    let body = Bytes::from(text);
    for name in STALE_RESPONSE {
        parts.headers.remove(name);
    }
    parts.headers.extend(etag.ok().map(|etag| (ETAG, etag)));
    parts.headers.insert(CONTENT_LENGTH, body.len().into());
    parts.extensions.insert(Outcome::Card);
    Response::from_parts(parts, body.into())
}
