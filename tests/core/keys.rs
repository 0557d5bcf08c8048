//! Which calls are the same.

use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;

use a2a_cache::{
    A2aCacheAdapter, BySerde, CacheKey, CacheManager, KeyPart, Source, a2a_cached, observe,
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{scoped, source};

fn key<R>(call: impl FnOnce() -> R) -> CacheKey {
    observe(call).1.unwrap().key.unwrap()
}

/// Asserts that every call runs, and under a key of its own.
#[track_caller]
fn all_differ(calls: &[&dyn Fn()]) {
    let reports: Vec<_> = scoped(|| calls.iter().map(|call| observe(call).1.unwrap()).collect());
    assert!(reports.iter().all(|report| report.source == Source::Handler), "{reports:?}");
    let keys: HashSet<_> = reports.iter().map(|report| report.key.clone()).collect();
    assert_eq!(keys.len(), calls.len());
}

#[a2a_cached]
fn take(_value: &(impl KeyPart + ?Sized)) {}

#[test]
fn maps_with_the_same_entries_in_any_order_are_one_call() {
    let parse = |text| serde_json::from_str::<Value>(text).unwrap();
    let hash_map = || (0..100).map(|n| (n, json!({"n": n}))).collect::<HashMap<_, _>>();
    scoped(|| {
        take(&parse(r#"{"a": [{"x": 1, "y": {"p": 1, "q": 2}}], "b": 2}"#));
        let reordered = parse(r#"{"b": 2, "a": [{"y": {"q": 2, "p": 1}, "x": 1}]}"#);
        assert_eq!(source(|| take(&reordered)), Source::Memory);
        take(&hash_map());
        assert_eq!(source(|| take(&hash_map())), Source::Memory);
    });
}

#[test]
fn arguments_that_look_alike_are_different_calls() {
    #[a2a_cached]
    fn two(_a: &str, _b: &str) {}

    all_differ(&[
        &|| take(&json!(1)),
        &|| take(&json!("1")),
        &|| take(&json!(1.0)),
        &|| take(&json!(u64::MAX)),
        &|| take(&json!(u64::MAX - 1)),
        &|| take(&None::<Option<f64>>),
        &|| take(&Some(None::<f64>)),
        &|| take(&Some(Some(f64::NAN))),
        &|| two("ab", "c"),
        &|| two("a", "bc"),
    ]);
}

#[test]
fn handlers_that_look_alike_are_different_calls() {
    mod left {
        #[a2a_cache::a2a_cached(agent_id = "one")]
        pub(super) fn same() {}
    }

    mod right {
        #[a2a_cache::a2a_cached(agent_id = "one")]
        pub(super) fn same() {}
    }

    #[a2a_cached(agent_id = "one")]
    fn other() {}

    #[a2a_cached]
    fn generic<T, const N: usize>() {}

    #[derive(KeyPart)]
    struct Holder<T>(u8, PhantomData<T>);

    impl<T> Holder<T> {
        #[a2a_cached]
        fn method(&self) {}

        #[a2a_cached]
        fn associated() {}
    }

    trait Greet<Language> {
        #[a2a_cached]
        fn greet() {}
    }

    impl<T, Language> Greet<Language> for T {}

    all_differ(&[
        &left::same,
        &right::same,
        &other,
        &generic::<u8, 1>,
        &generic::<u8, 2>,
        &generic::<i8, 1>,
        &|| Holder::<u8>(1, PhantomData).method(),
        &|| Holder::<u8>(2, PhantomData).method(),
        &|| Holder::<i8>(1, PhantomData).method(),
        &Holder::<u8>::associated,
        &Holder::<i8>::associated,
        &<u8 as Greet<u8>>::greet,
        &<u8 as Greet<i8>>::greet,
        &<i8 as Greet<u8>>::greet,
    ]);
}

#[test]
fn a_namespace_and_an_agent_never_run_together() {
    let key_in = |namespace, agent| {
        let cache = CacheManager::builder().namespace(namespace).build().unwrap();
        key(|| A2aCacheAdapter::new(&cache, agent).process(str::len, "")).digest()
    };
    assert_ne!(key_in("a:b", "c"), key_in("a", "b:c"));
    assert_ne!(key_in("a", "c"), key_in("b", "c"));
    assert_eq!(key_in("a", "c"), key_in("a", "c"));
}

const N: u32 = 1;

/// The key of a handler at one fixed path, as if it were another build of the program.
macro_rules! build {
    (($($option:tt)*) $($body:tt)*) => {{
        #[a2a_cached($($option)*)]
        fn handler() -> u32 { $($body)* }
        scoped(|| key(|| handler()))
    }};
}

#[test]
#[rustfmt::skip]
fn an_edit_retires_answers_and_a_reformat_does_not() {
    let original = build!(() N.max(1) + 1);
    assert_eq!(original, build!(() /* why */ N.max(
        1,
    )+1));
    assert_ne!(original, build!(() N.max(1) + 2));
}

#[test]
fn a_version_takes_the_place_of_the_fingerprint() {
    assert_eq!(build!((version = "1") N + 1), build!((version = "1") N + 2));
    assert_ne!(build!((version = "1") N + 1), build!((version = "2") N + 1));
}

#[test]
fn skip_takes_an_argument_out_and_key_puts_a_part_back() {
    struct Llm {
        model: &'static str,
        token: &'static str,
    }

    #[a2a_cached(skip(llm), key(llm.model))]
    fn ask(llm: &Llm) -> String {
        format!("{} by {}", llm.model, llm.token)
    }

    scoped(|| {
        assert_eq!(ask(&Llm { model: "small", token: "a" }), "small by a");
        assert_eq!(ask(&Llm { model: "small", token: "b" }), "small by a");
        assert_eq!(ask(&Llm { model: "large", token: "b" }), "large by b");
    });
}

#[test]
fn a_key_that_cannot_be_made_runs_uncached_and_is_counted() {
    enum Broken {
        Fails,
        Panics,
    }

    impl Serialize for Broken {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            assert!(matches!(self, Self::Fails));
            Err(serde::ser::Error::custom("no"))
        }
    }

    let deep = (0..129).fold(json!(1), |inner, _| json!([inner]));
    let calls: [&dyn Fn(); 4] = [
        &|| take(&BySerde(Broken::Fails)),
        &|| take(&BySerde(Broken::Panics)),
        &|| take(&deep),
        &|| {
            take(&"x".repeat((16 << 20) + 1));
        },
    ];
    scoped(|| {
        for call in calls {
            assert_eq!([source(call), source(call)], [Source::Uncached; 2]);
        }
        assert_eq!(CacheManager::current().stats().total().errors, 8);
        assert_eq!([source(|| take(&1)), source(|| take(&1))], [Source::Handler, Source::Memory]);
    });
}

#[test]
fn a_serialize_that_calls_a_cached_handler_does_not_disturb_the_key() {
    struct Nosy(u8);

    impl Serialize for Nosy {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            take(&"inner");
            serializer.serialize_u8(self.0)
        }
    }

    let call = |first: u8, second| take(&(first, BySerde(Nosy(second))));
    all_differ(&[&|| call(1, 1), &|| call(2, 1), &|| call(2, 2)]);
}
