//! The records of hits' tasks in Redis, where other replicas find them. One owner's records share a slot.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, RedisResult, Script};

use super::task::{self, Position, Record, Summary};
use super::{LIFE, MAX_PER_OWNER};
use crate::backend::DEFAULT_TIMEOUT;
use crate::redis::{Address, Connection, Lane, Link};
use crate::util::clock::millis;
use crate::util::digest::hex_digest;

const FORMAT: u32 = 1;
const RETRY: Duration = Duration::from_millis(250);

static INSERT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("insert.lua")));

pub(super) struct SharedTasks {
    link: Arc<Link>,
    namespace: String,
    agent: String,
    /// While this is set, no request waits for Redis, and [`await_recovery`] runs.
    is_down: Arc<AtomicBool>,
}

impl SharedTasks {
    pub(super) fn new(
        url: &str,
        namespace: &str,
        agent: &str,
    ) -> Result<Self, crate::error::Error> {
        let link = Link::new(Address::from_url(url)?, DEFAULT_TIMEOUT);
        let (namespace, agent) = (namespace.to_owned(), agent.to_owned());
        Ok(Self { link, namespace, agent, is_down: Arc::default() })
    }

    fn prefix(&self, owner: &str) -> String {
        self.slot_prefix(&hex_digest(&[&self.agent, owner]))
    }

    fn slot_prefix(&self, digest: &str) -> String {
        format!("a2a-cache:{{{}:hits:{digest}}}:{FORMAT}:", self.namespace)
    }

    /// `None` if Redis is down, slow or refuses.
    async fn send<T, F: Future<Output = RedisResult<T>>>(
        &self,
        commands: impl Fn(Connection) -> F,
    ) -> Option<T> {
        if self.is_down.load(SeqCst) {
            return None;
        }
        match tokio::time::timeout(self.link.timeout, self.link.send(Lane::Calls, commands)).await {
            Ok(Ok(reply)) => return Some(reply),
            Ok(Err(error)) if !error.is_outage() => {
                tracing::debug!(%error, "Redis refused a request for the task of a hit");
            }
            _ if self.is_down.swap(true, SeqCst) => {}
            _ => {
                tracing::warn!(
                    "keeping the tasks of hits in this process alone until Redis is back"
                );
                tokio::spawn(await_recovery(self.link.clone(), Arc::downgrade(&self.is_down)));
            }
        }
        None
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        self.send(|mut connection| async move { command.query_async(&mut connection).await }).await
    }

    pub(super) async fn write(&self, owner: &str, record: &Record) -> Option<()> {
        let prefix = self.prefix(owner);
        let mut call = INSERT.prepare_invoke();
        call.key(format!("{prefix}index"))
            .key(format!("{prefix}task:{}", record.id))
            .arg(format!("{prefix}task:"))
            .arg(format!("{} {}", record.id, task::context_digest(&record.context_id)))
            .arg((record.created_ms, task::oldest_ms(), millis(LIFE), MAX_PER_OWNER))
            .arg(serde_json::to_string(record).ok()?);
        let call = &call;
        self.send(|mut connection| async move { call.invoke_async(&mut connection).await }).await
    }

    /// Format 1 kept answers here, and not in the cache.
    pub(super) async fn answer_in_format_1(&self, digest: &str) -> Option<String> {
        self.query(redis::cmd("GET").arg(self.slot_prefix(digest) + "answer")).await?
    }

    /// `ids` is not empty.
    pub(super) async fn records(&self, owner: &str, ids: &[&str]) -> Option<Vec<Record>> {
        let prefix = self.prefix(owner);
        let keys: Vec<_> = ids.iter().map(|id| format!("{prefix}task:{id}")).collect();
        let records: Vec<Option<String>> = self.query(redis::cmd("MGET").arg(keys)).await?;
        Some(records.iter().flatten().filter_map(|json| serde_json::from_str(json).ok()).collect())
    }

    pub(super) async fn summaries(&self, owner: &str) -> Option<Vec<Summary>> {
        let mut command = redis::cmd("ZRANGE");
        command.arg(self.prefix(owner) + "index").arg((0, -1, "WITHSCORES"));
        let members: Vec<(String, u64)> = self.query(&command).await?;
        let summary = |(member, created_ms): (String, u64)| {
            let (id, context_digest) = member.split_once(' ')?;
            let position = Position { created_ms, id: id.to_owned() };
            Some(Summary { position, context_digest: context_digest.to_owned() })
        };
        Some(members.into_iter().filter_map(summary).collect())
    }
}

async fn await_recovery(link: Arc<Link>, is_down: Weak<AtomicBool>) {
    let ping = |mut connection: Connection| async move {
        redis::cmd("PING").exec_async(&mut connection).await
    };
    while let Some(is_down) = is_down.upgrade() {
        if link.send(Lane::Calls, ping).await.is_ok() {
            return is_down.store(false, SeqCst);
        }
        tokio::time::sleep(RETRY).await;
    }
}
