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
    pub async fn send<T: Send, F: Future<Output = RedisResult<T>> + Send>(
        &self,
        commands: impl Fn(Connection) -> F + Send + Sync,
    ) -> Option<T> {
        let reply = self.tier.attempt(Box::pin(self.link.send(Lane::Calls, commands))).await;
        reply.inspect_err(|error| tracing::debug!(%error, "the task of a hit is not shared")).ok()
    }
}
