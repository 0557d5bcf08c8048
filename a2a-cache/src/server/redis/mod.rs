//! Tasks in Redis. Every change is one script, so all keys of a prefix share one cluster slot.

mod channel;
mod legacy;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use a2a::{A2AError, Task, TaskPushNotificationConfig, TaskState};
use a2a_cache_client::Assembler;
use async_trait::async_trait;
use redis::{FromRedisValue, ToRedisArgs};
use serde::Serialize;

pub(super) use self::channel::Channel;
use super::callers::digest;
use super::ledger::{
    BATCH, Condition, Entry, Ledger, MAX_PUSH_CONFIGS, Receipt, Record, Result, TURN_TERM, Tail,
    Write, Written,
};
use super::page::{Position, Query, micros};
use crate::Ttl;
use crate::clock::millis;
use crate::redis_link::expiry;
use crate::unique::unique_id;

const FORMAT: u32 = 1;

struct Script {
    text: &'static str,
    hash: String,
}

impl Script {
    fn new(text: &'static str) -> Self {
        Self { text, hash: redis::Script::new(text).get_hash().to_owned() }
    }
}

// With a shebang, Redis refuses a script whole on a replica, whose data may be behind, and refuses
// writes whole when it is out of memory.
static WRITE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!("#!lua\n", include_str!("common.lua"), include_str!("write.lua")))
});
/// Ends a task even then, so that nobody waits for it for ever.
static END: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        "#!lua flags=allow-oom\n",
        include_str!("common.lua"),
        include_str!("write.lua")
    ))
});
static ACTIONS: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        "#!lua flags=allow-oom\n",
        include_str!("common.lua"),
        include_str!("actions.lua")
    ))
});

#[derive(Clone)]
pub(super) struct RedisLedger {
    pub channel: Arc<Channel>,
    pub prefix: Arc<str>,
    pub ttl: Ttl,
}

/// JSON that can be read again, which `serde_json` won't do past 128 levels.
fn json(value: &impl Serialize) -> Result<Vec<u8>> {
    const SURELY_SHALLOW: usize = 100;
    let is_readable = |json: &Vec<u8>| {
        json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() < SURELY_SHALLOW
            || serde_json::from_slice::<serde_json::Value>(json).is_ok()
    };
    serde_json::to_vec(value)
        .ok()
        .filter(is_readable)
        .ok_or_else(|| A2AError::invalid_params("the task is nested too deeply to store"))
}

/// Names a write, so that the script knows a repeat of it, and one that later writes have overtaken.
fn next_request() -> String {
    static SENDER: LazyLock<String> = LazyLock::new(unique_id);
    static SENT: AtomicU64 = AtomicU64::new(0);
    format!("{}#{}", *SENDER, SENT.fetch_add(1, SeqCst))
}

fn state_name(state: &TaskState) -> String {
    serde_json::to_value(state)
        .ok()
        .and_then(|name| name.as_str().map(Into::into))
        .unwrap_or_default()
}

/// Context ids are the callers' text, and so are kept out of the index's rows.
fn context_label(context_id: &str) -> String {
    digest(&[context_id])[..32].to_owned()
}

fn corrupt<T>(task_id: &str) -> Option<T> {
    tracing::error!(task_id, "a stored task is corrupt; it reads as missing, and is left in place");
    None
}

impl RedisLedger {
    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        arguments: impl ToRedisArgs + Sync,
    ) -> Result<T> {
        let base = [&self.prefix, "{v1}:"].concat();
        let command = |name, script: &str| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(1).arg(&base).arg(&arguments);
            command
        };
        self.channel
            .request(command("EVALSHA", &script.hash), || command("EVAL", script.text))
            .await
    }

    /// Runs a command on the key that the Node package has for a task. An id with a brace has none,
    /// as it could spell one of our keys.
    async fn on_legacy_key<T: FromRedisValue + Default>(&self, name: &str, id: &str) -> Result<T> {
        if id.contains('{') {
            return Ok(T::default());
        }
        let mut command = redis::cmd(name);
        command.arg([&self.prefix, id].concat());
        self.channel.request(command.clone(), || command).await
    }

    async fn load_legacy(&self, id: &str) -> Result<Option<Task>> {
        // Unlike `GET`, `MGET` takes a key of another type for a missing one.
        let stored: Vec<Option<Vec<u8>>> = self.on_legacy_key("MGET", id).await?;
        let read = |stored: Vec<u8>| {
            legacy::read(&stored).filter(|task| task.id == id).or_else(|| corrupt(id))
        };
        Ok(stored.into_iter().flatten().next().and_then(read))
    }

    pub(super) async fn delete(&self, id: &str) -> Result<bool> {
        let legacy: bool = self.on_legacy_key("DEL", id).await?;
        Ok(self.run::<bool>(&ACTIONS, ("delete", id)).await? || legacy)
    }

    async fn write_ours(&self, write: &Write<'_>) -> Result<Written> {
        let condition = match write.condition {
            Condition::Absent => ("absent", String::new(), 0),
            Condition::Exists => ("exists", String::new(), 0),
            Condition::Open => ("open", String::new(), 0),
            Condition::Idle(version) => ("idle", version.to_string(), 0),
            Condition::Holds(holder, step) => ("holds", holder.to_owned(), step),
            Condition::Lapsed(version) => ("lapsed", version.to_string(), 0),
        };
        let request = match write.condition {
            Condition::Holds(holder, step) => format!("{holder}:{step}"),
            _ => write.begin.map_or_else(next_request, |begin| begin.holder.to_owned()),
        };
        let time =
            write.status.timestamp.map(|time| format!("{:020}", micros(time))).unwrap_or_default();
        let status = (state_name(&write.status.state), write.status.state.is_terminal(), time);
        let context =
            write.snapshot.map(|task| context_label(&task.context_id)).unwrap_or_default();
        let snapshot = write.snapshot.map(json).transpose()?.unwrap_or_default();
        let begin = write
            .begin
            .map(|begin| (begin.holder, begin.owner, &*begin.receipt.key, &*begin.receipt.content));
        let entries = write.entries.iter().map(json).collect::<Result<Vec<_>>>()?;
        let arguments = (
            (write.id, expiry(self.ttl), millis(TURN_TERM), request),
            condition,
            status,
            (write.ends_turn(), write.is_direct, context, snapshot),
            begin.unwrap_or_default(),
            entries,
        );
        let gives_up = matches!(write.status.state, TaskState::Failed | TaskState::Canceled)
            && !matches!(write.condition, Condition::Absent | Condition::Exists);
        Ok(match self.run::<i64>(if gives_up { &END } else { &WRITE }, arguments).await? {
            -1 => Written::Missing,
            -2 => Written::Ended,
            version => version.try_into().map_or(Written::Conflict, Written::At),
        })
    }
}

#[async_trait]
impl Ledger for RedisLedger {
    async fn load(&self, id: &str) -> Result<Option<Record>> {
        type Stored = (u32, u64, Option<u64>, bool, String, Vec<u8>, Vec<Vec<u8>>);
        let mut stored = self.run::<Option<redis::Value>>(&ACTIONS, ("load", id)).await?;
        if stored.is_none() {
            if let Some(task) = self.load_legacy(id).await? {
                return Ok(Some(Record {
                    task,
                    version: 1,
                    owner: String::new(),
                    turn_since: None,
                    is_direct: false,
                }));
            }
            // Another replica may have moved it into our format between the two reads.
            stored = self.run(&ACTIONS, ("load", id)).await?;
        }
        // A field that does not fit its type is damage to this task, and no fault of Redis.
        let stored =
            stored.and_then(|reply| Stored::from_redis_value(reply).ok().or_else(|| corrupt(id)));
        let Some((format, version, turn_since, is_direct, owner, snapshot, entries)) = stored
        else {
            return Ok(None);
        };
        if format != FORMAT {
            return Err(A2AError::internal(format!(
                "the task is in format {format}, and this release reads format {FORMAT}"
            )));
        }
        let mut assembler = Assembler::default();
        let fold = |mut task: Task, entry: &Vec<u8>| {
            if let Entry::Event(event) = serde_json::from_slice(entry).ok()? {
                assembler.apply(&mut task, event);
            }
            Some(task)
        };
        let task = serde_json::from_slice(&snapshot)
            .ok()
            .and_then(|task| entries.iter().try_fold(task, fold));
        let task = task.filter(|task| task.id == id).or_else(|| corrupt(id));
        Ok(task.map(|task| Record { task, version, owner, turn_since, is_direct }))
    }

    /// The first change to a task of the Node package moves it into our format.
    async fn write(&self, write: &Write<'_>) -> Result<Written> {
        let written = self.write_ours(write).await?;
        if written == Written::Missing
            && let Some(task) = self.load_legacy(write.id).await?
        {
            self.write_ours(&Write::snapshot(&task, Condition::Absent, &[])).await?;
            self.on_legacy_key::<bool>("DEL", write.id).await?;
            return self.write_ours(write).await;
        }
        Ok(written)
    }

    async fn tail(&self, id: &str, after: u64) -> Result<Option<Tail>> {
        let tail: Option<(u64, Vec<Vec<u8>>)> =
            self.run(&ACTIONS, ("tail", id, after, BATCH)).await?;
        Ok(tail.map(|(version, entries)| Tail {
            version,
            entries: entries.iter().map_while(|entry| serde_json::from_slice(entry).ok()).collect(),
        }))
    }

    async fn receipt(&self, key: &str) -> Result<Option<Receipt>> {
        let found: Option<String> = self.run(&ACTIONS, ("receipt", key)).await?;
        let parts = found.as_deref().and_then(|found| found.split_once('|'));
        Ok(parts.map(|(content, task_id)| Receipt {
            key: key.into(),
            content: content.into(),
            task_id: task_id.into(),
        }))
    }

    async fn find(&self, query: &Query<'_>, limit: usize) -> Result<(Vec<Position>, usize)> {
        let (context, state) = (query.context_id.map(context_label), query.state.map(state_name));
        let filter = format!(
            "{}|{}|{}|",
            query.owner,
            context.unwrap_or_default(),
            state.unwrap_or_default()
        );
        // A colon sorts after every digit.
        let (least, end) = (format!("[{filter}{:020}", query.since), format!("({filter}:"));
        let page_end = query
            .cursor
            .as_ref()
            .map_or_else(|| end.clone(), |cursor| format!("({filter}{}", cursor.text()));
        let (rows, total): (Vec<String>, usize) =
            self.run(&ACTIONS, ("find", "", least, end, page_end, limit)).await?;
        Ok((
            rows.iter().filter_map(|row| Position::from_text(row.strip_prefix(&filter)?)).collect(),
            total,
        ))
    }

    async fn renew(&self, id: &str, holder: &str) -> Result<bool> {
        self.run(&ACTIONS, ("renew", id, holder, millis(TURN_TERM), expiry(self.ttl))).await
    }

    async fn lapsed(&self) -> Result<Vec<String>> {
        self.run(&ACTIONS, ("lapsed", "")).await
    }

    async fn forget_turn(&self, id: &str) -> Result<()> {
        self.run(&ACTIONS, ("forget_turn", id)).await
    }

    async fn push_configs(&self, id: &str) -> Result<Vec<TaskPushNotificationConfig>> {
        let configs: Vec<Vec<u8>> = self.run(&ACTIONS, ("push_configs", id)).await?;
        Ok(configs
            .iter()
            .filter_map(|config| serde_json::from_slice(config).ok().or_else(|| corrupt(id)))
            .collect())
    }

    async fn save_push_config(
        &self,
        config_id: &str,
        config: &TaskPushNotificationConfig,
    ) -> Result<bool> {
        let arguments = (
            "save_push_config",
            &config.task_id,
            config_id,
            json(config)?,
            MAX_PUSH_CONFIGS,
            expiry(self.ttl),
        );
        self.run(&ACTIONS, arguments).await
    }

    async fn delete_push_configs(&self, id: &str, config_id: Option<&str>) -> Result<()> {
        self.run(&ACTIONS, ("delete_push_configs", id, config_id)).await
    }
}
