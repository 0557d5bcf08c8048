//! Mistakes in a program's set-up, and the errors that it gets.

use std::error::Error as _;

use a2a_cache::{CacheManager, Target, a2a_cached};
use a2a_cache_tests::{Logs, isolated};

#[a2a_cached]
fn double(n: u32) -> u32 {
    n * 2
}

fn warnings(logs: &Logs, text: &str) -> usize {
    logs.text().lines().filter(|line| line.contains("WARN") && line.contains(text)).count()
}

#[test]
fn a_url_that_no_manager_reads_gets_one_warning_that_leaves_it_out() {
    isolated(&[("A2A_CACHE_URL", "redis://:hunter2@127.0.0.1:1")], || {
        let logs = Logs::capture();
        assert_eq!([1, 2, 3].map(double), [2, 4, 6]);
        assert_eq!(warnings(&logs, "A2A_CACHE_URL is set, but no manager has read it"), 1);
        assert!(!logs.text().contains("hunter2"));
    });
}

#[test]
fn a_url_that_is_read_gets_no_warning() {
    isolated(&[("A2A_CACHE_URL", "memory://")], || {
        let logs = Logs::capture();
        CacheManager::from_env().unwrap().install();
        double(1);
        assert_eq!(warnings(&logs, ""), 0);
    });
}

#[test]
fn invalidating_a_memory_that_no_handler_uses_gets_one_warning() {
    isolated(&[], || {
        let logs = Logs::capture();
        CacheManager::current().invalidate(Target::all()).unwrap();
        assert_eq!(warnings(&logs, ""), 0);
        let unused = CacheManager::default();
        unused.invalidate(Target::all()).unwrap();
        unused.invalidate(Target::tag("doc")).unwrap();
        assert_eq!(warnings(&logs, "this invalidation drops nothing"), 1);
    });
}

#[test]
fn an_error_in_a_variable_has_its_cause_as_its_source() {
    isolated(&[("A2A_CACHE_TTL", "soon")], || {
        let error = CacheManager::from_env().unwrap_err();
        let source = error.source().unwrap().downcast_ref();
        assert!(matches!(source, Some(a2a_cache::Error::InvalidTtl { .. })), "{error:?}");
    });
}
