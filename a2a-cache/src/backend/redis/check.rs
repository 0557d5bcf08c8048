//! A trial of each script and command that the cache needs, on keys that no call uses.

use std::time::Duration;

use redis::RedisResult;
use sha2::{Digest, Sha256};

use super::lease::{self, Action};
use super::names::{self, Keys};
use super::read::Read;
use super::{delete, log, sweep};
use crate::backend::Slot;
use crate::policy::{CacheKey, Target, Ttl};
use crate::redis::{Blocking, Link, is_slot_moving};
use crate::util::ids::unique_id;

const AGENT: &str = "a2a-cache-check";
const TERM: Duration = Duration::from_secs(5);

pub(super) fn run(link: &Link, redis: &mut Blocking, namespace: &str) -> RedisResult<()> {
    if !link.is_cluster() {
        // A node of a cluster refuses keys of several shards, which shows that the URL is wrong.
        let keys: Vec<_> = names::SHARDS.chars().map(|s| names::prefix(namespace, s)).collect();
        redis::cmd("MGET").arg(keys).exec(redis)?;
    }
    let mut digest: [u8; 32] = Sha256::digest(unique_id()).into();
    // In a cluster, a key from each shard reaches every node that matters.
    for shard in 0..if link.is_cluster() { 16 } else { 1 } {
        digest[0] = shard << 4;
        let key = CacheKey::new(AGENT, digest);
        match try_out(link, redis, &Slot { namespace: namespace.into(), key, tags: Vec::new() }) {
            // A server that is full, or is moving a slot, still serves hits and invalidations.
            Err(error) if error.code() == Some("OOM") || is_slot_moving(&error) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

fn try_out(link: &Link, redis: &mut Blocking, slot: &Slot) -> RedisResult<()> {
    let (keys, holder) = (Keys::new(&slot.namespace, &slot.key), unique_id());
    let clean_up =
        |redis: &mut Blocking| delete(link, redis, "UNLINK", &[keys.lease(), keys.entry()]);
    // Tried first, so that a user who may not delete leaves nothing behind.
    clean_up(redis)?;
    Read::new(slot).run(redis)?;
    sweep::batch(redis, keys.prefix(), 0, &keys.entry())?;
    let store = Action::Store(b"{}", Ttl::After(Duration::from_millis(1)));
    for action in [Action::Claim(TERM), Action::Renew(TERM), store] {
        lease::call(slot, &holder, action).invoke::<()>(redis)?;
    }
    // The lease's key is free again, and serves for a log.
    let appended = log::append_at(redis, &keys.lease(), &Target::All);
    clean_up(redis)?;
    appended
}
