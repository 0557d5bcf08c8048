//! Calls that come to run, or to join, later than usual.

use std::time::Duration;

use a2a_cache::{CacheManager, CachedRun, a2a_cached};
use a2a_cache_tests::Runs;
use a2a_cache_tests::script::{Failure, Script, Token, read};
use futures::StreamExt;
use futures::executor::block_on;
use futures::stream::{self, BoxStream};

use super::{begin, invalidate, talk};
use crate::scoped;

/// It returns a `Result`, so its body runs during the call, even if the call then has to wait.
#[a2a_cached(stream, tags("declared"))]
fn eager(script: &Script, is_private: bool) -> Result<BoxStream<'static, Token>, Failure> {
    CachedRun::current().tags("added");
    if is_private {
        CachedRun::current().do_not_cache();
    }
    Ok(script.open().boxed())
}

#[test]
fn a_stream_that_was_opened_while_its_call_waited_is_not_stored() {
    for (is_private, tag) in [(true, "neither"), (false, "declared"), (false, "added")] {
        scoped(|| {
            let script = Script::new(&["", "b.", "c."]);
            let first = eager(&script, is_private).unwrap();
            let second = eager(&script, is_private).unwrap();
            invalidate(tag);
            drop(first);
            assert_eq!(read(second), "b.");
            assert_eq!(read(eager(&script, is_private).unwrap()), "c.");
        });
    }
}

#[test]
fn a_run_that_is_older_than_max_wait_takes_no_more_joiners() {
    let max_wait = Duration::from_millis(50);
    CacheManager::builder().max_wait(max_wait).build().unwrap().scope(|| {
        let script = Script::new(&["a", "b."]);
        let _hung = begin(talk(script.clone()), "a");
        std::thread::sleep(max_wait * 2);
        assert_eq!(read(talk(script.clone())), "b.");
    });
}

#[test]
fn a_stream_of_over_a_million_tiny_items_is_given_whole_and_not_stored() {
    const COUNT: usize = (1 << 20) + 1;

    #[a2a_cached(stream)]
    fn ticks(runs: Runs) -> BoxStream<'static, bool> {
        runs.tick();
        stream::repeat(true).take(COUNT).boxed()
    }

    scoped(|| {
        let runs = Runs::default();
        assert_eq!(block_on(ticks(runs.clone()).count()), COUNT);
        block_on(ticks(runs.clone()).next());
        assert_eq!(runs.count(), 2);
    });
}
