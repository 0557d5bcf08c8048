//! Model checks of calls that read one stream as it goes.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use futures_core::Stream;
use shuttle::future::block_on;

use super::{World, check};
use crate::adapter::A2aCacheAdapter;
use crate::error::StreamError;
use crate::policy::Target;

const LENGTH: u32 = 2;

/// Which run made the item, what the truth was then, and the item's place.
type Token = (u32, u32, u32);
type Item = Result<Token, StreamError>;

/// Makes its reader wait before each item.
struct Tokens {
    run: u32,
    truth: u32,
    place: u32,
    is_ready: bool,
    fails: bool,
}

impl Stream for Tokens {
    type Item = Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        self.is_ready = !self.is_ready;
        if self.is_ready {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.place += 1;
        Poll::Ready(match self.place {
            LENGTH if self.fails => Some(Err(StreamError::Failed)),
            ..=LENGTH => Some(Ok((self.run, self.truth, self.place))),
            _ => None,
        })
    }
}

impl World {
    fn stream(&self, fails: bool) -> impl Stream<Item = Item> + Unpin + use<> {
        let world = self.clone();
        let handler = move |()| {
            let (run, truth) = (world.runs.fetch_add(1, SeqCst), world.truth.load(SeqCst));
            Tokens { run, truth, place: 0, is_ready: false, fails: fails && run == 0 }
        };
        let adapter = A2aCacheAdapter::new(&self.cache, "agent").named("stream").tags("tag");
        adapter.fallible().stream(handler, ())
    }
}

fn next(stream: &mut (impl Stream<Item = Item> + Unpin)) -> Option<Item> {
    block_on(poll_fn(|cx| Pin::new(&mut *stream).poll_next(cx)))
}

/// Checks that the items are of one run and in order, and that they are whole or end in an error.
fn read_all(mut stream: impl Stream<Item = Item> + Unpin) -> Item {
    let items: Vec<_> = std::iter::from_fn(|| next(&mut stream)).collect();
    let [Ok((run, truth, 1)), last] = items[..] else { panic!("{items:?}") };
    assert!(last.is_err() || last == Ok((run, truth, LENGTH)), "{items:?}");
    last
}

#[test]
fn readers_on_several_threads_share_one_run() {
    check(|world| {
        let read = |world: &World| read_all(world.stream(false));
        let threads = [world.thread(read), world.thread(read)];
        assert!(read(&world).is_ok());
        assert!(threads.into_iter().all(|thread| thread.join().unwrap().is_ok()));
        assert_eq!(world.runs.load(SeqCst), 1);
    });
}

#[test]
fn a_reader_that_stops_polling_holds_up_nobody() {
    check(|world| {
        let mut idle = world.stream(false);
        let other = world.thread(|world| read_all(world.stream(false)));
        block_on(poll_fn(|cx| Poll::Ready(_ = Pin::new(&mut idle).poll_next(cx))));
        assert!(other.join().unwrap().is_ok());
        assert_eq!(world.runs.load(SeqCst), 1);
    });
}

#[test]
fn a_reader_that_leaves_cuts_nobody_short() {
    check(|world| {
        let leaver = world.thread(|world| _ = next(&mut world.stream(false)));
        let other = world.thread(|world| read_all(world.stream(false)));
        assert!(read_all(world.stream(false)).is_ok() && other.join().unwrap().is_ok());
        leaver.join().unwrap();
        assert!(world.runs.load(SeqCst) <= 2);
    });
}

#[test]
fn a_failed_run_is_neither_spliced_nor_stored() {
    check(|world| {
        let read = |world: &World| read_all(world.stream(true));
        let threads = [world.thread(read), world.thread(read)];
        let ends: Vec<_> =
            [read(&world)].into_iter().chain(threads.map(|it| it.join().unwrap())).collect();
        assert!(ends.iter().any(Result::is_err));
        assert!(read(&world).is_ok());
    });
}

#[test]
fn no_call_after_an_invalidation_joins_a_stream_from_before_it() {
    check(|world| {
        let read = |world: &World| read_all(world.stream(false));
        let earlier = [world.thread(read), world.thread(read)];
        world.truth.store(1, SeqCst);
        world.cache.invalidate(Target::tag("tag")).unwrap();
        assert_eq!(read(&world).unwrap().1, 1);
        assert!(earlier.into_iter().all(|thread| thread.join().unwrap().is_ok()));
        assert_eq!(read(&world).unwrap().1, 1);
    });
}
