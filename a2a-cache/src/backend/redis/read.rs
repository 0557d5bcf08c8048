//! Reading an entry together with the guards that vouch for it.

use std::collections::BTreeMap;

use redis::{Cmd, RedisResult};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::names::{self, Keys};
use crate::backend::Slot;
use crate::redis::{Connection, following_redirects, is_slot_moving};

type Values = Vec<Option<Vec<u8>>>;

/// One `MGET` of an entry and the guards that the reader expects it to have.
pub(super) struct Read {
    keys: Keys,
    guards: Vec<String>,
}

pub(super) enum Found {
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

    pub(super) fn command(&self) -> Cmd {
        let mut command = Cmd::with_capacity(2 + self.guards.len(), 256);
        command.arg("MGET").arg(self.keys());
        command
    }

    /// A valid entry starts with exactly its guards' present tokens, so nothing is parsed here.
    pub(super) fn found(&self, reply: Values) -> Found {
        let mut reply = reply.into_iter();
        let Some(mut stored) = reply.next().flatten() else { return Found::Entry(None) };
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
            return Found::Doubtful(stored);
        };
        stored.pop();
        stored.drain(..start);
        Found::Entry(Some(stored))
    }

    pub(super) async fn run(&self, redis: Connection) -> RedisResult<Option<Vec<u8>>> {
        #[derive(Deserialize)]
        struct Guarded<'a> {
            guards: BTreeMap<String, String>,
            #[serde(borrow)]
            entry: &'a RawValue,
        }

        let stored = match self.found(get_all(&redis, &self.keys()).await?) {
            Found::Entry(entry) => return Ok(entry),
            Found::Doubtful(stored) => stored,
        };
        match serde_json::from_slice::<Guarded<'_>>(&stored) {
            Ok(Guarded { guards, entry }) if guards.contains_key("all") => {
                let keys: Vec<_> = guards.keys().map(|guard| self.keys.guard(guard)).collect();
                let tokens = get_all(&redis, &keys).await?;
                let valid =
                    tokens.into_iter().eq(guards.into_values().map(|t| Some(t.into_bytes())));
                Ok(valid.then(|| entry.get().into()))
            }
            // An empty entry is one that the cache counts as corrupt.
            _ => Ok(Some(Vec::new())),
        }
    }
}
