//! What caching needs to know from the agent's card, kept up to date.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use http::HeaderMap;
use http::request::Parts;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::card::NoCard;
use super::{Gateway, card_json, dialect};
use crate::util::sync::Unpoison;

const READ_INTERVAL: Duration = Duration::from_secs(3);
/// How old the version may get before a send has it read, with the sender's credential if need be.
const SEND_READS_AFTER: Duration = Duration::from_mins(1);
/// How long a send waits for that read.
const SEND_WAITS: Duration = Duration::from_secs(1);
/// How long sends leave an agent alone that has no card to give.
const PAUSE_IF_MISSING: Duration = Duration::from_millis(250);
/// How long a version is trusted after it was last read.
const VERSION_TTL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct CardFacts {
    version: RwLock<Option<(Arc<str>, Instant)>>,
    /// Whether the card names a way to authenticate.
    wants_credentials: AtomicBool,
    /// Whether the card itself is refused without a credential.
    is_guarded: AtomicBool,
    /// When a send's read last found no card. It is locked during such a read.
    missed: Arc<Mutex<Option<Instant>>>,
}

impl CardFacts {
    pub(super) fn note(&self, card: &Value) {
        self.wants_credentials.store(card_json::wants_credentials(card), Relaxed);
        *self.version.write().unpoison() = Some((card_json::version(card).into(), Instant::now()));
    }

    pub(super) fn wants_credentials(&self) -> bool {
        self.wants_credentials.load(Relaxed)
    }

    /// The card's `version` for `send`, or `None` if no card has been read lately.
    pub(super) async fn version(&self, gateway: &Arc<Gateway>, send: &Parts) -> Option<Arc<str>> {
        if gateway.cache.mode().uses_recordings() {
            return Some("recorded".into());
        }
        if let Some(version) = self.version_within(SEND_READS_AFTER) {
            return Some(version);
        }
        _ = timeout(SEND_WAITS, Box::pin(self.read_for(gateway, send))).await;
        self.version_within(VERSION_TTL)
    }

    fn version_within(&self, age: Duration) -> Option<Arc<str>> {
        let known = self.version.read().unpoison();
        let (version, read) = known.as_ref()?;
        (read.elapsed() < age).then(|| version.clone())
    }

    /// One read goes on at a time, and to its end. A send waits for another's only if it has no version.
    async fn read_for(&self, gateway: &Arc<Gateway>, send: &Parts) {
        let mut missed = match self.missed.clone().try_lock_owned() {
            Ok(missed) => missed,
            Err(_) if self.version_within(VERSION_TTL).is_some() => return,
            Err(_) => self.missed.clone().lock_owned().await,
        };
        let is_paused = missed.is_some_and(|missed| missed.elapsed() < PAUSE_IF_MISSING);
        if is_paused || self.version_within(SEND_READS_AFTER).is_some() {
            return;
        }
        let (gateway, headers) = (gateway.clone(), dialect::caller_headers(send));
        let read = tokio::spawn(async move {
            let facts = &gateway.cards.facts;
            let mut outcome = Err(NoCard::Refused);
            if !facts.is_guarded.load(Relaxed) {
                outcome = facts.read_as_anyone(&gateway).await;
            }
            if outcome == Err(NoCard::Refused) {
                outcome = gateway.cards.read_facts(&gateway, headers).await;
            }
            *missed = (outcome == Err(NoCard::Missing)).then(Instant::now);
        });
        _ = read.await;
    }

    async fn read_as_anyone(&self, gateway: &Gateway) -> Result<(), NoCard> {
        let outcome = gateway.cards.read_facts(gateway, HeaderMap::new()).await;
        self.is_guarded.store(outcome == Err(NoCard::Refused), Relaxed);
        outcome
    }

    /// Reads the card every few seconds, so that a deploy retires the old version's answers.
    pub(super) async fn follow(&self, gateway: &Gateway) {
        let mut was_missing = false;
        while !gateway.cache.mode().uses_recordings() {
            let is_missing = self.read_as_anyone(gateway).await == Err(NoCard::Missing);
            if is_missing && !was_missing {
                tracing::warn!(
                    "can't read the agent's card; answers are cached only while its version is known"
                );
            }
            was_missing = is_missing;
            sleep(READ_INTERVAL).await;
        }
    }
}
