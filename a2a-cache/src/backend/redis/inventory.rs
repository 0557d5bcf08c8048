//! Listing the entries in Redis, and reading its settings.
//!
//! The commands go as scripts, whose keys pick the node of a cluster.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;

use redis::cluster_routing::Slot;
use redis::{FromRedisValue, InfoDict, ParsingError, Script, Value};

use super::{RedisBackend, names};
use crate::backend::totals::{Day, DayTotals};
use crate::backend::{BackendError, Inventory, Risk};
use crate::policy::CacheKey;

const SCAN: &str =
    "return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000, 'TYPE', 'string')";
/// Hosted servers often refuse `CONFIG GET`.
const INFO: &str = "return redis.call('INFO', 'memory', 'persistence')";

/// How many of a master's slots are tried, to find one that is not being moved.
const SLOTS_TRIED: usize = 8;

impl RedisBackend {
    /// For each master, keys that lead to it.
    fn node_keys(&self) -> Result<Vec<[String; 2]>, BackendError> {
        let keys =
            (0_u32..).map(|number| names::absent_pair(&names::prefix(&number.to_string(), '0')));
        if !self.link.is_cluster() {
            return Ok(keys.take(1).collect());
        }
        let mut masters = BTreeMap::<String, HashSet<Slot>>::new();
        for range in
            self.wait(self.link.query::<Vec<Vec<Value>>>(redis::cmd("CLUSTER").arg("SLOTS")))?
        {
            let unreadable = |error: ParsingError| BackendError::Unavailable(error.to_string());
            let (id, slots) = master_of(range).map_err(unreadable)?;
            masters.entry(id).or_default().extend(slots.filter_map(Slot::new));
        }
        let settled_keys_in = |slots: &HashSet<Slot>| {
            let candidates = keys.clone().filter(|pair| slots.contains(&Slot::for_key(&pair[0])));
            let mut outcome = Ok(Default::default());
            for pair in candidates.take(SLOTS_TRIED) {
                outcome = self.wait(self.link.query(redis::cmd("MGET").arg(&pair))).map(|()| pair);
                if !matches!(outcome, Err(BackendError::Refused(_))) {
                    break;
                }
            }
            outcome
        };
        masters.values().map(settled_keys_in).collect()
    }
}

/// The master's id and the slots in one item of `CLUSTER SLOTS`.
fn master_of(mut range: Vec<Value>) -> Result<(String, RangeInclusive<u16>), ParsingError> {
    range.truncate(3);
    let (first, last, mut master) =
        <(u16, u16, Vec<Value>)>::from_redis_value(Value::Array(range))?;
    master.truncate(3);
    let (_, _, id) = <(Value, Value, String)>::from_redis_value(Value::Array(master))?;
    Ok((id, first..=last))
}

fn risks(info: &InfoDict) -> impl Iterator<Item = Risk> + use<> {
    let is = |name, value: &str| info.get::<String>(name).is_some_and(|found| found == value);
    let bound = info.get::<u64>("maxmemory").filter(|bound| *bound > 0);
    let evicts = bound.is_some() && !is("maxmemory_policy", "noeviction");
    let is_full = bound.is_some() && !evicts && info.get("used_memory") >= bound;
    [
        (!is("aof_enabled", "1"), Risk::NoPersistence),
        (evicts, Risk::Eviction),
        (is_full, Risk::Full),
    ]
    .into_iter()
    .filter_map(|(holds, risk)| holds.then_some(risk))
}

impl Inventory for RedisBackend {
    fn scan(
        &self,
        namespace: Option<&str>,
        visit: &mut dyn FnMut(String, CacheKey),
    ) -> Result<(), BackendError> {
        let (script, pattern) = (Script::new(SCAN), names::entry_pattern(namespace));
        for key in self.node_keys()? {
            let mut cursor = 0_u64;
            loop {
                let batch: Vec<Vec<u8>>;
                (cursor, batch) =
                    self.wait(self.link.invoke(script.key(&key).arg(cursor).arg(&pattern)))?;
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

    fn totals(&self, namespace: &str, day: Day) -> Result<DayTotals, BackendError> {
        self.read_day(namespace, day)
    }

    fn risks(&self) -> Result<Vec<Risk>, BackendError> {
        let (script, mut found) = (Script::new(INFO), BTreeSet::new());
        for key in self.node_keys()? {
            match self.wait(self.link.invoke(&script.key(&key))) {
                Err(BackendError::Refused(_) | BackendError::Denied(_)) => {
                    found.extend([Risk::HiddenSettings]);
                }
                info => found.extend(risks(&info?)),
            }
        }
        Ok(found.into_iter().collect())
    }
}
