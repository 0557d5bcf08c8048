//! The scripts, and the keys that each call declares.
//!
//! While a cluster moves a slot, its keys are split between two nodes. A node then runs a script only
//! if it has every declared key, and otherwise answers `ASK` or `TRYAGAIN`.

use std::sync::{Arc, LazyLock};

use redis::{FromRedisValue, ToRedisArgs};
use tokio::sync::OnceCell;

use super::channel::Channel;
use crate::policy::Ttl;
use crate::server::tasks::error::Result;

#[derive(Clone)]
pub(crate) struct RedisLedger {
    pub channel: Arc<Channel>,
    pub prefix: Arc<str>,
    pub ttl: Ttl,
    /// Set once the contexts of the tasks in format 1 are known to be indexed.
    pub(super) contexts_indexed: OnceCell<()>,
}

pub(super) struct Script {
    text: &'static str,
    hash: String,
}

macro_rules! script {
    ($shebang:literal, $file:literal) => {
        LazyLock::new(|| {
            let text = concat!($shebang, "\n", include_str!("common.lua"), include_str!($file));
            Script { text, hash: redis::Script::new(text).get_hash().to_owned() }
        })
    };
}

// The shebang makes Redis refuse a script before it starts, never halfway through: on a replica, whose
// data may be behind, and when Redis is out of memory.
pub(super) static WRITE: LazyLock<Script> = script!("#!lua", "write.lua");
/// Fails or cancels a task even when Redis is out of memory, so that nobody waits for it for ever.
pub(super) static END: LazyLock<Script> = script!("#!lua flags=allow-oom", "write.lua");
pub(super) static ACTIONS: LazyLock<Script> = script!("#!lua flags=allow-oom", "actions.lua");

/// What a call of a script touches.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    /// Only these kinds of key of one task, none of which it creates. It runs on whichever node has them.
    Task(&'a str, &'a [&'a str]),
    /// Any key. It declares two that never exist, so that no node runs it until the move is over.
    Slot,
}

impl RedisLedger {
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        scope: Scope<'_>,
        arguments: impl ToRedisArgs + Sync,
    ) -> Result<T> {
        let base = [&self.prefix, "{v1}:"].concat();
        let keys: Vec<_> = match scope {
            Scope::Task(id, kinds) => {
                kinds.iter().map(|kind| format!("{base}{kind}:{id}")).collect()
            }
            Scope::Slot => vec![format!("{base}absent:1"), format!("{base}absent:2")],
        };
        let command = |name, script: &str| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(keys.len()).arg(&keys).arg(&base).arg(&arguments);
            command
        };
        let by_hash = command("EVALSHA", &script.hash);
        self.channel.request(&by_hash, &|| command("EVAL", script.text)).await
    }
}
