//! A cache's own Redis, for the tasks of a gateway's hits.

use std::sync::Arc;

use redis::RedisResult;

use crate::manager::CacheManager;
pub use crate::redis::Connection;
use crate::redis::{Lane, Link};
use crate::shared::SharedTier;

/// Sends commands on the cache's connection, within its time budget and behind its breaker.
pub struct SharedRedis {
    tier: Arc<SharedTier>,
    link: Arc<Link>,
}

impl SharedRedis {
    /// `None` unless the cache's backend is Redis.
    #[must_use]
    pub fn of(cache: &CacheManager) -> Option<Self> {
        let tier = cache.components.shared.clone()?;
        Some(Self { link: tier.redis()?, tier })
    }

    /// `commands` must be safe to repeat. `None` if Redis is down, slow or refuses.
    pub fn send<T, C, F>(&self, commands: C) -> impl Future<Output = Option<T>> + use<T, C, F>
    where
        T: Send + 'static,
        C: Fn(Connection) -> F + Send + Sync + 'static,
        F: Future<Output = RedisResult<T>> + Send + 'static,
    {
        let link = self.link.clone();
        let reply =
            self.tier.clone().ask(Box::pin(async move { link.send(Lane::Tasks, commands).await }));
        async {
            reply
                .await
                .inspect_err(|error| tracing::debug!(%error, "a request to Redis failed"))
                .ok()
        }
    }
}
