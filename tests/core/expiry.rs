//! TTLs and stale answers.

use std::time::Duration;

use a2a_cache::{CacheManager, Source, Target, TestClock, a2a_cached, aobserve, observe};
use a2a_cache_tests::{Gate, Runs, eventually};
use futures::poll;

use crate::{scoped, source};

const MINUTE: Duration = Duration::from_mins(1);

fn cache() -> (CacheManager, TestClock) {
    let clock = TestClock::new();
    (CacheManager::builder().clock(clock.clone()).build().unwrap(), clock)
}

#[test]
fn an_answer_lasts_for_its_ttl_or_else_for_an_hour() {
    #[a2a_cached(ttl = "10m")]
    fn short(runs: &Runs) -> usize {
        runs.tick()
    }

    #[a2a_cached]
    fn default(runs: &Runs) -> usize {
        runs.tick()
    }

    #[a2a_cached(ttl = "never")]
    fn forever(runs: &Runs) -> usize {
        runs.tick()
    }

    let ((cache, clock), runs) = (cache(), <[Runs; 3]>::default());
    let after = |minutes| {
        clock.advance(minutes * MINUTE);
        cache.scope(|| [short(&runs[0]), default(&runs[1]), forever(&runs[2])])
    };
    assert_eq!(after(0), [1, 1, 1]);
    assert_eq!(after(9), [1, 1, 1]);
    assert_eq!(after(1), [2, 1, 1]);
    assert_eq!(after(49), [3, 1, 1]);
    assert_eq!(after(1), [3, 2, 1]);
    assert_eq!(after(50_000_000), [4, 3, 1]);
}

#[a2a_cached(ttl = "1m", stale_if_error = "10m", skip(result), tags("flaky"))]
fn flaky(result: Result<u8, &str>) -> Result<u8, &str> {
    result
}

#[test]
fn a_stale_answer_stands_in_for_an_error_within_its_window() {
    let (cache, clock) = cache();
    cache.scope(|| {
        assert_eq!(flaky(Ok(1)), Ok(1));
        clock.advance(10 * MINUTE);
        let (answer, report) = observe(|| flaky(Err("down")));
        let report = report.unwrap();
        assert_eq!((answer, report.stale, report.age.as_secs()), (Ok(1), true, 600));
        clock.advance(MINUTE);
        assert_eq!(flaky(Err("down")), Err("down"));
        assert_eq!(flaky(Ok(2)), Ok(2));
    });
    assert_eq!(cache.stats().total().stale, 1);
}

#[test]
fn an_invalidated_answer_is_never_served_stale() {
    let (cache, clock) = cache();
    cache.scope(|| {
        assert_eq!(flaky(Ok(1)), Ok(1));
        clock.advance(2 * MINUTE);
        cache.invalidate(Target::tag("flaky")).unwrap();
        assert_eq!(flaky(Err("down")), Err("down"));
    });
}

#[tokio::test]
async fn one_caller_revalidates_while_the_others_get_the_old_answer() {
    #[a2a_cached(ttl = "1m", stale_while_revalidate = "5m", skip(gate))]
    async fn slow(runs: &Runs, gate: Option<&Gate>) -> usize {
        let run = runs.tick();
        if let Some(gate) = gate {
            gate.pass().await;
        }
        run
    }

    let ((cache, clock), runs, gate) = (cache(), Runs::default(), Gate::default());
    let test = async {
        assert_eq!(slow(&runs, None).await, 1);
        clock.advance(2 * MINUTE);
        let mut leader = Box::pin(slow(&runs, Some(&gate)));
        assert!(poll!(&mut leader).is_pending());

        let (answer, report) = aobserve(slow(&runs, None)).await;
        assert_eq!((answer, report.unwrap().stale), (1, true));

        clock.advance(4 * MINUTE);
        let mut too_late = Box::pin(aobserve(slow(&runs, None)));
        assert!(poll!(&mut too_late).is_pending());
        gate.open();
        assert_eq!(leader.await, 2);
        let (answer, report) = too_late.await;
        assert_eq!((answer, report.unwrap().source), (2, Source::Joined));
    };
    cache.ascope(test).await;
}

#[test]
fn by_the_systems_clock_an_answer_hits_within_a_short_ttl_and_never_past_it() {
    #[a2a_cached(ttl = "30ms")]
    fn brief() {}

    scoped(|| {
        eventually(|| source(brief) == Source::Memory);
        std::thread::sleep(Duration::from_millis(30));
        assert_eq!(source(brief), Source::Handler);
    });
}
