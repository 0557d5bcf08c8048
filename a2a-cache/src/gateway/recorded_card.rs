//! The card among a test's recordings. It also shows whose recordings they are.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use serde_json::Value;
use url::{Position, Url};

use super::Gateway;
use super::card::{Card, CardError, Reply};
use crate::adapter::A2aCacheAdapter;
use crate::call::{Lookup, Resolved};
use crate::policy::{Mode, NotStorable};
use crate::protocol::deploy::{INTERFACE_LISTS, identity};

#[derive(Default)]
pub(super) struct RecordedCard {
    is_checked: AtomicBool,
}

/// Recordings outlast an agent's address and its version.
fn is_same_agent(cards: [&Value; 2]) -> bool {
    let [recorded, live] = cards.map(|card| {
        let mut card = card.as_object().cloned().unwrap_or_default();
        card.retain(|name, _| {
            !INTERFACE_LISTS.contains(&name.as_str()) && name != "url" && name != "version"
        });
        identity(card.into())
    });
    recorded == live
}

impl RecordedCard {
    /// The recorded card at `url`. While recording, it must be the live agent's, and is recorded if it is missing.
    pub(super) async fn get(
        &self,
        gateway: &Gateway,
        url: &Url,
        headers: &HeaderMap,
    ) -> Result<Reply, CardError> {
        let live = || gateway.cards.live(gateway, url, headers);
        let adapter = A2aCacheAdapter::new(&gateway.cache, &gateway.agent).named("card");
        let hit = match adapter.lookup::<(), _, Value>(&url[Position::BeforePath..]) {
            Lookup::Hit(hit) => hit,
            Lookup::Miss(miss) => match miss.resolve().await.map_err(|_| CardError::NotRecorded)? {
                Resolved::Hit(hit) => hit,
                Resolved::Run(guard) => {
                    let reply = live().await;
                    let card = match &reply {
                        Ok(Reply::Card(_, card)) => Ok(card.value.clone()),
                        _ => Err(NotStorable::IsErr),
                    };
                    guard.store(card).await;
                    return reply;
                }
            },
        };
        let value = hit.value();
        if gateway.cache.mode() == Mode::Record
            && let Ok(Reply::Card(_, live)) = live().await
            && !is_same_agent([&value, &live.value])
        {
            tracing::error!("{}", CardError::OtherAgent);
            return Err(CardError::OtherAgent);
        }
        let (mut parts, ()) = Response::new(()).into_parts();
        parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(Reply::Card(parts, Card { body: value.to_string().into(), value, is_result: false }))
    }

    /// Fails if a send would be recorded among another agent's recordings.
    pub(super) async fn check(
        &self,
        gateway: &Gateway,
        headers: HeaderMap,
    ) -> Result<(), CardError> {
        if gateway.cache.mode() != Mode::Record || self.is_checked.load(Relaxed) {
            return Ok(());
        }
        match Box::pin(self.get(gateway, &gateway.cards.locations[0], &headers)).await {
            Err(CardError::OtherAgent) => return Err(CardError::OtherAgent),
            outcome => self.is_checked.store(outcome.is_ok(), Relaxed),
        }
        Ok(())
    }
}
