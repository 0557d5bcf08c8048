//! Finding and fetching an agent card.

use a2a::AgentCard;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use tokio::time::timeout;
use url::Url;

use crate::net::http::{Request, with_status_of};
use crate::wire::card_json::parse;
use crate::wire::reply::html_or;
use crate::{Access, Binding, Error, ErrorKind, Http};

/// The answer to a request for a card.
#[derive(Debug)]
pub struct CardReply {
    /// `None` if the card that the conditions name is still good.
    pub card: Option<AgentCard>,
    /// Where it was asked for.
    pub url: Url,
    /// The response's headers, for caching.
    pub headers: HeaderMap,
}

impl Http {
    /// Fetches the card from the first of `locations` that has one.
    pub async fn find_card(&self, access: &Access, locations: &[Url]) -> Result<CardReply, Error> {
        let search = async {
            let mut not_found = None;
            for url in locations {
                match self.fetch_card(access, url, HeaderMap::new()).await {
                    Err(error) if error.is_gone() => _ = not_found.get_or_insert(error),
                    // A later location is a guess, and may well be a home page or take only POSTs.
                    Err(error) if not_found.is_some() && is_something_else(&error) => {}
                    outcome => return outcome,
                }
            }
            Err(not_found.unwrap_or_else(|| access.error(ErrorKind::InvalidCard).of_card()))
        };
        let limit = access.limits.card_timeout;
        let outcome = timeout(limit, search).await;
        outcome.unwrap_or_else(|_| Err(access.error(ErrorKind::Timeout(limit)).of_card()))
    }

    /// Fetches the card at `url`, of any version. `conditions` are headers such as `If-None-Match`.
    pub async fn fetch_card(
        &self,
        access: &Access,
        url: &Url,
        conditions: HeaderMap,
    ) -> Result<CardReply, Error> {
        let is_conditional = !conditions.is_empty();
        let mut request =
            Request { method: Method::GET, url: url.clone(), headers: conditions, body: None };
        request.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        request.headers.insert("a2a-version", HeaderValue::from_static(Binding::JsonRpc.version()));
        let attempt = || async {
            let mut response = self.send(access, &request).await?;
            let card = match response.status() {
                StatusCode::NOT_MODIFIED if is_conditional => Ok(None),
                status if status.is_success() => {
                    let body = access
                        .read(&mut response, "max_card_bytes", access.limits.max_card_bytes)
                        .await;
                    body.and_then(|body| {
                        parse(&body).map(Some).map_err(|cause| {
                            access.caused_by(html_or(&response, ErrorKind::InvalidCard), cause)
                        })
                    })
                }
                _ => Err(access.http_error(&mut response).await),
            };
            let card = card.map_err(|error| with_status_of(&response, error))?;
            Ok(CardReply {
                card,
                url: url.clone(),
                headers: std::mem::take(response.headers_mut()),
            })
        };
        let reply = access.retrying(access.limits.card_timeout, Error::is_transient, attempt).await;
        reply.map_err(Error::of_card)
    }
}

/// Whether the response shows that its URL serves something other than a card.
fn is_something_else(error: &Error) -> bool {
    matches!(error.status(), Some(300..=400 | 405 | 406 | 415 | 422 | 501))
        || (*error.kind() == ErrorKind::Html && error.status() == Some(200))
}
