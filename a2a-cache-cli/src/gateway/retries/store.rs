//! Keeps the records in memory and in Redis in step, and the outcomes in their cache.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};
use std::time::Duration;

use a2a_cache::command::util::{Unpoison, hex_digest};
use a2a_cache::exchange::copies::{Copies, SendOutcome};
use a2a_cache::{CacheManager, Error, InMemoryBackend};
use futures_util::future::join_all;

use super::memory::{MAX_RECORDS, Memory};
use super::record::Record;
use super::redis::{SharedRecords, TERM, Written};

const OUTCOME_BYTES: usize = 64 << 20;
/// How many records go to Redis at a time.
const BATCH: usize = 200;

pub(crate) struct Retries {
    memory: Mutex<Memory>,
    pub(super) shared: Option<SharedRecords>,
    /// That of the outcomes.
    pub cache: CacheManager,
    pub(super) outcomes: Copies,
    /// How many sends ran without Redis saying that they were new.
    gaps: AtomicU64,
    is_in_a_gap: AtomicBool,
    overflow_warning: Once,
}

/// Names the outcome of a try.
pub(super) fn outcome_digest(key: &str, record: &Record) -> String {
    hex_digest(&[key, &record.r#try])
}

impl Retries {
    /// `answers` is the gateway's cache, and `url` its backend.
    pub(crate) fn start(
        answers: &CacheManager,
        url: Option<&str>,
        agent: &str,
        window: Duration,
        size_limit: usize,
    ) -> Result<Arc<Self>, Error> {
        let shared = SharedRecords::of(answers, window);
        let mut cache =
            CacheManager::builder().namespace(answers.namespace()).size_limit(size_limit);
        if let Some(url) = url.filter(|_| !answers.mode().uses_recordings()) {
            cache = cache.url(url);
        }
        let cache = cache.memory(InMemoryBackend::new().max_bytes(OUTCOME_BYTES)).build()?;
        let (gaps, is_in_a_gap) = Default::default();
        let this = Arc::new(Self {
            memory: Mutex::new(Memory::new(window)),
            outcomes: Copies::new(&cache, agent, window),
            shared,
            cache,
            gaps,
            is_in_a_gap,
            overflow_warning: Once::new(),
        });
        if this.shared.is_some() {
            tokio::spawn(keep_up(Arc::downgrade(&this)));
        }
        Ok(this)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub(super) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unpoison()
    }

    /// `None` if it has been erased or evicted, or was too large to keep.
    pub(crate) async fn outcome(&self, key: &str, record: &Record) -> Option<SendOutcome> {
        self.outcomes.find(&outcome_digest(key, record)).await
    }

    pub(super) fn remember(&self, memory: &mut Memory, key: Arc<str>, record: Record) {
        if memory.add_ended(key, record) && self.shared.is_none() {
            self.overflow_warning.call_once(|| {
                tracing::warn!(
                    "only the last {MAX_RECORDS} sends are known as retries, which is less than \
                     --retry-window; keep them in Redis with --url"
                );
            });
        }
    }

    /// Notes whether Redis has answered for a send that is about to run.
    pub(super) fn note_check(&self, has_answered: bool) {
        if !has_answered {
            self.gaps.fetch_add(1, Relaxed);
            metrics::counter!("a2a_cache_gateway_unchecked_sends_total").increment(1);
        }
        if !self.is_in_a_gap.swap(!has_answered, Relaxed) && !has_answered {
            tracing::warn!(
                "Redis is away, so a retry that comes to another replica than its first try runs again"
            );
        }
    }

    /// A line for the last statistics.
    pub(crate) fn summary(&self) -> Option<String> {
        let count = self.gaps.load(Relaxed);
        (count > 0).then(|| {
            format!("Sends that ran while Redis could not say whether they were retries: {count}.")
        })
    }

    /// Returns whether Redis has answered.
    pub(super) async fn send(&self, key: &Arc<str>, record: &Record) -> bool {
        let Some(shared) = &self.shared else { return true };
        let has_answered = !matches!(shared.write(key, record, false).await, Written::RedisIsAway);
        let unsent = &mut self.memory().unsent;
        if has_answered
            && unsent
                .get(key)
                .is_some_and(|it| it.r#try == record.r#try && it.version == record.version)
        {
            unsent.remove(key);
        }
        has_answered
    }

    /// Tells Redis that the running tries are alive, and of the ends that it has missed.
    async fn catch_up(&self) {
        let all: Vec<_> = {
            let Memory { running, unsent, .. } = &*self.memory();
            let running = running
                .iter()
                .filter(|(_, (_, is_first))| *is_first)
                .map(|(key, (record, _))| (key, record));
            // The rest have to wait, or the running tries would fall silent meanwhile.
            running
                .chain(unsent.iter().take(25 * BATCH))
                .map(|(key, record)| (key.clone(), record.clone()))
                .collect()
        };
        for batch in all.chunks(BATCH) {
            if !join_all(batch.iter().map(|(key, record)| self.send(key, record)))
                .await
                .contains(&true)
            {
                return;
            }
        }
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        self.catch_up().await;
        self.cache.aclose().await
    }
}

async fn keep_up(retries: Weak<Retries>) {
    loop {
        tokio::time::sleep(TERM / 5).await;
        let Some(retries) = retries.upgrade() else { return };
        retries.catch_up().await;
    }
}
