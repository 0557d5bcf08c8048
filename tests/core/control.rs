//! A handler's control of its own run, and what a report says of a miss.

use std::time::Duration;

use a2a_cache::{
    CacheManager, CachedRun, MissCause, NoKey, NotStorable, Source, Target, TestClock, a2a_cached,
    bypass, observe, refresh,
};
use a2a_cache_tests::Runs;

use crate::{ascoped, scoped, source};

fn with_clock() -> (CacheManager, TestClock) {
    let clock = TestClock::new();
    (CacheManager::builder().clock(clock.clone()).build().unwrap(), clock)
}

fn cause<R>(call: impl FnOnce() -> R) -> Option<MissCause> {
    observe(call).1.unwrap().cause
}

#[test]
fn a_run_can_shorten_or_lengthen_its_ttl() {
    #[a2a_cached(ttl = "10m")]
    fn lasts(minutes: u64) -> u64 {
        CachedRun::current().ttl(Duration::from_mins(minutes));
        minutes
    }
    let (cache, clock) = with_clock();
    cache.scope(|| {
        let sources = || [1, 60].map(|minutes| source(|| lasts(minutes)));
        assert_eq!(sources(), [Source::Handler; 2]);
        clock.advance(Duration::from_secs(59));
        assert_eq!(sources(), [Source::Memory; 2]);
        clock.advance(Duration::from_mins(58));
        assert_eq!(sources(), [Source::Handler, Source::Memory]);
        clock.advance(Duration::from_mins(2));
        assert_eq!(sources(), [Source::Handler; 2]);
    });
}

#[test]
fn a_tag_that_a_run_adds_counts_from_the_start_of_the_run() {
    #[a2a_cached]
    fn read(is_overtaken: bool) -> u8 {
        if is_overtaken {
            CacheManager::current().invalidate(Target::tag("doc")).unwrap();
        }
        CachedRun::current().tags("doc");
        1
    }
    scoped(|| {
        assert_eq!([(); 2].map(|()| source(|| read(false))), [Source::Handler, Source::Memory]);
        assert_eq!([(); 2].map(|()| source(|| read(true))), [Source::Handler; 2]);
        assert_eq!(cause(|| read(false)), Some(MissCause::Invalidated));
    });
}

#[test]
fn a_run_that_keeps_itself_out_keeps_out_the_runs_that_used_it() {
    #[a2a_cached]
    fn inner() -> u8 {
        CachedRun::current().do_not_cache();
        1
    }
    #[a2a_cached]
    fn outer() -> u8 {
        inner()
    }
    scoped(|| {
        outer();
        let kept_out = Some(MissCause::NotStorable(NotStorable::DoNotCache));
        assert_eq!([cause(outer), cause(inner)], [kept_out; 2]);
    });
}

#[tokio::test]
async fn a_handle_works_from_a_task_that_the_handler_spawned() {
    #[a2a_cached]
    async fn ask(runs: &Runs) -> usize {
        let run = CachedRun::current();
        tokio::spawn(async move { run.do_not_cache() }).await.unwrap();
        runs.tick()
    }
    let runs = Runs::default();
    assert_eq!(ascoped(async { [ask(&runs).await, ask(&runs).await] }).await, [1, 2]);
}

#[test]
fn a_handle_does_nothing_outside_a_run_or_after_it() {
    #[a2a_cached(skip(handle))]
    fn leak(handle: &mut CachedRun) -> u8 {
        *handle = CachedRun::current();
        1
    }
    scoped(|| {
        let mut handle = CachedRun::current();
        handle.do_not_cache();
        leak(&mut handle);
        handle.do_not_cache();
        handle.ttl(Duration::from_nanos(1));
        assert_eq!(source(|| leak(&mut handle)), Source::Memory);
    });
}

#[test]
fn a_report_says_why_a_call_missed() {
    #[a2a_cached(ttl = "1m")]
    fn half(text: &str) -> Option<usize> {
        text.len().is_multiple_of(2).then_some(text.len() / 2)
    }
    let clock = TestClock::new();
    let cache = CacheManager::builder().clock(clock.clone()).size_limit(1000).build().unwrap();
    cache.scope(|| {
        let even = || half("ab");
        assert_eq!([cause(even), cause(even)], [Some(MissCause::NewKey), None]);
        clock.advance(Duration::from_mins(2));
        assert_eq!(cause(even), Some(MissCause::Expired));
        cache.invalidate(Target::all()).unwrap();
        assert_eq!(cause(even), Some(MissCause::Invalidated));
        assert_eq!(cause(|| refresh(even)), Some(MissCause::Refresh));
        assert_eq!(cause(|| bypass(even)), Some(MissCause::Bypassed));
        half("a");
        assert_eq!(cause(|| half("a")), Some(MissCause::NotStorable(NotStorable::IsNone)));
        assert_eq!(cause(|| half(&"a".repeat(2000))), Some(MissCause::NoKey(NoKey::TooLarge)));
    });
}
