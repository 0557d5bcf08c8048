//! The client: connections, caches, and a handle to the configuration.

use std::fmt;
use std::sync::Arc;

use a2a_cache_client::{Http, Resolve};

use super::cards::Cards;
use super::config::Snapshot;
use super::{LiveConfig, RouteCache, shared_a2a_route_cache};
use crate::manager::CacheManager;
use crate::policy::Tags;
use crate::util::clock::{Clock, TestClock};

/// Calls the peers of a [`LiveConfig`]. Build one and share it; clones use the same connections and
/// cards. It keeps no copy of the peers, so a change to them applies to the next call.
#[derive(Clone)]
#[must_use]
pub struct A2aHttpClient {
    config: LiveConfig,
    pub(super) http: Arc<Http>,
    pub(super) cards: Arc<Cards>,
    pub(super) routes: RouteCache,
    pub(super) cache: Option<CacheManager>,
    pub(super) tags: Vec<String>,
}

impl A2aHttpClient {
    /// A client that uses the process's [route cache](shared_a2a_route_cache).
    pub fn new(config: &LiveConfig) -> Self {
        let (http, cards, cache, tags) = Default::default();
        Self { config: config.clone(), http, cards, routes: shared_a2a_route_cache(), cache, tags }
    }

    /// Keeps routes in `routes`, in place of the process's cache.
    pub fn with_routes(mut self, routes: RouteCache) -> Self {
        self.routes = routes;
        self
    }

    /// Keeps cached sends in `cache`, in place of the [current](CacheManager::current) manager.
    pub fn with_cache(mut self, cache: &CacheManager) -> Self {
        self.cache = Some(cache.clone());
        self
    }

    /// Adds `tags` to every answer that this client, or a tool made from it, stores in the cache.
    pub fn with_tags(mut self, tags: impl Tags) -> Self {
        tags.append_to(&mut self.tags);
        self
    }

    /// Finds hosts through `resolver`, in place of the system's. The policy still applies.
    pub fn with_resolver(mut self, resolver: impl Resolve) -> Self {
        self.http = Arc::new(Http::with_resolver(resolver));
        self
    }

    /// Ages cards by a clock that a test controls.
    pub fn with_clock(mut self, clock: TestClock) -> Self {
        self.cards = Arc::new(Cards::with_clock(Clock(Some(clock))));
        self
    }

    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        let config = self.config.snapshot();
        self.cards.prune(&config);
        config
    }
}

impl fmt::Debug for A2aHttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("A2aHttpClient").field("config", &self.config).finish_non_exhaustive()
    }
}
