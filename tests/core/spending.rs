//! What runs spend, and what hits save.

#![allow(clippy::float_cmp, reason = "the amounts here are exact in binary")]

use a2a_cache::{AgentStats, CacheManager, CachedRun, Target, a2a_cached, bypass, refresh, spent};
use a2a_cache_tests::{Gate, Logs, isolated};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};

use crate::{ascoped, scoped};

fn agent(name: &str) -> AgentStats {
    CacheManager::current().stats().agent(name)
}

fn tokens(stats: &AgentStats) -> [f64; 2] {
    [stats.spent("tokens"), stats.saved("tokens")]
}

#[a2a_cached(agent_id = "researcher")]
fn research(topic: u32) -> u32 {
    spent("tokens", 100.0);
    spent("usd", 0.25);
    topic
}

#[a2a_cached(agent_id = "planner")]
fn plan(goal: u32) -> u32 {
    spent("tokens", 10.0);
    research(0) + research(0) + goal
}

#[test]
fn a_hit_saves_what_its_run_and_the_calls_in_it_would_cost() {
    scoped(|| {
        plan(1);
        plan(1);
        assert_eq!(tokens(&agent("researcher")), [100.0, 100.0]);
        assert_eq!(tokens(&agent("planner")), [10.0, 210.0]);
        assert_eq!(agent("planner").saved("usd"), 0.5);
    });
}

#[test]
fn amounts_show_in_the_table_and_in_json() {
    scoped(|| {
        research(1);
        research(1);
        let stats = CacheManager::current().stats();
        let table = stats.to_string();
        let rows: Vec<Vec<_>> =
            table.lines().map(|line| line.split_whitespace().collect()).collect();
        assert_eq!(rows[3], ["agent", "unit", "spent", "saved"]);
        assert_eq!(rows[5], ["researcher", "usd", "0.25", "0.25"]);
        let json = serde_json::to_value(&stats).unwrap();
        assert_eq!(json["agents"]["researcher"]["saved"]["tokens"], 100.0);
    });
}

#[test]
fn outside_a_run_nothing_is_counted() {
    scoped(|| {
        spent("tokens", 1.0);
        assert_eq!(CacheManager::current().stats().total(), AgentStats::default());
    });
}

#[test]
fn bad_amounts_and_too_many_units_are_ignored_and_logged() {
    #[a2a_cached(agent_id = "careless")]
    fn careless() {
        for amount in [-1.0, f64::NAN, f64::INFINITY] {
            spent("tokens", amount);
        }
        for unit in (0..100).map(|n| n.to_string()).chain([String::new(), "x".repeat(33)]) {
            spent(&unit, 1.0);
        }
        spent("tokens", 2.0);
        spent("usd", f64::MAX);
        spent("usd", f64::MAX);
    }

    isolated(&[], || {
        let logs = Logs::capture();
        careless();
        careless();
        let stats = agent("careless");
        assert_eq!((tokens(&stats), stats.units().count()), ([2.0, 2.0], 16));
        assert_eq!(stats.saved("usd"), f64::MAX);
        assert!(logs.text().contains("it is negative or not finite"));
    });
}

#[tokio::test]
async fn a_joined_call_saves_and_a_spawned_task_spends_through_its_handle() {
    #[a2a_cached(agent_id = "slow", skip(gate))]
    async fn slow(gate: &Gate) {
        let run = CachedRun::current();
        tokio::spawn(async move { run.spent("tokens", 7.0) }).await.unwrap();
        gate.pass().await;
    }

    ascoped(async {
        let gate = Gate::default();
        future::join3(slow(&gate), slow(&gate), async { gate.open() }).await;
        assert_eq!((tokens(&agent("slow")), agent("slow").joined), ([7.0, 7.0], 1));
    })
    .await;
}

/// The handlers below make a random graph of calls. Each node calls some lower ones, and some fail.
fn callees(node: u32) -> impl Iterator<Item = u32> {
    (1..node).filter(move |lower| (node * 31 + lower * 17) % 5 < 2)
}

#[a2a_cached(agent_id = "plain", tags(format!("{}", node % 3)))]
fn plain(node: u32) -> Result<u32, ()> {
    spent("tokens", node.into());
    callees(node).for_each(|lower| call(node + lower, lower));
    if node % 4 == 3 { Err(()) } else { Ok(node) }
}

#[a2a_cached(agent_id = "stream", stream)]
fn streamed(node: u32) -> BoxStream<'static, Result<u32, ()>> {
    spent("tokens", 0.5);
    let last = stream::once(async move {
        spent("tokens", node.into());
        _ = plain(node - 1);
        if node % 4 == 2 { Err(()) } else { Ok(node) }
    });
    stream::iter([Ok(0)]).chain(last).boxed()
}

#[a2a_cached(agent_id = "batch", each = nodes)]
fn batched(nodes: Vec<u32>) -> Vec<u32> {
    for _ in &nodes {
        spent("tokens", 8.0);
        _ = plain(1);
    }
    nodes
}

fn call(way: u32, node: u32) {
    match way % 6 {
        0 => _ = bypass(|| plain(node)),
        1 => _ = batched(vec![node, node + 1, node, 1]),
        2 => {
            // The second joins the first, and they take turns.
            let [mut first, mut second] = [(); 2].map(|()| streamed(node));
            pollster::block_on(async {
                first.next().await;
                while second.next().await.is_some() {}
                while first.next().await.is_some() {}
            });
        }
        _ => _ = plain(node),
    }
}

#[test]
fn spent_plus_saved_is_what_the_same_calls_cost_with_no_cache() {
    for seed in 0..100 {
        let calls = || {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..12 {
                let (way, node) = (random.u32(..6), random.u32(1..8));
                match random.u8(..8) {
                    0 => CacheManager::current().invalidate(Target::tag("1")).unwrap(),
                    1 => refresh(|| call(way, node)),
                    _ => call(way, node),
                }
            }
            tokens(&CacheManager::current().stats().total())
        };
        let ([spent, saved], [uncached, none]) = (scoped(calls), scoped(|| bypass(calls)));
        assert!(saved > 0.0 && none == 0.0, "seed {seed}");
        assert_eq!(spent + saved, uncached, "seed {seed}");
    }
}
