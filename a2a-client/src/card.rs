//! Fetching and validating an agent card.

use a2a::{AgentCard, SecurityScheme};
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::http::{Request, with_status_of};
use crate::json::{children, fill};
use crate::reply::html_or;
use crate::{Access, Binding, Error, ErrorKind, Http, v0_3};

const MAX_INTERFACES: usize = 1000;
const MAX_SKILLS: usize = 10_000;

/// The answer to a request for a card.
#[derive(Debug)]
pub struct CardReply {
    /// `None` if the card that the conditions name is still good.
    pub card: Option<AgentCard>,
    /// The response's headers, for caching.
    pub headers: HeaderMap,
}

impl Http {
    /// Fetches the card at `url`, of 1.0 or 0.3. `conditions` are headers such as `If-None-Match`.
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
            Ok(CardReply { card, headers: std::mem::take(response.headers_mut()) })
        };
        access.retrying(access.limits.card_timeout, Error::is_transient, attempt).await
    }
}

fn parse(body: &[u8]) -> serde_json::Result<AgentCard> {
    let mut card: Value = serde_json::from_slice(body)?;
    v0_3::upgrade_card(&mut card);
    fill(&mut card, &json!({"version": "", "description": "", "capabilities": {}}));
    if children(&mut card, "skills").len() > MAX_SKILLS {
        return Err(serde::de::Error::custom(format!("it may list {MAX_SKILLS} skills at most")));
    }
    for skill in children(&mut card, "skills") {
        fill(skill, &json!({"name": "", "description": "", "tags": []}));
    }
    for provider in children(&mut card, "provider") {
        fill(provider, &json!({"organization": "", "url": ""}));
    }
    // Credentials come from our configuration, so a scheme in an unknown shape does no harm.
    if let Some(Value::Object(schemes)) = card.get_mut("securitySchemes") {
        schemes.retain(|_, scheme| SecurityScheme::deserialize(&*scheme).is_ok());
    }
    let card: AgentCard = serde_json::from_value(card)?;
    if !(1..=MAX_INTERFACES).contains(&card.supported_interfaces.len()) {
        return Err(serde::de::Error::custom(format!(
            "it must list 1 to {MAX_INTERFACES} interfaces"
        )));
    }
    Ok(card)
}
