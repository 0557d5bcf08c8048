//! The calls that stored `golden/keys-cfc3ae8/`. Their paths, types and code are in their keys.
//!
//! That build had no `KeyPart` in the derives, and no `by_serde` in the attributes.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use a2a_cache::{A2aCacheAdapter, CacheManager, KeyPart, Source, a2a_cached, observe};
use serde::Serialize;

#[derive(Clone, Debug, KeyPart, Serialize)]
enum Turn {
    Silence,
    Text(String),
    Pair(u8, i64),
    Call { name: &'static str, arguments: serde_json::Value },
}

#[derive(Debug, KeyPart, Serialize)]
struct Model(&'static str);

#[derive(Debug, KeyPart, Serialize)]
struct Chat {
    model: Model,
    turns: Vec<Turn>,
    r#type: Option<Box<(f32, bool, char)>>,
    limits: BTreeMap<String, Duration>,
    stops: HashSet<u64>,
    file: PathBuf,
}

#[derive(Clone, Debug, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Foreign {
    max_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
}

#[derive(Debug, KeyPart, Serialize)]
pub(super) enum Who {
    User(u64),
    #[serde(rename = "User")]
    Org(u64),
}

#[a2a_cached(ttl = "never")]
fn chat(chat: &Chat, attempt: usize) -> usize {
    chat.turns.len() + attempt
}

impl Model {
    #[a2a_cached(ttl = "never", by_serde(request))]
    fn complete(&self, request: Foreign) -> u32 {
        request.max_tokens
    }
}

#[a2a_cached(ttl = "never", skip(request), key(request), by_serde(request))]
fn by_expression(request: &Foreign) -> u32 {
    request.max_tokens
}

#[a2a_cached(ttl = "never", each = turns, by_serde(request))]
fn embed(request: &Foreign, turns: &[Turn]) -> Vec<u32> {
    vec![request.max_tokens; turns.len()]
}

fn count(chat: &Chat) -> usize {
    chat.turns.len()
}

/// Only `Who::Org(7)` was stored. It serialized as `Who::User(7)` does.
#[a2a_cached(ttl = "never")]
pub(super) fn is_org(who: &Who) -> bool {
    matches!(who, Who::Org(_))
}

/// Makes each call, checks its answer, and returns where that came from.
pub(super) fn call_all() -> [Source; 6] {
    let request = Foreign { max_tokens: 9, user: None };
    let short = Chat {
        model: Model("small"),
        turns: vec![
            Turn::Silence,
            Turn::Text("a \"b\", {c}: é".into()),
            Turn::Pair(200, -3),
            Turn::Call { name: "tides", arguments: serde_json::json!({"pier": [4, 0.5, null]}) },
        ],
        r#type: Some(Box::new((0.25, true, 'x'))),
        limits: [("read".into(), Duration::from_secs(2))].into(),
        stops: [1, 300, 70_000].into(),
        file: "/srv/notes".into(),
    };
    let long = Chat {
        model: Model("large"),
        turns: vec![Turn::Text("tide ".repeat(2000)); 3],
        r#type: None,
        limits: BTreeMap::new(),
        stops: HashSet::new(),
        file: PathBuf::new(),
    };
    let adapter =
        A2aCacheAdapter::new(&CacheManager::current(), "adapter").ttl(a2a_cache::Ttl::Never);
    let calls: [&dyn Fn(); 6] = [
        &|| assert_eq!(chat(&short, 1), 5),
        &|| assert_eq!(chat(&long, 0), 3),
        &|| assert_eq!(Model("small").complete(request.clone()), 9),
        &|| assert_eq!(by_expression(&request), 9),
        &|| assert_eq!(embed(&request, &short.turns), [9; 4]),
        &|| assert_eq!(adapter.process(count, &short), 4),
    ];
    calls.map(|call| observe(call).1.unwrap().source)
}
