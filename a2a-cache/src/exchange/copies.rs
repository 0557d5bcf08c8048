//! A gateway's copies of answers, for the tasks of hits and for retries.
//!
//! Whatever purges or erases an answer does the same to its copies. A write leaves them, as they say what was answered then.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::recording::{Dialect, MessageContent, Recording};
use super::send::Replay;
use super::shelf::{Item, Kept, Place, Shelf, Vacancy};
use crate::manager::CacheManager;
use crate::memory::InvalidationToken;
use crate::policy::{CacheKey, tag_of_copies};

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

impl Item for Exchange {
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

impl Item for SendOutcome {
    const PATH: &str = "gateway retries";
    const TYPE_NAME: &str = "SendOutcome";
}

pub struct Copies(Shelf);

impl Copies {
    pub fn new(cache: &CacheManager, agent: &str, ttl: Duration) -> Self {
        Self(Shelf::new(cache, agent, ttl, MAX_WAIT))
    }

    /// Keeps `copy` unless `original` has been purged.
    pub async fn keep<T: Item>(&self, digest: &str, copy: &T, original: &Replay) -> Validity {
        let token = original.hit.token();
        let tags = tags_of_copy(&token.tags, Some(&token.key.name));
        let copy = match self.0.place(digest, &tags).await {
            Place::Taken(Kept(copy)) => Some(copy),
            Place::Vacant(Vacancy(guard)) => {
                guard.control().watch_answer(token);
                guard.store(Ok(copy.clone())).await
            }
            Place::NotRecorded => None,
        };
        Validity(copy.map_or(Fate::Lost, |copy| Fate::UntilRevoked(copy.token().clone())))
    }

    /// `tags` and `key` are those by which its answer would be purged.
    pub async fn keep_outcome(
        &self,
        digest: &str,
        outcome: SendOutcome,
        tags: &[String],
        key: Option<&CacheKey>,
    ) {
        if let Place::Vacant(vacancy) = self.0.place(digest, &tags_of_copy(tags, key)).await {
            vacancy.fill(outcome).await;
        }
    }

    pub async fn find<T: Item>(&self, digest: &str) -> Option<T> {
        self.0.find(digest).await
    }
}

fn tags_of_copy(tags: &[String], key: Option<&CacheKey>) -> Vec<String> {
    tags.iter().map(|tag| tag_of_copies(tag)).chain(key.map(CacheKey::tag_of_copies)).collect()
}
