//! The peak memory of a stream, by its length and by its joiners.
//!
//! It is apart from `stream`, since counting allocations slows them.

use a2a_cache::{CacheManager, a2a_cached};
use a2a_cache_benches::{Table, tokens};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on_stream;
use futures::stream::{self, BoxStream, StreamExt};

type Tokens = BoxStream<'static, anyhow::Result<String>>;

#[a2a_cached(stream, cache = cache, skip(cache, source))]
fn cached(cache: &CacheManager, source: Tokens) -> Tokens {
    source
}

/// The most that `work` holds at once, in KiB. Only this thread's allocations are counted.
fn peak(work: impl FnOnce()) -> f64 {
    f64::from(u32::try_from(allocation_counter::measure(work).bytes_max).unwrap()) / 1024.0
}

/// Each reader takes one item while the run is held. Then they finish in turn, so all but one lag.
fn read(items: usize, joiners: usize) -> f64 {
    let cache = CacheManager::builder().build().unwrap();
    peak(|| {
        let (release, released) = oneshot::channel::<()>();
        let rest = released.map(move |_| stream::iter(tokens(items - 1))).flatten_stream();
        let source = stream::iter(tokens(1)).chain(rest).map(Ok).boxed();
        // The joiners' own sources are empty, so their items can only be the first caller's.
        let sources = [source].into_iter().chain((0..joiners).map(|_| stream::empty().boxed()));
        let begin = |source| {
            let mut reader = block_on_stream(cached(&cache, source));
            reader.next().unwrap().unwrap();
            reader
        };
        let readers: Vec<_> = sources.map(begin).collect();
        drop(release);
        for reader in readers {
            assert_eq!(1 + reader.flatten().count(), items);
        }
    })
}

fn main() {
    // The first call sets up what the whole process shares.
    read(1, 1);

    let header = ["items  ", "in a Vec", "a2a-cache", "ours ÷ Vec", "ours ÷ row above"];
    let (table, mut shorter) = (Table::new("The peak of one stream, in KiB.", &header), None);
    for items in [1_000, 10_000, 100_000] {
        let bare = peak(|| drop(std::hint::black_box(tokens(items).collect::<Vec<_>>())));
        let ours = read(items, 0);
        table.row(&[
            items.to_string(),
            format!("{bare:.0}"),
            format!("{ours:.0}"),
            format!("{:.2}×", ours / bare),
            shorter.replace(ours).map_or_else(String::new, |it| format!("{:.1}×", ours / it)),
        ]);
    }

    let header = ["items  ", "no joiner", "1,000 joiners", "÷ no joiner", "bytes a joiner"];
    let table = Table::new("The peak of a stream with joiners, in KiB.", &header);
    for items in [1_000, 10_000, 100_000] {
        let [alone, joined] = [0, 1_000].map(|joiners| read(items, joiners));
        table.row(&[
            items.to_string(),
            format!("{alone:.0}"),
            format!("{joined:.0}"),
            format!("{:.2}×", joined / alone),
            format!("{:.0}", (joined - alone) * 1024.0 / 1e3),
        ]);
    }
}
