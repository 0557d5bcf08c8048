//! Handlers that return streams. `a2a_cache_tests::script` explains the steps, such as `"ab!."`.

mod adapter;
mod joining;
mod late;
mod options;
mod signatures;
mod storing;

use a2a_cache::{CacheManager, Target, a2a_cached};
use a2a_cache_tests::script::{Reader, Script, Shown, Token};
use futures::Stream;

#[a2a_cached(agent_id = "writer", stream, tags("talk"))]
fn talk(script: Script) -> impl Stream<Item = Token> + Send {
    script.open()
}

/// Starts to read `stream`, and checks the steps that it has ready.
#[track_caller]
fn begin<'a>(stream: impl Stream<Item: Shown> + 'a, steps: &str) -> Reader<'a> {
    let mut reader = Reader::new(stream);
    assert_eq!(reader.ready(), steps);
    reader
}

fn invalidate(tag: &str) {
    CacheManager::current().invalidate(Target::tag(tag)).unwrap();
}
