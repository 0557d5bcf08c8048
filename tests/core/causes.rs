//! The line that says why a call missed.

use std::time::Duration;

use a2a_cache::{CacheManager, InMemoryBackend, Target, TestClock, a2a_cached, bypass, refresh};
use a2a_cache_tests::{Logs, isolated};
use serde_json::{Value, json};

#[a2a_cached(ttl = "1m", tags("text"))]
fn text(length: usize) -> String {
    "a".repeat(length)
}

/// Runs `test` alone, with a clock and a small cache.
fn logged(test: impl FnOnce(&Logs, &CacheManager, &TestClock)) {
    isolated(&[], || {
        let (clock, memory) = (TestClock::new(), InMemoryBackend::new().max_bytes(10_000));
        let builder = CacheManager::builder().backend(memory).size_limit(20_000);
        let cache = builder.clock(clock.clone()).build().unwrap();
        cache.scope(|| test(&Logs::capture(), &cache, &clock));
    });
}

#[test]
fn a_miss_says_what_became_of_the_last_answer() {
    logged(|logs, cache, clock| {
        let why = |length| logs.causes(|| _ = text(length));
        assert_eq!(why(1), ["NewKey"]);
        assert!(why(1).is_empty());
        clock.advance(Duration::from_mins(1));
        assert_eq!(why(1), ["Expired"]);

        for target in [Target::tag("text"), Target::agent("default"), Target::all()] {
            cache.invalidate(target).unwrap();
            assert_eq!(why(1), ["Invalidated"]);
        }
        assert_eq!(why(2), ["NewKey"]);

        // Storing one answer clears away the expired ones.
        clock.advance(Duration::from_mins(1));
        text(3);
        assert_eq!(why(2), ["Expired"]);

        text(8000);
        text(8001);
        assert_eq!(why(8000), ["Evicted"]);
    });
}

#[test]
fn a_miss_says_why_the_last_result_was_not_stored() {
    #[a2a_cached(cache_if = |result| *result != Ok(json!("unwanted")))]
    fn echo(result: Result<Value, ()>) -> Result<Value, ()> {
        result
    }

    #[a2a_cached]
    fn nothing() -> Option<u8> {
        None
    }

    #[a2a_cached]
    fn outdated() {
        CacheManager::current().invalidate(Target::all()).unwrap();
    }

    logged(|logs, _, _| {
        let working = json!({"contextId": "c", "status": {"state": "TASK_STATE_WORKING"}});
        let cases: [(&dyn Fn(), _); 7] = [
            (&|| _ = echo(Err(())), "NotStorable(IsErr)"),
            (&|| _ = echo(Ok(json!("unwanted"))), "NotStorable(CacheIf)"),
            (&|| _ = echo(Ok(working.clone())), "NotStorable(Unfinished)"),
            (&|| _ = nothing(), "NotStorable(IsNone)"),
            (&|| _ = text(15_000), "NotStorable(NoRoom)"),
            (&|| _ = text(25_000), "NotStorable(TooLarge)"),
            (&outdated, "Invalidated"),
        ];
        for (call, cause) in cases {
            assert_eq!(logs.causes(|| _ = [call(), call()]), ["NewKey", cause]);
        }
    });
}

#[test]
fn a_failure_since_an_answer_expired_is_told_and_one_from_before_is_not() {
    #[a2a_cached(ttl = "1m", skip(result))]
    fn flaky(result: Result<(), ()>) -> Result<(), ()> {
        result
    }

    logged(|logs, _, clock| {
        let calls = || _ = [Err(()), Ok(())].map(flaky);
        assert_eq!(logs.causes(calls), ["NewKey", "NotStorable(IsErr)"]);
        for _ in 0..2 {
            clock.advance(Duration::from_mins(1));
            assert_eq!(logs.causes(calls), ["Expired", "NotStorable(IsErr)"]);
        }
    });
}

#[test]
fn a_call_that_is_not_looked_up_says_why() {
    #[a2a_cached(tags(tag))]
    fn tagged(tag: &str) {}

    logged(|logs, _, _| {
        let causes = logs.causes(|| {
            refresh(|| text(1));
            bypass(|| text(1));
            CacheManager::disabled().scope(|| text(1));
            tagged(&"a".repeat(25_000));
            tagged(&"a".repeat(5000));
        });
        assert_eq!(causes, ["Refresh", "Bypassed", "Disabled", "NoKey(TooLarge)", "NoKey(Tags)"]);
    });
}

#[test]
fn a_report_names_the_one_argument_in_which_a_recent_call_differed() {
    #[a2a_cache::a2a_cached(key(model.len()), skip(model))]
    fn ask(question: &str, sent_at: u64, model: &str) -> usize {
        question.len()
    }
    let long = "?".repeat(100_000);
    crate::scoped(|| {
        for (question, sent_at, model, expected) in [
            ("why", 1, "a", None),
            ("why", 2, "a", Some("sent_at")),
            ("why", 2, "a", None),
            ("why", 2, "bb", Some("model.len()")),
            ("how", 3, "ccc", None),
            (&long, 3, "ccc", Some("question")),
            (&long, 4, "ccc", Some("sent_at")),
        ] {
            assert_eq!(
                a2a_cache::observe(|| ask(question, sent_at, model)).1.unwrap().differs_in,
                expected
            );
        }
    });
}
