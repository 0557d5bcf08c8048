//! A cached run depends on what its executor uses.

use std::time::Duration;

use a2a::TaskState;
use a2a_cache::server::{CachedExecutor, CachedRun};
use a2a_cache::{CacheManager, Target, TestClock, a2a_cached};
use a2a_cache_tests::echo::status;
use a2a_server::{ExecutorContext, ServiceParams};
use futures::{StreamExt, stream};

use crate::executor::{hits, say, sdk};
use crate::layer::Script;

#[a2a_cached(agent_id = "library", ttl = "1m", tags("doc"))]
async fn read() -> String {
    tokio::task::yield_now().await;
    "text".to_owned()
}

fn reader(cache: &CacheManager) -> CachedExecutor {
    let scope = cache.clone();
    let script = Script(move |context: ExecutorContext| {
        let answer = async move {
            let text = read().await;
            CachedRun::of(&context).tags("late");
            Ok(status(&context, TaskState::Completed, &text))
        };
        stream::once(scope.ascope(answer)).boxed()
    });
    CachedExecutor::stateless("reader", script).cache(cache)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_dropped_with_a_function_or_an_executor_that_it_used() {
    let (cache, headers) = (CacheManager::default(), ServiceParams::new());
    let nested = CachedExecutor::stateless("outer", reader(&cache).tags("inner")).cache(&cache);
    for (executor, tags) in [(reader(&cache), &["doc"][..]), (nested, &["doc", "inner", "late"])] {
        let handler = sdk(executor);
        cache.invalidate(Target::all()).unwrap();
        assert!(!hits(&handler, &headers, say("a")).await);
        for tag in tags {
            assert!(hits(&handler, &headers, say("a")).await, "{tag}");
            cache.invalidate(Target::tag(*tag)).unwrap();
            assert!(!hits(&handler, &headers, say("a")).await, "{tag}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_goes_with_an_inner_agent_and_without_a_ttl_expires_with_its_answer() {
    let (clock, headers) = (TestClock::new(), ServiceParams::new());
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    let stated = reader(&cache).version("stated").ttl(Duration::from_mins(10));
    for (handler, outlasts) in [(sdk(reader(&cache)), false), (sdk(stated), true)] {
        for _ in 0..2 {
            cache.invalidate(Target::agent("library")).unwrap();
            assert!(
                !hits(&handler, &headers, say("a")).await
                    && hits(&handler, &headers, say("a")).await
            );
        }
        clock.advance(Duration::from_secs(61));
        assert_eq!(hits(&handler, &headers, say("a")).await, outlasts);
    }
}
