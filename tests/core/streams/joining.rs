//! Identical calls that overlap.

use std::rc::Rc;

use a2a_cache::{CacheManager, StreamError, a2a_cached};
use a2a_cache_tests::script::{Failure, Reader, Script, Token, read};
use a2a_cache_tests::{Gate, Runs};
use futures::executor::{block_on, block_on_stream};
use futures::stream::{BoxStream, LocalBoxStream};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{begin, invalidate, talk};
use crate::scoped;

type Call = fn(&Script) -> LocalBoxStream<'_, Token>;

#[a2a_cached(stream)]
fn bare(script: Script, _topic: &str) -> impl Stream<Item = Token> {
    script.open()
}

#[a2a_cached(stream)]
fn converted(script: Script) -> impl Stream<Item = anyhow::Result<char>> {
    script.open().map_err(|_| anyhow::anyhow!("cut off"))
}

#[a2a_cached(stream)]
async fn opened(script: &Script) -> Result<BoxStream<'static, Token>, Failure> {
    Ok(script.open().boxed())
}

#[a2a_cached(stream)]
async fn awaited(script: Script) -> impl Stream<Item = Token> {
    script.open()
}

/// Handlers whose joiners read live.
const LIVE: [Call; 5] = [
    |script| talk(script.clone()).boxed_local(),
    |script| bare(script.clone(), "topic").boxed_local(),
    |script| converted(script.clone()).map_err(|_| Failure).boxed_local(),
    |script| opened(script).try_flatten_stream().boxed_local(),
    |script| awaited(script.clone()).flatten_stream().boxed_local(),
];

struct Unique;

#[a2a_cached(stream)]
fn unique_error(script: Script) -> impl Stream<Item = Result<char, Unique>> + Send {
    script.open().map_err(|_| Unique)
}

#[a2a_cached(stream)]
fn local(script: Script) -> impl Stream<Item = Token> {
    let held = Rc::new(());
    script.open().inspect(move |_| _ = Rc::strong_count(&held))
}

#[a2a_cached(stream)]
fn borrowing(script: &Script) -> BoxStream<'_, Token> {
    stream::once(async { script.open() }).flatten().boxed()
}

/// Handlers whose joiners wait for the end.
const WAITING: [Call; 3] = [
    |script| unique_error(script.clone()).map_err(|_| Failure).boxed_local(),
    |script| local(script.clone()).boxed_local(),
    |script| borrowing(script).boxed_local(),
];

/// Runs `test` for each handler, with a new cache and a script that begins with `runs`.
fn for_each(calls: &[Call], runs: &[&str], test: impl Fn(Call, &Script)) {
    for (index, call) in calls.iter().enumerate() {
        println!("handler {index}, {runs:?}");
        scoped(|| test(*call, &Script::new(runs)));
    }
}

#[test]
fn a_joiner_gets_the_items_so_far_and_then_the_rest_live() {
    for so_far in ["", "a", "ab"] {
        for_each(&LIVE, &[so_far], |call, script| {
            let mut readers = [(); 3].map(|()| begin(call(script), so_far));
            for step in ["c", "d", "."] {
                script.feed(1, step);
                assert_eq!(readers.each_mut().map(Reader::ready), [step; 3]);
                readers.rotate_left(1);
            }
            begin(call(script), &format!("{so_far}cd."));
            assert_eq!(script.runs(), 1);
        });
    }
}

#[test]
fn no_reader_waits_for_one_that_is_not_polled() {
    for active in 0..3 {
        for_each(&LIVE, &["a"], |call, script| {
            let mut readers = Vec::from([(); 3].map(|()| begin(call(script), "a")));
            let mut active = readers.remove(active);
            for step in ["b", "c", "."] {
                script.feed(1, step);
                assert_eq!(active.ready(), step);
            }
            begin(call(script), "abc.");
            assert!(readers.iter_mut().all(|idle| idle.ready() == "bc."));
        });
    }
}

#[test]
fn the_run_goes_on_for_those_that_stay() {
    for (so_far, leaver) in [("", 0), ("", 1), ("a", 0), ("a", 1)] {
        for_each(&LIVE, &[so_far], |call, script| {
            let mut readers = Vec::from([(); 2].map(|()| begin(call(script), so_far)));
            readers.remove(leaver);
            assert_eq!(readers[0].ready(), "");
            script.feed(1, "b.");
            assert_eq!(readers[0].ready(), "b.");
            begin(call(script), &format!("{so_far}b."));
            assert_eq!(script.runs(), 1);
        });
    }
}

#[test]
fn the_run_stops_when_all_have_left() {
    for_each(&LIVE, &["a", "x."], |call, script| {
        let [first, joiner] = [(); 2].map(|()| begin(call(script), "a"));
        drop(first);
        assert!(!script.is_stopped(1));
        drop(joiner);
        assert!(script.is_stopped(1));
        begin(call(script), "x.");
    });
}

#[test]
fn a_joiner_that_has_seen_items_gets_the_error_of_a_run_that_fails() {
    for order in [[0, 1], [1, 0]] {
        for_each(&LIVE, &["a", "x."], |call, script| {
            let mut readers = [(); 2].map(|()| begin(call(script), "a"));
            script.feed(1, "b!.");
            assert_eq!(order.map(|reader| readers[reader].ready()), ["b!."; 2]);
            begin(call(script), "x.");
        });
    }
}

#[test]
fn the_first_caller_keeps_its_own_error_even_if_a_joiner_polled_it_out() {
    scoped(|| {
        let script = Script::new(&["a"]);
        let [mut first, mut joiner] =
            [(); 2].map(|()| block_on_stream(converted(script.clone()).boxed()));
        assert!(first.next().unwrap().is_ok() && joiner.next().unwrap().is_ok());
        script.feed(1, "!.");
        assert!(joiner.next().unwrap().unwrap_err().is::<StreamError>());
        let own = first.next().unwrap().unwrap_err();
        assert!(!own.is::<StreamError>() && own.to_string() == "cut off");
    });
}

#[test]
fn a_joiner_never_takes_a_panic_or_a_private_run_for_a_whole_answer() {
    for (steps, own) in [("#", "#"), ("-b.", "b.")] {
        for order in [[0, 1], [1, 0]] {
            for_each(&LIVE, &["a", "x."], |call, script| {
                let mut readers = [(); 2].map(|()| begin(call(script), "a"));
                script.feed(1, steps);
                let mut seen = [String::new(), String::new()];
                for reader in order {
                    seen[reader] = readers[reader].ready();
                }
                assert!(seen[0] == own && ["!.", "#"].contains(&&*seen[1]), "{seen:?}");
                begin(call(script), "x.");
            });
        }
    }
}

#[test]
fn a_joiner_of_plain_items_reads_live_and_panics_if_the_run_does() {
    #[a2a_cached(stream)]
    fn plain(script: Script) -> impl Stream<Item = char> {
        script.open().map(Result::unwrap)
    }
    scoped(|| {
        let script = Script::new(&["a"]);
        let mut readers = [(); 2].map(|()| begin(plain(script.clone()), "a"));
        script.feed(1, "#");
        assert_eq!(readers.each_mut().map(Reader::ready), ["#"; 2]);
    });
}

#[test]
fn a_joiner_that_has_seen_no_item_runs_by_itself_if_the_run_is_of_no_use() {
    for steps in ["!.", "a!.", "#", "a#", "-a.", "a-b."] {
        for_each(&[&LIVE[..], &WAITING].concat(), &["", "x."], |call, script| {
            let [mut first, mut joiner] = [(); 2].map(|()| begin(call(script), ""));
            script.feed(1, steps);
            assert_eq!([first.rest(), joiner.rest()], [&steps.replace('-', ""), "x."]);
        });
    }
}

#[test]
fn a_new_call_does_not_join_a_run_that_has_failed_or_is_private_or_invalidated() {
    for steps in ["a!", "a-", "a-b", "a+", "+a"] {
        // As with any call, one that can't read live learns of an added tag only when the run ends.
        let waiting = if steps.contains('+') { "" } else { "x." };
        for (calls, at_once) in [(&LIVE[..], "x."), (&WAITING, waiting)] {
            for_each(calls, &[steps, "x.", "x."], |call, script| {
                let mut first = begin(call(script), &steps.replace(['-', '+'], ""));
                invalidate("added");
                let mut late = begin(call(script), at_once);
                script.feed(1, "c.");
                assert_eq!(first.ready(), "c.");
                assert_eq!(at_once.to_owned() + &late.ready(), "x.");
                begin(call(script), "x.");
            });
        }
    }
}

#[test]
fn a_call_after_an_invalidation_has_its_own_run_and_earlier_readers_keep_theirs() {
    scoped(|| {
        let script = Script::new(&["a", "x"]);
        let mut old = [(); 2].map(|()| begin(talk(script.clone()), "a"));
        invalidate("talk");
        let mut new = [(); 2].map(|()| begin(talk(script.clone()), "x"));
        script.feed(1, "b.");
        script.feed(2, "y.");
        assert_eq!(new.each_mut().map(Reader::ready), ["y."; 2]);
        assert_eq!(old.each_mut().map(Reader::ready), ["b."; 2]);
        begin(talk(script), "xy.");
    });
}

#[test]
fn a_joiner_that_cannot_read_live_waits_for_the_end_and_replays() {
    for_each(&WAITING, &["a"], |call, script| {
        let (mut first, mut joiner) = (begin(call(script), "a"), begin(call(script), ""));
        script.feed(1, "b.");
        assert_eq!([first.ready(), joiner.ready()], ["b.", "ab."]);
        assert_eq!(script.runs(), 1);
    });
}

#[test]
fn a_waiting_joiner_starts_anew_if_the_first_caller_leaves() {
    for_each(&WAITING, &["a", "xy."], |call, script| {
        let (first, mut joiner) = (begin(call(script), "a"), begin(call(script), ""));
        drop(first);
        assert_eq!(joiner.ready(), "xy.");
    });
}

#[test]
fn a_waiting_joiner_takes_over_from_a_run_that_nobody_polls() {
    // The first caller is either between two items, or woken and never polled again.
    for is_between_items in [true, false] {
        for_each(&WAITING[..1], &["a", "xy."], |call, script| {
            let mut first = Reader::new(call(script));
            assert_eq!(if is_between_items { first.take(1) } else { first.ready() }, "a");
            script.feed(1, "b.");
            assert_eq!([read(call(script)), first.rest()], ["xy.", "b."]);
        });
    }
}

#[test]
fn calls_that_overlap_while_the_stream_opens_share_one_run() {
    #[a2a_cached(stream, skip(gate))]
    async fn slow(script: &Script, gate: &Gate) -> Result<BoxStream<'static, Token>, Failure> {
        let tokens = script.open();
        gate.pass().await;
        Ok(tokens.boxed())
    }
    scoped(|| {
        let (script, gate) = (Script::new(&["a"]), Gate::default());
        let mut readers = [(); 3].map(|()| begin(slow(&script, &gate).try_flatten_stream(), ""));
        gate.open();
        assert_eq!(readers.each_mut().map(Reader::ready), ["a"; 3]);
        assert_eq!(script.runs(), 1);
    });
}

#[test]
fn a_stream_that_was_opened_and_is_not_polled_holds_no_joiner_up() {
    scoped(|| {
        let script = Script::new(&["ab."]);
        let idle = block_on(opened(&script)).unwrap();
        begin(opened(&script).try_flatten_stream(), "ab.");
        begin(idle, "ab.");
    });
}

#[test]
fn a_stream_that_calls_itself_does_not_wait_for_itself() {
    #[a2a_cached(stream)]
    fn again(runs: Runs) -> BoxStream<'static, char> {
        let is_outer = runs.tick() == 1;
        let inner = stream::once(async move { again(runs) }).take(is_outer.into()).flatten();
        stream::iter(['a']).chain(inner).boxed()
    }
    assert_eq!(scoped(|| read(again(Runs::default()))), "aa.");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn many_tasks_that_come_and_go_each_read_one_run_in_order() {
    #[a2a_cached(stream)]
    fn count(runs: Runs) -> impl Stream<Item = (usize, usize)> + Send {
        let run = runs.tick();
        stream::iter(0..200).then(move |n| tokio::task::yield_now().map(move |()| (run, n)))
    }
    for _ in 0..20 {
        let (cache, runs) = (CacheManager::default(), Runs::default());
        let tasks = (0..50).map(|task| {
            let (runs, wanted) = (runs.clone(), if task % 2 == 0 { task + 1 } else { 201 });
            tokio::spawn(cache.ascope(async move {
                let items: Vec<_> = count(runs).take(wanted).collect().await;
                assert!(items.iter().copied().eq((0..wanted.min(200)).map(|n| (items[0].0, n))));
            }))
        });
        let all = futures::future::try_join_all(tasks);
        tokio::time::timeout(std::time::Duration::from_secs(30), all).await.unwrap().unwrap();
    }
}
