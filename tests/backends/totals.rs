//! Daily totals, and the command that prints them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use a2a_cache::{CacheManager, Mode, RedisBackend, Source, Target, TestClock, a2a_cached, spent};
use a2a_cache_tests::{
    Proxy, Redis, RedisCluster, child, is_child, isolated, operator_command, within,
};
use serde_json::{Value, json};

use crate::forks::forked;
use crate::{PATIENCE, Store, call, on_both, patient};

on_both! {
    the_totals_of_several_managers_add_up_and_outlast_an_erasure,
    a_running_manager_adds_each_call_once,
    a_dropped_manager_adds_its_last_calls,
    each_day_has_its_own_totals,
    names_stay_text,
    a_dry_run_shows_what_it_would_have_saved,
    the_format_is_that_of_the_golden_file,
}

const DAY: Duration = Duration::from_hours(24);

#[a2a_cached(agent_id = "plan:ner")]
fn plan() -> u8 {
    spent("tokens", 1200.0);
    spent("usd", 0.25);
    1
}

fn ask(cache: &CacheManager, times: usize) {
    (0..times).for_each(|_| _ = cache.scope(plan));
}

fn printed(url: &str, arguments: &[&str]) -> String {
    let mut command = operator_command();
    command.env_remove("A2A_CACHE_NAMESPACE").args(["savings", "--url", url]).args(arguments);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn rows(url: &str) -> Vec<Value> {
    printed(url, &["--json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Hits and misses, over all days, since a test may pass midnight.
fn counts(url: &str) -> [u64; 2] {
    let rows = rows(url);
    ["hits", "misses"].map(|name| rows.iter().map(|row| row[name].as_u64().unwrap()).sum())
}

/// A clock that is at the start of tomorrow, so that midnight is far off, and that day's number.
fn tomorrow() -> (TestClock, u32) {
    let (clock, now) = (TestClock::new(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap());
    clock.advance(DAY.saturating_sub(Duration::from_secs(now.as_secs() % DAY.as_secs())));
    (clock, (now.as_secs() / DAY.as_secs() + 1).try_into().unwrap())
}

fn adds_up(url: &str) {
    let (clock, _) = tomorrow();
    for times in [3, 1] {
        let cache = patient(url).clock(clock.clone()).build().unwrap();
        ask(&cache, times);
        cache.close().unwrap();
    }
    patient(url).build().unwrap().erase(Target::all()).unwrap();
    let [row] = &rows(url)[..] else { panic!("{:?}", rows(url)) };
    assert_eq!(
        json!([
            row["agent"],
            row["hits"],
            row["misses"],
            row["hit_rate"],
            row["spent"],
            row["saved"]
        ]),
        json!(["plan:ner", 3, 1, 0.75, {"tokens": 1200.0, "usd": 0.25}, {"tokens": 3600.0, "usd": 0.75}])
    );
    let table = printed(url, &[]);
    assert!(table.contains("saved tokens") && table.contains("3600"), "{table}");
    assert!(table.contains("███████████████·····   75.0% hit"), "{table}");
    assert_eq!(printed(url, &["--namespace", "other"]), "no totals in the namespace other\n");
}

fn the_totals_of_several_managers_add_up_and_outlast_an_erasure(store: &Store) {
    adds_up(&store.url());
}

#[test]
fn totals_add_up_on_a_cluster() {
    let cluster = RedisCluster::start();
    adds_up(&cluster.url());
}

fn a_running_manager_adds_each_call_once(store: &Store) {
    let cache = store.cache();
    ask(&cache, 3);
    within(PATIENCE, || counts(&store.url()) == [2, 1]);
    ask(&cache, 2);
    cache.close().unwrap();
    assert_eq!(counts(&store.url()), [4, 1]);
}

fn a_dropped_manager_adds_its_last_calls(store: &Store) {
    ask(&store.cache(), 3);
    within(PATIENCE, || counts(&store.url()) == [2, 1]);
}

fn each_day_has_its_own_totals(store: &Store) {
    for clock in [TestClock::new(), tomorrow().0] {
        let cache = store.builder().clock(clock).build().unwrap();
        ask(&cache, 1);
        cache.close().unwrap();
    }
    let rows = rows(&store.url());
    assert!(rows.len() == 2 && rows[0]["day"].as_str() < rows[1]["day"].as_str(), "{rows:?}");
}

#[test]
fn the_disk_drops_a_day_after_ninety() {
    let (store, (clock, first)) = (Store::disk(), tomorrow());
    for days_later in [0, 1, 89] {
        clock.advance(DAY * days_later);
        let cache = store.builder().clock(clock.clone()).build().unwrap();
        ask(&cache, 1);
        cache.close().unwrap();
    }
    let kept =
        file(&store).query_row("SELECT min(day), count(*) FROM totals_1", [], |row| row.try_into());
    assert_eq!(kept, Ok((first + 1, 2)));
}

fn a_dry_run_shows_what_it_would_have_saved(store: &Store) {
    let cache = store.builder().mode(Mode::DryRun).clock(tomorrow().0).build().unwrap();
    ask(&cache, 4);
    cache.close().unwrap();
    let row = &rows(&store.url())[0];
    assert_eq!(
        json!([row["hits"], row["would_hit"], row["would_differ"], row["would_save"]["usd"]]),
        json!([0, 3, 0, 0.75])
    );
    let table = printed(&store.url(), &[]);
    assert!(table.contains("would save usd") && table.contains("75.0% would hit"), "{table}");
}

fn names_stay_text(store: &Store) {
    const NAME: &str = "a:}*\u{1b}[2J\n";

    #[a2a_cached(agent_id = "a:}*\u{1b}[2J\n")]
    fn odd() -> u8 {
        spent(NAME, 2.0);
        1
    }

    let cache = store.cache();
    cache.scope(odd);
    cache.close().unwrap();
    let row = &rows(&store.url())[0];
    assert_eq!((&row["agent"], &row["spent"]), (&json!(NAME), &json!({NAME: 2.0})));
    let table = printed(&store.url(), &[]);
    assert_eq!((table.lines().count(), table.contains('\u{1b}')), (4, false));
}

fn file(store: &Store) -> rusqlite::Connection {
    rusqlite::Connection::open(store.url().replace("disk://", "")).unwrap()
}

fn the_format_is_that_of_the_golden_file(store: &Store) {
    let golden: Value = serde_json::from_str(include_str!("golden/totals-1.json")).unwrap();
    let (clock, day) = tomorrow();
    let cache = store.builder().namespace("my app").clock(clock).build().unwrap();
    ask(&cache, 3);
    cache.close().unwrap();
    if let Store::Redis(redis) = store {
        let key = golden["redis"]["key"].as_str().unwrap().replace("DAY", &day.to_string());
        let mut fields: BTreeMap<String, String> = redis.query(&format!("HGETALL {key}"));
        assert_eq!(fields.extract_if(.., |name, _| name.starts_with('@')).count(), 1);
        fields.remove("plan%3Aner:seconds_saved");
        assert_eq!(json!(fields), golden["redis"]["fields"]);
        assert_eq!(redis.query::<u64>(&format!("TTL {key}")).div_ceil(DAY.as_secs()), 90);
    } else {
        let read = "SELECT json_object('namespace', namespace, 'agent', agent,
                    'figures', json_remove(figures, '$.seconds_saved')) FROM totals_1 WHERE day = ?1";
        let row: String = file(store).query_row(read, [day], |row| row.get(0)).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&row).unwrap(), golden["disk"]);
    }
}

#[test]
fn a_program_that_just_ends_adds_its_calls() {
    if is_child() {
        let cache = patient(&std::env::var("STORE").unwrap()).build().unwrap();
        cache.install();
        return ask(&cache, 3);
    }
    for store in [Store::redis(), Store::disk()] {
        // The wait at the exit is short, and a busy machine may pass it.
        within(PATIENCE, || {
            assert!(child().env("STORE", store.url()).output().unwrap().status.success());
            counts(&store.url())[0] >= 2
        });
    }
}

#[test]
fn a_forked_child_adds_only_its_own_calls() {
    isolated(&[], || {
        let store = Store::redis();
        let cache = store.cache();
        ask(&cache, 3);
        let child = || {
            ask(&cache, 1);
            cache.close().unwrap();
        };
        forked(child, || ());
        cache.close().unwrap();
        assert_eq!(counts(&store.url()), [3, 1]);
    });
}

#[test]
fn calls_during_an_outage_are_added_after_it() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis);
    proxy.cut();
    let cache =
        CacheManager::builder().backend(RedisBackend::new(&proxy.url()).unwrap()).build().unwrap();
    ask(&cache, 3);
    std::thread::sleep(Duration::from_secs(6));
    assert_eq!(counts(&redis.url()), [0, 0]);
    proxy.resume();
    within(PATIENCE, || counts(&redis.url()) == [2, 1]);
}

#[test]
fn an_addition_that_took_effect_and_failed_is_not_made_again() {
    let (redis, (clock, day)) = (Redis::start(), tomorrow());
    let key = format!("a2a-cache:{{default}}:totals:1:{day}");
    redis.run(&format!("HSET {key} plan%3Aner:spent:usd damaged"));
    let cache = patient(&redis.url()).clock(clock).build().unwrap();
    ask(&cache, 3);
    within(PATIENCE, || counts(&redis.url()) == [2, 1]);
    ask(&cache, 1);
    cache.close().unwrap();
    assert_eq!(counts(&redis.url()), [3, 1]);
}

#[test]
fn a_user_who_may_not_write_totals_goes_on_caching_and_adds_them_once_allowed() {
    let redis = Redis::start();
    redis.run(
        "ACL SETUSER app on >pw ~a2a-cache:*:?}:* ~a2a-cache:*}:[lhs]* +@all -@dangerous -@pubsub",
    );
    let cache = crate::bare(&redis.url().replace("://", "://app:pw@"));
    assert_eq!(call(&cache, 1), Source::Handler);
    let is_denied = || format!("{:?}", redis.query::<redis::Value>("ACL LOG")).contains("totals");
    within(PATIENCE, is_denied);
    assert_eq!((call(&cache, 1), cache.stats().total().errors), (Source::Shared, 0));
    redis.run("ACL SETUSER app ~a2a-cache:*");
    cache.close().unwrap();
    assert_eq!(counts(&redis.url()), [1, 1]);
}
