//! What all the tasks of the hits on one run share.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use a2a_cache::CacheKey;
use a2a_cache::command::util::{hex_digest, millis, unix_millis};
use a2a_cache::exchange::copies::{Exchange, Validity};
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::{Event, MessageContent, Recording, Stored};
use serde_json::value::RawValue;

pub(super) const LIFE: Duration = Duration::from_hours(1);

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
        let (bytes, (digest, reply, stream)) = (exchange.run.bytes(), Default::default());
        Self {
            digest,
            exchange,
            validity: Validity::default(),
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
        self.validity.holds()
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
