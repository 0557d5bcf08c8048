//! The agent's cards: finding them, and serving them as the gateway's.

pub(crate) mod endpoints;
mod facts;
mod json;
mod known;
mod recorded;

use a2a_cache::command::util::{Unpoison, hex_digest};
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::reply_headers::is_event_stream;
use axum::body::{Body, Bytes};
use http::header::{
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LOCATION,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use serde_json::Value;
use url::{Position, Url};

use self::json as card_json;
use self::json::Rewriter;
pub(crate) use self::known::Cards;
use super::http::response_headers::OF_THE_BODY;
use super::http::upstream::{UpstreamError, is_refusal};
use super::report::outcome::Outcome;
use super::{Gateway, dialect};

const WELL_KNOWN: &str = "/.well-known/agent-card.json";
const MAX_BYTES: usize = 8 << 20;
const MAX_REDIRECTS: usize = 3;

/// With these, the agent could answer with less than the whole card in plain JSON.
const PARTIAL_REQUEST: [&str; 5] =
    ["accept-encoding", "if-modified-since", "if-none-match", "if-range", "range"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum CardError {
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("the agent's card is too large, compressed or cut short")]
    Unreadable,
    #[error("no card was recorded; run once with A2A_CACHE_MODE=record")]
    NotRecorded,
    #[error(
        "these recordings have another agent's card; give each agent a name with --agent, or if \
         this agent has changed, delete its recordings"
    )]
    OtherAgent,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NoCard {
    /// It needs a credential, or another one.
    Refused,
    Missing,
}

/// The agent's reply to a request for a card.
pub(crate) enum Reply {
    Card(http::response::Parts, Card),
    Other(Response<Body>),
}

pub(crate) struct Card {
    pub value: Value,
    /// The whole body. The card is that JSON itself, or its `result`.
    pub body: Bytes,
    pub is_result: bool,
}

impl Cards {
    /// The card from the first location that has one.
    pub(crate) async fn find(
        &self,
        gateway: &Gateway,
        headers: &HeaderMap,
    ) -> Result<(http::response::Parts, Card), NoCard> {
        for location in &self.locations {
            match fetch(gateway, location.clone(), headers).await.or(Err(NoCard::Missing))? {
                Reply::Card(parts, card) => return Ok((parts, card)),
                Reply::Other(response) if is_absent(&response) => {}
                Reply::Other(response) if is_refusal(response.status()) => {
                    return Err(NoCard::Refused);
                }
                Reply::Other(_) => break,
            }
        }
        Err(NoCard::Missing)
    }

    fn is_location(&self, path: &str) -> bool {
        let path = path.trim_end_matches('/');
        self.locations.iter().any(|location| location.path().trim_end_matches('/') == path)
    }

    /// Whether the request may be for this agent's card. The cards of others on its host pass through.
    pub(crate) fn is_card(&self, request: &Parts) -> bool {
        matches!(request.method, Method::GET | Method::HEAD)
            && (request.uri.path() == WELL_KNOWN || self.is_location(request.uri.path()))
    }

    /// Answers a request for the public card.
    pub(crate) async fn serve(&self, gateway: &Gateway, request: &Parts) -> Response<Body> {
        let mut headers = request.headers.clone();
        Self::ask_for_whole(&mut headers);
        headers.remove(CONTENT_LENGTH);
        let mut url = gateway.upstream.url().clone();
        url.set_path(request.uri.path());
        url.set_query(request.uri.query());
        let reply = if gateway.cache.mode().uses_recordings() {
            Box::pin(self.recorded.get(gateway, &url, &headers)).await
        } else {
            let reply = Box::pin(self.live(gateway, &url, &headers)).await;
            let is_down = match &reply {
                Ok(Reply::Other(response)) => matches!(response.status().as_u16(), 502..=504),
                reply => matches!(reply, Err(CardError::Upstream(_))),
            };
            is_down.then(|| self.last(&url)).flatten().map_or(reply, Ok)
        };
        let peer = if self.is_entrance(&url) { gateway.upstream.url() } else { &url };
        respond(gateway, request, peer, reply)
    }

    /// So that new clients reach their hits while the agent is down.
    fn last(&self, url: &Url) -> Option<Reply> {
        let (mut parts, ()) = Response::new(()).into_parts();
        let (headers, body) =
            self.facts.last.read().unpoison().clone().filter(|_| self.is_entrance(url))?;
        parts.headers = headers;
        parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        parts.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        Some(Reply::Card(parts, Card::parse(&body)?))
    }

    /// Whether a client that was given the gateway's address looks here first.
    fn is_entrance(&self, url: &Url) -> bool {
        url.path() == WELL_KNOWN || self.locations.first() == Some(url)
    }

    pub(crate) async fn live(
        &self,
        gateway: &Gateway,
        url: &Url,
        headers: &HeaderMap,
    ) -> Result<Reply, CardError> {
        let mut reply = fetch(gateway, url.clone(), headers).await?;
        let mut is_ours = self.locations.contains(url);
        let is_missing = matches!(&reply, Reply::Other(response) if is_absent(response));
        match reply {
            // The host's own card is another agent's, unless it has an interface under this one's path.
            Reply::Card(parts, card)
                if !self.is_location(url.path()) && !is_of_agent(gateway, &card) =>
            {
                return Ok(Reply::Other(Response::from_parts(parts, card.body.into())));
            }
            _ if is_missing && self.is_entrance(url) => {
                if let Ok((parts, card)) = self.find(gateway, headers).await {
                    (reply, is_ours) = (Reply::Card(parts, card), true);
                }
            }
            _ => {}
        }
        if let Reply::Card(_, card) = &reply
            && is_ours
        {
            self.facts.note_callers(gateway, &card.value);
        }
        Ok(reply)
    }

    /// Readies the headers of a request whose reply goes to [`rewrite`](Self::rewrite).
    pub(crate) fn ask_for_whole(headers: &mut HeaderMap) {
        for name in PARTIAL_REQUEST {
            headers.remove(name);
        }
    }

    /// Makes the extended card in the agent's `response` name the gateway.
    pub(crate) async fn rewrite(
        &self,
        gateway: &Gateway,
        request: &Parts,
        response: Response<Body>,
    ) -> Response<Body> {
        let peer = self.locations.first().unwrap_or(gateway.upstream.url());
        let reply = read(response).await;
        if let Ok(Reply::Card(_, card)) = &reply {
            self.facts.endpoints.add(endpoints(gateway, &card.value));
        }
        respond(gateway, request, peer, reply)
    }
}

pub(crate) fn endpoints(gateway: &Gateway, card: &Value) -> Vec<self::endpoints::Endpoint> {
    let origin = gateway.address.origin(&HeaderMap::new());
    Rewriter::new(card, gateway.upstream.url(), &gateway.address, &origin).endpoints(card)
}

fn is_of_agent(gateway: &Gateway, card: &Card) -> bool {
    endpoints(gateway, &card.value).iter().any(|endpoint| gateway.address.is_agents(&endpoint.path))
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
    if response.status() != StatusCode::OK || is_event_stream(response.headers()) {
        return Ok(Reply::Other(response));
    }
    let (parts, body) = response.into_parts();
    if parts.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        return Err(CardError::Unreadable);
    }
    let bytes = axum::body::to_bytes(body, MAX_BYTES).await.map_err(|_| CardError::Unreadable)?;
    Ok(match Card::parse(&bytes) {
        Some(card) => Reply::Card(parts, card),
        None => Reply::Other(Response::from_parts(parts, bytes.into())),
    })
}

impl Card {
    fn parse(bytes: &Bytes) -> Option<Self> {
        let mut value: Value = serde_json::from_slice(bytes).ok()?;
        let is_result = !card_json::is_card(&value);
        if is_result {
            value = value.get_mut("result").filter(|it| card_json::is_card(it))?.take();
        }
        Some(Self { value, body: bytes.clone(), is_result })
    }
}

/// Whether the request's `If-None-Match` has `etag`, by the weak comparison.
fn has_already(request: &Parts, etag: &str) -> bool {
    let lists = request.headers.get_all(IF_NONE_MATCH).iter().filter_map(|list| list.to_str().ok());
    let mut held =
        lists.flat_map(|list| list.split(',')).map(|it| it.trim().trim_start_matches("W/"));
    request.method != Method::POST && held.any(|it| it == etag || it == "*")
}

fn respond(
    gateway: &Gateway,
    request: &Parts,
    peer: &Url,
    reply: Result<Reply, CardError>,
) -> Response<Body> {
    let (mut parts, Card { value, body, is_result }) = match reply {
        Ok(Reply::Card(parts, card)) => (parts, card),
        Ok(Reply::Other(response)) => return response,
        Err(error) => {
            let mut response = dialect::bad_gateway(request, None, &error.to_string());
            response.extensions_mut().insert(Outcome::Failed);
            return response;
        }
    };
    let origin = gateway.address.origin(&request.headers);
    let mut body =
        str::from_utf8(&body).ok().and_then(Json::parse).unwrap_or_else(|| Json::of(&value));
    if let Some(written) = if is_result { body.get("result") } else { Some(&mut body) } {
        Rewriter::new(&value, peer, &gateway.address, &origin).rewrite(&value, written);
    }
    let text = body.to_string();
    let etag = format!("\"{}\"", hex_digest(&[&text]));
    for name in OF_THE_BODY {
        parts.headers.remove(name);
    }
    parts.headers.extend(HeaderValue::try_from(&etag).ok().map(|etag| (ETAG, etag)));
    parts.extensions.insert(Outcome::Card);
    if has_already(request, &etag) {
        parts.status = StatusCode::NOT_MODIFIED;
        return Response::from_parts(parts, Body::empty());
    }
    parts.headers.insert(CONTENT_LENGTH, text.len().into());
    Response::from_parts(parts, Bytes::from(text).into())
}
