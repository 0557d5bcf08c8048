//! Choosing, steering and watching a cache.

use std::sync::LazyLock;
use std::time::Duration;

use a2a_cache::{
    CacheKey, CacheManager, Source, Target, TestClock, Ttl, a2a_cached, abypass, aobserve,
    arefresh, bypass, observe, refresh,
};
use a2a_cache_tests::{Logs, Runs, isolated};
use serde_json::json;

use crate::{ascoped, scoped, source};

#[a2a_cached(agent_id = "counter")]
fn count(runs: &Runs) -> usize {
    runs.tick()
}

#[a2a_cached]
async fn acount(runs: &Runs) -> usize {
    tokio::task::yield_now().await;
    runs.tick()
}

#[a2a_cached(agent_id = "tagged", tags(tags))]
fn tagged(tags: &[&str]) {}

#[test]
fn handlers_work_before_an_install_and_follow_each_later_one() {
    isolated(&[], || {
        let runs = Runs::default();
        assert_eq!([count(&runs), count(&runs)], [1, 1]);
        let cache = CacheManager::default();
        cache.install();
        assert_eq!([count(&runs), count(&runs)], [2, 2]);
        assert_eq!(cache.stats().agent("counter").memory_hits, 1);
        CacheManager::disabled().install();
        assert_eq!([count(&runs), count(&runs)], [3, 4]);
    });
}

#[test]
fn the_cache_option_outranks_a_scope() {
    static OWN: LazyLock<CacheManager> = LazyLock::new(CacheManager::default);

    #[a2a_cached(cache = OWN)]
    fn own(runs: &Runs) -> usize {
        runs.tick()
    }

    let runs = Runs::default();
    assert_eq!([scoped(|| own(&runs)), scoped(|| own(&runs))], [1, 1]);
    assert_eq!([scoped(|| count(&runs)), scoped(|| count(&runs))], [2, 3]);
}

#[tokio::test]
async fn interleaved_scopes_stay_apart() {
    let runs = Runs::default();
    let twice = || ascoped(async { [acount(&runs).await, acount(&runs).await] });
    let (a, b) = futures::join!(twice(), twice());
    assert!(a[0] == a[1] && b[0] == b[1] && a != b, "{a:?} {b:?}");
}

#[test]
fn the_environment_sets_the_namespace_and_ttl() {
    let env =
        [("A2A_CACHE_URL", " memory:// "), ("A2A_CACHE_NAMESPACE", "app"), ("A2A_CACHE_TTL", "5m")];
    isolated(&env, || {
        assert_eq!(CacheManager::from_env().unwrap().namespace(), "app");
        let (clock, runs) = (TestClock::new(), Runs::default());
        CacheManager::builder().env().clock(clock.clone()).build().unwrap().install();
        assert_eq!([count(&runs), count(&runs)], [1, 1]);
        clock.advance(Duration::from_mins(5));
        assert_eq!(count(&runs), 2);
    });
}

#[test]
fn a_bad_variable_is_named() {
    isolated(&[("A2A_CACHE_URL", ""), ("A2A_CACHE_TTL", "10")], || {
        let error = CacheManager::from_env().unwrap_err().to_string();
        assert!(error.contains(r#"A2A_CACHE_TTL: invalid TTL "10""#), "{error}");
        assert!(error.contains(r#"the unit is missing; write "10s""#), "{error}");
    });
}

#[test]
fn bad_settings_are_errors_that_hold_no_password() {
    let error = CacheManager::from_url("memcached://:hunter2@localhost").unwrap_err();
    assert!(error.to_string().contains("memory://") && !format!("{error:?}").contains("hunter2"));
    assert!(
        CacheManager::builder()
            .namespace("")
            .build()
            .unwrap_err()
            .to_string()
            .contains("namespace")
    );
    assert!(
        CacheManager::builder()
            .ttl(Duration::ZERO)
            .build()
            .unwrap_err()
            .to_string()
            .contains("ttl")
    );
    assert_eq!(" Never ".parse::<Ttl>().unwrap(), Ttl::Never);
    assert_eq!(
        CacheManager::from_url("off://").unwrap().scope(|| source(|| tagged(&[]))),
        Source::Uncached
    );
}

#[test]
fn an_invalidation_drops_what_it_names_and_nothing_else() {
    let runs = Runs::default();
    let calls: [&dyn Fn(); 4] =
        [&|| tagged(&["a"]), &|| tagged(&["a", "b"]), &|| tagged(&["a*"]), &|| _ = count(&runs)];
    let key: CacheKey =
        scoped(|| observe(calls[1])).1.unwrap().key.unwrap().to_string().parse().unwrap();
    for (target, dropped) in [
        (Target::key(key), [false, true, false, false]),
        (Target::tag("a"), [true, true, false, false]),
        (Target::tag("a*"), [false, false, true, false]),
        (Target::tag("counter"), [false; 4]),
        (Target::agent("counter"), [false, false, false, true]),
        (Target::all(), [true; 4]),
    ] {
        let cache = CacheManager::default();
        cache.scope(|| calls.map(source));
        cache.invalidate(target.clone()).unwrap();
        let left = dropped.iter().filter(|dropped| !**dropped).count();
        assert_eq!(cache.stats().total().entries, left as u64);
        assert_eq!(
            cache.scope(|| calls.map(|call| source(call) == Source::Handler)),
            dropped,
            "{target:?}"
        );
    }
}

#[test]
fn a_call_with_a_tag_past_the_limit_runs_uncached() {
    assert_eq!(scoped(|| source(|| tagged(&[&"x".repeat(1024)]))), Source::Handler);
    assert_eq!(scoped(|| source(|| tagged(&[&"x".repeat(1025)]))), Source::Uncached);
}

#[tokio::test]
async fn bypass_leaves_the_cache_alone_and_refresh_replaces_the_answer() {
    let runs = Runs::default();
    let call = || count(&runs);
    assert_eq!(scoped(|| [call(), bypass(call), call(), refresh(call), call()]), [1, 2, 1, 3, 3]);

    let runs = Runs::default();
    let call = || acount(&runs);
    let calls = async {
        [call().await, abypass(call()).await, call().await, arefresh(call()).await, call().await]
    };
    assert_eq!(ascoped(calls).await, [1, 2, 1, 3, 3]);
}

#[test]
fn bypass_reaches_nested_handlers_while_refresh_and_observe_do_not() {
    #[a2a_cached(agent_id = "outer")]
    fn outer(runs: &Runs) -> usize {
        count(runs)
    }

    let runs = Runs::default();
    scoped(|| {
        assert_eq!([outer(&runs), bypass(|| outer(&runs))], [1, 2]);
        let (answer, report) = observe(|| refresh(|| outer(&runs)));
        let report = report.unwrap();
        assert_eq!(
            (answer, report.source, report.key.unwrap().agent()),
            (1, Source::Handler, "outer")
        );
    });
}

#[tokio::test]
async fn a_report_gives_the_source_age_and_key() {
    let (clock, runs) = (TestClock::new(), Runs::default());
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    let miss = cache.ascope(aobserve(acount(&runs))).await.1.unwrap();
    clock.advance(Duration::from_mins(3));
    let hit = aobserve(cache.ascope(acount(&runs))).await.1.unwrap();
    assert_eq!((miss.is_hit(), miss.age), (false, Duration::ZERO));
    assert_eq!((hit.source, hit.age.as_secs() / 60, hit.stale), (Source::Memory, 3, false));
    assert_eq!(hit.key.unwrap(), miss.key.unwrap());
    assert_eq!(observe(|| ()).1, None);
}

#[test]
fn stats_add_up_print_and_serialize() {
    #[a2a_cached(agent_id = "slow\u{1b}")]
    fn slow() {
        std::thread::sleep(Duration::from_millis(10));
    }

    let cache = CacheManager::default();
    cache.scope(|| (slow(), slow(), slow(), tagged(&[])));
    let stats = cache.stats();
    assert!(stats.agent("slow\u{1b}").time_saved >= Duration::from_millis(20));
    assert!(stats.agent("tagged").bytes > 0);

    let table = stats.to_string();
    let names: Vec<_> = table.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(names, ["agent", r"slow\u{1b}", "tagged", "total"]);
    assert!(table.lines().last().unwrap().split_whitespace().nth(1) == Some("2"), "{table}");
    let json = serde_json::to_value(&stats).unwrap();
    assert_eq!(json["agents"]["slow\u{1b}"]["memory_hits"], json!(2));
}

#[test]
fn logs_hold_no_payloads_and_do_not_flood() {
    #[a2a_cached(tags(text))]
    fn echo(text: &str) -> String {
        text.repeat(2)
    }

    isolated(&[], || {
        let logs = Logs::capture();
        CacheManager::builder().size_limit(100).build().unwrap().install();
        for repeats in [1, 1, 10].into_iter().chain([20; 99]) {
            echo(&"secret".repeat(repeats));
        }
        let text = logs.text();
        assert!(text.contains("cache miss") && text.contains("cache hit"), "{text}");
        assert!(text.contains("larger than the size limit") && !text.contains("secret"), "{text}");
        assert_eq!(text.matches("WARN").count(), 3);
    });
}
