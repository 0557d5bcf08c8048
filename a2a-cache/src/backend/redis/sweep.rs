//! Deletes the bytes of invalidated entries, which are already unreadable.
//!
//! Redis keeps how far the log has been swept, so any process can finish what another left undone. One
//! process sweeps at a time.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use redis::{RedisResult, Script};

use super::heard::LogId;
use super::log::{self, RawEntry};
use super::names::{self, SHARDS};
use crate::backend::BackendError;
use crate::redis::{Blocking, Link};
use crate::util::clock::millis;

/// How long a process that dies in a sweep keeps the others from sweeping.
const LOCK_TERM: Duration = Duration::from_secs(5);
const LOCK_POLL: Duration = Duration::from_millis(100);
/// After each batch, this leaves Redis to others for about as long as the batch took.
const PAUSE: Duration = Duration::from_millis(5);
const PROGRESS_TTL: Duration = Duration::from_hours(24);

static SWEEP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sweep.lua")));

/// Blocks until the invalidations that are in the log now have been swept, by this process or another.
pub(super) fn sweep(link: &Link, namespace: &str) -> Result<(), BackendError> {
    let (lock, progress) = (names::sweep_lock(namespace), names::swept(namespace));
    let newest = link.run(|redis| log::last_entry(namespace, "+").query::<Vec<RawEntry>>(redis))?;
    let newest = newest.first().map_or("0-0", |(id, _)| id);
    let set = |key: &str, value: &str, ttl, condition: Option<&str>| {
        let set =
            redis::cmd("SET").arg(key).arg(value).arg("PX").arg(millis(ttl)).arg(condition).take();
        match link.run(|redis| set.query::<bool>(redis)) {
            // A server that is full needs its sweep most.
            Err(BackendError::Refused(_)) => Ok(true),
            outcome => outcome,
        }
    };
    while !link.run(|redis| is_swept(redis, namespace, newest))? {
        if set(&lock, "", LOCK_TERM, Some("NX"))? {
            let swept = sweep_shards(link, namespace, || _ = set(&lock, "", LOCK_TERM, None))
                .and_then(|()| set(&progress, newest, PROGRESS_TTL, None));
            _ = link.run(|redis| redis::cmd("UNLINK").arg(&lock).exec(redis));
            return swept.map(drop);
        }
        thread::sleep(LOCK_POLL);
    }
    Ok(())
}

/// Whether the log has nothing to sweep up to `id`. A single key is deleted at once, and needs no sweep.
fn is_swept(redis: &mut Blocking, namespace: &str, id: &str) -> RedisResult<bool> {
    let swept: Option<String> = redis::cmd("GET").arg(names::swept(namespace)).query(redis)?;
    let Some(swept) = swept.filter(|swept| LogId::parse(swept).is_some()) else { return Ok(false) };
    let since: Vec<RawEntry> =
        redis::cmd("XRANGE").arg(names::log(namespace)).arg(&swept).arg("+").query(redis)?;
    let Some((first, rest)) = since.split_first() else { return Ok(false) };
    let mut due = rest.iter().take_while(|(later, _)| LogId::parse(later) <= LogId::parse(id));
    let names_a_key = |target: &Vec<u8>| target.starts_with(b"key:");
    Ok(first.0 == swept && due.all(|(_, fields)| fields.last().is_some_and(names_a_key)))
}

/// A shard that refuses does not keep the others from being swept.
fn sweep_shards(link: &Link, namespace: &str, renew_lock: impl Fn()) -> Result<(), BackendError> {
    let (mut outcome, mut renewed) = (Ok(()), Instant::now());
    // A scan covers one node, which in a cluster is found by a shard's hash tag.
    for shard in if link.is_cluster() { SHARDS } else { "?" }.chars() {
        let prefix = names::prefix(namespace, shard);
        let (pattern, mut cursor) = (format!("{prefix}*"), 0);
        loop {
            match link.run(|redis| batch(redis, &prefix, cursor, &pattern)) {
                Ok(0) => break,
                Err(refused @ BackendError::Refused(_)) => break outcome = Err(refused),
                next => cursor = next?,
            }
            thread::sleep(PAUSE);
            if renewed.elapsed() > LOCK_TERM / 4 {
                renew_lock();
                renewed = Instant::now();
            }
        }
    }
    outcome
}

/// Returns the next cursor. It is refused while the slot is being moved, when an entry whose guards
/// are on the other node would look invalidated.
pub(super) fn batch(
    redis: &mut Blocking,
    prefix: &str,
    cursor: u64,
    pattern: &str,
) -> RedisResult<u64> {
    SWEEP.key(&names::absent_pair(prefix)).arg(cursor).arg(pattern).invoke(redis)
}
