//! The card among a test's recordings. It also shows whose recordings they are.

use std::sync::atomic::Ordering::Relaxed;

use a2a_cache::exchange::cards;
use a2a_cache::exchange::deploy::{INTERFACE_LISTS, identity};
use a2a_cache::{Mode, aobserve};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use serde_json::Value;
use url::{Position, Url};

use super::known::RecordedCard;
use super::{Card, CardError, Reply};
use crate::gateway::Gateway;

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
    pub(crate) async fn get(
        &self,
        gateway: &Gateway,
        url: &Url,
        headers: &HeaderMap,
    ) -> Result<Reply, CardError> {
        let live = || gateway.cards.live(gateway, url, headers);
        let mut live_reply = None;
        let live_card = async {
            let Ok(Reply::Card(_, card)) = live_reply.insert(live().await) else { return None };
            Some(card.value.clone())
        };
        let path = &url[Position::BeforePath..];
        let (recorded, report) =
            aobserve(cards::recorded(&gateway.cache, &gateway.agent, path, live_card)).await;
        gateway.used.note(report.and_then(|it| it.key).as_ref());
        let Ok(Some(value)) = recorded else {
            return live_reply.unwrap_or(Err(CardError::NotRecorded));
        };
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
    pub(crate) async fn check(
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
