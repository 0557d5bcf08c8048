//! What a gateway keeps in the cache of its agent's card.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::deploy::{Deploy, ROLLOUT};
use crate::adapter::A2aCacheAdapter;
use crate::call::{Lookup, NotRecorded, Resolved};
use crate::manager::CacheManager;
use crate::policy::NotStorable;
use crate::stats::AgentCounters;

/// When any replica first saw `deploy` replace another. So one that starts during a rollout knows of it.
pub async fn time_of_change(
    cache: &CacheManager,
    agent: &str,
    deploy: &Deploy,
    max_wait: Duration,
) -> Option<SystemTime> {
    let adapter = A2aCacheAdapter::new(cache, agent).named("deploy").ttl(ROLLOUT);
    match adapter.lookup::<(), _, _>(&*deploy.identity) {
        Lookup::Hit(hit) => hit.value(),
        Lookup::Miss(mut miss) => {
            miss.wait_at_most(max_wait);
            miss.count_in(&AgentCounters::unlisted(agent));
            miss.arun(std::future::ready(deploy.since)).await
        }
    }
}

/// The card at `path` among a test's recordings. If there is none, it awaits `live` and records that.
pub async fn recorded(
    cache: &CacheManager,
    agent: &str,
    path: &str,
    live: impl Future<Output = Option<Value>>,
) -> Result<Option<Value>, Box<NotRecorded>> {
    let miss = match A2aCacheAdapter::new(cache, agent).named("card").lookup::<(), _, Value>(path) {
        Lookup::Hit(hit) => return Ok(Some(hit.value())),
        Lookup::Miss(miss) => miss,
    };
    match miss.resolve().await? {
        Resolved::Hit(hit) => Ok(Some(hit.value())),
        Resolved::Run(guard) => {
            guard.store(live.await.ok_or(NotStorable::IsErr)).await;
            Ok(None)
        }
    }
}
