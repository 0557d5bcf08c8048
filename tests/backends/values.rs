//! What comes back from a backend equals what the handler returned.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use a2a_cache::{A2aCacheAdapter, CacheManager, Source, Storable, Target, a2a_cached, observe};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Store, bare, on_both};

on_both!(values_come_back_as_they_were, values_that_would_not_are_kept_out_and_counted);

#[a2a_cached(skip(value))]
fn echo<T: Storable>(value: T) -> T {
    value
}

/// Its concrete type's `PartialEq` is out of the cache's sight, so this tests the JSON alone.
#[track_caller]
fn comes_back<T: Storable + PartialEq + Debug>(cache: &CacheManager, value: &T) -> T {
    cache.invalidate(Target::all()).unwrap();
    cache.scope(|| echo(value.clone()));
    let (back, report) = cache.scope(|| observe(|| echo(value.clone())));
    assert_eq!((&back, report.unwrap().source), (value, Source::Shared));
    back
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(u64),
    Text(String),
    AlsoText(String),
    Point { x: f64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Fancy {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    kind: Untagged,
    #[serde(flatten)]
    rest: HashMap<String, f64>,
}

fn values_come_back_as_they_were(store: &Store) {
    let cache = &bare(&store.url());
    let spread = (0..20_000_u64).map(|n| f64::from_bits(n.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    let floats: Vec<_> = spread.filter(|f| f.is_finite()).chain([-0.0, 5e-324, f64::MAX]).collect();
    let bits = |floats: &[f64]| floats.iter().map(|f| f.to_bits()).collect::<Vec<_>>();
    assert_eq!(bits(&comes_back(cache, &floats)), bits(&floats));

    comes_back(cache, &(0.1_f32, f32::MIN_POSITIVE, u64::MAX, i64::MIN, u128::MAX, i128::MIN));
    comes_back(cache, &"\0 \" \\ \n é 🦀 }".to_owned());
    comes_back(cache, &"x".repeat(2 << 20));
    comes_back(cache, &(0..99).collect::<HashSet<u8>>());
    comes_back(cache, &BTreeMap::from([(1_u8, 'a'), (2, 'b')]));
    comes_back(cache, &json!({"b": [1, 1.0, -1, null, {"c": u64::MAX}], "a": ""}));
    comes_back(cache, &json!(null));
    let rest = (0..20).map(|n| (format!("k{n}"), f64::from(n) / 7.0)).collect();
    comes_back(cache, &Fancy { note: None, kind: Untagged::Point { x: 0.1 + 0.2 }, rest });

    let task = json!({
        "id": "t", "contextId": "c", "metadata": {"score": 0.300_000_000_000_000_04},
        "status": {"state": "TASK_STATE_COMPLETED", "timestamp": "2026-01-02T03:04:05.678Z"},
        "artifacts": [{"artifactId": "a", "parts": [{"raw": "AAH/"}, {"data": {"n": 3}}, {"url": "urn:x"}]}],
        "history": [{"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}],
    });
    comes_back(cache, &serde_json::from_value::<a2a::Task>(task).unwrap());
    comes_back(cache, &a2a::Message::new(a2a::Role::Agent, vec![a2a::Part::text("hello")]));
}

fn values_that_would_not_are_kept_out_and_counted(store: &Store) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Skipping {
        #[serde(skip)]
        hidden: u8,
        shown: HashMap<u8, u8>,
    }

    #[a2a_cached]
    fn skipping(hidden: u8) -> Result<Skipping, std::io::Error> {
        Ok(Skipping { hidden, shown: (0..50).map(|n| (n, n)).collect() })
    }

    #[a2a_cached]
    fn lookalike() -> Untagged {
        Untagged::AlsoText(String::new())
    }

    fn plain(hidden: u8) -> Skipping {
        Skipping { hidden, shown: HashMap::new() }
    }

    let adapter = || A2aCacheAdapter::new(&CacheManager::current(), "adapter");
    let calls: [&dyn Fn(); 9] = [
        &|| assert_eq!(adapter().process(plain, 7).hidden, 7),
        &|| {
            assert_eq!(
                adapter()
                    .named("n")
                    .fallible()
                    .process(|n| Ok::<_, ()>(plain(n)), 7)
                    .unwrap()
                    .hidden,
                7
            );
        },
        &|| assert!(echo(f64::NAN).is_nan()),
        &|| assert!(echo(vec![Some(f32::INFINITY)])[0].is_some()),
        &|| assert_eq!(echo(Some(None::<u8>)), Some(None)),
        &|| assert_eq!(echo(Some(json!(null))), Some(json!(null))),
        &|| assert_eq!(echo(HashMap::from([((1, 2), 3)])).len(), 1),
        &|| assert_eq!(skipping(7).unwrap().hidden, 7),
        &|| assert_eq!(lookalike(), Untagged::AlsoText(String::new())),
    ];
    let (first, second) = (store.cache(), store.cache());
    for call in calls {
        let sources =
            [&first, &first, &second].map(|cache| cache.scope(|| observe(call)).1.unwrap().source);
        assert_eq!(sources, [Source::Handler, Source::Memory, Source::Handler]);
    }
    assert_eq!(first.stats().total().unshared, 9);

    assert!(first.scope(|| skipping(0)).is_ok());
    assert_eq!(second.scope(|| observe(|| skipping(0))).1.unwrap().source, Source::Shared);
}
