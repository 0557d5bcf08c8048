//! What the gateway holds of the agent's cards.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, RwLock};
use std::time::Instant;

use a2a_cache::exchange::deploy::Deploy;
use a2a_cache_client::card_locations;
use axum::body::Bytes;
use http::HeaderMap;
use tokio::sync::Mutex;
use url::Url;

use super::endpoints::Endpoints;

#[derive(Default)]
pub(crate) struct CardFacts {
    pub(super) known: RwLock<Option<Known>>,
    pub endpoints: Endpoints,
    /// The last card that the agent gave to a request with no credential, and its headers.
    pub(super) last: RwLock<Option<(HeaderMap, Bytes)>>,
    /// Whether the card is refused to a request with no credential.
    pub(super) is_guarded: AtomicBool,
    /// Whether the last read ran out of time. No send waits for the next.
    pub(super) is_slow: AtomicBool,
    /// When a read last found no card. It is locked during a read.
    pub(super) missed: Arc<Mutex<Option<Instant>>>,
}

pub(super) struct Known {
    pub deploy: Deploy,
    pub has_push_notifications: bool,
    pub read: Instant,
    /// Whether a caller asked for it. Its headers may have got it another card than the gateway gets.
    pub is_callers: bool,
}

#[derive(Default)]
pub(crate) struct RecordedCard {
    pub(super) is_checked: AtomicBool,
}

pub(crate) struct Cards {
    /// Where the agent's card may be, in the order to try.
    pub locations: Vec<Url>,
    pub facts: CardFacts,
    pub recorded: RecordedCard,
}

impl Cards {
    pub(crate) fn new(upstream: &Url) -> Self {
        let (facts, recorded) = Default::default();
        Self { locations: card_locations(upstream), facts, recorded }
    }
}
