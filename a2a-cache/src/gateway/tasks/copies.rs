//! The cache's copy of each answer that has tasks. Whatever purges or erases the answer does the same to it.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::LIFE;
use super::answer::{Answer, Exchange, Validity};
use crate::call::{Context, Handler, Hit, Lookup, Resolved};
use crate::key::KeyWriter;
use crate::manager::{self, CacheManager};
use crate::policy::{ExpiryPolicy, Mode, Ttl};
use crate::protocol::recording::Stored;
use crate::stats::AgentCounters;
use crate::value::Plain;

/// How long to wait for another replica that is storing the same copy.
const MAX_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Copies {
    cache: CacheManager,
    agent: String,
    /// A copy is no call of the agent's, so the statistics leave it out.
    counters: Arc<AgentCounters>,
}

impl Copies {
    pub(super) fn new(cache: &CacheManager, agent: &str) -> Self {
        Self {
            cache: cache.clone(),
            agent: agent.to_owned(),
            counters: AgentCounters::unlisted(agent),
        }
    }

    /// Only a backend can be purged, and a test's recordings get no company.
    fn are_kept(&self) -> bool {
        self.cache.components.has_backend() && self.cache.mode() == Mode::Normal
    }

    async fn resolve(&self, digest: &str, tags: &[String]) -> Option<Resolved<Exchange>> {
        let handler = Handler {
            id: TypeId::of::<Self>(),
            path: "gateway hits",
            name: "gateway hits",
            agent: &self.agent,
            version: "",
            policy: &ExpiryPolicy { ttl: Some(Ttl::After(2 * LIFE)), ..ExpiryPolicy::default() },
            max_age: Duration::MAX,
            gains_tags: false,
        };
        let shape = Plain.shape(PhantomData).with_type_name(|| "Exchange");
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

    pub(super) async fn keep(&self, answer: &Answer, original: &Hit<Option<Stored>>) -> Validity {
        if !self.are_kept() {
            return Validity::Always;
        }
        let token = original.token();
        let tags = [&token.tags[..], &[token.key.name.tag_of_copies()]].concat();
        let copy = match self.resolve(&answer.digest, &tags).await {
            Some(Resolved::Hit(copy)) => Some(copy),
            Some(Resolved::Run(guard)) => {
                guard.control().watch_answer(token);
                guard.store(Ok(answer.exchange.clone())).await
            }
            None => None,
        };
        copy.map_or(Validity::Lost, |copy| Validity::UntilRevoked(copy.token().clone()))
    }

    pub(super) async fn load(&self, digest: &str) -> Option<Answer> {
        self.are_kept().then_some(())?;
        let Resolved::Hit(copy) = self.resolve(digest, &[]).await? else { return None };
        Some(Answer::for_one_reply(copy.value()))
    }
}
