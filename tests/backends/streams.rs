//! Streams on a shared backend. `a2a_cache_tests::script` explains the steps, such as `"ab!."`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use a2a_cache::{CacheManager, Source, Target, a2a_cached, observe};
use a2a_cache_tests::script::{Failure, Reader, Script, Token};
use a2a_cache_tests::{Process, child, is_child};
use futures::executor::block_on;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryFutureExt};

use crate::{Store, bare, on_both};

#[a2a_cached(stream, tags("talk"))]
fn talk(script: Script) -> impl Stream<Item = Token> + Send {
    script.open()
}

#[a2a_cached(stream, tags("talk"))]
async fn open(script: &Script) -> Result<BoxStream<'static, Token>, Failure> {
    Ok(script.open().boxed())
}

#[a2a_cached(stream, tags("talk"))]
fn borrow(script: &Script) -> impl Stream<Item = Token> {
    script.open()
}

type Call = for<'a> fn(&CacheManager, &'a Script) -> Reader<'a>;

const CALLS: [Call; 3] = [
    |cache, script| Reader::new(cache.scope(|| talk(script.clone()))),
    |cache, script| Reader::new(cache.ascope(open(script)).try_flatten_stream()),
    |cache, script| Reader::new(cache.scope(|| borrow(script))),
];

on_both! {
    a_hit_gives_the_same_items_in_order,
    a_stream_that_is_not_whole_is_not_shared_and_frees_its_lease,
    a_stream_that_is_invalidated_elsewhere_is_not_stored,
    a_joiner_reads_live_in_one_manager_and_replays_in_another,
}

fn a_hit_gives_the_same_items_in_order(store: &Store) {
    #[a2a_cached(stream)]
    fn chunks(chunks: Vec<Option<String>>) -> impl Stream<Item = Option<String>> {
        stream::iter(chunks)
    }
    let texts = ["", "a", "a", "é\n\"", " "].map(|text| Some(text.to_owned()));
    let many = (0..2000).map(|n| Some(n.to_string())).collect();
    for items in [vec![], vec![None, None], texts.to_vec(), many] {
        for source in [Source::Handler, Source::Shared] {
            let call = || block_on(chunks(items.clone()).collect::<Vec<_>>());
            let (seen, report) = store.cache().scope(|| observe(call));
            assert_eq!((&seen, report.unwrap().source), (&items, source));
        }
    }
}

fn a_stream_that_is_not_whole_is_not_shared_and_frees_its_lease(store: &Store) {
    let [here, there] = [(); 2].map(|()| bare(&store.url()));
    for call in CALLS {
        for (steps, seen) in [("a!b.", "a!b."), ("a#", "a#"), ("a-b.", "ab."), ("ab", "ab")] {
            here.invalidate(Target::all()).unwrap();
            let script = Script::new(&[steps, "x."]);
            let first = bare(&store.url());
            assert_eq!(call(&first, &script).take(seen.len()), seen);
            // A lease is released in the background, and a call that borrows can't wait for that.
            first.close().unwrap();
            assert_eq!([&there, &here].map(|cache| call(cache, &script).rest()), ["x."; 2]);
            assert_eq!(script.runs(), 2);
        }
    }
}

fn a_stream_that_is_invalidated_elsewhere_is_not_stored(store: &Store) {
    for call in CALLS {
        for tag in ["talk", "added"] {
            store.cache().invalidate(Target::all()).unwrap();
            let ([here, there], script) =
                ([store.cache(), store.cache()], Script::new(&["a", "x."]));
            let mut first = call(&here, &script);
            assert_eq!(first.take(1), "a");
            there.invalidate(Target::tag(tag)).unwrap();
            script.feed(1, "+b.");
            assert_eq!([first.rest(), call(&there, &script).rest()], ["b.", "x."], "{tag}");
        }
    }
}

fn a_joiner_reads_live_in_one_manager_and_replays_in_another(store: &Store) {
    for call in &CALLS[..2] {
        let ([here, there], script) = ([store.cache(), store.cache()], Script::new(&["a"]));
        let [mut first, mut joiner] = [(); 2].map(|()| call(&here, &script));
        let mut waiter = call(&there, &script);
        assert_eq!([first.take(1), joiner.take(1), waiter.ready()], ["a", "a", ""]);
        drop(first);
        script.feed(1, "b.");
        assert_eq!([joiner.rest(), waiter.rest()], ["b.", "ab."]);
        assert_eq!(script.runs(), 1);
    }
}

/// Gives `a`, says so, and goes on with the steps on its standard input.
fn run_in_child() {
    let (cache, script) = (bare(&std::env::var("URL").unwrap()), Script::new(&["a"]));
    let mut reader = CALLS[0](&cache, &script);
    println!("\nread {}", reader.take(1));
    script.feed(1, &std::io::read_to_string(std::io::stdin()).unwrap());
    reader.rest();
    cache.close().unwrap();
}

#[test]
fn a_waiter_in_another_process_replays_a_whole_run_and_otherwise_starts_anew() {
    if is_child() {
        return run_in_child();
    }
    // `None` kills the process.
    let cases = [(Some("b."), "ab."), (Some("b!."), "x."), (None, "x.")];
    for store in [Store::redis(), Store::disk()] {
        let cache = bare(&store.url());
        for (steps, seen) in cases {
            cache.invalidate(Target::all()).unwrap();
            let mut command = child();
            command.env("URL", store.url()).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut other = Process(command.spawn().unwrap());
            let mut lines = BufReader::new(other.0.stdout.take().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap() == "read a"));
            let mut waiter = Reader::new(cache.scope(|| talk(Script::new(&["x."]))));
            assert_eq!(waiter.ready(), "");
            match steps {
                Some(steps) => other.0.stdin.take().unwrap().write_all(steps.as_bytes()).unwrap(),
                None => other.kill(),
            }
            assert_eq!(waiter.rest(), seen);
        }
    }
}
