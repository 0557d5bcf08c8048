//! The options, scopes and figures that a stream has in common with any call.

use std::time::Duration;

use a2a_cache::{
    CacheManager, CachedRun, MissCause, Source, TestClock, a2a_cached, bypass, observe, refresh,
};
use a2a_cache_tests::script::{Failure, Reader, Script, Token, read};
use futures::executor::block_on;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryFutureExt};

use super::{begin, invalidate, talk};
use crate::{scoped, source};

/// Runs `test` with a cache, and a function that moves its clock on by some minutes.
fn timed(test: impl FnOnce(&dyn Fn(u64))) {
    let clock = TestClock::new();
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    cache.scope(|| test(&|minutes| clock.advance(Duration::from_mins(minutes))));
}

#[test]
fn a_stream_is_dropped_by_its_own_tags_and_by_those_that_it_adds_as_it_runs() {
    for (tag, next) in [("talk", "x."), ("added", "x."), ("unrelated", "ab.")] {
        scoped(|| {
            let script = Script::new(&["a+b.", "x."]);
            begin(talk(script.clone()), "ab.");
            invalidate(tag);
            begin(talk(script), next);
        });
    }
}

#[test]
fn a_stream_inherits_the_tags_of_what_it_calls_and_is_not_joined_once_they_are_invalidated() {
    #[a2a_cached(tags("doc"))]
    fn upper(letter: char) -> char {
        letter.to_ascii_uppercase()
    }
    #[a2a_cached(stream)]
    fn shout(script: Script) -> impl Stream<Item = Token> {
        script.open().map(|token| token.map(upper))
    }
    for steps in ["a.", "a"] {
        scoped(|| {
            let script = Script::new(&[steps, "x."]);
            let _readers = [(); 2].map(|()| begin(shout(script.clone()), &steps.to_uppercase()));
            invalidate("doc");
            begin(shout(script), "X.");
        });
    }
}

#[test]
fn a_handler_that_reads_some_or_all_of_a_stream_inherits_its_tags() {
    #[a2a_cached]
    fn outer(script: &Script, count: usize) -> String {
        Reader::new(talk(script.clone())).take(count)
    }
    for role in ["first caller", "joiner", "hit"] {
        for (count, tag) in [(1, "talk"), (1, "added"), (9, "talk"), (9, "added")] {
            scoped(|| {
                let script = Script::new(&["+ab.", "+xy."]);
                let mut other = Reader::new(talk(script.clone()));
                other.take(usize::from(role == "joiner") + 9 * usize::from(role == "hit"));
                let call = || source(|| outer(&script, count));
                assert_eq!([call(), call()], [Source::Handler, Source::Memory], "{role}");
                invalidate(tag);
                assert_eq!(call(), Source::Handler, "{role}, {count}, {tag}");
            });
        }
    }
}

#[test]
fn a_handler_that_reads_a_private_stream_is_not_stored() {
    #[a2a_cached]
    fn outer(script: &Script) -> String {
        read(talk(script.clone()))
    }
    let script = Script::new(&["a-.", "x."]);
    assert_eq!(scoped(|| [outer(&script), outer(&script)]), ["a.", "x."]);
}

#[test]
fn what_a_reader_does_between_items_is_no_part_of_the_run() {
    scoped(|| {
        let script = Script::new(&["ab."]);
        begin(talk(script.clone()).inspect(|_| CachedRun::current().do_not_cache()), "ab.");
        begin(talk(script), "ab.");
    });
}

#[a2a_cached(stream, ttl = "10m", stale_if_error = "10m")]
fn flaky(script: Script) -> impl Stream<Item = Token> {
    script.open()
}

#[test]
fn a_stream_lasts_for_its_ttl() {
    timed(|advance| {
        let script = Script::new(&["a.", "x."]);
        for (minutes, steps) in [(0, "a."), (9, "a."), (1, "x."), (9, "x.")] {
            advance(minutes);
            begin(flaky(script.clone()), steps);
        }
    });
}

#[test]
fn a_stale_stream_stands_in_for_an_error_only_before_the_first_item() {
    for (minutes, run, steps) in [(11, "!x.", "ab."), (11, "x!.", "x!."), (21, "!.", "!.")] {
        timed(|advance| {
            let script = Script::new(&["ab.", run]);
            begin(flaky(script.clone()), "ab.");
            advance(minutes);
            let (seen, report) = observe(|| read(flaky(script)));
            assert_eq!((&*seen, report.unwrap().stale), (steps, steps == "ab."));
        });
    }
}

#[test]
fn a_joiner_takes_the_stale_stream_too() {
    timed(|advance| {
        let script = Script::new(&["ab.", "", "!."]);
        begin(flaky(script.clone()), "ab.");
        advance(11);
        let mut readers = [(); 2].map(|()| begin(flaky(script.clone()), ""));
        script.feed(2, "!.");
        assert_eq!(readers.each_mut().map(Reader::ready), ["ab."; 2]);
    });
}

#[test]
fn a_stale_stream_stands_in_for_an_error_in_opening() {
    #[a2a_cached(stream, ttl = "1m", stale_if_error = "10m", skip(script))]
    async fn open(script: Option<Script>) -> Result<BoxStream<'static, Token>, Failure> {
        Ok(script.ok_or(Failure)?.open().boxed())
    }
    timed(|advance| {
        begin(open(Some(Script::new(&["ab."]))).try_flatten_stream(), "ab.");
        advance(2);
        assert_eq!(block_on(open(None)).map(read), Ok("ab.".into()));
        advance(10);
        assert_eq!(block_on(open(None)).map(read), Err(Failure));
    });
}

#[test]
fn one_caller_revalidates_while_the_others_get_the_old_stream() {
    #[a2a_cached(stream, ttl = "1m", stale_while_revalidate = "10m")]
    fn news(script: Script) -> impl Stream<Item = Token> {
        script.open()
    }
    timed(|advance| {
        let script = Script::new(&["ab."]);
        begin(news(script.clone()), "ab.");
        advance(2);
        let mut first = begin(news(script.clone()), "");
        begin(news(script.clone()), "ab.");
        script.feed(2, "x.");
        assert_eq!(first.ready(), "x.");
        begin(news(script), "x.");
    });
}

#[test]
fn refresh_and_bypass_hold_whether_the_stream_is_read_inside_them_or_after() {
    for is_inside in [true, false] {
        scoped(|| {
            let script = Script::new(&["a.", "b.", "c."]);
            let call = || talk(script.clone());
            let plain = || read(call());
            assert_eq!(plain(), "a.");
            assert_eq!(if is_inside { bypass(plain) } else { read(bypass(call)) }, "b.");
            assert_eq!(plain(), "a.");
            assert_eq!(if is_inside { refresh(plain) } else { read(refresh(call)) }, "c.");
            assert_eq!(plain(), "c.");
        });
    }
}

#[test]
fn refresh_and_bypass_never_join_a_run() {
    scoped(|| {
        let script = Script::new(&["a", "x.", "y."]);
        let mut first = begin(talk(script.clone()), "a");
        begin(bypass(|| talk(script.clone())), "x.");
        begin(refresh(|| talk(script.clone())), "y.");
        script.feed(1, ".");
        assert_eq!(first.ready(), ".");
        begin(talk(script), "y.");
    });
}

#[test]
fn a_stream_uses_the_cache_of_its_call_wherever_it_is_read() {
    let script = Script::new(&["a.", "b.", "c.", "d."]);
    let (on, off) = (CacheManager::default(), CacheManager::disabled());
    let reads = [&on, &on, &off, &off].map(|cache| {
        let stream = cache.scope(|| talk(script.clone()));
        scoped(|| read(stream))
    });
    assert_eq!(reads, ["a.", "a.", "b.", "c."]);
}

#[test]
fn each_call_is_reported_and_counted_once() {
    scoped(|| {
        let script = Script::new(&["ab.", "x."]);
        let report = || observe(|| read(talk(script.clone()))).1.unwrap();
        let (_first, missed) = observe(|| {
            let mut first = Reader::new(talk(script.clone()));
            first.take(1);
            first
        });
        let reports = [missed.unwrap(), report(), report(), bypass(report)];
        assert_eq!(
            reports.map(|report| (report.source, report.cause)),
            [
                (Source::Handler, Some(MissCause::NewKey)),
                (Source::Joined, None),
                (Source::Memory, None),
                (Source::Uncached, Some(MissCause::Bypassed)),
            ]
        );
        let it = CacheManager::current().stats().agent("writer");
        let counts = [it.misses, it.joined, it.memory_hits, it.bypassed, it.entries, it.errors];
        assert_eq!(counts, [1, 1, 1, 1, 1, 0]);
    });
}
