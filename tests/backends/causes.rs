//! The line that says why a call missed, where a backend has a part in it.

use std::time::Duration;

use a2a_cache::{Source, Target, TestClock, a2a_cached};
use a2a_cache_tests::{Logs, Redis, isolated, patient};

use crate::{bare, call};

#[test]
fn a_miss_says_what_became_of_the_answer_in_the_backend() {
    #[a2a_cached]
    fn lossy() -> f64 {
        f64::NAN
    }

    isolated(&[], || {
        let (logs, mut redis, clock) = (Logs::capture(), Redis::start(), TestClock::new());
        let builder = patient(&redis.url()).without_memory();
        let cache = builder.ttl(Duration::from_mins(1)).clock(clock.clone()).build().unwrap();
        let why = || logs.causes(|| _ = call(&cache, 1));
        assert_eq!(why(), ["NewKey"]);

        cache.invalidate(Target::tag("n:1")).unwrap();
        assert_eq!(why(), ["Invalidated"]);

        let entry = redis.keys("*:entry:*").remove(0);
        redis.run(&format!("DEL {entry}"));
        assert_eq!(why(), ["Evicted"]);

        let stored: String = redis.query(&format!("GET {entry}"));
        redis.run(&format!("SETRANGE {entry} {} 3", stored.len() - 2));
        assert_eq!(why(), ["Unreadable"]);

        clock.advance(Duration::from_mins(1));
        redis.run(&format!("DEL {entry}"));
        assert_eq!(why(), ["Expired"]);

        let twice = logs.causes(|| _ = cache.scope(|| [lossy(), lossy()]));
        assert_eq!(twice, ["NewKey", "NotShareable(Lossy)"]);

        redis.kill();
        assert_eq!(why(), ["BackendDown"]);
    });
}

#[test]
fn a_miss_says_that_another_process_invalidated_the_answer() {
    isolated(&[], || {
        let (logs, redis) = (Logs::capture(), Redis::start());
        let cache = patient(&redis.url()).build().unwrap();
        call(&cache, 1);
        bare(&redis.url()).invalidate(Target::agent("math")).unwrap();
        let causes = logs.causes(|| {
            a2a_cache_tests::eventually(|| call(&cache, 1) == Source::Handler);
        });
        assert_eq!(causes, ["Invalidated"]);
    });
}
