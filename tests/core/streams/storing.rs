//! Which streams are stored, and what a hit gives.

use a2a_cache::{CacheManager, MissCause, NotStorable, a2a_cached, observe};
use a2a_cache_tests::Runs;
use a2a_cache_tests::script::{Reader, Script, Token, read};
use futures::executor::{block_on, block_on_stream};
use futures::{Stream, StreamExt, stream};

use super::{begin, invalidate, talk};
use crate::scoped;

#[test]
fn the_first_caller_gets_each_item_as_it_comes_and_a_hit_gets_all_at_once() {
    scoped(|| {
        let script = Script::default();
        let mut first = begin(talk(script.clone()), "");
        for step in ["a", "b", "b", "c", "."] {
            script.feed(1, step);
            assert_eq!(first.ready(), step);
        }
        begin(talk(script.clone()), "abbc.");
        assert_eq!(script.runs(), 1);
    });
}

#[test]
fn items_are_not_merged_or_cut_anew_and_arguments_have_their_own() {
    #[a2a_cached(stream)]
    fn chunks(runs: Runs, chunks: Vec<String>) -> impl Stream<Item = String> {
        runs.tick();
        stream::iter(chunks)
    }
    let cases: [&[&str]; 5] = [&[], &[""], &["ab"], &["a", "b"], &["", "é", "", "\n", "é"]];
    let runs = Runs::default();
    scoped(|| {
        for case in cases.iter().chain(&cases) {
            let items = chunks(runs.clone(), case.iter().map(|&it| it.to_owned()).collect());
            assert_eq!(block_on(items.collect::<Vec<_>>()), *case);
        }
    });
    assert_eq!(runs.count(), cases.len());
}

#[test]
fn a_stream_that_fails_panics_or_keeps_itself_out_passes_whole_and_is_not_stored() {
    for steps in ["!.", "a!.", "a!b.", "!!a.", "#", "a#", "-a.", "a-b.", "a-."] {
        scoped(|| {
            let script = Script::new(&[steps, "x."]);
            let reads = [(); 3].map(|()| read(talk(script.clone())));
            assert_eq!(reads, [&steps.replace('-', ""), "x.", "x."], "{steps}");
        });
    }
}

#[test]
fn a_stream_that_is_dropped_before_its_end_stops_and_is_not_stored() {
    for steps in ["", "a", "abc"] {
        scoped(|| {
            let script = Script::new(&[steps, "x."]);
            drop(begin(talk(script.clone()), steps));
            assert!(script.is_stopped(1));
            begin(talk(script), "x.");
        });
    }
}

#[test]
fn a_call_that_is_never_polled_holds_nobody_up() {
    scoped(|| {
        let script = Script::new(&["a.", "a."]);
        let idle = talk(script.clone());
        begin(talk(script.clone()), "a.");
        begin(idle, "a.");
        assert_eq!(script.runs(), 1);
    });
}

#[test]
fn an_error_in_opening_the_stream_is_returned_and_not_stored() {
    #[a2a_cached(stream)]
    async fn open(runs: &Runs) -> Result<impl Stream<Item = char> + use<>, usize> {
        match runs.tick() {
            1 => Err(1),
            _ => Ok(stream::iter(['a'])),
        }
    }
    let runs = Runs::default();
    let reads = scoped(|| [(); 3].map(|()| block_on(open(&runs)).map(read)));
    assert_eq!((reads, runs.count()), ([Err(1), Ok("a.".into()), Ok("a.".into())], 2));
}

#[test]
fn a_stream_that_is_invalidated_as_it_runs_goes_on_and_is_not_stored() {
    scoped(|| {
        let script = Script::new(&["a", "x."]);
        let mut first = begin(talk(script.clone()), "a");
        invalidate("talk");
        script.feed(1, "b.");
        assert_eq!(first.ready(), "b.");
        begin(talk(script), "x.");
    });
}

#[test]
fn cache_if_sees_all_the_items_and_its_refusal_cuts_no_reader_short() {
    #[a2a_cached(stream, cache_if = |items| *items == ['a', 'b', 'z'])]
    fn checked(script: Script) -> impl Stream<Item = Token> + Send {
        script.open()
    }
    scoped(|| {
        let script = Script::new(&["a", "abz."]);
        let mut readers = [(); 2].map(|()| begin(checked(script.clone()), "a"));
        script.feed(1, "b.");
        assert_eq!(readers.each_mut().map(Reader::ready), ["b."; 2]);
        let (steps, report) = observe(|| read(checked(script.clone())));
        let refused = Some(MissCause::NotStorable(NotStorable::CacheIf));
        assert_eq!((&*steps, report.unwrap().cause), ("abz.", refused));
        begin(checked(script), "abz.");
    });
}

const KIB: usize = 1 << 10;

#[a2a_cached(stream)]
fn pages(runs: Runs, count: usize) -> impl Stream<Item = anyhow::Result<String>> + Send {
    runs.tick();
    stream::iter(0..count).map(|page| Ok(format!("{page:064}").repeat(KIB)))
}

/// Whether `pages` are exactly those of that range.
fn are(pages: impl Iterator<Item = anyhow::Result<String>>, range: std::ops::Range<usize>) -> bool {
    pages.map(|page| page.unwrap()[..64].parse::<usize>().unwrap()).eq(range)
}

fn limited<R>(test: impl FnOnce(&Runs) -> R) -> R {
    CacheManager::builder().size_limit(256 * KIB).build().unwrap().scope(|| test(&Runs::default()))
}

#[test]
fn a_stream_past_the_size_limit_passes_whole_and_is_not_stored() {
    for (count, expected_runs) in [(3, 1), (5, 2)] {
        limited(|runs| {
            for _ in 0..2 {
                assert!(are(block_on_stream(pages(runs.clone(), count).boxed()), 0..count));
            }
            assert_eq!(runs.count(), expected_runs);
        });
    }
}

#[test]
fn a_stream_past_the_size_limit_takes_bounded_memory() {
    limited(|runs| {
        let memory = allocation_counter::measure(|| {
            assert!(are(block_on_stream(pages(runs.clone(), 1000).boxed()), 0..1000));
        });
        assert!(memory.bytes_max < 2 << 20, "{memory:?}");
    });
}

#[test]
fn past_the_size_limit_joiners_go_on_and_a_new_call_runs_from_the_start() {
    limited(|runs| {
        let call = || block_on_stream(pages(runs.clone(), 40).boxed());
        let (mut first, mut joiner) = (call(), call());
        assert!(are(first.by_ref().take(1), 0..1) && are(joiner.by_ref().take(1), 0..1));
        assert!(are(first.by_ref().take(19), 1..20) && are(joiner.by_ref().take(9), 1..10));
        assert!(are(call(), 0..40));
        assert!(are(first, 20..40) && are(joiner, 10..40));
        assert_eq!(runs.count(), 2);
    });
}

#[test]
fn past_the_size_limit_a_reader_that_falls_far_behind_gets_an_error_and_costs_no_more_memory() {
    limited(|runs| {
        let call = || block_on_stream(pages(runs.clone(), 1000).boxed());
        let (mut fast, mut slow) = (call(), call());
        assert!(are(fast.by_ref().take(1), 0..1) && are(slow.by_ref().take(1), 0..1));
        let memory = allocation_counter::measure(|| assert!(are(fast, 1..1000)));
        assert!(memory.bytes_max < 24 << 20, "{memory:?}");
        let mut rest: Vec<_> = slow.collect();
        assert!(rest.pop().unwrap().unwrap_err().is::<a2a_cache::StreamError>());
        let end = 1 + rest.len();
        assert!(are(rest.into_iter(), 1..end));
    });
}
