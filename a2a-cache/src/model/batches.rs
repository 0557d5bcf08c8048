//! Model checks of batches that overlap.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use a2a_cache_macros::a2a_cached;
use shuttle::future;

use super::{World, check};
use crate::policy::Target;

impl World {
    /// Adds the truth to each item. `runs` counts the items that are paid for.
    #[a2a_cached(crate = crate, cache = self.cache, each = items, skip(self, works), tags("tag"))]
    async fn add(&self, items: &[u32], works: bool) -> Result<Vec<u32>, ()> {
        let truth = self.truth.load(SeqCst);
        future::yield_now().await;
        works.then_some(()).ok_or(())?;
        self.runs.fetch_add(items.len().try_into().unwrap(), SeqCst);
        Ok(items.iter().map(|item| item + truth).collect())
    }

    fn expect_items(&self, items: &[u32]) {
        assert_eq!(future::block_on(self.add(items, true)).unwrap(), items);
    }
}

#[test]
fn batches_in_any_order_pay_once_for_each_item() {
    check(|world| {
        let others = [
            world.thread(|world| world.expect_items(&[3, 2, 1])),
            world.thread(|world| world.expect_items(&[2, 4, 3, 2])),
        ];
        world.expect_items(&[1, 2, 4]);
        for thread in others {
            thread.join().unwrap();
        }
        assert_eq!(world.runs.load(SeqCst), 4);
    });
}

#[test]
fn a_batch_that_fails_or_is_cancelled_leaves_no_hole() {
    check(|world| {
        let failed = world.thread(|world| _ = future::block_on(world.add(&[3, 2], false)));
        let cancelled = world.thread(|world| {
            let mut batch = pin!(world.add(&[1, 3], true));
            future::block_on(poll_fn(|cx| Poll::Ready(_ = batch.as_mut().poll(cx))));
        });
        world.expect_items(&[1, 2, 3]);
        failed.join().unwrap();
        cancelled.join().unwrap();
        assert_eq!(world.runs.load(SeqCst), 3);
    });
}

#[test]
fn no_batch_after_an_invalidation_has_an_item_from_before_it() {
    check(|world| {
        let earlier = world.thread(|world| _ = future::block_on(world.add(&[20, 10], true)));
        world.truth.store(1, SeqCst);
        world.cache.invalidate(Target::tag("tag")).unwrap();
        assert_eq!(future::block_on(world.add(&[10, 20], true)), Ok(vec![11, 21]));
        earlier.join().unwrap();
    });
}

#[test]
fn two_batches_whose_handlers_need_each_others_items_both_end() {
    #[a2a_cached(crate = crate, cache = world.cache, each = items, skip(world, then))]
    fn chase(world: &World, items: Vec<u32>, then: &[u32]) -> Vec<u32> {
        assert_eq!(chase(world, then.to_vec(), &[]), then);
        items
    }

    check(|world| {
        let other = world.thread(|world| chase(world, vec![1, 2], &[3, 4, 1]));
        assert_eq!(chase(&world, vec![4, 3, 2], &[2, 1]), [4, 3, 2]);
        assert_eq!(other.join().unwrap(), [1, 2]);
    });
}
