//! Which answers the file keeps when it is full.

use std::ops::Range;
use std::path::Path;

use a2a_cache::{CacheManager, DiskBackend, a2a_cached, observe, spent};
use a2a_cache_tests::eventually;
use rusqlite::Connection;

use crate::disk::{files, place};

const BOUND: u64 = 2 << 20;
/// The file has room for about 75 answers of this length.
const LONG: usize = 16_000;

#[a2a_cached]
fn answer(n: u32, unit: &str, amount: f64, length: usize) -> String {
    spent(unit, amount);
    "x".repeat(length)
}

fn bare(path: &Path) -> CacheManager {
    let backend = DiskBackend::new(path).max_bytes(BOUND).with_timeout(crate::PATIENCE);
    CacheManager::builder().backend(backend).without_memory().build().unwrap()
}

fn hits(cache: &CacheManager, keys: Range<u32>, unit: &str, amount: f64, length: usize) -> usize {
    let is_hit = |n: &u32| observe(|| answer(*n, unit, amount, length)).1.unwrap().is_hit();
    cache.scope(|| keys.filter(is_hit).count())
}

fn number(path: &Path, sql: &str) -> i64 {
    Connection::open(path).unwrap().query_one(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn dear_answers_outlast_cheap_ones_across_a_restart() {
    let (_dir, path) = place();
    hits(&bare(&path), 0..20, "usd", 1000.0, LONG);
    let cache = bare(&path);
    hits(&cache, 100..400, "usd", 1.0, LONG);
    assert_eq!(hits(&cache, 0..20, "usd", 1000.0, LONG), 20);
}

#[test]
fn dear_answers_that_share_pages_with_cheap_ones_are_kept_within_the_bound() {
    let (dir, path) = place();
    let cache = bare(&path);
    for n in 0..4000 {
        hits(&cache, n..n + 1, "usd", if n % 20 == 0 { 1000.0 } else { 1.0 }, 100);
        assert!(files(dir.path()).map(|file| file.len()).sum::<u64>() <= BOUND, "at {n}");
    }
    assert!(number(&path, "SELECT count(*) FROM entries") < 3000);
    assert!((0..4000).step_by(20).all(|n| hits(&cache, n..n + 1, "usd", 1000.0, 100) == 1));
}

#[test]
fn answers_priced_in_tokens_do_not_starve_those_priced_in_money() {
    let (_dir, path) = place();
    let cache = bare(&path);
    hits(&cache, 0..200, "tokens", 1e6, LONG);
    hits(&cache, 0..30, "usd", 0.0001, LONG);
    assert_eq!(hits(&cache, 0..30, "usd", 0.0001, LONG), 30);
}

#[test]
fn one_managers_hits_keep_answers_through_anothers_scan() {
    let (_dir, path) = place();
    let (reader, scanner) = (bare(&path), bare(&path));
    assert_eq!([(); 2].map(|()| hits(&reader, 0..20, "usd", 1.0, LONG)), [0, 20]);
    eventually(|| number(&path, "SELECT sum(is_proven) FROM ranks") == 20);
    hits(&scanner, 100..400, "usd", 1000.0, LONG);
    assert_eq!(hits(&scanner, 0..20, "usd", 1.0, LONG), 20);
}

#[test]
fn hits_in_memory_keep_answers_in_the_file() {
    let (_dir, path) = place();
    let backend = DiskBackend::new(&path).max_bytes(BOUND).with_timeout(crate::PATIENCE);
    let reader = CacheManager::builder().backend(backend).build().unwrap();
    assert_eq!([(); 2].map(|()| hits(&reader, 0..20, "usd", 1.0, LONG)), [0, 20]);
    eventually(|| number(&path, "SELECT sum(is_proven) FROM ranks") == 20);
    let scanner = bare(&path);
    hits(&scanner, 100..400, "usd", 1.0, LONG);
    assert_eq!(hits(&scanner, 0..20, "usd", 1.0, LONG), 20);
}

#[test]
fn a_popular_set_that_shifts_is_followed() {
    let (_dir, path) = place();
    let cache = bare(&path);
    (0..10).for_each(|_| _ = hits(&cache, 0..60, "usd", 1.0, LONG));
    let rounds = (0..20).position(|_| hits(&cache, 100..130, "usd", 1.0, LONG) == 30);
    assert!(rounds.is_some());
}

#[test]
fn the_entries_of_a_file_without_ranks_are_ranked_by_their_records() {
    let (_dir, path) = place();
    let first = bare(&path);
    hits(&first, 0..20, "usd", 1000.0, LONG);
    first.close().unwrap();
    Connection::open(&path)
        .unwrap()
        .execute_batch("DROP TABLE ranks; DROP TABLE eviction")
        .unwrap();
    let cache = bare(&path);
    hits(&cache, 100..400, "usd", 1.0, LONG);
    assert_eq!(hits(&cache, 0..20, "usd", 1000.0, LONG), 20);
    assert_eq!(number(&path, "SELECT count(*) - (SELECT count(*) FROM ranks) FROM entries"), 0);
}
