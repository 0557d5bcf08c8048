//! What is recorded, and the calls that a replay refuses to run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use a2a_cache::{A2aCacheAdapter, CacheManager, CachedRun, Mode, TestClock};
use a2a_cache::{a2a_cached, bypass, refresh};
use a2a_cache_tests::script::{Reader, Script, Token, read};
use a2a_cache_tests::{Logs, Runs, isolated};
use futures::Stream;
use futures::executor::block_on;

use super::in_mode;

#[a2a_cached(agent_id = "oracle", ttl = "1m")]
fn ask(runs: &Runs, question: &str) -> Option<usize> {
    CachedRun::current().ttl(Duration::from_secs(1));
    Some(runs.tick()).filter(|_| !question.is_empty())
}

#[a2a_cached(stream)]
fn talk(script: Script) -> impl Stream<Item = Token> + Send {
    script.open()
}

#[track_caller]
fn assert_refused<R>(cache: &CacheManager, says: &str, call: impl FnOnce() -> R) {
    let panic = catch_unwind(AssertUnwindSafe(|| cache.scope(|| drop(call())))).unwrap_err();
    let message = panic.downcast_ref::<String>().unwrap();
    assert!(message.contains(says) && message.contains("A2A_CACHE_MODE=record"), "{message}");
}

#[test]
fn a_recording_outlives_every_ttl_until_it_is_refreshed() {
    let (clock, runs) = (TestClock::new(), Runs::default());
    let cache = CacheManager::builder().mode(Mode::Record).clock(clock.clone()).build().unwrap();
    cache.scope(|| {
        ask(&runs, "why");
        clock.advance(Duration::from_hours(100_000));
        let answers = [ask(&runs, "why"), refresh(|| ask(&runs, "why")), ask(&runs, "why")];
        assert_eq!(answers, [1, 2, 2].map(Some));
    });
}

#[test]
fn each_result_that_is_not_recorded_gets_a_warning_that_says_why() {
    isolated(&[], || {
        let (logs, runs) = (Logs::capture(), Runs::default());
        in_mode(Mode::Record).scope(|| {
            ask(&runs, "why");
            ask(&runs, "");
            bypass(|| ask(&runs, "why"));
            Reader::new(talk(Script::new(&["ab."]))).take(1);
        });
        let text = logs.text();
        let warnings: Vec<_> = text.lines().filter(|line| line.contains("WARN")).collect();
        assert_eq!(warnings.len(), 3, "{text}");
        for (warning, why) in warnings.iter().zip(["`None`", "bypasses", "read to its end"]) {
            assert!(warning.contains("not recorded") && warning.contains(why), "{warning}");
        }
    });
}

#[test]
fn a_replay_runs_no_handler_however_it_is_called() {
    let (cache, runs) = (in_mode(Mode::Replay), Runs::default());
    let call = || ask(&runs, "why");
    assert_refused(&cache, r#"recordings::ask` of agent "oracle": there is no recording"#, call);
    assert_refused(&cache, "no recording", || refresh(call));
    assert_refused(&cache, "bypasses", || bypass(call));
    let replay = || CacheManager::builder().mode(Mode::Replay);
    assert_refused(&replay().url("off://").build().unwrap(), "disabled", call);
    assert_refused(&replay().size_limit(1).build().unwrap(), "has no key", call);
    assert_eq!(runs.count(), 0);
}

#[test]
fn a_replay_runs_no_handler_of_any_form() {
    #[a2a_cached]
    async fn later(runs: &Runs) -> usize {
        runs.tick()
    }

    #[a2a_cached(each = items)]
    fn each(runs: &Runs, items: Vec<u8>) -> Vec<usize> {
        items.iter().map(|_| runs.tick()).collect()
    }

    #[a2a_cached(stream)]
    fn early(script: &Script) -> Result<impl Stream<Item = Token> + Send + use<>, ()> {
        Ok(script.open())
    }

    let (cache, runs, script) = (in_mode(Mode::Replay), Runs::default(), Script::default());
    assert_refused(&cache, "::later`", || block_on(later(&runs)));
    assert_refused(&cache, "::each`", || each(&runs, vec![1, 2]));
    assert_refused(&cache, "::each`", || bypass(|| each(&runs, vec![1, 2])));
    assert_refused(&cache, "::early`", || early(&script).is_ok());
    assert_eq!(cache.scope(|| read(talk(script.clone()))), "#");
    let adapter = A2aCacheAdapter::new(&cache, "agent").named("lookup");
    assert_refused(&cache, "`lookup`", || adapter.process(|_| runs.tick(), 1));
    assert_eq!((runs.count(), script.runs()), (0, 0));
}
