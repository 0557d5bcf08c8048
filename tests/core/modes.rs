//! The modes, in memory. `backends/modes.rs` has those that need recordings to outlive a manager.

mod dry_run;
mod recordings;

use a2a_cache::{CacheManager, Mode, a2a_cached};
use a2a_cache_tests::{Logs, isolated};

fn in_mode(mode: Mode) -> CacheManager {
    CacheManager::builder().mode(mode).build().unwrap()
}

#[a2a_cached]
fn double(n: u32) -> u32 {
    n * 2
}

#[test]
fn a_mode_is_read_as_users_type_it() {
    for text in ["dry-run", "dry_run", "DryRun", " DRY RUN "] {
        assert_eq!(text.parse::<Mode>().unwrap(), Mode::DryRun);
    }
    for mode in [Mode::Normal, Mode::DryRun, Mode::Record, Mode::Replay] {
        assert_eq!(mode.to_string().parse::<Mode>().unwrap(), mode);
    }
}

#[test]
fn the_variable_overrides_the_code_and_gets_no_warning() {
    isolated(&[("A2A_CACHE_MODE", "REPLAY")], || {
        let logs = Logs::capture();
        let cache = CacheManager::builder().mode(Mode::Record).env().build().unwrap();
        assert_eq!((cache.mode(), double(1)), (Mode::Replay, 2));
        assert!(!logs.text().contains("WARN"));
    });
}

#[test]
fn a_bad_mode_is_an_error_that_lists_the_good_ones() {
    isolated(&[("A2A_CACHE_MODE", "replya")], || {
        let error = CacheManager::from_env().unwrap_err().to_string();
        let expected = r#"A2A_CACHE_MODE: invalid mode "replya": write normal, dry-run, record"#;
        assert!(error.contains(expected), "{error}");
    });
}

#[test]
fn a_mode_that_no_manager_reads_gets_one_warning() {
    isolated(&[("A2A_CACHE_MODE", "replay")], || {
        let logs = Logs::capture();
        assert_eq!([1, 2].map(double), [2, 4]);
        assert_eq!(logs.text().matches("A2A_CACHE_MODE is set, but no manager").count(), 1);
    });
}
