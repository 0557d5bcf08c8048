//! Which answers memory keeps when it is full.

use std::ops::Range;
use std::time::Duration;

use a2a_cache::{CacheManager, InMemoryBackend, Source, TestClock, a2a_cached, spent};

use crate::source;

/// Room for about 200 answers of the usual length.
fn small() -> a2a_cache::CacheBuilder {
    CacheManager::builder().backend(InMemoryBackend::new().max_bytes(1 << 20))
}

#[a2a_cached(ttl = "never")]
fn answer(n: u32, unit: &str, amount: f64, length: usize) -> String {
    spent(unit, amount);
    "x".repeat(length)
}

fn hits_of_length(keys: Range<u32>, unit: &str, amount: f64, length: usize) -> usize {
    keys.filter(|n| source(|| answer(*n, unit, amount, length)) == Source::Memory).count()
}

fn hits(keys: Range<u32>, unit: &str, amount: f64) -> usize {
    hits_of_length(keys, unit, amount, 4000)
}

#[test]
fn dear_answers_outlast_cheap_ones_in_any_currency_and_in_tokens() {
    for unit in ["usd", "eur", "tokens"] {
        small().build().unwrap().scope(|| {
            hits(0..50, unit, 1000.0);
            hits(100..2000, unit, 1.0);
            assert_eq!(hits(0..50, unit, 1000.0), 50, "{unit}");
        });
    }
}

#[test]
fn a_slow_answer_outlasts_quick_ones_when_nothing_is_reported() {
    #[a2a_cached]
    fn slow() -> String {
        std::thread::sleep(Duration::from_millis(300));
        "x".repeat(4000)
    }

    small().build().unwrap().scope(|| {
        slow();
        hits(0..1000, "usd", 0.0);
        assert_eq!(source(slow), Source::Memory);
    });
}

#[test]
fn small_answers_outlast_large_ones_of_the_same_cost() {
    small().build().unwrap().scope(|| {
        hits_of_length(0..50, "usd", 1.0, 10);
        hits_of_length(100..200, "usd", 1.0, 50_000);
        assert_eq!(hits_of_length(0..50, "usd", 1.0, 10), 50);
    });
}

#[test]
fn handlers_that_report_in_different_ways_do_not_starve_each_other() {
    let ways = [("usd", 0.0001), ("tokens", 1e6), ("nothing", 1.0)];
    small().build().unwrap().scope(|| {
        let mut totals = [0; 3];
        for step in 0..3000_u32 {
            let key = (step.wrapping_mul(step).wrapping_mul(2_654_435_761) >> 16) % 200;
            for (total, (unit, amount)) in totals.iter_mut().zip(ways) {
                *total += hits(key..key + 1, unit, amount);
            }
        }
        // Each hits about a third of the time.
        assert!(totals.iter().all(|total| *total > 500), "{totals:?}");
    });
}

#[test]
fn a_cheap_answer_that_was_just_paid_for_is_kept_among_dear_ones() {
    small().build().unwrap().scope(|| {
        hits(0..400, "usd", 1000.0);
        hits(1000..1004, "usd", 1.0);
        assert_eq!(hits(1000..1004, "usd", 1.0), 4);
    });
}

#[test]
fn a_scan_of_dear_answers_does_not_flush_cheap_ones_in_use() {
    small().build().unwrap().scope(|| {
        assert_eq!(hits(0..80, "usd", 1.0) + hits(0..80, "usd", 1.0), 80);
        hits(100..3000, "usd", 1000.0);
        assert_eq!(hits(0..80, "usd", 1.0), 80);
    });
}

#[test]
fn a_popular_set_that_shifts_is_followed() {
    small().build().unwrap().scope(|| {
        (0..30).for_each(|_| _ = hits(0..180, "usd", 1.0));
        (0..30).for_each(|_| _ = hits(1000..1180, "usd", 1.0));
        assert_eq!(hits(1000..1180, "usd", 1.0), 180);
    });
}

#[test]
fn expired_answers_go_first_however_dear() {
    #[a2a_cached(ttl = "1m")]
    fn brief(_n: u32) -> String {
        spent("usd", 1000.0);
        "x".repeat(4000)
    }

    let clock = TestClock::new();
    let cache = small().clock(clock.clone()).build().unwrap();
    cache.scope(|| {
        hits(0..50, "usd", 1.0);
        (0..120).for_each(|n| _ = brief(n));
        clock.advance(Duration::from_mins(1));
        assert_eq!(hits(0..170, "usd", 1.0), 50);
    });
    assert_eq!(cache.stats().total().evictions, 0);
}
