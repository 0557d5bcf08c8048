//! Three marks that a conversation can get, each only once, on any replica.
//!
//! They are entries in a namespace of their own, so no purge or write makes a later turn look like a first.

use std::time::{Duration, SystemTime};

use a2a::Part;
use a2a_cache::command::util::{hex_digest, millis, unix_millis};
use a2a_cache::exchange::copies::Copies;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::send::Replay;
use a2a_cache::exchange::shelf::{Item, Place, Shelf, Vacancy};
use a2a_cache::{CacheManager, Error, InMemoryBackend, MissCause, aobserve};
use serde::{Deserialize, Serialize};

const MEMORY_BYTES: usize = 64 << 20;

/// A message or a reply has named its context. This is stored, as are the next three.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Seen {}

/// How it began.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Start {
    Run,
    /// `caller` got it, and `exchange` names its [`Leading`].
    Hit {
        caller: String,
        exchange: String,
    },
}

/// The agent has been told of the hit that it began with, in this context of the agent's.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Told {
    pub context_id: Option<String>,
}

/// What the agent is to be told of a hit. It is a copy of the answer, and goes with a purge.
#[derive(Clone, Serialize, Deserialize)]
struct Leading {
    parts: Vec<Part>,
}

macro_rules! items {
    ($($name:ident),*) => {$(
        impl Item for $name {
            const PATH: &str = "gateway conversations";
            const TYPE_NAME: &str = stringify!($name);
        }
    )*};
}

// Their names are in stored keys.
items!(Seen, Start, Told, Leading);

pub(crate) enum Mark<T> {
    Known(T),
    Absent(Vacancy<T>),
    /// The backend is away, or memory has had to forget some marks.
    Unknown(Option<Vacancy<T>>),
}

pub(crate) struct Conversations {
    pub cache: CacheManager,
    marks: Shelf,
    exchanges: Copies,
    window: Duration,
    is_shared: bool,
}

impl Conversations {
    /// `answers` is the gateway's cache, and `url` its backend.
    pub(crate) fn new(
        answers: &CacheManager,
        url: Option<&str>,
        agent: &str,
        window: Duration,
        max_wait: Duration,
    ) -> Result<Self, Error> {
        let mut cache =
            CacheManager::builder().namespace(format!("{}-conversations", answers.namespace()));
        if let Some(url) = url {
            cache = cache.url(url);
        }
        let cache = cache
            .max_wait(max_wait)
            .memory(InMemoryBackend::new().max_bytes(MEMORY_BYTES))
            .build()?;
        let ttl = window.saturating_mul(2);
        let (marks, exchanges) =
            (Shelf::new(&cache, agent, ttl, max_wait), Copies::new(answers, agent, ttl));
        Ok(Self { cache, marks, exchanges, window, is_shared: url.is_some() })
    }

    /// Time is counted in windows, and a mark lasts for two.
    fn period(&self) -> u64 {
        unix_millis(SystemTime::now()) / millis(self.window)
    }

    /// A mark of the last period is carried into this one, so it lasts as long as its conversation goes on.
    pub(crate) async fn mark<T: Item>(&self, context: &str) -> Mark<T> {
        let now = self.period();
        let [current, last] =
            [now, now.wrapping_sub(1)].map(|it| hex_digest(&[context, &it.to_string()]));
        let (vacancy, report) = match aobserve(self.marks.place::<T>(&current, &[])).await {
            (Place::Taken(mark), _) => return Mark::Known(mark.value()),
            (Place::Vacant(vacancy), report) => (vacancy, report),
            (Place::NotRecorded, _) => return Mark::Unknown(None),
        };
        let (earlier, earlier_report) = aobserve(self.marks.find::<T>(&last)).await;
        if let Some(mark) = earlier {
            vacancy.fill(mark.clone()).await;
            return Mark::Known(mark);
        }
        let is_away =
            report.iter().chain(&earlier_report).any(|it| it.cause == Some(MissCause::BackendDown));
        if is_away || (!self.is_shared && self.marks.has_evicted()) {
            Mark::Unknown(Some(vacancy))
        } else {
            Mark::Absent(vacancy)
        }
    }

    /// Returns whether `context` is known to be new.
    pub(crate) async fn see(&self, context: &str) -> bool {
        let mark = self.mark(context).await;
        let is_new = matches!(mark, Mark::Absent(_));
        if let Mark::Absent(vacancy) | Mark::Unknown(Some(vacancy)) = mark {
            vacancy.fill(Seen {}).await;
        }
        is_new
    }

    /// Notes that a conversation begins with a hit on `answer`. Returns whether it may: a second message may have overtaken the first.
    pub(crate) async fn begin_with_hit(
        &self,
        context: &str,
        caller: &str,
        parts: Vec<Part>,
        answer: &Replay,
    ) -> bool {
        let (Mark::Absent(vacancy) | Mark::Unknown(Some(vacancy))) = self.mark(context).await
        else {
            return false;
        };
        let exchange = hex_digest(&[
            &answer.key().digest(),
            &self.period().to_string(),
            &Json::of(&parts).to_string(),
        ]);
        let is_kept = self.exchanges.keep(&exchange, &Leading { parts }, answer).await.holds();
        vacancy
            .fill(if is_kept { Start::Hit { caller: caller.into(), exchange } } else { Start::Run })
            .await;
        is_kept
    }

    /// `None` if it has expired, or been purged or evicted.
    pub(crate) async fn exchange(&self, digest: &str) -> Option<Vec<Part>> {
        self.exchanges.find::<Leading>(digest).await.map(|it| it.parts)
    }
}
