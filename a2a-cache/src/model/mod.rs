//! Model checks of the whole way of a call, under `shuttle`'s schedules of threads and tasks.

mod batches;
mod streams;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::AtomicU32;
use shuttle::{Config, Runner, future, thread};

use crate::adapter::A2aCacheAdapter;
use crate::call::refresh;
use crate::manager::CacheManager;
use crate::policy::Target;

/// Fails on a broken assertion or a deadlock. Time stands still, so no timeout can hide one.
fn check(scenario: fn(World)) {
    let mut config = Config::new();
    config.stack_size = 1 << 18;
    let run = move || scenario(World::default());
    Runner::new(RandomScheduler::new_from_seed(1, 2000), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, 4, 2000), config).run(run);
}

/// A cached read of a number that can change.
#[derive(Clone, Default)]
struct World {
    cache: CacheManager,
    truth: Arc<AtomicU32>,
    runs: Arc<AtomicU32>,
}

impl World {
    fn adapter(&self) -> A2aCacheAdapter<crate::adapter::Plain, crate::adapter::Named> {
        A2aCacheAdapter::new(&self.cache, "agent").named("read").tags("tag")
    }

    fn handler(&self) -> u32 {
        self.runs.fetch_add(1, SeqCst);
        self.truth.load(SeqCst)
    }

    fn read(&self) -> u32 {
        self.adapter().process(|()| self.handler(), ())
    }

    async fn aread(&self) -> u32 {
        let handler = async |()| {
            let answer = self.handler();
            future::yield_now().await;
            answer
        };
        self.adapter().aprocess(handler, ()).await
    }

    fn thread<T: Send + 'static>(&self, body: fn(&Self) -> T) -> thread::JoinHandle<T> {
        let world = self.clone();
        thread::spawn(move || body(&world))
    }

    /// Starts a read, and drops it at its first wait.
    fn cancelled_read(&self) {
        let mut read = pin!(self.aread());
        future::block_on(poll_fn(|cx| Poll::Ready(_ = read.as_mut().poll(cx))));
    }
}

#[test]
fn threads_and_tasks_share_one_run() {
    check(|world| {
        let threads = [world.thread(World::read), world.thread(World::read)];
        future::block_on(world.aread());
        for thread in threads {
            thread.join().unwrap();
        }
        assert_eq!(world.runs.load(SeqCst), 1);
    });
}

#[test]
fn a_cancelled_caller_strands_nobody_and_costs_one_run_at_most() {
    check(|world| {
        let cancelled = world.thread(World::cancelled_read);
        let reader = world.thread(World::read);
        future::block_on(world.aread());
        cancelled.join().unwrap();
        reader.join().unwrap();
        assert!(world.runs.load(SeqCst) <= 2);
    });
}

#[test]
fn no_call_after_an_invalidation_sees_an_answer_from_before_it() {
    check(|world| {
        let earlier = [world.thread(World::cancelled_read), world.thread(|world| _ = world.read())];
        let rival = world.thread(|world| world.cache.invalidate(Target::all()).unwrap());
        world.truth.store(1, SeqCst);
        world.cache.invalidate(Target::tag("tag")).unwrap();
        assert_eq!(future::block_on(world.aread()), 1);
        earlier.into_iter().chain([rival]).for_each(|thread| thread.join().unwrap());
        assert_eq!(world.read(), 1);
        assert!(world.cache.stats().total().entries <= 1);
    });
}

#[test]
fn no_call_after_an_invalidation_sees_an_answer_built_on_one_from_before_it() {
    fn outer(world: &World) -> u32 {
        A2aCacheAdapter::new(&world.cache, "agent").named("outer").process(|()| world.read(), ())
    }

    check(|world| {
        let earlier = [world.thread(outer), world.thread(World::read)];
        world.truth.store(1, SeqCst);
        world.cache.invalidate(Target::tag("tag")).unwrap();
        assert_eq!(outer(&world), 1);
        for thread in earlier {
            thread.join().unwrap();
        }
        assert_eq!(outer(&world), 1);
    });
}

#[test]
fn an_older_run_never_overwrites_a_refresh() {
    check(|world| {
        let earlier = [world.thread(World::read), world.thread(World::read)];
        world.truth.store(1, SeqCst);
        assert_eq!(refresh(|| world.read()), 1);
        for thread in earlier {
            thread.join().unwrap();
        }
        assert_eq!(world.read(), 1);
    });
}

#[test]
fn two_runs_that_need_each_other_both_end() {
    fn chase(world: &World, key: bool, depth: u32) -> u32 {
        let handler = |_| if depth == 0 { 0 } else { chase(world, !key, depth - 1) };
        world.adapter().process(handler, key)
    }

    check(|world| {
        let other = world.thread(|world| chase(world, true, 1));
        assert_eq!(chase(&world, false, 1) + other.join().unwrap(), 0);
    });
}
