//! A manager that a forked child inherits.

use std::panic::{AssertUnwindSafe, catch_unwind};

use a2a_cache::{Source, Target};
use a2a_cache_tests::{eventually, isolated};
use fork::Fork;

use crate::{Store, call};

/// Runs `child` in a forked process, and `parent` here meanwhile.
pub(crate) fn forked(child: impl FnOnce(), parent: impl FnOnce()) {
    match fork::fork().unwrap() {
        Fork::Child => std::process::exit(catch_unwind(AssertUnwindSafe(child)).map_or(1, |()| 0)),
        Fork::Parent(id) => {
            parent();
            assert_eq!(fork::waitpid(id).unwrap(), 0);
        }
    }
}

#[test]
fn a_child_caches_in_redis_and_hears_of_invalidations() {
    isolated(&[], || {
        let store = Store::redis();
        let cache = store.cache();
        assert_eq!([1, 1].map(|n| call(&cache, n)), [Source::Handler, Source::Memory]);
        let child = || {
            let sources = [1, 1, 2].map(|n| call(&cache, n));
            assert_eq!(sources, [Source::Shared, Source::Memory, Source::Handler]);
            eventually(|| call(&cache, 1) == Source::Handler);
        };
        forked(child, || {
            let Store::Redis(redis) = &store else { unreachable!() };
            eventually(|| redis.keys("*:entry:*").len() == 2);
            cache.invalidate(Target::tag("n:1")).unwrap();
        });
        assert_eq!([1, 2].map(|n| call(&cache, n)), [Source::Shared; 2]);
    });
}

#[test]
fn a_child_leaves_its_parents_file_alone_and_can_open_another() {
    isolated(&[], || {
        let (store, own) = (Store::disk(), Store::disk());
        let cache = store.cache();
        call(&cache, 1);
        let child = || {
            assert_eq!([1, 2].map(|n| call(&cache, n)), [Source::Uncached; 2]);
            assert!(cache.invalidate(Target::all()).unwrap_err().to_string().contains("forked"));
            assert_eq!([(); 2].map(|()| call(&own.cache(), 1)), [Source::Handler, Source::Shared]);
        };
        forked(child, || ());
        assert_eq!(call(&store.cache(), 1), Source::Shared);
    });
}
