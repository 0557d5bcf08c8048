//! An answer is no better than those that it was built on.

use std::time::Duration;

use a2a_cache::Source::{Handler, Memory};
use a2a_cache::{
    CacheKey, CacheManager, CachedRun, Source, Target, TestClock, a2a_cached, abypass, aobserve,
    arefresh, bypass, observe, refresh,
};
use a2a_cache_tests::Runs;
use a2a_cache_tests::script::{Reader, Script, Token, read};
use futures::Stream;

use crate::{ascoped, scoped, source};

#[a2a_cached(agent_id = "library", ttl = "1m")]
fn retrieve(doc: u32) -> u32 {
    doc
}

#[a2a_cached(agent_id = "planner", skip(body))]
fn plan(_name: &str, body: &dyn Fn()) {
    body();
}

#[a2a_cached(agent_id = "planner", ttl = "30m", skip(body))]
fn plan_for_a_while(_name: &str, body: &dyn Fn()) {
    body();
}

fn key_of(doc: u32) -> CacheKey {
    observe(|| retrieve(doc)).1.unwrap().key.unwrap()
}

fn invalidate(target: Target) {
    CacheManager::current().invalidate(target).unwrap();
}

fn with_clock(test: impl FnOnce(&TestClock)) {
    let clock = TestClock::new();
    CacheManager::builder().clock(clock.clone()).build().unwrap().scope(|| test(&clock));
}

fn twice(call: impl Fn()) -> [Source; 2] {
    [source(&call), source(&call)]
}

#[test]
fn what_drops_an_inner_answer_drops_those_built_on_it_at_any_depth_and_no_others() {
    let drops: [fn(); 5] = [
        || invalidate(Target::key(key_of(1))),
        || invalidate(Target::agent("library")),
        || CacheManager::current().erase(Target::key(key_of(1))).unwrap(),
        || CacheManager::current().erase(Target::agent("library")).unwrap(),
        || _ = refresh(|| retrieve(1)),
    ];
    for drop_it in drops {
        scoped(|| {
            let deep = || plan("top", &|| plan_for_a_while("middle", &|| _ = retrieve(1)));
            let apart = || plan("apart", &|| ());
            for _ in 0..2 {
                assert_eq!(source(deep), Handler);
                apart();
                refresh(|| retrieve(2));
                invalidate(Target::agent("other"));
                invalidate(Target::tag("other"));
                assert_eq!(source(deep), Memory);
                drop_it();
                assert_eq!(
                    [source(|| plan_for_a_while("middle", &|| _ = retrieve(1))), source(apart)],
                    [Handler, Memory]
                );
            }
        });
    }
}

#[test]
fn an_invalidation_keeps_a_run_out_only_if_it_comes_after_the_inner_call() {
    scoped(|| {
        let after = || plan("after", &|| invalidate(Target::key(key_of(1))));
        let before = || plan("before", &|| _ = refresh(|| retrieve(1)));
        assert_eq!([twice(after), twice(before)], [[Handler; 2], [Handler, Memory]]);
    });
}

#[test]
fn a_run_that_used_ten_thousand_answers_is_stored_and_goes_with_any_of_them() {
    #[a2a_cached(agent_id = "library", tags(format!("doc:{doc}")))]
    fn tagged(doc: u32) {}

    scoped(|| {
        let wide = || plan("top", &|| plan("wide", &|| (0..10_000).for_each(tagged)));
        let key = observe(|| tagged(9_999)).1.unwrap().key.unwrap();
        for target in [Target::key(key), Target::tag("doc:5000"), Target::agent("library")] {
            assert_eq!(twice(wide), [Handler, Memory]);
            invalidate(target);
        }
        assert_eq!(source(wide), Handler);
    });
}

#[test]
fn the_ttl_of_an_inner_call_counts_though_it_stored_nothing() {
    #[a2a_cached(ttl = "1m")]
    fn look_for(doc: u32) -> Option<u32> {
        doc.checked_sub(1)
    }

    with_clock(|clock| {
        let outer = || plan("top", &|| _ = look_for(0));
        assert_eq!(twice(outer), [Handler, Memory]);
        clock.advance(Duration::from_secs(61));
        assert_eq!(source(outer), Handler);
    });
}

#[test]
fn an_answer_with_no_ttl_of_its_own_ends_with_the_first_that_it_used() {
    with_clock(|clock| {
        retrieve(1);
        clock.advance(Duration::from_secs(40));
        let unstated = || plan("top", &|| plan("middle", &|| _ = retrieve(1) + retrieve(2)));
        let stated = || plan_for_a_while("stated", &|| _ = retrieve(1));
        let over_stated = || plan("over", &stated);
        let set_by_run =
            || plan("own", &|| (retrieve(1), CachedRun::current().ttl(Duration::from_mins(30))).1);
        let calls: [&dyn Fn(); 4] = [&unstated, &stated, &over_stated, &set_by_run];
        for (seconds, expected) in [
            (0, [Handler; 4]),
            (15, [Memory; 4]),
            (10, [Handler, Memory, Memory, Memory]),
            (1800, [Handler; 4]),
        ] {
            clock.advance(Duration::from_secs(seconds));
            assert_eq!(calls.map(source), expected, "{seconds}");
        }
    });
}

#[test]
fn a_run_that_outlasts_an_answer_that_it_used_is_stored_only_with_a_ttl_of_its_own() {
    with_clock(|clock| {
        let slow = || (retrieve(1), clock.advance(Duration::from_mins(2))).1;
        assert_eq!(twice(|| plan("slow", &slow)), [Handler; 2]);
        assert_eq!(twice(|| plan_for_a_while("over", &|| plan("slow", &slow))), [Handler, Memory]);
    });
}

#[test]
fn a_result_that_is_built_on_a_stale_or_refused_answer_is_not_stored() {
    #[a2a_cached(ttl = "1m", stale_if_error = "1h", skip(works))]
    fn flaky(works: bool) -> Result<(), ()> {
        if works { Ok(()) } else { Err(()) }
    }

    #[a2a_cached(cache_if = |found| *found)]
    fn search(found: bool) -> bool {
        found
    }

    #[a2a_cached(each = found, cache_if = |found| *found)]
    fn search_all(found: Vec<bool>) -> Vec<bool> {
        found
    }

    #[a2a_cached]
    fn private() {
        CachedRun::current().do_not_cache();
    }

    with_clock(|clock| {
        flaky(true).unwrap();
        clock.advance(Duration::from_mins(2));
        let inner: [&dyn Fn(); 4] = [
            &|| flaky(false).unwrap(),
            &|| _ = search(false),
            &|| drop(search_all(vec![true, false])),
            &private,
        ];
        for inner in inner {
            assert_eq!(twice(|| plan_for_a_while("top", &|| plan("middle", inner))), [Handler; 2]);
        }
        assert_eq!(twice(|| plan("found", &|| _ = search(true))), [Handler, Memory]);
    });
}

#[test]
fn a_reader_of_a_stream_depends_on_it_whether_it_leads_or_joins() {
    #[a2a_cached(stream, agent_id = "speaker", ttl = "1m", cache_if = |letters| letters.len() > 1)]
    fn speak(script: Script, topic: &str) -> impl Stream<Item = Token> + Send + 'static {
        assert!(!topic.is_empty());
        script.open()
    }

    with_clock(|clock| {
        for (steps, is_stored) in [("ab.", true), ("a.", false)] {
            let script = Script::new(&[steps, steps, steps, steps]);
            let leads =
                || plan(&format!("leads {steps}"), &|| drop(read(speak(script.clone(), steps))));
            let joins = || {
                plan(&format!("joins {steps}"), &|| drop(read(speak(script.clone(), &steps[1..]))));
            };
            let mut first = Reader::new(speak(script.clone(), &steps[1..]));
            assert_eq!(first.take(1), "a");
            for call in [&joins as &dyn Fn(), &leads] {
                assert_eq!(
                    twice(call),
                    [Handler, if is_stored { Memory } else { Handler }],
                    "{steps}"
                );
            }
            if is_stored {
                clock.advance(Duration::from_secs(61));
                assert_eq!([source(joins), source(leads)], [Handler; 2]);
            }
        }
    });
}

#[a2a_cached(agent_id = "library")]
async fn fetch(runs: Runs) -> usize {
    runs.tick()
}

#[a2a_cached]
async fn spawns(runs: Runs) -> usize {
    a2a_cache::spawn(fetch(runs)).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spawned_task_has_the_run_a_bypass_a_refresh_and_an_observer() {
    let runs = Runs::default();
    ascoped(async {
        assert_eq!([spawns(runs.clone()).await, abypass(spawns(runs.clone())).await], [1, 2]);
        // A refresh does not reach the calls that a handler makes.
        assert_eq!(arefresh(spawns(runs.clone())).await, 1);
        let spawned = async { a2a_cache::spawn(fetch(runs.clone())).await.unwrap() };
        let (refreshed, report) = aobserve(arefresh(spawned)).await;
        assert_eq!((refreshed, report.unwrap().source), (3, Handler));
        assert_eq!(spawns(runs.clone()).await, 3);
    })
    .await;
}

#[test]
fn a_scope_carries_a_bypass_to_a_thread() {
    scoped(|| {
        retrieve(1);
        let cache = bypass(CacheManager::current);
        let spawned = std::thread::spawn(move || cache.scope(|| source(|| retrieve(1))));
        assert_eq!([spawned.join().unwrap(), source(|| retrieve(1))], [Source::Uncached, Memory]);
    });
}
