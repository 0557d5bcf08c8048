//! The cost paid for misses on synthetic workloads, beside `moka` and two queues, at equal memory.
//!
//! Nothing is timed, so the figures are the same on any machine and in any profile. An argument
//! that is a number is the seed.

mod two_queues;
mod workload;

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher};

use a2a_cache::{CacheManager, InMemoryBackend, a2a_cached, observe, spent};
use a2a_cache_benches::Table;

use self::two_queues::TwoQueues;
use self::workload::{BOUND, Call, LENGTHS, Workload};

#[a2a_cached(ttl = "never", skip(length, cost))]
fn answer(key: u32, length: usize, cost: f64) -> String {
    spent("usd", cost);
    "x".repeat(length)
}

fn bounded() -> CacheManager {
    CacheManager::builder().backend(InMemoryBackend::new().max_bytes(BOUND)).build().unwrap()
}

/// The bytes that we charge for an answer, which the others are charged too.
fn weight(length: usize) -> usize {
    let cache = bounded();
    cache.scope(|| answer(0, length, 1.0));
    usize::try_from(cache.stats().total().bytes).unwrap()
}

fn paid(calls: &[Call], mut misses: impl FnMut(&Call) -> bool) -> f64 {
    calls.iter().filter(|call| misses(call)).map(|call| call.cost).sum()
}

fn paid_by_us(calls: &[Call]) -> f64 {
    let misses =
        |call: &Call| !observe(|| answer(call.key, call.length, call.cost)).1.unwrap().is_hit();
    bounded().scope(|| paid(calls, misses))
}

fn paid_by_moka(calls: &[Call], weights: &HashMap<usize, usize>) -> f64 {
    let moka = moka::sync::Cache::builder()
        .max_capacity(BOUND as u64)
        .weigher(|_, weight: &usize| u32::try_from(*weight).unwrap())
        .build_with_hasher(BuildHasherDefault::<DefaultHasher>::default());
    paid(calls, |call| {
        let missed = moka.get(&call.key).is_none();
        if missed {
            moka.insert(call.key, weights[&call.length]);
            // Otherwise it evicts on a timer, and is over its bound in between.
            moka.run_pending_tasks();
        }
        missed
    })
}

/// What the calls cost if the keys that save the most for their bytes were known beforehand and kept.
fn paid_with_hindsight(calls: &[Call], weights: &HashMap<usize, usize>) -> f64 {
    let mut keys = BTreeMap::new();
    for call in calls {
        let weight = u32::try_from(weights[&call.length]).unwrap();
        keys.entry(call.key).or_insert((-call.cost, f64::from(weight))).0 += call.cost;
    }
    let mut savings: Vec<_> = keys.into_values().collect();
    savings.sort_by(|a, b| (b.0 / b.1).total_cmp(&(a.0 / a.1)));
    let mut room = f64::from(u32::try_from(BOUND).unwrap());
    let kept = savings.into_iter().take_while(|(_, weight)| {
        room -= weight;
        room >= 0.0
    });
    paid(calls, |_| true) - kept.map(|(saved, _)| saved).sum::<f64>()
}

fn main() {
    let seed = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1);
    let weights = HashMap::from(LENGTHS.map(|length| (length, weight(length))));
    let header = [
        "costs",
        "sizes",
        "calls ",
        "best fixed set",
        "a2a-cache",
        "moka ",
        "two queues",
        "÷ moka",
        "aim        ",
    ];
    let title = "Synthetic workloads: the cost paid for misses, in % of the cost with no cache.";
    let table = Table::new(title, &header);
    for workload in Workload::all() {
        let calls = workload.calls(seed);
        let mut queues = TwoQueues::default();
        let (ours, moka) = (paid_by_us(&calls), paid_by_moka(&calls, &weights));
        let uncached = paid(&calls, |_| true);
        let percent = |paid: f64| format!("{:.1}", 100.0 * paid / uncached);
        let spread = |varies| if varies { "vary" } else { "equal" }.to_owned();
        let aim = if workload.costs_vary { 0.5 } else { 1.05 };
        table.row(&[
            spread(workload.costs_vary),
            spread(workload.sizes_vary),
            format!("{:?}", workload.pattern),
            percent(paid_with_hindsight(&calls, &weights)),
            percent(ours),
            percent(moka),
            percent(paid(&calls, |call| queues.call(call.key, weights[&call.length]))),
            format!("{:.2}", ours / moka),
            format!("{aim:.2} {}", if ours <= aim * moka { "met" } else { "missed" }),
        ]);
    }
}
