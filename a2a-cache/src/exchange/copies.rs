//! A gateway's copies of answers, for the tasks of hits and for retries.
//!
//! Whatever purges or erases an answer does the same to its copies. A write leaves them, as they say what was answered then.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::recording::{Dialect, MessageContent, Recording};
use super::send::Replay;
use crate::call::{Context, Handler, Lookup, Resolved};
use crate::key::KeyWriter;
use crate::manager::{self, CacheManager};
use crate::memory::InvalidationToken;
use crate::policy::{CacheKey, ExpiryPolicy, Ttl, tag_of_copies};
use crate::stats::AgentCounters;
use crate::value::{Plain, Storable};

/// How long to wait for another replica that is storing the same copy.
const MAX_WAIT: Duration = Duration::from_millis(500);

/// A request's message and the run that answered it. This is stored, and an entry's checksum covers its names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exchange {
    pub content: MessageContent,
    pub run: Arc<Recording>,
}

/// Tells whether an answer has been purged. By default, nothing can purge it.
#[derive(Default)]
pub struct Validity(Fate);

#[derive(Default)]
enum Fate {
    #[default]
    Always,
    UntilRevoked(Arc<InvalidationToken>),
    /// Its copy could not be stored.
    Lost,
}

impl Validity {
    pub fn holds(&self) -> bool {
        match &self.0 {
            Fate::Always => true,
            Fate::UntilRevoked(token) => !token.is_revoked(),
            Fate::Lost => false,
        }
    }
}

/// A kind of copy. Both names are in stored keys.
pub trait Copied: Storable {
    const PATH: &str;
    const TYPE_NAME: &str;
}

impl Copied for Exchange {
    const PATH: &str = "gateway hits";
    const TYPE_NAME: &str = "Exchange";
}

/// What a send came to, for its retries. This is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SendOutcome {
    /// The task or the direct message, as the result of a blocking send.
    Result {
        dialect: Dialect,
        json: Box<RawValue>,
    },
    Error {
        status: u16,
        code: i32,
        message: String,
    },
}

impl Copied for SendOutcome {
    const PATH: &str = "gateway retries";
    const TYPE_NAME: &str = "SendOutcome";
}

pub struct Copies {
    ttl: Ttl,
    cache: CacheManager,
    agent: String,
    /// A copy is no call of the agent's, so the statistics leave it out.
    counters: Arc<AgentCounters>,
}

impl Copies {
    pub fn new(cache: &CacheManager, agent: &str, ttl: Duration) -> Self {
        Self {
            ttl: Ttl::After(ttl),
            cache: cache.clone(),
            agent: agent.to_owned(),
            counters: AgentCounters::unlisted(agent),
        }
    }

    /// Only a backend can be purged, and a test's recordings get no company.
    fn are_kept(&self) -> bool {
        self.cache.components.has_backend() && self.cache.mode().serves_by_ttl()
    }

    async fn resolve<T: Copied>(&self, digest: &str, tags: &[String]) -> Option<Resolved<T>> {
        let handler = Handler {
            id: TypeId::of::<T>(),
            path: T::PATH,
            name: T::PATH,
            agent: &self.agent,
            version: "",
            policy: &ExpiryPolicy { ttl: Some(self.ttl), ..ExpiryPolicy::default() },
            max_age: Duration::MAX,
            gains_tags: false,
        };
        let shape = Plain.shape(PhantomData).with_type_name(|| T::TYPE_NAME);
        let write_key = |key: &mut KeyWriter| key.push(digest);
        let lookup = Context::default()
            .enter(|| manager::lookup(&handler, Some(&self.cache), shape, &write_key));
        let mut miss = match lookup {
            Lookup::Hit(hit) => return Some(Resolved::Hit(hit)),
            Lookup::Miss(miss) => miss,
        };
        miss.tag(tags);
        miss.count_in(&self.counters);
        miss.wait_at_most(MAX_WAIT);
        miss.resolve().await.ok()
    }

    pub async fn keep(&self, digest: &str, exchange: &Exchange, original: &Replay) -> Validity {
        if !self.are_kept() {
            return Validity::default();
        }
        let token = original.hit.token();
        let tags = tags_of_copy(&token.tags, Some(&token.key.name));
        let copy = match self.resolve(digest, &tags).await {
            Some(Resolved::Hit(copy)) => Some(copy),
            Some(Resolved::Run(guard)) => {
                guard.control().watch_answer(token);
                guard.store(Ok(exchange.clone())).await
            }
            None => None,
        };
        Validity(copy.map_or(Fate::Lost, |copy| Fate::UntilRevoked(copy.token().clone())))
    }

    pub async fn load(&self, digest: &str) -> Option<Exchange> {
        self.are_kept().then_some(())?;
        self.find(digest).await
    }

    /// `tags` and `key` are those by which its answer would be purged.
    pub async fn keep_outcome(
        &self,
        digest: &str,
        outcome: SendOutcome,
        tags: &[String],
        key: Option<&CacheKey>,
    ) {
        if let Some(Resolved::Run(guard)) = self.resolve(digest, &tags_of_copy(tags, key)).await {
            guard.store(Ok(outcome)).await;
        }
    }

    pub async fn find<T: Copied>(&self, digest: &str) -> Option<T> {
        let Resolved::Hit(copy) = self.resolve(digest, &[]).await? else { return None };
        Some(copy.value())
    }
}

fn tags_of_copy(tags: &[String], key: Option<&CacheKey>) -> Vec<String> {
    tags.iter().map(|tag| tag_of_copies(tag)).chain(key.map(CacheKey::tag_of_copies)).collect()
}
