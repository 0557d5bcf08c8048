//! A stored entry is the right answer or a miss, and any JSON value comes back as it was stored.

#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use a2a_cache::{CacheManager, Target, a2a_cached};
use a2a_cache_fuzz::{Shelf, fuzz, golden};
use serde::{Deserialize, Serialize};
use serde_json::Value;

static SHELF: LazyLock<Shelf> = LazyLock::new(Shelf::default);
static TIERED: LazyLock<CacheManager> =
    LazyLock::new(|| CacheManager::builder().backend(SHELF.clone()).build().unwrap());
static BARE: LazyLock<CacheManager> = LazyLock::new(|| {
    CacheManager::builder().backend(SHELF.clone()).without_memory().build().unwrap()
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Plan {
    steps: Vec<String>,
    score: f64,
    owners: BTreeMap<u8, Option<char>>,
}

fn the_plan() -> Plan {
    Plan { steps: vec!["ship it".into()], score: 0.1 + 0.2, owners: [(1, Some('é'))].into() }
}

#[a2a_cached(cache = TIERED, version = "1", ttl = "never", tags("doc:7"), skip(fails), stale_if_error = "1h")]
fn plan(fails: Option<()>) -> Result<Plan, ()> {
    fails.map_or_else(|| Ok(the_plan()), Err)
}

#[a2a_cached(cache = BARE, skip(value))]
fn first_of(value: &Value) -> Value {
    value.clone()
}

fn seeds() -> Vec<String> {
    plan(None).unwrap();
    let stored: BTreeMap<String, String> = golden("backends", "redis-1.json");
    let entries = stored.values().filter_map(|text| serde_json::from_str::<Value>(text).ok());
    entries.map(|stored| stored["entry"].to_string()).chain(SHELF.take()).collect()
}

async fn check(input: &[u8]) {
    TIERED.invalidate(Target::tag("doc:7")).unwrap();
    TIERED.invalidate(Target::all()).unwrap();
    assert_eq!(TIERED.stats().total().bytes, 0);
    SHELF.put(input);
    assert!(plan(Some(())).ok().is_none_or(|stale| stale == the_plan()));
    assert_eq!([plan(None), plan(None)], [Ok(the_plan()), Ok(the_plan())]);

    if let Ok(value) = serde_json::from_slice(input) {
        SHELF.take();
        first_of(&value);
        let again = first_of(&"a miss".into());
        assert!(again == "a miss" || format!("{again}") == format!("{value}"), "{again}");
    }
}

fuzz!(seeds, check);
