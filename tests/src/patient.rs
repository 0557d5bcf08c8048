//! Caches that wait for their backend, however busy the machine is.

use a2a_cache::{CacheBuilder, CacheManager, DiskBackend, RedisBackend};

use crate::runs::PATIENCE;

/// For tests in which the backend is to answer every request. With the default timeout, a busy machine
/// or one slow write to its disk looks like an outage, and calls rightly go without the backend.
pub fn patient(url: &str) -> CacheBuilder {
    let builder = CacheManager::builder();
    match (url.strip_prefix("disk://"), RedisBackend::new(url)) {
        (Some(path), _) => builder.backend(DiskBackend::new(path).with_timeout(PATIENCE)),
        (None, Ok(redis)) => builder.backend(redis.with_timeout(PATIENCE)),
        (None, Err(_)) => builder.url(url),
    }
}
