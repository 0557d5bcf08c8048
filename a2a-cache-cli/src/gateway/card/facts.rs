//! What caching needs to know from the agent's card. Sends keep it up to date, so an idle gateway reads nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use a2a_cache::Mode;
use a2a_cache::command::util::Unpoison;
use a2a_cache::exchange::cards::time_of_change;
use a2a_cache::exchange::deploy::Deploy;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue};
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::NoCard;
use super::known::{CardFacts, Known};
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::card::{self};
use crate::gateway::http::request_headers;
use crate::gateway::http::response_headers::is_lasting;

/// How old the card may get before a send has it read, and before a send waits for that.
const READ_AFTER: Duration = Duration::from_secs(2);
const WAIT_AFTER: Duration = Duration::from_secs(3);
/// How long a card is trusted while it can't be read again.
const TRUSTED_FOR: Duration = Duration::from_mins(5);
/// How long a send waits for a read if it has a trusted card.
const SHORT_WAIT: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How long sends leave an agent alone that has no card to give.
const PAUSE_IF_MISSING: Duration = Duration::from_millis(250);

impl CardFacts {
    /// Notes a card on its way to a caller. It stands in only where the gateway can read none itself.
    pub(crate) fn note_callers(&self, gateway: &Gateway, card: &Value) {
        if self.known.read().unpoison().as_ref().is_none_or(|known| known.is_callers) {
            self.note(gateway, card, self.deploy_of(card, true).0, true);
        } else {
            self.endpoints.add(card::endpoints(gateway, card));
        }
    }

    /// The deploy that `card` describes, and whether it is new to this process.
    fn deploy_of(&self, card: &Value, is_callers: bool) -> (Deploy, bool) {
        let known = self.known.read().unpoison();
        let before = known.as_ref().filter(|it| it.is_callers == is_callers).map(|it| &it.deploy);
        let deploy = Deploy::new(card.clone(), before);
        let is_new = before.is_none_or(|before| before.identity != deploy.identity);
        if is_new && before.is_some() {
            tracing::info!("the agent's card has changed, so the earlier answers are retired");
        }
        (deploy, is_new)
    }

    fn note(&self, gateway: &Gateway, card: &Value, deploy: Deploy, is_callers: bool) {
        self.endpoints.add(card::endpoints(gateway, card));
        let capabilities = &card["capabilities"];
        let has_push_notifications =
            ["pushNotifications", "push_notifications"].iter().any(|it| capabilities[it] == true);
        *self.known.write().unpoison() =
            Some(Known { deploy, has_push_notifications, read: Instant::now(), is_callers });
    }

    /// Whether the agent has ever given its card, or asked for a credential for it.
    pub(crate) async fn is_ready(&self, gateway: &Gateway) -> bool {
        let is_known = self.known.read().unpoison().is_some();
        is_known
            || gateway.cache.mode() == Mode::Replay
            || self.read(gateway, HeaderMap::new(), true).await != Err(NoCard::Missing)
    }

    /// `None` if no card has been read.
    pub(crate) fn has_push_notifications(&self) -> Option<bool> {
        self.known.read().unpoison().as_ref().map(|known| known.has_push_notifications)
    }

    /// The deploy that would answer `send`, or `None` if no card has been read lately.
    pub(crate) async fn deploy(&self, gateway: &Arc<Gateway>, send: &Incoming) -> Option<Deploy> {
        if let Some(deploy) = self.read_within(READ_AFTER) {
            return Some(deploy);
        }
        if self.read_within(WAIT_AFTER).is_some() || self.is_slow.load(Relaxed) {
            if let Ok(turn) = self.missed.clone().try_lock_owned() {
                self.start_reading(gateway, send, turn);
            }
        } else {
            let read = async {
                let turn = self.missed.clone().lock_owned().await;
                self.start_reading(gateway, send, turn)?.await.ok()
            };
            let limit = if self.trusted().is_some() { SHORT_WAIT } else { READ_TIMEOUT };
            _ = timeout(limit, Box::pin(read)).await;
        }
        self.trusted()
    }

    fn read_within(&self, age: Duration) -> Option<Deploy> {
        let known = self.known.read().unpoison();
        let known = known.as_ref().filter(|known| !known.is_callers && known.read.elapsed() < age);
        known.map(|known| known.deploy.clone())
    }

    fn trusted(&self) -> Option<Deploy> {
        let known = self.known.read().unpoison();
        known.as_ref().filter(|it| it.read.elapsed() < TRUSTED_FOR).map(|it| it.deploy.clone())
    }

    /// A read goes on to its end, whether or not the send waits for it.
    fn start_reading(
        &self,
        gateway: &Arc<Gateway>,
        send: &Incoming,
        mut missed: OwnedMutexGuard<Option<Instant>>,
    ) -> Option<tokio::task::JoinHandle<()>> {
        let is_paused = missed.is_some_and(|missed| missed.elapsed() < PAUSE_IF_MISSING);
        if is_paused || self.read_within(READ_AFTER).is_some() {
            return None;
        }
        let anyones = request_headers::as_anyone(send);
        let callers = send
            .caller
            .repeats_its_headers()
            .then(|| request_headers::as_caller(&gateway.caching, send));
        let gateway = gateway.clone();
        Some(tokio::spawn(async move {
            let facts = &gateway.cards.facts;
            let mut outcome = Err(NoCard::Refused);
            if !facts.is_guarded.load(Relaxed) {
                outcome = facts.read(&gateway, anyones, true).await;
                facts.is_guarded.store(outcome == Err(NoCard::Refused), Relaxed);
            }
            if let Some(headers) = callers.filter(|_| outcome == Err(NoCard::Refused)) {
                outcome = facts.read(&gateway, headers, false).await;
            }
            let is_missing = outcome == Err(NoCard::Missing);
            if is_missing && missed.is_none() {
                tracing::warn!(
                    "can't read the agent's card; answers are cached only while it is known"
                );
            }
            *missed = is_missing.then(Instant::now);
        }))
    }

    async fn read(
        &self,
        gateway: &Gateway,
        mut headers: HeaderMap,
        is_for_anyone: bool,
    ) -> Result<(), NoCard> {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert("a2a-version", HeaderValue::from_static("1.0"));
        let found = timeout(READ_TIMEOUT, gateway.cards.find(gateway, &headers)).await;
        self.is_slow.store(found.is_err(), Relaxed);
        let (reply, card) = found.or(Err(NoCard::Missing))??;
        let headers = reply.headers.iter().filter(|(name, _)| is_lasting(name.as_str()));
        let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
        *self.last.write().unpoison() = is_for_anyone.then_some((headers, card.body));
        let (mut deploy, is_new) = self.deploy_of(&card.value, false);
        if is_new && gateway.has_backend {
            deploy.since = time_of_change(&gateway.cache, &gateway.agent, &deploy, SHORT_WAIT)
                .await
                .or(deploy.since);
        }
        self.note(gateway, &card.value, deploy, false);
        Ok(())
    }
}
