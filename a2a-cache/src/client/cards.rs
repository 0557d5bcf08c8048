//! The card cache. It follows HTTP caching, as section 8.6 of the A2A specification asks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use a2a_cache_client::{Access, CardReply, Error, ErrorKind, Http};
use http::header::{
    AGE, CACHE_CONTROL, ETAG, EXPIRES, HeaderMap, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED,
};
use http_cache_semantics::{CacheOptions, CachePolicy};
use url::Url;

use super::agents::Listing;
use super::config::{KnownPeer, PeerAddress, Snapshot};
use super::identity;
use crate::exchange::deploy::Deploy;
use crate::util::clock::Clock;
use crate::util::single_flight::{Ending, Flights, Role, Work};
use crate::util::sync::Unpoison;

/// For a card whose response says nothing about caching.
const DEFAULT_CACHE_CONTROL: &str = "max-age=300";
const LONGEST_FRESH: Duration = Duration::from_hours(24);
/// After a failed fetch, the last good card serves for this long without another try.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// A peer's address and, since a card may depend on who asks, the peer if it is told who does.
type Key = (PeerAddress, Option<String>);

fn key(peer: &KnownPeer) -> Key {
    (peer.address.clone(), peer.has_identity().then(|| peer.config.name.clone()))
}

#[derive(Default)]
pub(super) struct Cards {
    pub clock: Clock,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    slots: HashMap<Key, Arc<CardSlot>>,
    /// The configuration that the slots were last compared with.
    pruned_for: Weak<Snapshot>,
}

#[derive(Default)]
struct CardSlot {
    /// Whom its card was fetched as.
    identity: Option<String>,
    state: Mutex<State>,
    fetches: Arc<Flights<Fetch>>,
}

/// A card is fetched by one caller at a time. Callers who arrive meanwhile share the outcome.
struct Fetch;

impl Work for Fetch {
    type Key = ();
    type Outcome = Result<Arc<Listing>, Error>;

    fn key(&self) -> &() {
        &()
    }
}

#[derive(Default)]
struct State {
    good: Option<CachedCard>,
    failed_at: Option<SystemTime>,
    /// That of the last card, even if the card could not be kept.
    deploy: Option<Deploy>,
}

#[derive(Clone)]
struct CachedCard {
    listing: Arc<Listing>,
    /// Where it was found.
    url: Url,
    headers: HeaderMap,
    expires: SystemTime,
    /// Whether its headers forbid using it once it has expired.
    must_revalidate: bool,
}

impl CachedCard {
    /// `None` if the headers forbid keeping it.
    fn new(listing: Arc<Listing>, url: Url, headers: HeaderMap, now: SystemTime) -> Option<Self> {
        let mut response = http::Response::new(());
        *response.headers_mut() = headers.clone();
        let directives =
            headers.get_all(CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
        // Directives may be in any letter case, but `CachePolicy` knows only lowercase ones.
        let mut directives = directives.collect::<Vec<_>>().join(",").to_ascii_lowercase();
        let has = |name| {
            directives.split(',').any(|it| it.split('=').next().map(str::trim) == Some(name))
        };
        let must_revalidate = has("must-revalidate") || has("no-cache");
        if !headers.contains_key(EXPIRES)
            && !["max-age", "no-cache", "no-store"].into_iter().any(has)
        {
            directives = format!("{directives},{DEFAULT_CACHE_CONTROL}");
        }
        response.headers_mut().insert(CACHE_CONTROL, directives.parse().ok()?);
        let options = CacheOptions { shared: false, ..CacheOptions::default() };
        let policy = CachePolicy::new_options(&http::Request::new(()), &response, now, options);
        let expires = now + policy.time_to_live(now).min(LONGEST_FRESH);
        policy.is_storable().then_some(Self { listing, url, headers, expires, must_revalidate })
    }

    fn conditions(&self) -> HeaderMap {
        let validators = [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)].into_iter();
        validators
            .filter_map(|(validator, condition)| {
                Some((condition, self.headers.get(validator)?.clone()))
            })
            .collect()
    }
}

impl State {
    /// The last good card, if it is less than `grace` past its expiry.
    fn usable(&self, now: SystemTime, grace: Duration) -> Option<Arc<Listing>> {
        let in_time = |good: &&CachedCard| {
            now.duration_since(good.expires)
                .map_or(true, |late| late < grace && !good.must_revalidate)
        };
        self.good.as_ref().filter(in_time).map(|good| good.listing.clone())
    }

    fn record(
        &mut self,
        reply: Result<CardReply, Error>,
        peer: &KnownPeer,
        access: &Access,
        now: SystemTime,
    ) -> Result<Arc<Listing>, Error> {
        self.failed_at = reply.is_err().then_some(now);
        let (listing, url, headers) = match (reply, self.good.clone()) {
            (Ok(CardReply { card: Some(card), url, headers }), _) => (
                Arc::new(Listing::new(card, &peer.address.url, self.deploy.as_ref())),
                url,
                headers,
            ),
            (Ok(CardReply { card: None, url, headers }), Some(mut good)) => {
                good.headers.remove(AGE);
                good.headers.extend(headers);
                (good.listing, url, good.headers)
            }
            (Ok(_), None) => return Err(Error::new(&access.peer, ErrorKind::InvalidCard)),
            // The peer is up and refuses our credential, so the last good card must not serve.
            (Err(error), _) if matches!(error.status(), Some(401 | 403)) => {
                self.good = None;
                return Err(error);
            }
            (Err(error), _) => {
                let stale = self.usable(now, access.limits.card_stale_for);
                return stale
                    .inspect(|_| tracing::warn!(%error, "using the last good card"))
                    .ok_or(error);
            }
        };
        self.deploy = Some(listing.deploy.clone());
        self.good = CachedCard::new(listing.clone(), url, headers, now);
        Ok(listing)
    }
}

impl CardSlot {
    /// Asks where the last good card was found. If it is gone from there, drops it and searches anew.
    async fn fetch(
        &self,
        http: &Http,
        peer: &KnownPeer,
        access: &Access,
    ) -> Result<CardReply, Error> {
        let last = self.state.lock().unpoison().good.clone();
        if let Some(last) = last {
            match http.fetch_card(access, &last.url, last.conditions()).await {
                Err(error) if error.is_gone() => self.state.lock().unpoison().good = None,
                outcome => return outcome,
            }
        }
        http.find_card(access, &peer.address.card_locations()).await
    }
}

impl Cards {
    pub(super) fn with_clock(clock: Clock) -> Self {
        Self { clock, ..Self::default() }
    }

    /// Drops the cards of endpoints that no peer has any longer.
    pub(super) fn prune(&self, config: &Arc<Snapshot>) {
        let mut table = self.table.lock().unpoison();
        if table.pruned_for.as_ptr() != Arc::as_ptr(config) {
            let live: std::collections::HashSet<_> =
                config.peers.iter().map(|peer| key(peer)).collect();
            table.slots.retain(|key, _| live.contains(key));
            table.pruned_for = Arc::downgrade(config);
        }
    }

    fn slot(&self, peer: &KnownPeer, access: &Access) -> Arc<CardSlot> {
        let identity = identity::of(access, &peer.address.url).map(|(_, digest)| digest);
        let mut table = self.table.lock().unpoison();
        let slot = table.slots.entry(key(peer)).or_default();
        if slot.identity != identity {
            *slot = Arc::new(CardSlot { identity, ..CardSlot::default() });
        }
        slot.clone()
    }

    pub(super) async fn get(
        &self,
        http: &Http,
        peer: &KnownPeer,
        access: &Access,
    ) -> Result<Arc<Listing>, Error> {
        let slot = self.slot(peer, access);
        loop {
            // Just after a failure, or while another caller tries again, the last good card serves.
            let usable = |is_being_fetched| {
                let (state, now) = (slot.state.lock().unpoison(), self.clock.now());
                let is_failing = state
                    .failed_at
                    .is_some_and(|at| now < at + PAUSE_AFTER_FAILURE || is_being_fetched);
                state.usable(
                    now,
                    if is_failing { access.limits.card_stale_for } else { Duration::ZERO },
                )
            };
            if let Some(listing) = usable(false) {
                return Ok(listing);
            }
            let role = slot.fetches.join(Fetch);
            match (usable(matches!(role, Role::Follow(_))), role) {
                (Some(listing), _) => return Ok(listing),
                (None, Role::Follow(fetch)) => {
                    if let Some(Ending::Finished(outcome)) = fetch.wait(|| false).await {
                        return outcome.map_err(|error| error.of_peer(&access.peer));
                    }
                }
                (None, Role::Lead(leader)) => {
                    let reply = Box::pin(slot.fetch(http, peer, access)).await;
                    let outcome =
                        slot.state.lock().unpoison().record(reply, peer, access, self.clock.now());
                    leader.finish(outcome.clone());
                    return outcome;
                }
            }
        }
    }
}
