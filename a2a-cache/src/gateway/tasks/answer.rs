//! What all the tasks of the hits on one run share.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::LIFE;
use crate::memory::InvalidationToken;
use crate::policy::CacheKey;
use crate::protocol::json::Json;
use crate::protocol::recording::{Event, MessageContent, Recording, Stored};
use crate::util::clock::{millis, unix_millis};
use crate::util::digest::hex_digest;

/// A request's message and the run that answered it. This is stored, and an entry's checksum covers its names.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Exchange {
    pub content: MessageContent,
    pub run: Arc<Recording>,
}

pub(in crate::gateway) struct Answer {
    /// Names its copy in the cache.
    pub(super) digest: Arc<str>,
    pub(super) exchange: Exchange,
    pub(super) validity: Validity,
    /// The length of its JSON.
    pub(super) bytes: usize,
    /// The span of [`LIFE`] in which it was made. Its copy lasts for two, so it outlives all its tasks.
    period: u64,
    /// The forms that were not recorded, each made when it is first asked for.
    reply: OnceLock<Option<Box<RawValue>>>,
    stream: OnceLock<Option<Vec<Event>>>,
}

pub(super) enum Validity {
    /// Nothing can purge it.
    Always,
    UntilRevoked(Arc<InvalidationToken>),
    /// It could not be stored.
    Lost,
}

fn period() -> u64 {
    unix_millis(SystemTime::now()) / millis(LIFE)
}

impl Answer {
    pub(super) fn new(exchange: Exchange, key: &CacheKey) -> Self {
        let (json, answer) = (Json::of(&exchange).into_raw(), Self::for_one_reply(exchange));
        let digest = hex_digest(&[&key.digest(), &answer.period.to_string(), json.get()]).into();
        Self { digest, bytes: json.get().len(), ..answer }
    }

    /// One that no task keeps.
    pub(super) fn for_one_reply(exchange: Exchange) -> Self {
        let (digest, bytes, reply, stream) = Default::default();
        Self {
            digest,
            exchange,
            validity: Validity::Always,
            bytes,
            period: period(),
            reply,
            stream,
        }
    }

    pub(super) fn from_format_1(json: &str) -> Option<Self> {
        let mut stored = Json::parse(json)?;
        let run = stored.get("run")?.read::<Stored>()?.open()?;
        Some(Self::for_one_reply(Exchange {
            content: MessageContent::of(stored.take("message")?),
            run,
        }))
    }

    pub(in crate::gateway) fn recording(&self) -> &Recording {
        &self.exchange.run
    }

    pub(super) fn is_valid(&self) -> bool {
        match &self.validity {
            Validity::Always => true,
            Validity::UntilRevoked(token) => !token.is_revoked(),
            Validity::Lost => false,
        }
    }

    pub(super) fn suits_new_tasks(&self) -> bool {
        self.is_valid() && self.period == period()
    }

    /// The result of a blocking send, with its blanks. `None` if it is damaged.
    pub(super) fn reply(&self) -> Option<&str> {
        let fold = || self.recording().reply().map(Json::into_raw);
        let recorded = self.recording().recorded_reply();
        recorded.or_else(|| self.reply.get_or_init(fold).as_deref()).map(RawValue::get)
    }

    pub(super) fn stream(&self) -> Option<&[Event]> {
        let unfold = || self.recording().unfolded();
        let recorded = Some(&self.recording().events[..]).filter(|events| !events.is_empty());
        recorded.or_else(|| self.stream.get_or_init(unfold).as_deref())
    }
}
