//! Streams without the attribute.

use std::rc::Rc;

use a2a_cache::{A2aCacheAdapter, CacheManager, Target};
use a2a_cache_tests::script::{Failure, Reader, Script, Token, read};
use futures::stream::{BoxStream, LocalBoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::begin;

fn open(script: Script) -> BoxStream<'static, anyhow::Result<char>> {
    script.open().map_err(|_| anyhow::anyhow!("cut off")).boxed()
}

async fn aopen(script: Script) -> anyhow::Result<BoxStream<'static, anyhow::Result<char>>> {
    Ok(open(script))
}

fn local(script: Script) -> LocalBoxStream<'static, Result<char, Rc<Failure>>> {
    script.open().map_err(Rc::new).boxed_local()
}

async fn alocal(script: Script) -> Result<LocalBoxStream<'static, Token>, Failure> {
    Ok(script.open().boxed_local())
}

type Call = fn(&A2aCacheAdapter, Script) -> Reader<'_>;

/// Each way to call, and whether its joiners read live.
const CALLS: [(Call, bool); 4] = [
    (|adapter, script| Reader::new(adapter.fallible().stream(open, script)), true),
    (
        |adapter, script| {
            let opening = async { adapter.fallible().astream(aopen, script).await };
            Reader::new(opening.try_flatten_stream())
        },
        true,
    ),
    (|adapter, script| Reader::new(adapter.fallible().stream_local(local, script)), false),
    (
        |adapter, script| {
            let opening = async { adapter.fallible().astream_local(alocal, script).await };
            Reader::new(opening.try_flatten_stream())
        },
        false,
    ),
];

fn adapter() -> A2aCacheAdapter {
    A2aCacheAdapter::new(&CacheManager::default(), "writer")
}

#[test]
fn overlapping_calls_share_one_run_and_later_ones_hit() {
    for (call, is_live) in CALLS {
        let (adapter, script) = (adapter(), Script::new(&["a"]));
        let mut readers = [(); 2].map(|()| call(&adapter, script.clone()));
        assert_eq!(readers.each_mut().map(Reader::ready), ["a", if is_live { "a" } else { "" }]);
        script.feed(1, "b.");
        let rest = if is_live { "b." } else { "ab." };
        assert_eq!(readers.each_mut().map(Reader::ready), ["b.", rest]);
        assert_eq!((&*call(&adapter, script.clone()).ready(), script.runs()), ("ab.", 1));
    }
}

#[test]
fn a_failed_stream_is_not_stored_and_its_joiner_gets_an_error_or_a_run_of_its_own() {
    for (call, is_live) in CALLS {
        let (adapter, script) = (adapter(), Script::new(&["a", "x."]));
        let mut readers = [(); 2].map(|()| call(&adapter, script.clone()));
        assert_eq!(readers.each_mut().map(Reader::ready)[0], "a");
        script.feed(1, "!.");
        assert_eq!(readers.each_mut().map(Reader::rest), ["!.", if is_live { "!." } else { "x." }]);
        assert_eq!(call(&adapter, script).ready(), "x.");
    }
}

#[test]
fn tags_and_versions_apply() {
    for (call, _) in CALLS {
        let (cache, script) = (CacheManager::default(), Script::new(&["a.", "b.", "c."]));
        let adapter = A2aCacheAdapter::new(&cache, "writer").tags("doc");
        let rest = |adapter: &A2aCacheAdapter| call(adapter, script.clone()).rest();
        assert_eq!(
            [rest(&adapter), rest(&adapter.version("2")), rest(&adapter)],
            ["a.", "b.", "a."]
        );
        cache.invalidate(Target::tag("doc")).unwrap();
        assert_eq!(rest(&adapter), "c.");
    }
}

fn plain(script: Script) -> BoxStream<'static, char> {
    script.open().map(Result::unwrap).boxed()
}

#[test]
fn cache_if_sees_all_the_items_and_handlers_never_share_a_stream() {
    let (adapter, script) = (adapter(), Script::new(&["a.", "ab.", "x."]));
    let picky = adapter.cache_if(|items: &Vec<char>| items.len() == 2);
    assert_eq!([(); 3].map(|()| read(picky.stream(plain, script.clone()))), ["a.", "ab.", "ab."]);
    begin(adapter.fallible().stream(open, script), "x.");
}

#[test]
fn results_are_never_stored_as_plain_items() {
    fn stringly(script: Script) -> BoxStream<'static, Result<char, String>> {
        script.open().map_err(|_| String::new()).boxed()
    }
    let (adapter, script) = (adapter(), Script::new(&["a!.", "x."]));
    assert_eq!(
        [(); 3].map(|()| read(adapter.stream(stringly, script.clone()))),
        ["a!.", "x.", "x."]
    );
}

#[tokio::test]
async fn a_stream_can_be_opened_and_read_in_a_spawned_task() {
    let (adapter, script) = (adapter().fallible(), Script::new(&["ab."]));
    let opening = tokio::spawn(async move { adapter.astream(aopen, script).await });
    let reading = tokio::spawn(opening.await.unwrap().unwrap().try_collect::<String>());
    assert_eq!(reading.await.unwrap().unwrap(), "ab");
}
