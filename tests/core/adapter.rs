//! Caching without the attribute.

use std::time::Duration;

use a2a_cache::{A2aCacheAdapter, CacheManager, Source, Target, TestClock};
use a2a_cache_tests::{Gate, Runs};

use crate::source;

fn adapter() -> A2aCacheAdapter {
    A2aCacheAdapter::new(&CacheManager::default(), "executor")
}

fn count(runs: &Runs) -> usize {
    runs.tick()
}

async fn acount(runs: &Runs) -> usize {
    runs.tick()
}

#[test]
fn a_named_function_hits_from_any_call_site() {
    let (adapter, runs) = (adapter(), Runs::default());
    assert_eq!([adapter.process(count, &runs), adapter.process(count, &runs)], [1, 1]);
    let wrapped = adapter.wrap(count);
    for _ in 0..2 {
        assert_eq!(wrapped(&runs.clone()), 1);
    }
}

#[tokio::test]
async fn async_handlers_hit_and_can_be_spawned() {
    let (adapter, runs) = (adapter(), Runs::default());
    let wrapped = adapter.awrap(acount);
    let task = async move { [adapter.aprocess(acount, &runs).await, wrapped(&runs).await] };
    assert_eq!(tokio::spawn(task).await.unwrap(), [1, 1]);
}

#[test]
fn different_handlers_never_share_an_answer() {
    let adapter = adapter();
    assert_eq!(adapter.process(str::to_uppercase, "aB"), "AB");
    assert_eq!(adapter.process(str::to_lowercase, "aB"), "ab");
    assert_eq!([adapter.process(|n| n + 1, 5), adapter.process(|n| n + 2, 5)], [6, 7]);

    let pointers = [("ones", u32::count_ones as fn(u32) -> u32), ("zeros", u32::count_zeros)];
    assert_eq!(pointers.map(|(name, f)| adapter.named(name).process(f, 1)), [1, 31]);
    let scale = |by: u32| adapter.named(format!("scale:{by}")).process(|n| n * by, 5);
    assert_eq!([scale(2), scale(3)], [10, 15]);
    assert_eq!(source(|| scale(2)), Source::Memory);
    assert_eq!(adapter.named("scale:2").process(|n: u32| n.to_string(), 5), "5");
}

#[test]
fn agents_and_versions_never_share_an_answer() {
    let (cache, runs) = (CacheManager::default(), Runs::default());
    let [a, b] = ["a", "b"].map(|agent| A2aCacheAdapter::new(&cache, agent));
    let adapters = [a.version("2"), a, b];
    assert_eq!(adapters.each_ref().map(|adapter| adapter.process(count, &runs)), [1, 2, 3]);
}

#[test]
fn extra_arguments_travel_as_a_tuple() {
    fn repeat((text, times): (&str, usize)) -> String {
        text.repeat(times)
    }

    let adapter = adapter();
    assert_eq!([1, 2].map(|times| adapter.process(repeat, ("a", times))), ["a", "aa"]);
}

#[test]
fn errors_are_not_stored() {
    fn parse(text: &str) -> anyhow::Result<u8> {
        Ok(text.parse()?)
    }

    fn stringly(text: &str) -> Result<u8, String> {
        parse(text).map_err(|error| error.to_string())
    }

    let adapter = adapter();
    for (text, second) in [("1", Source::Memory), ("x", Source::Handler)] {
        let calls: [&dyn Fn(); 3] = [
            &|| _ = adapter.fallible().process(parse, text),
            &|| _ = adapter.process(stringly, text),
            &|| _ = adapter.fallible().process(stringly, text),
        ];
        assert_eq!(calls.map(|call| [source(call), source(call)]), [[Source::Handler, second]; 3]);
    }
}

#[test]
fn a_ttl_and_tags_apply() {
    let (clock, runs) = (TestClock::new(), Runs::default());
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    let adapter = A2aCacheAdapter::new(&cache, "executor").ttl(Duration::from_mins(1)).tags(["t"]);
    assert_eq!(adapter.process(count, &runs), 1);
    clock.advance(Duration::from_mins(1));
    assert_eq!(adapter.process(count, &runs), 2);
    cache.invalidate(Target::tag("t")).unwrap();
    assert_eq!(adapter.process(count, &runs), 3);
}

#[test]
fn cache_if_keeps_out_the_results_that_it_turns_down() {
    let cache = CacheManager::default();
    let adapter = A2aCacheAdapter::new(&cache, "a").cache_if(|length: &usize| *length > 0);
    let twice = |text| [(); 2].map(|()| source(|| adapter.process(str::len, text)));
    assert_eq!(twice("word"), [Source::Handler, Source::Memory]);
    assert_eq!(twice(""), [Source::Handler; 2]);
}

#[test]
fn a_stale_answer_stands_in_for_an_error_for_as_long_as_the_adapter_says() {
    let clock = TestClock::new();
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    let adapter = A2aCacheAdapter::new(&cache, "a").fallible().named("ask");
    let adapter = adapter.ttl(Duration::from_mins(1)).stale_if_error(Duration::from_mins(10));
    let ask = |result: Result<u8, &'static str>| adapter.process(move |(): ()| result, ());
    assert_eq!(ask(Ok(1)), Ok(1));
    clock.advance(Duration::from_mins(10));
    assert_eq!(ask(Err("down")), Ok(1));
    clock.advance(Duration::from_mins(2));
    assert_eq!(ask(Err("down")), Err("down"));
}

#[tokio::test]
async fn a_stale_answer_is_served_while_the_adapter_recomputes_it() {
    let (clock, runs, gate) = (TestClock::new(), Runs::default(), Gate::default());
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    let adapter = A2aCacheAdapter::new(&cache, "a").named("ask").ttl(Duration::from_mins(1));
    let adapter = adapter.stale_while_revalidate(Duration::from_mins(1));
    let handler = async |()| {
        let run = runs.tick();
        if run > 1 {
            gate.pass().await;
        }
        run
    };
    let ask = || adapter.aprocess(handler, ());
    assert_eq!(ask().await, 1);
    clock.advance(Duration::from_secs(90));
    let meanwhile = async {
        runs.reach(2).await;
        let stale = ask().await;
        gate.open();
        stale
    };
    assert_eq!(tokio::join!(ask(), meanwhile), (2, 1));
}
