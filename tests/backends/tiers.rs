//! Memory in front of a shared backend. Each manager here stands for a process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use a2a_cache::{
    A2aCacheAdapter, CacheManager, Source, Target, TestClock, a2a_cached, observe, refresh,
};
use a2a_cache_tests::{Gate, Runs, eventually};
use futures::future::{join, join_all, select};
use tokio::runtime::Runtime;

use crate::{Store, acall, bare, bare_by_default, call, double, on_both};

const MINUTE: Duration = Duration::from_mins(1);

on_both! {
    a_copy_in_memory_keeps_its_original_expiry,
    without_memory_every_hit_reads_the_backend,
    namespaces_share_nothing,
    a_lease_is_released_on_every_exit,
    nobody_waits_for_a_run_that_is_older_than_the_longest_wait,
    stale_answers_come_from_the_backend_too,
    an_entry_keeps_the_tags_of_the_call_that_computed_it,
    a_manager_is_not_disturbed_by_the_echo_of_its_own_invalidation,
    closures_without_a_name_stay_in_their_process,
    a_caller_that_is_polled_late_is_no_outage,
}

fn clocked(store: &Store, clock: &TestClock) -> CacheManager {
    store.builder().clock(clock.clone()).build().unwrap()
}

fn a_copy_in_memory_keeps_its_original_expiry(store: &Store) {
    let clock = TestClock::new();
    call(&store.cache(), 1);
    clock.advance(59 * MINUTE + Duration::from_secs(50));
    let reader = clocked(store, &clock);
    let report = reader.scope(|| observe(|| double(1))).1.unwrap();
    assert_eq!((report.source, report.age.as_secs() / 60), (Source::Shared, 59));
    assert_eq!(call(&reader, 1), Source::Memory);
    clock.advance(Duration::from_secs(10));
    assert_eq!(call(&reader, 1), Source::Handler);
    let stats = reader.stats().total();
    assert_eq!((stats.shared_hits, stats.memory_hits, stats.misses), (1, 1, 1));
}

fn without_memory_every_hit_reads_the_backend(store: &Store) {
    let cache = bare(&store.url());
    assert_eq!(
        [(); 3].map(|()| call(&cache, 1)),
        [Source::Handler, Source::Shared, Source::Shared]
    );
    assert_eq!(cache.stats().total().entries, 0);
}

fn namespaces_share_nothing(store: &Store) {
    let [a, b] =
        ["a", "a*"].map(|name| store.builder().namespace(name).without_memory().build().unwrap());
    assert_eq!([call(&a, 1), call(&b, 1)], [Source::Handler; 2]);
    b.invalidate(Target::all()).unwrap();
    assert_eq!([call(&a, 1), call(&b, 1)], [Source::Shared, Source::Handler]);
}

#[a2a_cached(ttl = "1m", stale_while_revalidate = "5m", stale_if_error = "10m", skip(gate, fails))]
async fn gated(runs: &Runs, gate: Option<&Gate>, fails: bool) -> Result<usize, ()> {
    let run = runs.tick();
    if let Some(gate) = gate {
        gate.pass().await;
    }
    if fails { Err(()) } else { Ok(run) }
}

fn a_lease_is_released_on_every_exit(store: &Store) {
    #[a2a_cached(skip(end))]
    fn exits(end: fn() -> Option<f64>) -> Option<f64> {
        end()
    }

    // A lease that was left behind would keep the second waiting until it gave up.
    let first = store.builder().lease_term(Duration::from_hours(1)).build().unwrap();
    let second = store.builder().max_wait(crate::PATIENCE).build().unwrap();
    let gave_up = |report: Option<a2a_cache::Report>| {
        report.unwrap().cause == Some(a2a_cache::MissCause::WaitedTooLong)
    };
    let ends: [fn() -> _; 3] =
        [|| None, || Some(f64::NAN), || std::panic::resume_unwind(Box::new(()))];
    for end in ends {
        first.invalidate(Target::all()).unwrap();
        _ = catch_unwind(AssertUnwindSafe(|| first.scope(|| exits(end))));
        let (answer, report) = second.scope(|| a2a_cache::observe(|| exits(|| None)));
        assert_eq!((answer, gave_up(report)), (None, false));
    }
    let (runs, gate) = (Runs::default(), Gate::default());
    Runtime::new().unwrap().block_on(async {
        select(Box::pin(first.ascope(gated(&runs, Some(&gate), false))), Box::pin(runs.reach(1)))
            .await;
        let (answer, report) = second.ascope(a2a_cache::aobserve(gated(&runs, None, false))).await;
        assert_eq!((answer, gave_up(report)), (Ok(2), false));
    });
}

fn nobody_waits_for_a_run_that_is_older_than_the_longest_wait(store: &Store) {
    let impatient = || store.builder().max_wait(Duration::from_millis(50)).build().unwrap();
    let (runs, gate) = (Runs::default(), Gate::default());
    let other = async {
        runs.reach(1).await;
        let answer = impatient().ascope(gated(&runs, None, false)).await;
        gate.open();
        answer
    };
    let both = join(impatient().ascope(gated(&runs, Some(&gate), false)), other);
    assert_eq!(Runtime::new().unwrap().block_on(both), (Ok(1), Ok(2)));
}

fn stale_answers_come_from_the_backend_too(store: &Store) {
    let (clock, runs, gate) = (TestClock::new(), Runs::default(), Gate::default());
    let cold = || store.builder().clock(clock.clone()).without_memory().build().unwrap();
    Runtime::new().unwrap().block_on(async {
        assert_eq!(cold().ascope(gated(&runs, None, false)).await, Ok(1));
        clock.advance(2 * MINUTE);
        let failing = cold();
        assert_eq!(failing.ascope(gated(&runs, None, true)).await, Ok(1));
        // Until its lease is released, the leader below would take the stale answer.
        failing.aclose().await.unwrap();

        let (leader, other) = (cold(), cold());
        let others = async {
            runs.reach(3).await;
            let calls =
                [&leader, &leader, &other, &other].map(|c| c.ascope(gated(&runs, None, false)));
            assert_eq!(join_all(calls).await, [Ok(1); 4]);
            gate.open();
        };
        assert_eq!(join(leader.ascope(gated(&runs, Some(&gate), false)), others).await.0, Ok(3));
        assert_eq!(other.ascope(gated(&runs, None, false)).await, Ok(3));
    });
}

fn an_entry_keeps_the_tags_of_the_call_that_computed_it(store: &Store) {
    #[a2a_cached(skip(tag), tags(tag))]
    fn tagged(runs: &Runs, tag: &str) -> usize {
        runs.tick()
    }

    let (writer, reader, runs) = (store.cache(), store.cache(), Runs::default());
    assert_eq!([writer.scope(|| tagged(&runs, "a")), reader.scope(|| tagged(&runs, "b"))], [1, 1]);
    writer.invalidate(Target::tag("a")).unwrap();
    eventually(|| reader.scope(|| tagged(&runs, "b")) == 2);
}

fn a_manager_is_not_disturbed_by_the_echo_of_its_own_invalidation(store: &Store) {
    let cache = store.cache();
    cache.scope(|| refresh(|| double(1)));
    std::thread::sleep(Duration::from_millis(600));
    assert_eq!(call(&cache, 1), Source::Memory);
}

fn closures_without_a_name_stay_in_their_process(store: &Store) {
    #[a2a_cached(skip(f))]
    fn apply(f: impl Fn(u32) -> u32) -> u32 {
        f(5)
    }

    let (a, b) = (store.cache(), store.cache());
    assert_eq!([a.scope(|| apply(|n| n + 1)), b.scope(|| apply(|n| n + 2))], [6, 7]);
    let [on_a, on_b] = [&a, &b].map(|cache| A2aCacheAdapter::new(cache, "agent"));
    assert_eq!([on_a.process(|n| n + 1, 5), on_b.process(|n| n + 2, 5)], [6, 7]);
    assert_eq!(a.stats().total().unshared, 2);

    on_a.process(str::len, "shared");
    assert_eq!(observe(|| on_b.process(str::len, "shared")).1.unwrap().source, Source::Shared);
}

fn a_caller_that_is_polled_late_is_no_outage(store: &Store) {
    let cache = bare_by_default(&store.url());
    // Making the file can outlast the default timeout.
    eventually(|| call(&cache, 0) == Source::Shared);
    let errors = cache.stats().total().errors;
    let blocker = || async { std::thread::sleep(Duration::from_millis(700)) };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        for _ in 0..20 {
            acall(&cache, 0).await;
        }
        assert_eq!(join(acall(&cache, 0), blocker()).await.0, Source::Shared);
        assert_eq!(join(acall(&cache, 1), blocker()).await.0, Source::Handler);
        assert_eq!(acall(&cache, 1).await, Source::Shared);
    });
    assert_eq!(cache.stats().total().errors, errors);
}
