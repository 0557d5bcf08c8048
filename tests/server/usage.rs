//! What executors spend, and the usage that ADK and kagent report.

use a2a::{Part, StreamResponse, TaskState};
use a2a_cache::server::{CachedExecutor, CachedRun};
use a2a_cache::{CacheManager, HIT_MARKER, spent};
use a2a_cache_tests::echo::{chunk, status};
use a2a_cache_tests::{Redis, patient};
use a2a_server::{AgentExecutor, ExecutorContext};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::executor::{cached, context_for, say};
use crate::from;
use crate::layer::Script;

fn usage(tokens: u32) -> Value {
    json!({"promptTokenCount": 10, "candidatesTokenCount": tokens - 10, "totalTokenCount": tokens})
}

/// A status with `metadata` on both the event and its message.
fn reporting(context: &ExecutorContext, state: TaskState, metadata: Value) -> StreamResponse {
    let StreamResponse::StatusUpdate(mut update) = status(context, state, "text") else {
        unreachable!()
    };
    update.metadata = from(metadata);
    update.status.message.as_mut().unwrap().metadata.clone_from(&update.metadata);
    StreamResponse::StatusUpdate(update)
}

/// Two model calls, of 100 and 250 tokens. The second comes in chunks, on an artifact.
fn adk() -> impl AgentExecutor {
    Script(|context: ExecutorContext| {
        let report = |id, tokens| json!({"adk_event_id": id, "adk_author": "a", "adk_usage_metadata": usage(tokens)});
        let piece = |tokens| {
            let mut event = chunk(&context, "a", vec![Part::text("x")], tokens > 200);
            let StreamResponse::ArtifactUpdate(update) = &mut event else { unreachable!() };
            update.artifact.metadata = from(report("second", tokens));
            event
        };
        let first = reporting(&context, TaskState::Working, report("first", 100));
        let end = status(&context, TaskState::Completed, "");
        stream::iter([first, piece(200), piece(230), piece(250), end]).map(Ok).boxed()
    })
}

/// The same two calls. The final status repeats the last one.
fn kagent() -> impl AgentExecutor {
    Script(|context: ExecutorContext| {
        let calls = [(100, false), (200, true), (230, true), (250, false)].map(|(tokens, is_partial)| {
            let report = json!({"kagent_author": "a", "kagent_adk_partial": is_partial, "kagent_usage_metadata": usage(tokens)});
            reporting(&context, TaskState::Working, report)
        });
        let end =
            reporting(&context, TaskState::Completed, json!({"kagent_usage_metadata": usage(250)}));
        stream::iter(calls).chain(stream::iter([end])).map(Ok).boxed()
    })
}

async fn events(executor: &CachedExecutor, text: &str) -> Value {
    let events: Vec<_> = executor.execute(context_for(say(text))).try_collect().await.unwrap();
    json!(events)
}

/// How many reports `json` has outside hit markers, and inside them.
fn reports(json: &Value, is_marked: bool) -> [usize; 2] {
    let inner: Vec<_> = match json {
        Value::Array(items) => items.iter().map(|item| reports(item, is_marked)).collect(),
        Value::Object(fields) if fields.contains_key("totalTokenCount") => {
            return [usize::from(!is_marked), usize::from(is_marked)];
        }
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| reports(value, is_marked || name == HIT_MARKER))
            .collect(),
        _ => Vec::new(),
    };
    [0, 1].map(|at| inner.iter().map(|counts| counts[at]).sum())
}

#[track_caller]
fn assert_tokens(cache: &CacheManager, spent_and_saved: (f64, f64)) {
    let total = cache.stats().total();
    assert_eq!((total.spent("tokens"), total.saved("tokens")), spent_and_saved);
}

#[tokio::test]
async fn each_model_call_counts_once_and_a_hit_moves_its_usage_under_the_marker() {
    for executor in [cached(adk()), cached(kagent())] {
        let cache = CacheManager::default();
        let executor = executor.cache(&cache);
        assert!(matches!(reports(&events(&executor, "hi").await, false), [(1..), 0]));
        let hit = events(&executor, "hi").await;
        assert!(matches!(reports(&hit, false), [0, (1..)]), "{hit}");
        assert_tokens(&cache, (350.0, 350.0));
    }
}

#[tokio::test]
async fn a_run_that_was_stored_without_its_spending_has_its_usage_moved_too() {
    let redis = Redis::start();
    let first = patient(&redis.url()).build().unwrap();
    events(&cached(kagent()).cache(&first), "hi").await;
    first.aclose().await.unwrap();
    let key = &redis.keys("*:entry:*")[0];
    let stored: String = redis.query(&format!("GET {key}"));
    let older = stored.replace(r#""spent":{"tokens":350.0},"#, "");
    assert_ne!(older, stored);
    redis::cmd("SET").arg(key).arg(older).exec(&mut redis.connect()).unwrap();

    let second = patient(&redis.url()).build().unwrap();
    second.acheck().await.unwrap();
    let hit = events(&cached(kagent()).cache(&second), "hi").await;
    assert!(matches!(reports(&hit, false), [0, (1..)]), "{hit}");
    assert_tokens(&second, (0.0, 0.0));
}

#[tokio::test]
async fn usage_counts_once_through_two_caches() {
    let cache = CacheManager::default();
    let inner = cached(kagent()).cache(&cache);
    let around = |name| CachedExecutor::stateless(name, inner.clone()).cache(&cache);
    events(&around("bypassing").cache_if(|_| false), "other").await;
    assert_tokens(&cache, (350.0, 0.0));
    events(&around("first"), "hi").await;
    for name in ["first", "second", "second"] {
        assert!(matches!(reports(&events(&around(name), "hi").await, false), [0, (1..)]));
    }
    assert_tokens(&cache, (700.0, 1050.0));
}

#[tokio::test]
async fn a_task_counts_only_what_earlier_events_and_turns_did_not_report() {
    let said = |tokens| json!({"messageId": "m", "role": "ROLE_AGENT", "parts": [], "metadata": {"adk_usage_metadata": usage(tokens)}});
    let task = move |state: &str, calls: &[u32]| {
        let mut task = crate::task("t", "c", state, 0);
        task.history = from(calls.iter().copied().map(said).collect());
        task
    };
    let executor = Script(move |context: ExecutorContext| {
        let second =
            reporting(&context, TaskState::Working, json!({"adk_usage_metadata": usage(20)}));
        let [start, end] = [task("WORKING", &[1000]), task("COMPLETED", &[1000, 20, 30])];
        stream::iter([StreamResponse::Task(start), second, StreamResponse::Task(end)])
            .map(Ok)
            .boxed()
    });
    let (cache, mut context) = (CacheManager::default(), context_for(say("more")));
    context.stored_task = Some(task("INPUT_REQUIRED", &[1000]));
    context.message.as_mut().unwrap().task_id = Some("t".to_owned());
    cached(executor).cache(&cache).execute(context).count().await;
    assert_tokens(&cache, (50.0, 0.0));
}

#[tokio::test]
async fn spent_counts_in_runs_that_are_stored_failed_bypassed_or_unwanted() {
    for (how, expected) in [
        ("stored", (111.0, 111.0)),
        ("failed", (222.0, 0.0)),
        ("bypassed", (222.0, 0.0)),
        ("unwanted", (222.0, 0.0)),
    ] {
        let executor = Script(move |context: ExecutorContext| {
            spent("tokens", 1.0);
            if how == "unwanted" {
                CachedRun::of(&context).do_not_cache();
            }
            let work = async move {
                spent("tokens", 10.0);
                let spawned = tokio::spawn(async move {
                    CachedRun::of(&context).spent("tokens", 100.0);
                    let state =
                        if how == "failed" { TaskState::Failed } else { TaskState::Completed };
                    status(&context, state, "Done.")
                });
                Ok(spawned.await.unwrap())
            };
            stream::once(work).boxed()
        });
        let cache = CacheManager::default();
        let executor = cached(executor).cache(&cache).cache_if(move |_| how != "bypassed");
        events(&executor, "hi").await;
        events(&executor, "hi").await;
        assert_tokens(&cache, expected);
    }
}
