//! A warm hit in memory, beside `cached` and `moka`.
//!
//! Each peer runs with two exact keys: the payload's JSON text, and the payload itself. `cached`
//! must clone the latter, and is credited with whichever is faster. `moka`, called by hand, can
//! borrow it. All have a TTL and a size bound, and the peers hash with `ahash`.
//!
//! An argument picks the rows that start with it: `cargo bench --bench hit -- '1 KB text'`.

use std::hint::black_box;
use std::time::Duration;

use a2a_cache::{CacheManager, InMemoryBackend, a2a_cached};
use a2a_cache_benches::{Chat, Contender, ROTATION, Reply, Table, chats, prompts, race, read_once};
use serde_json::Value;

const SIZES: [(&str, usize); 4] =
    [("100 B", 100), ("1 KB", 1000), ("16 KB", 16_000), ("400 KB", 400_000)];

fn is_picked(row: &str) -> bool {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    filter.is_none_or(|filter| row.starts_with(&filter))
}

fn text(payload: &impl serde::Serialize) -> String {
    serde_json::to_string(payload).unwrap()
}

/// Each thread starts at its own place in the rotation.
fn rotate<P>(payloads: &[P], thread: usize, calls: usize) -> impl Iterator<Item = &P> {
    payloads.iter().cycle().skip(thread * payloads.len() / 2).take(calls).map(black_box)
}

fn sync<'a, P: Sync>(payloads: &'a [P], call: impl Fn(&P) -> Reply + Sync + 'a) -> Contender<'a> {
    Box::new(move |thread, calls| {
        rotate(payloads, thread, calls).for_each(|p| _ = black_box(call(p)));
    })
}

fn future<'a, P: Sync>(
    payloads: &'a [P],
    call: impl AsyncFn(&P) -> Reply + Sync + 'a,
) -> Contender<'a> {
    Box::new(move |thread, calls| {
        pollster::block_on(async {
            for payload in rotate(payloads, thread, calls) {
                black_box(call(payload).await);
            }
        });
    })
}

macro_rules! moka {
    ($flavor:ident, $key:ty) => {
        moka::$flavor::Cache::<$key, Reply>::builder()
            .max_capacity(10_000)
            .time_to_live(Duration::from_hours(1))
            .build_with_hasher(ahash::RandomState::new())
    };
}

/// The contenders for one type of payload, in the order of the table's columns.
macro_rules! field {
    ($module:ident, $payload:ty, $key:literal, $wrap:ident, $flavor:ident $(, $async:tt $await:tt)?) => {
        #[allow(clippy::ptr_arg, clippy::unused_async, clippy::wildcard_imports)]
        mod $module {
            use cached::macros::{cached, concurrent_cached};

            use super::*;

            #[a2a_cached]
            $($async)? fn ours(payload: &$payload) -> Reply { Reply::default() }

            #[cached(max_size = 10_000, ttl_secs = 3600, key = "String", convert = { text(payload) })]
            $($async)? fn by_text(payload: &$payload) -> Reply { _ = payload; Reply::default() }

            #[cached(max_size = 10_000, ttl_secs = 3600, key = $key, convert = { payload.clone() })]
            $($async)? fn by_value(payload: &$payload) -> Reply { _ = payload; Reply::default() }

            #[concurrent_cached(max_size = 10_000, ttl_secs = 3600, key = "String", convert = { text(payload) })]
            $($async)? fn sharded_by_text(payload: &$payload) -> Reply { _ = payload; Reply::default() }

            #[concurrent_cached(max_size = 10_000, ttl_secs = 3600, key = $key, convert = { payload.clone() })]
            $($async)? fn sharded_by_value(payload: &$payload) -> Reply { _ = payload; Reply::default() }

            pub(super) fn contenders(payloads: &[$payload]) -> Vec<Contender<'_>> {
                let (texts, values) = (moka!($flavor, String), moka!($flavor, $payload));
                pollster::block_on(async {
                    for payload in payloads {
                        texts.insert(text(payload), Reply::default())$(.$await)?;
                        values.insert(payload.clone(), Reply::default())$(.$await)?;
                    }
                });
                let [reply, after_reading] = [Reply::default(), Reply::default()];
                vec![
                    $wrap(payloads, $($async)? move |_| reply.clone()),
                    $wrap(payloads, $($async)? move |p| { black_box(read_once(p)); after_reading.clone() }),
                    $wrap(payloads, ours),
                    $wrap(payloads, by_text),
                    $wrap(payloads, by_value),
                    $wrap(payloads, sharded_by_text),
                    $wrap(payloads, sharded_by_value),
                    $wrap(payloads, $($async)? move |p| texts.get(&text(p))$(.$await)?.unwrap()),
                    $wrap(payloads, $($async)? move |p| values.get(p)$(.$await)?.unwrap()),
                ]
            }
        }
    };
}

field!(text_sync, String, "String", sync, sync);
field!(text_async, String, "String", future, future, async await);
field!(json_sync, Value, "Value", sync, sync);
field!(json_async, Value, "Value", future, future, async await);
field!(typed_sync, Chat, "Chat", sync, sync);
field!(typed_async, Chat, "Chat", future, future, async await);

fn against_peers() {
    let header = [
        "payload      ",
        "call ",
        "threads",
        "clone",
        "read once",
        "a2a-cache",
        "#[cached]",
        "#[concurrent_cached]",
        "moka, text key",
        "moka, borrowed key",
        "fastest peer ÷ ours",
    ];
    let table = Table::new(
        "A warm hit, in ns a call. Reading once includes the clone of the result.",
        &header,
    );
    for (size, bytes) in SIZES {
        let (plain, typed) = (prompts(bytes), chats(bytes));
        let json: Vec<_> = typed.iter().map(|chat| serde_json::to_value(chat).unwrap()).collect();
        let fields: [(_, _, &dyn Fn() -> _); 6] = [
            ("text", "sync", &|| text_sync::contenders(&plain)),
            ("text", "async", &|| text_async::contenders(&plain)),
            ("JSON", "sync", &|| json_sync::contenders(&json)),
            ("JSON", "async", &|| json_async::contenders(&json)),
            ("struct", "sync", &|| typed_sync::contenders(&typed)),
            ("struct", "async", &|| typed_async::contenders(&typed)),
        ];
        for (kind, call, contenders) in fields {
            if !is_picked(&format!("{size} {kind} {call}")) {
                continue;
            }
            let misses = || CacheManager::current().stats().total().misses;
            let (contenders, misses_before) = (contenders(), misses());
            for threads in [1, 2] {
                let times = race(threads, &contenders);
                let peers = [times[3].min(times[4]), times[5].min(times[6]), times[7], times[8]];
                let fastest = peers.iter().copied().fold(f64::MAX, f64::min);
                let mut row = vec![format!("{size} {kind}"), call.to_owned(), threads.to_string()];
                row.extend(times[..3].iter().chain(&peers).map(|nanos| format!("{nanos:.0}")));
                row.push(format!("{:.2}×", fastest / times[2]));
                table.row(&row);
            }
            assert_eq!(misses() - misses_before, typed.len() as u64);
        }
    }
}

fn against_size() {
    #[a2a_cached(cache = cache, skip(cache))]
    fn answer(cache: &CacheManager, chat: &Chat, number: usize) -> Reply {
        Reply::default()
    }

    let payloads = chats(100);
    let caches = [1000, 1_000_000].map(|entries| {
        let backend = InMemoryBackend::new().max_bytes(4 << 30);
        let cache = CacheManager::builder().backend(backend).build().unwrap();
        for (number, chat) in payloads.iter().cycle().take(entries).enumerate() {
            answer(&cache, chat, number / ROTATION);
        }
        assert_eq!(cache.stats().total().entries, entries as u64);
        cache
    });
    let times =
        race(1, &caches.each_ref().map(|cache| sync(&payloads, |chat| answer(cache, chat, 0))));
    let header = ["1,000 entries", "1,000,000 entries", "ratio"];
    Table::new("The same hot keys among more entries, in ns a call.", &header).row(&[
        format!("{:.0}", times[0]),
        format!("{:.0}", times[1]),
        format!("{:.2}×", times[1] / times[0]),
    ]);
}

fn main() {
    against_peers();
    if is_picked("entries") {
        against_size();
    }
}
