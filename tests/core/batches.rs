//! `each`: an entry for every item of a batch.

use std::error::Error;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a_cache::{
    CacheManager, CachedRun, InMemoryBackend, KeyPart, Source, Target, TestClock, WrongLength,
    a2a_cached, bypass, observe, refresh,
};
use a2a_cache_tests::{Gate, Runs};
use futures::{FutureExt, join, poll};
use serde::{Serialize, Serializer};

use crate::{ascoped, scoped, source};

/// Records the batches that a body is given.
#[derive(Clone, Default)]
struct Model {
    batches: Arc<Mutex<Vec<Vec<u32>>>>,
    gate: Gate,
}

impl Model {
    fn double(&self, items: &[u32]) -> Vec<u32> {
        self.batches.lock().unwrap().push(items.to_vec());
        items.iter().map(|item| item * 2).collect()
    }

    /// The batches since the last look.
    fn seen(&self) -> Vec<Vec<u32>> {
        std::mem::take(&mut self.batches.lock().unwrap())
    }

    #[a2a_cached(each = items, skip(self), tags(format!("item:{items}")))]
    fn cached(&self, version: &str, items: Vec<u32>) -> Vec<u32> {
        assert!(!version.is_empty());
        self.double(&items)
    }

    #[a2a_cached(each = items, skip(self, works))]
    async fn gated(&self, items: &[u32], works: bool) -> Result<Vec<u32>, String> {
        let results = self.double(items);
        self.gate.pass().await;
        if works { Ok(results) } else { Err("down".to_owned()) }
    }
}

#[test]
fn the_body_gets_only_the_missing_items_once_each_and_in_order() {
    let (cache, model) = (CacheManager::default(), Model::default());
    cache.scope(|| {
        assert_eq!(model.cached("a", vec![3, 1, 3]), [6, 2, 6]);
        assert_eq!(model.cached("a", vec![9, 1, 5, 9, 3, 7]), [18, 2, 10, 18, 6, 14]);
        assert_eq!(model.cached("a", vec![7, 7, 1]), [14, 14, 2]);
        assert_eq!(model.cached("a", vec![]), [0; 0]);
        assert_eq!(model.cached("b", vec![1]), [2]);
    });
    assert_eq!(model.seen(), [vec![3, 1], vec![9, 5, 7], vec![1]]);
    let total = cache.stats().total();
    assert_eq!((total.misses, total.entries), (6, 6));
}

#[tokio::test]
async fn vectors_slices_and_trait_methods_can_be_batches() {
    #[a2a_cached(each = texts)]
    fn strs(runs: &Runs, texts: &[&str]) -> Vec<usize> {
        texts.iter().map(|_| runs.tick()).collect()
    }

    #[a2a_cached(each = texts)]
    fn borrowed(runs: &Runs, texts: &Vec<String>) -> Vec<usize> {
        texts.iter().map(|_| runs.tick()).collect()
    }

    #[a2a_cached(each = texts)]
    async fn generic<T: KeyPart>(runs: &Runs, mut texts: Vec<T>) -> Result<Vec<usize>, Rc<()>> {
        Ok(texts.drain(..).map(|_| runs.tick()).collect())
    }

    #[async_trait::async_trait]
    trait Embedder {
        async fn slice(&self, texts: &[&str]) -> anyhow::Result<Vec<usize>>;
        async fn owned(&self, texts: Vec<String>) -> Result<Vec<usize>, Box<dyn Error>>;
    }

    #[async_trait::async_trait]
    impl Embedder for Runs {
        #[a2a_cached(each = texts)]
        async fn slice(&self, texts: &[&str]) -> anyhow::Result<Vec<usize>> {
            Ok(texts.iter().map(|_| self.tick()).collect())
        }

        #[a2a_cached(each = texts)]
        async fn owned(&self, mut texts: Vec<String>) -> Result<Vec<usize>, Box<dyn Error>> {
            Ok(texts.drain(..).map(|_| self.tick()).collect())
        }
    }

    let (runs, texts) = (Runs::default(), ["a", "b", "a"]);
    let owned = || texts.map(str::to_owned).to_vec();
    ascoped(async {
        for _ in 0..2 {
            assert_eq!(strs(&runs, &texts), [1, 2, 1]);
            assert_eq!(borrowed(&runs, &owned()), [3, 4, 3]);
            assert_eq!(generic(&runs, owned()).boxed().await.unwrap(), [5, 6, 5]);
            assert_eq!(runs.slice(&texts).await.unwrap(), [7, 8, 7]);
            assert_eq!(runs.owned(owned()).await.unwrap(), [9, 10, 9]);
        }
    })
    .await;
}

#[test]
fn a_result_of_the_wrong_length_gives_both_lengths_and_is_not_stored() {
    #[a2a_cached(each = items)]
    fn fallible(items: &[u32]) -> anyhow::Result<Vec<u32>> {
        Ok(items[..1].to_vec())
    }

    #[a2a_cached(each = items)]
    fn plain(items: &[u32]) -> Vec<u32> {
        items.repeat(2)
    }

    #[a2a_cached(each = items)]
    fn other_error(items: &[u32]) -> std::io::Result<Vec<u32>> {
        Ok(items.repeat(2))
    }

    let lengths = |result: anyhow::Result<Vec<u32>>| {
        let error = result.unwrap_err().downcast::<WrongLength>().unwrap();
        (error.items, error.results)
    };
    scoped(|| {
        assert_eq!(fallible(&[1]).unwrap(), [1]);
        assert_eq!(lengths(fallible(&[1, 2, 3])), (2, 1));
        assert_eq!(lengths(fallible(&[1, 2, 3])), (2, 1));
        assert_eq!(lengths(bypass(|| fallible(&[1, 2, 3]))), (3, 1));
        for call in [|| _ = plain(&[1, 2]), || _ = other_error(&[1, 2])] {
            let message = catch_unwind(call).unwrap_err().downcast::<String>().unwrap();
            assert_eq!(*message, "a batch handler was given 2 items, and returned 4 results");
        }
    });
}

#[test]
fn cache_if_and_none_keep_single_items_out() {
    #[a2a_cached(each = items, skip(model), cache_if = |result| *result != Some(4))]
    fn some(model: &Model, items: &[u32]) -> Vec<Option<u32>> {
        model.double(items).into_iter().map(|result| (result != 6).then_some(result)).collect()
    }

    let model = Model::default();
    scoped(|| (0..2).for_each(|_| assert_eq!(some(&model, &[1, 2, 3]), [Some(2), Some(4), None])));
    assert_eq!(model.seen(), [vec![1, 2, 3], vec![2, 3]]);
}

#[test]
fn tags_refresh_bypass_and_observe_apply_to_items() {
    let (cache, model) = (CacheManager::default(), Model::default());
    cache.scope(|| {
        let call = |items: &[u32]| model.cached("a", items.to_vec());
        call(&[1, 2, 3]);
        cache.invalidate(Target::tag("item:2")).unwrap();
        assert_eq!(source(|| call(&[1, 2, 3])), Source::Handler);
        assert_eq!(source(|| call(&[1, 2, 3])), Source::Memory);
        assert_eq!(observe(|| call(&[])).1, None);
        assert_eq!(refresh(|| call(&[3, 1, 3])), [6, 2, 6]);
        assert_eq!(bypass(|| call(&[1, 1, 4])), [2, 2, 8]);
        call(&[1, 2, 3, 4]);
    });
    assert_eq!(model.seen(), [vec![1, 2, 3], vec![2], vec![3, 1], vec![1, 1, 4], vec![4]]);
}

#[test]
fn what_the_body_says_and_uses_holds_for_every_item() {
    #[a2a_cached(tags("inner"))]
    fn inner(item: u32) -> u32 {
        item
    }

    #[a2a_cached(each = items, skip(model))]
    fn outer(model: &Model, items: &[u32]) -> Vec<u32> {
        CachedRun::current().tags("late");
        CachedRun::current().ttl(Duration::from_secs(5));
        model.double(&items.iter().map(|item| inner(*item)).collect::<Vec<_>>())
    }

    for count in [2, 100] {
        let (clock, model, items) =
            (TestClock::new(), Model::default(), (0..count).collect::<Vec<_>>());
        let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
        let runs_again = || {
            cache.scope(|| outer(&model, &items));
            model.seen().concat()
        };
        assert_eq!((runs_again(), runs_again()), (items.clone(), vec![]));
        for tag in ["late", "inner"] {
            cache.invalidate(Target::tag(tag)).unwrap();
            assert_eq!(runs_again(), items);
        }
        clock.advance(Duration::from_secs(6));
        assert_eq!(runs_again(), items);
    }
}

#[test]
fn stale_answers_stand_in_for_an_error_only_if_every_missing_item_has_one() {
    #[a2a_cached(each = items, skip(works), ttl = "1s", stale_if_error = "1h")]
    fn flaky(items: Vec<u32>, works: bool) -> Result<Vec<u32>, ()> {
        works.then_some(items).ok_or(())
    }

    let clock = TestClock::new();
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    cache.scope(|| {
        flaky(vec![1, 2], true).unwrap();
        clock.advance(Duration::from_secs(2));
        assert_eq!(flaky(vec![2, 3], false), Err(()));
        assert_eq!(flaky(vec![2, 1, 2], false), Ok(vec![2, 1, 2]));
    });
    assert_eq!(cache.stats().total().stale, 2);
}

#[tokio::test]
async fn overlapping_batches_pay_once_even_if_memory_keeps_nothing() {
    let cache = CacheManager::builder().backend(InMemoryBackend::new().max_bytes(1));
    let model = Model::default();
    let calls = async {
        let open = async { model.gate.open() };
        join!(model.gated(&[1, 2, 3, 4], true), model.gated(&[5, 4, 3, 2, 6], true), open)
    };
    let (first, second, ()) = cache.build().unwrap().ascope(calls).await;
    assert_eq!((first.unwrap(), second.unwrap()), (vec![2, 4, 6, 8], vec![10, 8, 6, 4, 12]));
    assert_eq!(model.seen(), [vec![1, 2, 3, 4], vec![5, 6]]);
}

#[tokio::test]
async fn a_batch_takes_over_the_items_of_one_that_fails_or_is_dropped() {
    let model = Model::default();
    ascoped(async {
        let mut dropped = model.gated(&[4], true).boxed();
        let mut failed = model.gated(&[1, 2], false).boxed();
        let mut last = model.gated(&[4, 3, 2, 1], true).boxed();
        for batch in [&mut dropped, &mut failed, &mut last] {
            assert!(poll!(batch).is_pending());
        }
        drop(dropped);
        model.gate.open();
        assert_eq!(join!(failed, last), (Err("down".to_owned()), Ok(vec![8, 6, 4, 2])));
    })
    .await;
    assert_eq!(model.seen(), [vec![4], vec![1, 2], vec![4, 3, 2, 1]]);
}

#[test]
fn a_body_can_call_its_own_handler_with_its_own_items() {
    #[a2a_cached(each = items, skip(model))]
    fn halves(model: &Model, items: &[u32]) -> Vec<u32> {
        if items.len() <= 2 {
            return model.double(items);
        }
        items.chunks(2).flat_map(|chunk| halves(model, chunk)).collect()
    }

    let model = Model::default();
    scoped(|| (0..2).for_each(|_| assert_eq!(halves(&model, &[1, 2, 3]), [2, 4, 6])));
    assert_eq!(model.seen(), [vec![1, 2], vec![3]]);
}

#[test]
fn hidden_fields_keep_items_and_other_arguments_apart() {
    #[derive(KeyPart, Serialize)]
    struct Doc {
        #[serde(skip)]
        secret: u32,
    }

    #[a2a_cached(each = docs)]
    fn sum(base: &Doc, docs: &[&Doc]) -> Vec<u32> {
        docs.iter().map(|doc| base.secret + doc.secret).collect()
    }

    let [one, two, ten] = [1, 2, 10].map(|secret| Doc { secret });
    scoped(|| {
        assert_eq!(sum(&ten, &[&one, &two, &one]), [11, 12, 11]);
        assert_eq!(sum(&one, &[&two, &one]), [3, 2]);
        assert_eq!(source(|| sum(&ten, &[&two])), Source::Memory);
    });
}

#[test]
fn an_item_without_a_key_runs_beside_the_others() {
    #[derive(Clone, Debug)]
    struct Item(u32);

    impl Serialize for Item {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0 {
                0 => Err(serde::ser::Error::custom("no key")),
                other => serializer.serialize_newtype_struct("Item", &other),
            }
        }
    }

    #[a2a_cached(each = items, skip(model), by_serde(items))]
    fn double(model: &Model, items: &[Item]) -> Vec<u32> {
        model.double(&items.iter().map(|item| item.0).collect::<Vec<_>>())
    }

    let (model, items) = (Model::default(), [2, 0, 1].map(Item));
    scoped(|| (0..2).for_each(|_| assert_eq!(double(&model, &items), [4, 0, 2])));
    assert_eq!(model.seen(), [vec![2, 0, 1], vec![0]]);
}

#[test]
fn the_other_arguments_are_written_once_for_all_items() {
    struct Counted(Runs);

    impl Serialize for Counted {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.0.tick();
            serializer.serialize_unit()
        }
    }

    #[a2a_cached(each = items, by_serde(_prompt))]
    fn echo(_prompt: &Counted, items: Vec<u32>) -> Vec<u32> {
        items
    }

    let writes = |count| {
        let prompt = Counted(Runs::default());
        scoped(|| echo(&prompt, (0..count).collect()));
        prompt.0.count()
    };
    assert_eq!(writes(100), writes(1));
}

#[test]
fn a_batch_may_have_a_hundred_thousand_items() {
    let (model, items) = (Model::default(), (0..100_000).collect::<Vec<_>>());
    let results = scoped(|| model.cached("a", items.clone()));
    assert_eq!(model.seen(), [&items[..]]);
    assert_eq!(results, model.double(&items));
}
