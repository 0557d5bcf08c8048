//! Where a peer is.

use std::fmt;

use a2a_cache_client::card_locations;
use url::Url;

/// A peer's `url` and `card_url`. If either changes, the peer has moved.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PeerAddress {
    pub url: Url,
    pub card_url: Option<Url>,
}

impl PeerAddress {
    pub(crate) fn card_locations(&self) -> Vec<Url> {
        self.card_url.clone().map_or_else(|| card_locations(&self.url), |url| vec![url])
    }
}

/// Shows only the origin, since a query may hold a secret.
impl fmt::Debug for PeerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}
