//! The time that the cache adds to a stream while it runs, and how soon a joiner has an item.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use a2a_cache::{CacheManager, Target, a2a_cached};
use a2a_cache_benches::{Table, race_slow, tokens};
use futures::channel::mpsc;
use futures::executor::block_on_stream;
use futures::stream::{self, BoxStream, StreamExt};

const ROUNDS: usize = 41;

type Tokens = BoxStream<'static, anyhow::Result<String>>;

#[a2a_cached(stream, skip(source))]
fn cached(request: u64, source: Tokens) -> Tokens {
    source
}

fn new_request() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

fn ready(count: usize) -> Tokens {
    stream::iter(tokens(count).map(Ok)).boxed()
}

/// Is pending before each item, as a stream from the network is, but wakes its reader at once.
fn awaited(count: usize) -> Tokens {
    let (mut tokens, mut is_ready) = (tokens(count).map(Ok), true);
    stream::poll_fn(move |cx| {
        is_ready = !is_ready;
        if is_ready {
            return Poll::Ready(tokens.next());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .boxed()
}

fn count(tokens: Tokens) -> usize {
    block_on_stream(tokens).flatten().inspect(|token| _ = black_box(token)).count()
}

fn live_items() {
    let header = [
        "items  ",
        "each is",
        "uncached",
        "a2a-cache",
        "added ",
        "ours ÷ uncached",
        "time ÷ row above",
    ];
    let table = Table::new("A live item, in ns. Each call is a miss, and is stored.", &header);
    for (kind, source) in [("ready", ready as fn(_) -> _), ("awaited", awaited)] {
        let mut shorter = None;
        for items in [1_000_u32, 10_000, 100_000] {
            let (length, request) = (items as usize, new_request());
            count(cached(request, source(length)));
            assert_eq!(count(cached(request, ready(0))), length, "the stream was not stored");

            let times = race_slow(
                ROUNDS,
                [&|| assert_eq!(count(source(length)), length), &|| {
                    assert_eq!(count(cached(new_request(), source(length))), length);
                }],
            );
            let [bare, ours] = times.map(|time| time.as_secs_f64() * 1e9 / f64::from(items));
            let growth = shorter.replace(times[1]).map(|it| times[1].div_duration_f64(it));
            table.row(&[
                items.to_string(),
                kind.to_owned(),
                format!("{bare:.0}"),
                format!("{ours:.0}"),
                format!("{:.0}", ours - bare),
                format!("{:.2}×", ours / bare),
                growth.map_or_else(String::new, |growth| format!("{growth:.1}×")),
            ]);
            CacheManager::current().invalidate(Target::all()).unwrap();
        }
    }
}

/// A model that takes 100 ms to its first token, and 1 ms for each of the rest.
fn model(length: usize) -> Tokens {
    let (sender, receiver) = mpsc::unbounded();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(100));
        for token in tokens(length) {
            _ = sender.unbounded_send(Ok(token));
            thread::sleep(Duration::from_millis(1));
        }
    });
    receiver.boxed()
}

/// The time from the call to the first item. It then calls `meanwhile`, and reads the rest.
fn first_item(call: impl FnOnce() -> Tokens, length: usize, meanwhile: impl FnOnce()) -> Duration {
    let start = Instant::now();
    let mut tokens = block_on_stream(call());
    tokens.next().unwrap().unwrap();
    let delay = start.elapsed();
    meanwhile();
    assert_eq!(1 + count(tokens.into_inner()), length);
    delay
}

fn joiner() {
    const LENGTH: usize = 100;
    let joined = || CacheManager::current().stats().total().joined;
    let (joined_before, mut uncached, mut joiners) = (joined(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        uncached.push(first_item(|| model(LENGTH), LENGTH, || {}));
        let request = new_request();
        // The joiner's own source is empty, so its items can only be the first caller's.
        let join = || joiners.push(first_item(|| cached(request, ready(0)), LENGTH, || {}));
        thread::scope(|threads| {
            first_item(|| cached(request, model(LENGTH)), LENGTH, || _ = threads.spawn(join));
        });
    }
    assert_eq!(joined() - joined_before, ROUNDS as u64, "a joiner came after the end");
    uncached.sort();
    joiners.sort();
    let [bare, median, longest] = [uncached[ROUNDS / 2], joiners[ROUNDS / 2], joiners[ROUNDS - 1]];
    let header = ["uncached", "joiner  ", "longest ", "joiner ÷ uncached"];
    Table::new("From a call to its first item.", &header).row(&[
        format!("{bare:.1?}"),
        format!("{median:.1?}"),
        format!("{longest:.1?}"),
        format!("{:.5}×", median.div_duration_f64(bare)),
    ]);
}

fn main() {
    live_items();
    joiner();
}
