//! A dry run counts what would have hit, and serves nothing.

use std::time::Duration;

use a2a_cache::{CacheManager, Mode, Target, TestClock, a2a_cached, observe, spent};
use a2a_cache_tests::script::{Reader, Script, Token, read};
use a2a_cache_tests::{Gate, Runs};
use futures::Stream;

use super::{double, in_mode};

/// The misses, the would-be hits, and those that would have differed.
fn counts(cache: &CacheManager) -> [u64; 3] {
    let total = cache.stats().total();
    assert_eq!([total.memory_hits, total.joined, total.stale], [0; 3]);
    [total.misses, total.would_hit, total.would_differ]
}

fn timed() -> (CacheManager, TestClock) {
    let clock = TestClock::new();
    (CacheManager::builder().mode(Mode::DryRun).clock(clock.clone()).build().unwrap(), clock)
}

#[a2a_cached(agent_id = "researcher", ttl = "10m", tags("doc"))]
fn research(runs: &Runs) -> usize {
    spent("tokens", 100.0);
    runs.tick()
}

#[a2a_cached(agent_id = "planner")]
fn plan(runs: &Runs) -> bool {
    spent("tokens", 10.0);
    research(runs) > 0
}

#[test]
fn every_call_gets_its_own_result_and_the_table_says_what_would_have_hit() {
    let (cache, runs) = (in_mode(Mode::DryRun), Runs::default());
    let calls = cache.scope(|| [(); 3].map(|()| observe(|| research(&runs))));
    let calls = calls.map(|(result, report)| (result, report.unwrap().would_hit()));
    assert_eq!(calls, [(1, false), (2, true), (3, true)]);
    cache.scope(|| [1, 1].map(double));
    assert_eq!(counts(&cache), [2, 3, 2]);
    let table = cache.stats().to_string();
    assert!(table.contains("would hit") && table.contains("would differ"), "{table}");
}

#[test]
fn a_would_be_hit_does_not_renew_the_answer() {
    let ((cache, clock), runs) = (timed(), Runs::default());
    for _ in 0..3 {
        cache.scope(|| research(&runs));
        clock.advance(Duration::from_mins(6));
    }
    assert_eq!(counts(&cache), [2, 1, 1]);
}

#[test]
fn an_invalidation_by_tag_or_by_the_reported_key_makes_a_miss() {
    let (cache, runs) = (in_mode(Mode::DryRun), Runs::default());
    let call = || cache.scope(|| observe(|| research(&runs))).1.unwrap();
    for target in [Target::key(call().key.unwrap()), Target::tag("doc")] {
        cache.invalidate(target).unwrap();
        assert_eq!([call().would_hit(), call().would_hit()], [false, true]);
    }
}

#[test]
fn the_calls_within_a_would_be_hit_are_not_counted() {
    let (cache, runs) = (in_mode(Mode::DryRun), Runs::default());
    cache.scope(|| [plan(&runs), plan(&runs)]);
    assert_eq!((runs.count(), counts(&cache)), (2, [2, 1, 0]));
    let total = cache.stats().total();
    let amounts = [total.spent("tokens"), total.would_save("tokens"), total.saved("tokens")];
    assert_eq!(amounts.map(|amount| amount.to_string()), ["220", "110", "0"]);
}

#[test]
fn an_error_is_never_replaced_by_a_stale_answer() {
    #[a2a_cached(ttl = "1m", stale_if_error = "1h")]
    fn flaky(runs: &Runs) -> Result<u8, usize> {
        Some(runs.tick()).filter(|run| *run > 1).map_or(Ok(0), Err)
    }

    let ((cache, clock), runs) = (timed(), Runs::default());
    assert_eq!(cache.scope(|| [flaky(&runs), flaky(&runs)]), [Ok(0), Err(2)]);
    clock.advance(Duration::from_mins(2));
    assert_eq!(cache.scope(|| flaky(&runs)), Err(3));
}

#[tokio::test]
async fn an_overlapping_call_does_not_wait_and_would_have_joined_if_the_first_gives_an_answer() {
    #[a2a_cached(skip(gate))]
    async fn slow(runs: &Runs, gate: &Gate, fails: bool) -> Result<usize, ()> {
        let run = runs.tick();
        if run == 1 {
            gate.pass().await;
        }
        if run == 1 && fails { Err(()) } else { Ok(run) }
    }

    for (fails, expected) in [(false, [1, 1, 1]), (true, [2, 0, 0])] {
        let (cache, runs, gate) = (in_mode(Mode::DryRun), Runs::default(), Gate::default());
        let second = async {
            runs.reach(1).await;
            assert_eq!(slow(&runs, &gate, fails).await, Ok(2));
            gate.open();
        };
        _ = cache.ascope(futures::future::join(slow(&runs, &gate, fails), second)).await;
        assert_eq!(counts(&cache), expected);
    }
}

#[test]
fn each_reader_of_a_stream_has_its_own_run() {
    #[a2a_cached(stream)]
    fn talk(script: Script) -> impl Stream<Item = Token> + Send {
        script.open()
    }

    let (cache, script) = (in_mode(Mode::DryRun), Script::new(&["a", "xy.", "ab."]));
    let open = || cache.scope(|| talk(script.clone()));
    let mut first = Reader::new(open());
    assert_eq!([first.take(1), read(open())], ["a", "xy."]);
    script.feed(1, "b.");
    assert_eq!([first.rest(), read(open())], ["b.", "ab."]);
    assert_eq!(counts(&cache), [1, 2, 1]);
}

#[test]
fn a_batch_runs_for_all_its_items() {
    #[a2a_cached(each = items)]
    fn number(runs: &Runs, items: Vec<char>) -> Vec<usize> {
        items.iter().map(|_| runs.tick()).collect()
    }

    let (cache, runs) = (in_mode(Mode::DryRun), Runs::default());
    assert_eq!(cache.scope(|| number(&runs, vec!['a', 'b', 'a'])), [1, 2, 3]);
    assert_eq!(cache.scope(|| number(&runs, vec!['b', 'c'])), [4, 5]);
    assert_eq!(counts(&cache), [3, 2, 2]);
}

#[test]
fn a_call_that_now_has_no_answer_would_have_differed() {
    #[a2a_cached]
    fn find(runs: &Runs) -> Option<usize> {
        Some(runs.tick()).filter(|run| *run == 1)
    }

    let ((cache, _), runs) = (timed(), Runs::default());
    assert_eq!(cache.scope(|| [find(&runs), find(&runs)]), [Some(1), None]);
    assert_eq!(counts(&cache), [1, 1, 1]);
}
