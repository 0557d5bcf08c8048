//! What comes back from a backend equals what the handler returned.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Debug};

use a2a_cache::{A2aCacheAdapter, CacheManager, Source, Storable, Target, a2a_cached, observe};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use crate::{Store, bare, on_both};

on_both!(
    values_come_back_as_they_were,
    values_that_would_not_are_kept_out_and_counted,
    values_that_cannot_be_shown_to_come_back_are_kept_out_and_counted
);

#[a2a_cached(skip(value))]
fn echo<T: Storable>(value: T) -> T {
    value
}

#[a2a_cached(skip(value))]
fn echo_debug<T: Storable + Debug>(value: T) -> T {
    value
}

/// The cache sees none of the type's traits, and must know that it is a plain one.
#[track_caller]
fn comes_back<T: Storable + PartialEq + Debug>(cache: &CacheManager, value: &T) -> T {
    comes_back_from(echo, cache, value)
}

#[track_caller]
fn comes_back_from<T: Clone + PartialEq + Debug>(
    echo: fn(T) -> T,
    cache: &CacheManager,
    value: &T,
) -> T {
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
    comes_back_from(
        echo_debug,
        cache,
        &Fancy { note: None, kind: Untagged::Point { x: 0.1 + 0.2 }, rest },
    );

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
    stay_in_their_process(store, &calls);

    let (first, second) = (store.cache(), store.cache());
    assert!(first.scope(|| skipping(0)).is_ok());
    assert_eq!(second.scope(|| observe(|| skipping(0))).1.unwrap().source, Source::Shared);
}

#[track_caller]
fn stay_in_their_process(store: &Store, calls: &[&dyn Fn()]) {
    let (first, second) = (store.cache(), store.cache());
    for (number, call) in calls.iter().enumerate() {
        let sources =
            [&first, &first, &second].map(|cache| cache.scope(|| observe(call)).1.unwrap().source);
        assert_eq!(sources, [Source::Handler, Source::Memory, Source::Handler], "call {number}");
    }
    assert_eq!(first.stats().total().unshared, calls.len() as u64);
}

/// Both its `Serialize` and its `Debug` write a mask, so only its `PartialEq` sees the loss.
#[derive(Clone, Default, PartialEq, Deserialize)]
struct Secret(String);

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("***")
    }
}

impl Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret(***)")
    }
}

fn values_that_cannot_be_shown_to_come_back_are_kept_out_and_counted(store: &Store) {
    #[derive(Clone, Serialize, Deserialize)]
    struct Bare(#[serde(skip)] u8, u8);

    #[derive(Clone, Hash, Serialize, Deserialize)]
    struct Hashed(#[serde(skip)] u8, u8);

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Session(#[serde(skip)] Secret, u8);

    /// It may come back with the same pieces of `Debug` text in other places.
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Swapped {
        #[serde(skip, default = "in_order")]
        hidden: BTreeMap<u8, (u8, u8)>,
    }

    fn in_order() -> BTreeMap<u8, (u8, u8)> {
        [(1, (0, 1)), (2, (0, 2))].into()
    }

    #[a2a_cached]
    fn token() -> Secret {
        Secret("s3".into())
    }

    #[a2a_cached]
    fn session() -> Session {
        Session(Secret("s3".into()), 1)
    }

    #[a2a_cached]
    fn bare() -> Bare {
        Bare(7, 1)
    }

    #[a2a_cached]
    fn hashed(hidden: u8) -> Hashed {
        Hashed(hidden, 1)
    }

    let adapter = || A2aCacheAdapter::new(&CacheManager::current(), "adapter").named("token");
    let swapped = Swapped { hidden: [(1, (0, 2)), (2, (0, 1))].into() };
    stay_in_their_process(
        store,
        &[
            &|| assert_eq!(token().0, "s3"),
            &|| {
                assert_eq!(
                    adapter().process(|()| vec![swapped.clone()], ())[0].hidden,
                    swapped.hidden
                );
            },
            &|| assert_eq!(bare().0, 7),
            &|| assert_eq!(hashed(7).0, 7),
            &|| assert_eq!(echo(Hashed(7, 1)).0, 7),
            &|| assert_eq!(session().0.0, "s3"),
            &|| assert_eq!(echo_debug(swapped.clone()).hidden, swapped.hidden),
        ],
    );

    let sources = [(); 2].map(|()| store.cache().scope(|| observe(|| hashed(0))).1.unwrap().source);
    assert_eq!(sources, [Source::Handler, Source::Shared]);
}
