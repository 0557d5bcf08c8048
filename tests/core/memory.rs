//! The memory bound, eviction, and what a hit allocates. Allocations are counted, not sampled.

use std::collections::HashMap;

use a2a_cache::{CacheManager, InMemoryBackend, KeyPart, Source, Storable, a2a_cached};
use allocation_counter::measure;
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{scoped, source};

const BOUND: usize = 4 << 20;

fn bounded() -> CacheManager {
    CacheManager::builder().backend(InMemoryBackend::new().max_bytes(BOUND)).build().unwrap()
}

#[a2a_cached(skip(make), tags(format!("own:{n}"), "all"))]
fn produce<T: Storable>(n: usize, make: &dyn Fn() -> T) -> T {
    make()
}

/// Fills a cache past its bound, and checks what is really allocated against that.
#[track_caller]
fn stays_bounded<T: Storable>(make: impl Fn() -> T) {
    let cache = bounded();
    let held = measure(|| {
        let full =
            |_: &usize| cache.stats().total().evictions < 2 * cache.stats().total().entries.max(1);
        cache.scope(|| (0..1_000_000).take_while(full).for_each(|n| _ = produce(n, &make)));
    });
    let held = usize::try_from(held.bytes_current).unwrap();
    assert!((BOUND / 5..BOUND * 5 / 4).contains(&held), "{held} bytes are held");
}

#[test]
fn the_bound_is_about_real_memory() {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Record {
        name: String,
        notes: Option<[u64; 16]>,
    }

    #[derive(Clone, Serialize, Deserialize)]
    #[expect(clippy::large_enum_variant)]
    enum Part {
        Text(String),
        File([u64; 32]),
    }

    stays_bounded(|| ());
    stays_bounded(|| vec![Part::Text("a".into()); 200]);
    stays_bounded(|| "x".repeat(50_000));
    stays_bounded(|| String::with_capacity(50_000));
    stays_bounded(|| vec![0.5_f32; 1536]);
    stays_bounded(|| vec![Record::default(); 100]);
    stays_bounded(|| json!(vec![0; 500]));
    stays_bounded(|| json!(vec![json!({"a": {"b": [1, null]}}); 20]));
    stays_bounded(|| (0..100).map(|n| (n, n.to_string())).collect::<HashMap<u32, _>>());
}

#[test]
fn four_thousand_long_prompts_with_short_answers_fit_in_16_mib() {
    #[derive(KeyPart)]
    struct Request {
        prompt: String,
    }

    #[a2a_cached]
    fn of_text(prompt: &str) -> String {
        prompt[prompt.len() - 500..].to_owned()
    }

    #[a2a_cached]
    fn of_struct(request: &Request) -> String {
        request.prompt[request.prompt.len() - 500..].to_owned()
    }

    let handlers: [fn(String) -> String; 2] =
        [|prompt| of_text(&prompt), |prompt| of_struct(&Request { prompt })];
    for handler in handlers {
        let backend = InMemoryBackend::new().max_bytes(16 << 20);
        let cache = CacheManager::builder().backend(backend).build().unwrap();
        let ask_every = |step| {
            for number in (0..4000).step_by(step).map(|number| format!("{number:04}")) {
                assert!(handler("x".repeat(32 << 10) + &number).ends_with(&number));
            }
        };
        let held = measure(|| cache.scope(|| ask_every(1))).bytes_current;
        assert!(held < 16 << 20, "{held} bytes are held");
        cache.scope(|| ask_every(40));
        let stats = cache.stats().total();
        assert_eq!((stats.entries, stats.misses, stats.evictions), (4000, 4000, 0));
    }
}

#[test]
fn values_up_to_the_size_limit_are_held_side_by_side() {
    let large = |n| source(|| produce(n, &|| "x".repeat((16 << 20) - 16)));
    scoped(|| {
        assert!((0..7).all(|n| large(n) == Source::Handler));
        assert!((0..7).all(|n| large(n) == Source::Memory));
    });
}

#[test]
fn a_value_larger_than_the_bound_is_counted_and_evicts_nothing() {
    let cache = bounded();
    cache.scope(|| (produce(0, &|| 1), produce(1, &|| "x".repeat(BOUND))));
    let stats = cache.stats().total();
    assert_eq!((stats.errors, stats.entries, stats.evictions), (1, 1, 0));
}

#[test]
fn a_scan_does_not_flush_the_answers_in_use() {
    let call = |n| source(|| produce(n, &|| "x".repeat(1000)));
    bounded().scope(|| {
        (0..200).chain(0..200).chain(1000..10_000).for_each(|n| _ = call(n));
        assert!((0..200).all(|n| call(n) == Source::Memory));
    });
}

#[test]
fn a_hit_allocates_nothing_but_the_clone_of_the_result() {
    #[a2a_cached(tags(format!("size:{}", map.len())))]
    fn sync(map: &HashMap<String, Vec<u8>>) -> String {
        map.len().to_string()
    }

    #[a2a_cached]
    async fn future(map: &HashMap<String, Vec<u8>>) -> Result<usize, ()> {
        Ok(map.len())
    }

    let map = (0..100).map(|n| (n.to_string(), vec![n; 9])).collect();
    let both = || _ = (sync(&map), future(&map).now_or_never().unwrap());
    scoped(|| {
        both();
        assert_eq!(measure(both).count_total, 1);
    });
}
