//! What a gateway keeps in a cache besides answers. Each item takes the one path of a call, so only one
//! request at a time, on any replica, may put it there.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use crate::call::{Context, Handler, Hit, Lookup, Resolved, RunGuard};
use crate::key::KeyWriter;
use crate::manager::{self, CacheManager};
use crate::policy::{ExpiryPolicy, Ttl};
use crate::stats::AgentCounters;
use crate::value::{Plain, Storable, Traits};

/// A kind of item, which holds nothing that its JSON does not. Both names are in stored keys.
pub trait Item: Storable {
    const PATH: &str;
    const TYPE_NAME: &str;
}

pub struct Shelf {
    cache: CacheManager,
    agent: String,
    ttl: Ttl,
    /// How long to wait for another request that has the same place.
    max_wait: Duration,
    counters: Arc<AgentCounters>,
}

pub enum Place<T> {
    Taken(Kept<T>),
    Vacant(Vacancy<T>),
    /// It is vacant, and a replay puts nothing there.
    NotRecorded,
}

pub struct Kept<T>(pub(super) Hit<T>);

/// The right to put an item in its place. Dropping it lets a waiting request have that.
pub struct Vacancy<T>(pub(super) RunGuard<T>);

impl<T> Kept<T> {
    pub fn value(&self) -> T {
        self.0.value()
    }
}

impl<T> Vacancy<T> {
    pub async fn fill(self, item: T) {
        self.0.store(Ok(item)).await;
    }
}

impl Shelf {
    /// Its items are no calls of the agent's, so the statistics leave them out.
    pub fn new(cache: &CacheManager, agent: &str, ttl: Duration, max_wait: Duration) -> Self {
        let (cache, counters) = (cache.clone(), AgentCounters::unlisted(agent));
        Self { cache, agent: agent.to_owned(), ttl: Ttl::After(ttl), max_wait, counters }
    }

    /// For items that stand for the agent's runs in a test, and count as such.
    pub fn of_recordings(cache: &CacheManager, agent: &str) -> Self {
        let counters = cache.components.agents.get(agent);
        Self { ttl: Ttl::Never, counters, ..Self::new(cache, agent, Duration::MAX, Duration::MAX) }
    }

    /// Whether memory has had to drop an item before its time.
    pub fn has_evicted(&self) -> bool {
        self.counters.snapshot().evictions > 0
    }

    /// An observer, and a refresh, around this apply to it.
    pub async fn place<T: Item>(&self, digest: &str, tags: &[String]) -> Place<T> {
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
        let traits = Traits { hash: None, debug: None, eq: Some(|_, _| true) };
        let shape = Plain.shape(PhantomData).compared_by(traits).with_type_name(|| T::TYPE_NAME);
        let write_key = |key: &mut KeyWriter| key.push(digest);
        let mut miss = match manager::lookup(&handler, Some(&self.cache), shape, &write_key) {
            Lookup::Hit(hit) => return Place::Taken(Kept(hit)),
            Lookup::Miss(miss) => miss,
        };
        miss.tag(tags);
        miss.count_in(&self.counters);
        miss.wait_at_most(self.max_wait);
        match miss.resolve().await {
            Ok(Resolved::Hit(hit)) => Place::Taken(Kept(hit)),
            Ok(Resolved::Run(guard)) => {
                guard.report();
                Place::Vacant(Vacancy(guard))
            }
            Err(failure) => {
                Context::current().report(|| failure.report());
                Place::NotRecorded
            }
        }
    }

    pub async fn find<T: Item>(&self, digest: &str) -> Option<T> {
        let Place::Taken(item) = self.place(digest, &[]).await else { return None };
        Some(item.value())
    }
}
