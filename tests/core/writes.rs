//! `#[a2a_invalidates]` and `CachedRun::invalidates`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use a2a_cache::{CacheManager, CachedRun, Source, a2a_cached, a2a_invalidates};
use a2a_cache_tests::Runs;
use futures::FutureExt;

use crate::{ascoped, scoped, source};

#[a2a_cached(tags(format!("order:{id}")))]
fn look_up(id: u8) -> u8 {
    id
}

/// Whether each of the orders 1 and 2 was stored. Both are afterwards.
fn stored() -> [bool; 2] {
    [1, 2].map(|id| source(|| look_up(id)) == Source::Memory)
}

#[derive(Clone, Copy, Debug)]
enum End {
    Well,
    Early,
    Error,
    Panic,
    Never,
}

#[test]
fn a_sync_function_invalidates_after_its_body_however_that_ends() {
    #[a2a_invalidates(format!("order:{id}"))]
    fn cancel(id: u8, end: End) -> Result<u8, std::num::ParseIntError> {
        assert_eq!(stored(), [true; 2]);
        match end {
            End::Early => return Ok(0),
            End::Error => _ = "x".parse::<u8>()?,
            End::Panic => panic!("after the write"),
            End::Well | End::Never => {}
        }
        Ok(id)
    }
    scoped(|| {
        stored();
        for (end, expected) in
            [(End::Well, Some(1)), (End::Early, Some(0)), (End::Error, None), (End::Panic, None)]
        {
            assert_eq!(catch_unwind(|| cancel(1, end)).ok().and_then(Result::ok), expected);
            assert_eq!(stored(), [false, true], "{end:?}");
        }
    });
}

#[tokio::test]
async fn an_async_function_also_invalidates_when_it_is_canceled() {
    #[a2a_invalidates(&tag)]
    async fn cancel(tag: String, end: End) -> Result<String, Box<dyn std::error::Error>> {
        match end {
            End::Early => return Ok(String::new()),
            End::Error => _ = "x".parse::<u8>()?,
            End::Panic => panic!("after the write"),
            End::Never => std::future::pending().await,
            End::Well => {}
        }
        Ok(tag)
    }
    ascoped(async {
        stored();
        for end in [End::Well, End::Early, End::Error, End::Panic, End::Never] {
            AssertUnwindSafe(cancel("order:1".into(), end)).catch_unwind().now_or_never();
            assert_eq!(stored(), [false, true], "{end:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_method_of_an_async_trait_takes_lists_of_tags_and_its_own_cache() {
    #[async_trait::async_trait]
    trait Orders {
        async fn cancel(&self, ids: &[u8]) -> usize;
    }
    struct Shop(CacheManager);
    #[async_trait::async_trait]
    impl Orders for Shop {
        #[a2a_invalidates("unused", ids.iter().map(|id| format!("order:{id}")).collect::<Vec<_>>(), cache = self.0)]
        async fn cancel(&self, ids: &[u8]) -> usize {
            self.0.scope(stored);
            ids.len()
        }
    }
    let shop = Shop(CacheManager::default());
    assert_eq!(shop.cancel(&[1, 2]).await, 2);
    assert_eq!(shop.0.scope(stored), [false; 2]);
}

#[test]
fn a_cached_run_that_writes_is_not_stored_and_nor_is_its_caller() {
    #[a2a_invalidates("order:1")]
    fn cancel() {}
    #[a2a_cached]
    fn handle(by_attribute: bool, runs: &Runs) -> usize {
        if by_attribute {
            cancel();
        } else {
            CachedRun::current().invalidates("order:1");
            // A read between the word and the write.
            stored();
        }
        runs.tick()
    }
    #[a2a_cached]
    fn outer(by_attribute: bool, runs: &Runs) -> usize {
        handle(by_attribute, runs)
    }
    for by_attribute in [true, false] {
        scoped(|| {
            let runs = Runs::default();
            stored();
            assert_eq!([(); 2].map(|()| outer(by_attribute, &runs)), [1, 2]);
            assert_eq!(stored(), [false, true]);
        });
    }
}

#[test]
fn outside_a_run_the_tags_are_invalidated_at_once() {
    scoped(|| {
        stored();
        CachedRun::current().invalidates(["order:2"]);
        assert_eq!(stored(), [true, false]);
    });
}
