//! What is written to Redis, and what is left alone.

use a2a_cache::{Source, Target, a2a_cached};
use a2a_cache_tests::{Redis, RedisCluster, eventually};

use crate::{bare, call};

#[a2a_cached(agent_id = "other", tags(format!("user:{prompt}")))]
fn ask(prompt: &str) -> Option<usize> {
    Some(prompt.len()).filter(|length| *length > 6)
}

#[test]
fn every_key_expires_and_none_holds_a_payload() {
    let redis = Redis::start();
    let cache = bare(&redis.url());
    cache.scope(|| (ask("secret prompt"), ask("secret")));
    cache.invalidate(Target::tag("unused")).unwrap();
    let keys = redis.keys("*");
    assert!(keys.len() >= 5, "{keys:?}");
    for key in keys {
        assert!(key.starts_with("a2a-cache:{default") && !key.contains("secret"), "{key}");
        assert_ne!(redis.query::<i64>(&format!("PTTL {key}")), -1, "{key}");
    }
}

#[test]
fn a_hit_is_one_command() {
    let redis = Redis::start();
    let cache = bare(&redis.url());
    call(&cache, 1);
    redis.run("CONFIG RESETSTAT");
    assert!((0..100).all(|_| call(&cache, 1) == Source::Shared));
    let stats: String = redis.query("INFO commandstats");
    assert!(
        stats.contains("cmdstat_mget:calls=100,") && !stats.contains("cmdstat_get:"),
        "{stats}"
    );
}

#[test]
fn evicted_bookkeeping_never_revives_an_invalidated_entry() {
    for lost in ["*:guard:*", "*:guard:tag:*", "*:log"] {
        let redis = Redis::start();
        let cache = bare(&redis.url());
        (0..40).for_each(|n| _ = call(&cache, n));
        (0..20).for_each(|n| cache.invalidate(Target::tag(format!("n:{n}"))).unwrap());
        redis.run(&format!("DEL {}", redis.keys(lost).join(" ")));
        (40..80).for_each(|n| _ = call(&cache, n));
        assert!((0..20).all(|n| call(&cache, n) == Source::Handler), "{lost}");
    }
}

fn frees_only_what_was_invalidated(url: &str, keys: &dyn Fn(&str) -> usize) {
    let cache = bare(url);
    (0..600).for_each(|n| _ = call(&cache, n));
    cache.scope(|| ask("stays here"));
    cache.invalidate(Target::agent("math")).unwrap();
    call(&cache, 1000);
    eventually(|| keys("a2a-cache:*:entry:*") == 2);
    assert_eq!(call(&cache, 1000), Source::Shared);
    cache.invalidate(Target::all()).unwrap();
    eventually(|| keys("a2a-cache:*:entry:*") == 0);
}

#[test]
fn a_wide_invalidation_frees_its_entries_without_keys_or_flushdb() {
    let redis = Redis::with("user app on >pw ~* +@all -keys -flushdb -flushall");
    redis.run("MSET a2a:task:1 task a2a-cache:{default2:0}:entry:math:0 x other:entry:math:0 x");
    let ours =
        |pattern: &str| redis.keys(pattern).iter().filter(|key| key.contains("{default:")).count();
    frees_only_what_was_invalidated(&redis.url().replace("//", "//app:pw@"), &ours);
    assert_eq!(
        redis
            .keys("*")
            .iter()
            .filter(|key| !key.contains("{default:") && !key.contains("{default}:"))
            .count(),
        3
    );
}

#[test]
fn a_wide_invalidation_frees_its_entries_on_every_node_of_a_cluster() {
    let cluster = RedisCluster::start();
    let keys = |pattern: &str| cluster.nodes[..3].iter().map(|node| node.keys(pattern).len()).sum();
    frees_only_what_was_invalidated(&cluster.url(), &keys);
}
