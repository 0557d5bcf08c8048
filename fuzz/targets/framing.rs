//! Redis gives an entry only while its guards hold, and no damage makes it seem to be down. The first
//! line is what is stored for an entry, and the others are targets in the log of invalidations.

#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use a2a_cache::backend::{Backend, Slot};
use a2a_cache::{CacheManager, RedisBackend, Target, a2a_cached};
use a2a_cache_fuzz::{Shelf, fuzz, golden, lines, redis, redis_url};
use serde::Deserialize;
use serde_json::Value;

const SHARD: &str = "a2a-cache:{my%3Aapp:c}:";
const DIGEST: &str = "c39340076781294a2eb23fb419098c02643c0093aa4610fa5c4a93808821e1ae";

static GOLDEN: LazyLock<BTreeMap<String, String>> =
    LazyLock::new(|| golden("backends", "redis-1.json"));
static BACKEND: LazyLock<RedisBackend> =
    LazyLock::new(|| RedisBackend::new(&redis_url()).unwrap().with_timeout(Duration::from_mins(1)));

/// The slot of the golden entry. Only the cache can make a slot, so this starts from one of its own.
static SLOT: LazyLock<Slot> = LazyLock::new(|| {
    #[a2a_cached(tags("doc:7"))]
    fn handler() -> u8 {
        0
    }

    let shelf = Shelf::default();
    let cache = CacheManager::builder().namespace("my:app").backend(shelf.clone());
    cache.build().unwrap().scope(handler);
    let mut slot = shelf.slot();
    slot.key = format!("the planner:{DIGEST}").parse().unwrap();
    slot
});

#[derive(Deserialize)]
struct Stored {
    guards: BTreeMap<String, String>,
    entry: Value,
}

fn seeds() -> Vec<String> {
    redis(redis::pipe().mset(&GOLDEN.iter().collect::<Vec<_>>()));
    let log = format!("all\ntag:doc:7\nagent:the planner\nkey:the planner:{DIGEST}");
    GOLDEN.values().map(|stored| format!("{stored}\n{log}")).collect()
}

fn check_entry(stored: &[u8]) {
    redis(redis::pipe().set(format!("{SHARD}entry:the%20planner:{DIGEST}"), stored));
    let found = BACKEND.get(&SLOT).unwrap().unwrap_or_default();
    if let (Ok(found), Ok(Stored { guards, entry })) =
        (serde_json::from_slice::<Value>(&found), serde_json::from_slice(stored))
    {
        assert_eq!(found, entry);
        assert!(guards.contains_key("all"));
        for (guard, token) in guards {
            assert_eq!(GOLDEN.get(&format!("{SHARD}guard:{guard}")), Some(&token));
        }
    }
}

fn check_log(targets: &[&[u8]]) {
    let cursor = BACKEND.changes("other", None).unwrap().cursor;
    for target in targets {
        let entry = ("*", "origin", target, "target", target);
        redis(redis::pipe().cmd("XADD").arg(("a2a-cache:{other}:log", "MAXLEN", 100)).arg(entry));
    }
    let parse = |target: &&[u8]| str::from_utf8(target).ok()?.parse::<Target>().ok();
    let heard = BACKEND.changes("other", Some(&cursor)).unwrap().invalidations;
    let heard = heard.map(|heard| heard.into_iter().map(|one| one.target).collect::<Vec<_>>());
    // A cluster logs each one twice, so a repeat counts once.
    let mut logged = targets.to_vec();
    logged.dedup();
    assert_eq!(heard, logged.iter().map(parse).collect());
    for target in heard.into_iter().flatten() {
        assert_eq!(target.to_string().parse().ok(), Some(target));
    }
}

async fn check(input: &[u8]) {
    let lines: Vec<_> = lines(input).take(6).collect();
    check_entry(lines[0]);
    check_log(&lines[1..]);
}

fuzz!(seeds, check);
