//! A run inherits the tags of the cached answers that it uses.

use std::panic::catch_unwind;

use a2a_cache::{A2aCacheAdapter, CacheManager, Source, Target, a2a_cached, bypass};
use a2a_cache_tests::{Gate, Runs};
use futures::future::join;

use crate::{ascoped, scoped, source};

#[a2a_cached(tags(format!("doc:{doc}")))]
fn read(doc: u32) -> u32 {
    doc
}

#[a2a_cached(skip(body))]
fn outer(_name: &str, body: &dyn Fn()) {
    body();
}

fn invalidate(tag: &str) {
    CacheManager::current().invalidate(Target::tag(tag)).unwrap();
}

/// Checks that an answer made by `body` is stored, and lasts until `tag` is invalidated.
#[track_caller]
fn inherits(tag: &str, body: impl Fn()) {
    let name = std::panic::Location::caller().to_string();
    let call = || source(|| outer(&name, &body));
    assert_eq!(call(), Source::Handler);
    invalidate("unrelated");
    assert_eq!(call(), Source::Memory);
    invalidate(tag);
    assert_eq!(call(), Source::Handler);
}

#[test]
fn tags_come_from_misses_and_hits_at_any_depth() {
    scoped(|| {
        inherits("doc:1", || _ = read(1));
        inherits("doc:1", || assert!(read(1) == read(1)));
        let deep = || outer("upper", &|| outer("lower", &|| _ = read(2)));
        inherits("doc:2", deep);
        assert_eq!(source(deep), Source::Memory);
        inherits("doc:2", deep);
    });
}

#[test]
fn tags_pass_through_calls_that_store_nothing() {
    #[a2a_cached(tags("own"))]
    fn fails(doc: u32) -> Result<u32, u32> {
        Err(read(doc))
    }

    #[a2a_cached]
    fn panics(doc: u32) -> u32 {
        std::panic::resume_unwind(Box::new(read(doc)))
    }

    #[a2a_cached(cache = CacheManager::disabled(), tags("own"))]
    fn uncached(doc: u32) -> u32 {
        read(doc)
    }

    scoped(|| {
        inherits("doc:1", || _ = fails(1));
        inherits("own", || _ = fails(1));
        inherits("doc:2", || _ = catch_unwind(|| panics(2)));
        inherits("doc:3", || _ = uncached(3));
        inherits("own", || _ = uncached(3));
        inherits("doc:4", || _ = bypass(|| read(4)));
    });
}

#[test]
fn the_adapter_inherits_and_passes_up() {
    scoped(|| {
        let adapter = A2aCacheAdapter::new(&CacheManager::current(), "agent").tags("adapted");
        inherits("adapted", || _ = adapter.process(read, 1));
        inherits("doc:1", || _ = adapter.process(read, 1));
    });
}

#[test]
fn tags_come_from_another_manager() {
    let other = CacheManager::default();
    scoped(|| {
        let ours = CacheManager::current();
        inherits("doc:1", || _ = other.scope(|| read(1)));
        for (name, manager) in [("ours", &ours), ("other", &other)] {
            outer(name, &|| {
                other.scope(|| read(1));
                manager.invalidate(Target::tag("doc:1")).unwrap();
            });
            assert_eq!(source(|| outer(name, &|| ())), Source::Handler, "{name}");
        }
    });
}

#[test]
fn only_an_invalidation_after_the_inner_call_keeps_the_outer_out() {
    scoped(|| {
        outer("after", &|| {
            outer("middle", &|| _ = read(1));
            invalidate("doc:1");
        });
        assert_eq!(source(|| outer("after", &|| ())), Source::Handler);
        inherits("doc:1", || {
            invalidate("doc:1");
            read(1);
        });
    });
}

#[test]
fn a_scope_carries_the_run_to_a_thread() {
    scoped(|| {
        inherits("doc:1", || {
            let cache = CacheManager::current();
            std::thread::spawn(move || cache.scope(|| read(1))).join().unwrap();
        });
    });
}

#[a2a_cached(skip(gate))]
async fn slow(runs: &Runs, gate: &Gate) -> u32 {
    let doc = read(1);
    runs.tick();
    gate.pass().await;
    doc
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scope_carries_the_run_to_a_task() {
    #[a2a_cached]
    async fn spawns(runs: &Runs) -> usize {
        tokio::spawn(CacheManager::current().ascope(async { read(1) })).await.unwrap();
        runs.tick()
    }

    let runs = Runs::default();
    ascoped(async {
        assert_eq!([spawns(&runs).await, spawns(&runs).await], [1, 1]);
        invalidate("doc:1");
        assert_eq!(spawns(&runs).await, 2);
    })
    .await;
}

#[tokio::test]
async fn a_joined_answer_passes_its_tags_up() {
    #[a2a_cached]
    async fn joins(runs: &Runs) -> usize {
        let gate = Gate::default();
        gate.open();
        slow(runs, &gate).await;
        runs.count()
    }

    let (runs, gate) = (Runs::default(), Gate::default());
    ascoped(async {
        // Polled in order: the first leads, the second joins it, and then the gate opens.
        let (_, joined, ()) =
            tokio::join!(biased; slow(&runs, &gate), joins(&runs), async { gate.open() });
        assert_eq!((joined, CacheManager::current().stats().total().joined), (1, 1));
        invalidate("doc:1");
        assert_eq!(joins(&runs).await, 2);
    })
    .await;
}

#[tokio::test]
async fn a_caller_after_the_invalidation_takes_nothing_from_a_run_that_used_the_old_answer() {
    let (runs, gate) = (Runs::default(), Gate::default());
    let later = async {
        runs.reach(1).await;
        invalidate("doc:1");
        join(slow(&runs, &gate), async { gate.open() }).await
    };
    ascoped(join(slow(&runs, &gate), later)).await;
    assert_eq!(runs.count(), 2);
}
