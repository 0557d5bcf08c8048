//! Recordings and dry runs in a shared backend.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use a2a_cache::{CacheManager, Mode, Target, TestClock, a2a_cached, observe, refresh};
use a2a_cache_tests::script::{Script, Token, read};
use a2a_cache_tests::{Redis, Runs};
use futures::Stream;

use crate::{Store, on_both};

on_both!(
    a_recording_is_replayed_whatever_its_age_and_a_replay_drops_nothing,
    streams_and_batches_are_replayed,
    an_answer_with_a_ttl_is_recorded_anew,
    dry_runs_see_each_other_and_stay_apart_from_real_answers,
    a_dry_run_does_not_wait_for_the_lease_of_another,
);

#[a2a_cached(agent_id = "oracle", ttl = "10m")]
fn ask(runs: &Runs) -> usize {
    runs.tick()
}

fn in_mode(store: &Store, mode: Mode) -> CacheManager {
    store.builder().mode(mode).without_memory().build().unwrap()
}

fn refusal(cache: &CacheManager, runs: &Runs) -> String {
    *catch_unwind(AssertUnwindSafe(|| cache.scope(|| ask(runs)))).unwrap_err().downcast().unwrap()
}

fn a_recording_is_replayed_whatever_its_age_and_a_replay_drops_nothing(store: &Store) {
    let (runs, clock) = (Runs::default(), TestClock::new());
    in_mode(store, Mode::Record).scope(|| ask(&runs));
    clock.advance(Duration::from_hours(100_000));
    let replay = store.builder().mode(Mode::Replay).clock(clock).build().unwrap();
    replay.erase(Target::all()).unwrap();
    assert_eq!(replay.scope(|| [refresh(|| ask(&runs)), ask(&runs)]), [1, 1]);
    assert_eq!(in_mode(store, Mode::Record).scope(|| ask(&runs)), 1);
}

fn streams_and_batches_are_replayed(store: &Store) {
    #[a2a_cached(stream)]
    fn talk(script: Script) -> impl Stream<Item = Token> + Send {
        script.open()
    }

    #[a2a_cached(each = items)]
    fn number(runs: &Runs, items: Vec<char>) -> Vec<usize> {
        items.iter().map(|_| runs.tick()).collect()
    }

    let (runs, script) = (Runs::default(), Script::new(&["ab."]));
    for mode in [Mode::Record, Mode::Replay] {
        in_mode(store, mode).scope(|| {
            assert_eq!(read(talk(script.clone())), "ab.");
            assert_eq!(number(&runs, vec!['a', 'b', 'a']), [1, 2, 1]);
        });
    }
}

fn an_answer_with_a_ttl_is_recorded_anew(store: &Store) {
    let runs = Runs::default();
    let modes = [Mode::Normal, Mode::Replay, Mode::Record, Mode::Replay];
    assert_eq!(modes.map(|mode| in_mode(store, mode).scope(|| ask(&runs))), [1, 1, 2, 2]);
}

fn dry_runs_see_each_other_and_stay_apart_from_real_answers(store: &Store) {
    let runs = Runs::default();
    let [one, other, real] =
        [Mode::DryRun, Mode::DryRun, Mode::Normal].map(|it| in_mode(store, it));
    one.scope(|| ask(&runs));
    let report = other.scope(|| observe(|| ask(&runs))).1.unwrap();
    assert!(report.would_hit());
    assert_eq!(other.stats().total().would_differ, 1);
    assert_eq!(real.scope(|| ask(&runs)), 3);
    assert_eq!([one.scope(|| refresh(|| ask(&runs))), real.scope(|| ask(&runs))], [4, 3]);
    one.invalidate(Target::key(report.key.unwrap())).unwrap();
    assert_eq!(real.scope(|| ask(&runs)), 5);
}

fn a_dry_run_does_not_wait_for_the_lease_of_another(store: &Store) {
    #[a2a_cached(skip(meanwhile))]
    fn hold(meanwhile: &dyn Fn()) -> u8 {
        meanwhile();
        0
    }

    let [one, other] = [(); 2].map(|()| in_mode(store, Mode::DryRun));
    let overlap = || std::thread::scope(|s| _ = s.spawn(|| other.scope(|| hold(&|| ()))));
    one.scope(|| hold(&overlap));
    let total = other.stats().total();
    assert_eq!((total.would_hit, total.misses), (1, 0));
}

#[test]
fn a_replay_stores_nothing_and_runs_nothing_when_redis_is_empty_damaged_or_down() {
    let (mut redis, runs) = (Redis::start(), Runs::default());
    let url = redis.url();
    let cache = |mode| CacheManager::builder().url(&url).mode(mode).build().unwrap();
    let replay = cache(Mode::Replay);
    assert!(refusal(&replay, &runs).contains("there is no recording"));
    assert_eq!(redis.keys("*oracle*"), [""; 0]);

    let key = cache(Mode::Record).scope(|| observe(|| ask(&runs))).1.unwrap().key.unwrap();
    for name in redis.keys(&format!("*{}*", key.digest())) {
        let length: usize = redis.query(&format!("STRLEN {name}"));
        redis.run(&format!("SETRANGE {name} {} 7", length - 2));
    }
    assert!(refusal(&replay, &runs).contains("damaged"));

    redis.kill();
    assert!(refusal(&replay, &runs).contains("the backend is down"));
    assert_eq!(runs.count(), 1);
}
