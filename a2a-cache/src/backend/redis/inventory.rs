//! Listing the entries in Redis, and reading its settings.
//!
//! The commands go as scripts, whose key picks the node of a cluster.

use redis::{InfoDict, Script};

use super::{RedisBackend, names, sweep};
use crate::backend::{BackendError, Inventory};
use crate::{CacheKey, Target};

const SCAN: &str =
    "return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000, 'TYPE', 'string')";
/// Hosted servers often refuse `CONFIG GET`.
const INFO: &str = "return redis.call('INFO', 'memory', 'persistence')";

impl Inventory for RedisBackend {
    fn scan(
        &self,
        namespace: Option<&str>,
        visit: &mut dyn FnMut(String, CacheKey),
    ) -> Result<(), BackendError> {
        let script = Script::new(SCAN);
        for shard in sweep::shard_patterns(&self.link) {
            let prefix = namespace.map_or_else(
                || "a2a-cache:{*}:".to_owned(),
                |namespace| names::prefix(namespace, shard),
            );
            let pattern = format!("{prefix}entry:*");
            let mut cursor = 0_u64;
            loop {
                let batch: Vec<Vec<u8>>;
                (cursor, batch) = self
                    .link
                    .run(|redis| script.key(&prefix).arg(cursor).arg(&pattern).invoke(redis))?;
                for (namespace, key) in batch.iter().filter_map(|name| names::parse_entry(name)) {
                    visit(namespace, key);
                }
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    fn knows_namespaces(&self) -> bool {
        !self.link.is_cluster()
    }

    fn free(&self, namespace: &str, target: &Target) -> Result<(), BackendError> {
        sweep::area(namespace, target).map_or(Ok(()), |area| sweep::sweep(&self.link, &area))
    }

    fn risks(&self) -> Result<Vec<&'static str>, BackendError> {
        let script = Script::new(INFO);
        let info: InfoDict =
            match self.link.run(|redis| script.key(names::prefix("", '0')).invoke(redis)) {
                Err(BackendError::Refused(_) | BackendError::Denied(_)) => {
                    return Ok(vec![
                        "let this user run INFO, without which the settings can't be read",
                    ]);
                }
                info => info?,
            };
        let is = |name, value: &str| info.get::<String>(name).is_some_and(|found| found == value);
        let settings = [
            (is("aof_enabled", "1"), "set appendonly to yes, or a restart loses tasks"),
            (
                is("maxmemory", "0") || is("maxmemory_policy", "noeviction"),
                "set maxmemory-policy to noeviction, or a full server evicts tasks",
            ),
        ];
        Ok(settings.into_iter().filter(|(is_safe, _)| !is_safe).map(|(_, advice)| advice).collect())
    }
}
