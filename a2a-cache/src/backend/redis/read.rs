//! Reading an entry together with the guards that vouch for it.

use std::collections::BTreeMap;

use redis::RedisResult;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::names::{self, Keys};
use crate::backend::Slot;
use crate::redis::{Connection, following_redirects, is_slot_moving};

type Values = Vec<Option<Vec<u8>>>;

/// The keys of an entry and of the guards that the reader expects it to have, for one `MGET`.
pub(super) struct Read {
    keys: Keys,
    guards: Vec<String>,
}

enum ReadReply {
    Entry(Option<Vec<u8>>),
    /// An entry whose guards are not as expected: it is invalidated, or has other tags, or is corrupt.
    Doubtful(Vec<u8>),
}

/// While their slot is being moved, the keys may be on two nodes and are read one by one. That is as
/// safe, since a guard that holds an entry's token has held it ever since the entry's run began.
async fn get_all(redis: &Connection, keys: &[String]) -> RedisResult<Values> {
    match redis::cmd("MGET").arg(keys).query_async(&mut redis.clone()).await {
        Err(error) if is_slot_moving(&error) => {
            let mut values = Vec::new();
            for key in keys {
                let get =
                    || async { redis::cmd("GET").arg(key).query_async(&mut redis.clone()).await };
                values.push(following_redirects(get).await?);
            }
            Ok(values)
        }
        reply => reply,
    }
}

/// The entry in what `lease.lua` has found valid, unless that is of another shape.
pub(super) fn without_guards(mut stored: Vec<u8>) -> Option<Vec<u8>> {
    let start = stored.iter().position(|byte| *byte == b'}')? + br#"},"entry":"#.len();
    stored.pop_if(|last| *last == b'}').filter(|_| start <= stored.len())?;
    stored.drain(..start);
    Some(stored)
}

impl Read {
    pub(super) fn new(slot: &Slot) -> Self {
        Self { keys: Keys::new(&slot.namespace, &slot.key), guards: names::guards(slot) }
    }

    fn keys(&self) -> Vec<String> {
        let guards = self.guards.iter().map(|guard| self.keys.guard(guard));
        [self.keys.entry()].into_iter().chain(guards).collect()
    }

    /// A valid entry starts with exactly its guards' present tokens, so nothing is parsed here.
    fn found(&self, reply: Values) -> ReadReply {
        let mut reply = reply.into_iter();
        let Some(mut stored) = reply.next().flatten() else { return ReadReply::Entry(None) };
        let mut guards = self.guards.iter().zip(reply).enumerate();
        let entry = guards
            .try_fold(&stored[..], |rest, (number, (guard, token))| {
                let opening: &[u8] = if number == 0 { br#"{"guards":{""# } else { br#",""# };
                let pieces = [opening, guard.as_bytes(), br#"":""#, &token?, br#"""#];
                pieces.iter().try_fold(rest, |rest, piece| rest.strip_prefix(*piece))
            })
            .and_then(|rest| rest.strip_prefix(br#"},"entry":"#))
            .filter(|rest| rest.ends_with(b"}"));
        let Some(start) = entry.map(|entry| stored.len() - entry.len()) else {
            return ReadReply::Doubtful(stored);
        };
        stored.pop();
        stored.drain(..start);
        ReadReply::Entry(Some(stored))
    }
}

#[derive(Deserialize)]
struct Guarded<'a> {
    guards: BTreeMap<String, String>,
    #[serde(borrow)]
    entry: &'a RawValue,
}

/// Reads entries of one shard with one `MGET`, and with a second the guards of those that are doubtful.
pub(super) async fn run(redis: Connection, reads: &[Read]) -> RedisResult<Values> {
    let keys: Vec<_> = reads.iter().flat_map(Read::keys).collect();
    let mut values = get_all(&redis, &keys).await?.into_iter();
    let (mut entries, mut doubts, mut guard_keys) = (Vec::new(), Vec::new(), Vec::new());
    for (index, read) in reads.iter().enumerate() {
        let reply = values.by_ref().take(1 + read.guards.len()).collect();
        entries.push(match read.found(reply) {
            ReadReply::Entry(entry) => entry,
            ReadReply::Doubtful(stored) => match serde_json::from_slice::<Guarded<'_>>(&stored) {
                Ok(Guarded { guards, entry }) if guards.contains_key("all") => {
                    guard_keys.extend(guards.keys().map(|guard| read.keys.guard(guard)));
                    doubts.push((index, guards));
                    Some(entry.get().into())
                }
                // An empty entry is one that the cache counts as corrupt.
                _ => Some(Vec::new()),
            },
        });
    }
    if !doubts.is_empty() {
        let mut tokens = get_all(&redis, &guard_keys).await?.into_iter();
        for (index, guards) in doubts {
            let present: Values = tokens.by_ref().take(guards.len()).collect();
            if !present.into_iter().eq(guards.into_values().map(|token| Some(token.into_bytes()))) {
                entries[index] = None;
            }
        }
    }
    Ok(entries)
}
