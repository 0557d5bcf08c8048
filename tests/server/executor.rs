//! Caching whole runs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::{A2AError, Message, Part, Role, SendMessageResponse, StreamResponse, Task, TaskState};
use a2a_cache::server::{CachedExecutor, CachedRun, Callers, Replica};
use a2a_cache::{CacheManager, HIT_MARKER, Target, TestClock};
use a2a_cache_tests::echo::{Echo, Events, chunk, status};
use a2a_cache_tests::{Gate, Redis, Runs, patient};
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryPushConfigStore,
    InMemoryTaskStore, RequestHandler, ServiceParams,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::layer::{Script, burst, message, sent, webhook};
use crate::{bearer, from, text};

pub(crate) fn cached(executor: impl AgentExecutor) -> CachedExecutor {
    CachedExecutor::stateless("agent", executor).cache(&CacheManager::default())
}

pub(crate) fn sdk(executor: CachedExecutor) -> DefaultRequestHandler {
    DefaultRequestHandler::new(executor, InMemoryTaskStore::new())
}

/// A request with an id of its own.
pub(crate) fn say(text: &str) -> Value {
    message(&a2a::new_message_id(), text)
}

/// What an executor is given for a streamed `request` from a caller who sends no headers.
pub(crate) fn context_for(mut request: Value) -> ExecutorContext {
    ExecutorContext {
        message: from(request["message"].take()),
        task_id: a2a::new_task_id(),
        context_id: a2a::new_context_id(),
        stored_task: None,
        metadata: None,
        user: None,
        service_params: ServiceParams::new(),
        tenant: None,
    }
}

pub(crate) fn with(mut request: Value, pointer: &str, value: Value) -> Value {
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    request.pointer_mut(parent).unwrap()[field] = value;
    request
}

pub(crate) fn headers(pairs: &[(&str, &str)]) -> ServiceParams {
    pairs.iter().map(|(name, value)| ((*name).to_owned(), vec![(*value).to_owned()])).collect()
}

pub(crate) fn is_hit(task: &Task) -> bool {
    task.metadata.as_ref().is_some_and(|metadata| metadata[HIT_MARKER]["hit"] == true)
}

pub(crate) async fn hits(
    handler: &impl RequestHandler,
    headers: &ServiceParams,
    request: Value,
) -> bool {
    is_hit(&sent(handler, headers, request).await)
}

fn counted(
    runs: &Runs,
    script: impl Fn(ExecutorContext) -> Events + Clone + Send + Sync + 'static,
) -> impl AgentExecutor + Clone {
    let runs = runs.clone();
    Script(move |context| (runs.tick(), script(context)).1)
}

/// A chunk, and the rest once `gate` opens. `late` is called just before that.
pub(crate) fn gated(runs: &Runs, gate: &Gate, late: fn(&CachedRun)) -> impl AgentExecutor + Clone {
    let gate = gate.clone();
    counted(runs, move |context| {
        let (gate, first) = (gate.clone(), chunk(&context, "a", vec![Part::text("one")], false));
        let rest = stream::once(async move {
            gate.pass().await;
            late(&CachedRun::of(&context));
            stream::iter([
                chunk(&context, "a", vec![Part::text(" two")], true),
                status(&context, TaskState::Completed, ""),
            ])
        });
        stream::iter([first]).chain(rest.flatten()).map(Ok).boxed()
    })
}

#[tokio::test]
async fn only_a_run_that_completed_within_the_limit_is_stored() {
    let runs = Runs::default();
    let executor = counted(&runs, |context| {
        let is_empty = context.message.as_ref().unwrap().text() == Some("empty");
        let start = chunk(&context, "a", vec![Part::text(if is_empty { "" } else { "x" })], false);
        let ending = |state| vec![Ok(status(&context, state, ""))];
        let done = |parts| {
            [vec![Ok(chunk(&context, "a", parts, true))], ending(TaskState::Completed)].concat()
        };
        let rest = match context.message.as_ref().unwrap().text().unwrap() {
            "failed" => ending(TaskState::Failed),
            "rejected" => ending(TaskState::Rejected),
            "canceled" => ending(TaskState::Canceled),
            "asks" => ending(TaskState::InputRequired),
            "auth" => [ending(TaskState::AuthRequired), ending(TaskState::Completed)].concat(),
            "error" => vec![Err(A2AError::internal("no"))],
            "short" => vec![],
            "large" => done(vec![Part::text("x".repeat(5000))]),
            "own id" => done(vec![Part::url(format!("urn:files:{}", context.task_id))]),
            "context" => done(vec![Part::text(format!("files/{}/report", context.context_id))]),
            "signed" => done(vec![Part::url("https://files.test/report?signature=1")]),
            "unwanted" => (CachedRun::of(&context).do_not_cache(), done(vec![])).1,
            _ => done(vec![]),
        };
        stream::iter([Ok(start)].into_iter().chain(rest)).boxed()
    });
    let cache = CacheManager::builder().size_limit(2000).build().unwrap();
    let harmless =
        |context: &ExecutorContext| context.message.as_ref().unwrap().text() != Some("effects");
    let (handler, who) = (sdk(cached(executor).cache(&cache).cache_if(harmless)), &bearer("alice"));
    for how in [
        "failed", "rejected", "canceled", "asks", "auth", "error", "short", "large", "own id",
        "context", "signed", "empty", "unwanted", "effects", "fine",
    ] {
        let before = runs.count();
        for context in ["ann", "bob"] {
            _ = handler
                .send_message(who, from(with(say(how), "/message/contextId", json!(context))))
                .await;
        }
        assert_eq!(runs.count() - before, if how == "fine" { 1 } else { 2 }, "{how}");
    }
    assert_eq!(text(&sent(&handler, who, say("large")).await).len(), 5001);

    let asked = sent(&handler, who, say("asks")).await;
    assert!(!hits(&handler, who, with(say("fine"), "/message/taskId", json!(asked.id))).await);
}

#[tokio::test]
async fn a_hit_looks_like_a_run_of_its_own() {
    let executor = Script(|context: ExecutorContext| {
        let mut task = context.stored_task.clone().unwrap();
        task.metadata =
            from(json!({"model": "m", "replyTo": [context.message.as_ref().unwrap().message_id]}));
        let parts = [Part::raw(vec![255]).with_filename("f"), Part::data(json!({"n": 0.1}))];
        let artifacts = (0..40)
            .map(|n| chunk(&context, &format!("artifact-{n}"), parts[..=n % 2].to_vec(), false));
        let events: Vec<_> = [StreamResponse::Task(task)]
            .into_iter()
            .chain(artifacts)
            .chain([status(&context, TaskState::Completed, "Done.")])
            .collect();
        stream::iter(events)
            .then(async |event| (tokio::task::yield_now().await, Ok(event)).1)
            .boxed()
    });
    let ((configuration, sender, posts, _), clock, who) =
        (webhook().await, TestClock::new(), &bearer("alice"));
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    let handler = sdk(cached(executor).cache(&cache))
        .with_push_notifications(InMemoryPushConfigStore::new(), sender());
    let live = sent(&handler, who, message("the-first-message", "hi")).await;
    clock.advance(Duration::from_secs(90));
    let hit = sent(
        &handler,
        who,
        with(message("the-second-message", "hi"), "/configuration", configuration),
    )
    .await;

    let (done, metadata) = (hit.status.message.as_ref().unwrap(), hit.metadata.as_ref().unwrap());
    assert_eq!(
        (&hit.artifacts, &hit.status.state, done.text()),
        (&live.artifacts, &TaskState::Completed, Some("Done."))
    );
    assert_eq!(
        (&metadata["model"], &metadata["replyTo"]),
        (&json!("m"), &json!(["the-second-message"]))
    );
    assert_eq!(metadata[HIT_MARKER]["ageMs"].as_u64().unwrap() / 10_000, 9);
    assert_eq!(
        (done.task_id.as_ref(), hit.history.as_ref().unwrap()[0].message_id.as_str()),
        (Some(&hit.id), "the-second-message")
    );
    let shown = serde_json::to_string(&hit).unwrap();
    for old in [
        &live.id,
        &live.context_id,
        &live.status.message.as_ref().unwrap().message_id,
        "the-first-message",
    ] {
        assert!(!shown.contains(old), "{old}");
    }
    assert_eq!(handler.get_task(who, from(json!({"id": hit.id}))).await.unwrap(), hit);
    assert_eq!(handler.list_tasks(who, from(json!({}))).await.unwrap().total_size, 2);
    posts.reach(42).await;
}

#[tokio::test]
async fn metadata_that_looks_like_a_stored_runs_placeholder_stays_as_it_is() {
    for text in ["\0taskId", "\0contextId", "\0messageId"] {
        let part: Part = from(json!({"text": "x", "metadata": {"echo": [text]}}));
        let parts = vec![part.clone()];
        let handler = sdk(cached(Script(move |context: ExecutorContext| {
            let done = status(&context, TaskState::Completed, "");
            stream::iter([chunk(&context, "a", parts.clone(), false), done]).map(Ok).boxed()
        })));
        for _ in 0..2 {
            let task = sent(&handler, &bearer("alice"), say("hi")).await;
            assert_eq!(task.artifacts.unwrap()[0].parts[0], part);
        }
    }
}

#[tokio::test]
async fn a_direct_message_is_replayed_as_one() {
    let (echo, who) = (Echo::default(), &bearer("alice"));
    let handler = sdk(cached(echo.clone()));
    let send = async || match handler.send_message(who, from(say("msg"))).await.unwrap() {
        SendMessageResponse::Message(message) => message,
        task @ SendMessageResponse::Task(_) => panic!("{task:?}"),
    };
    let (live, hit) = (send().await, send().await);
    assert!(
        hit.parts == live.parts
            && hit.message_id != live.message_id
            && hit.metadata.unwrap().contains_key(HIT_MARKER)
    );
    assert_eq!(echo.runs.count(), 1);
}

#[tokio::test]
async fn unary_and_streaming_calls_replay_each_other_at_any_length_for_a_slow_reader() {
    for (chunks, streams_first) in [(2, true), (2000, true), (2000, false)] {
        let (runs, who) = (Runs::default(), &bearer("alice"));
        let executor = cached(counted(&runs, move |context| burst(&context, chunks)));
        let recorder = Replica::builder(executor.clone(), Callers::anonymous()).build();
        if streams_first {
            recorder.send_streaming_message(who, from(say("hi"))).await.unwrap().count().await;
        }
        let whole = text(&sent(&recorder, who, say("hi")).await);

        let handler = sdk(executor);
        let unread = handler.send_streaming_message(who, from(say("hi"))).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        let events: Vec<_> = unread.try_collect().await.unwrap();
        let parts = |event: &StreamResponse| match event {
            StreamResponse::ArtifactUpdate(update) => update.artifact.parts.len(),
            _ => 0,
        };
        assert_eq!((events.iter().map(parts).sum::<usize>(), runs.count()), (chunks, 1));
        assert_eq!(text(&sent(&handler, who, say("hi")).await), whole);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_can_set_its_ttl_and_tags_and_an_invalidation_meanwhile_is_not_lost() {
    let (redis, dir, who) = (Redis::start(), tempfile::tempdir().unwrap(), &bearer("alice"));
    for url in
        ["memory://".to_owned(), redis.url(), format!("disk://{}/cache.db", dir.path().display())]
    {
        let (runs, gate, clock) = (Runs::default(), Gate::default(), TestClock::new());
        let manager = || patient(&url).without_memory().clock(clock.clone()).build().unwrap();
        let cache = manager();
        let other = if url == "memory://" { cache.clone() } else { manager() };
        let late = |run: &CachedRun| (run.ttl(Duration::from_hours(5)), run.tags("late")).0;
        let handler = sdk(cached(gated(&runs, &gate, late)).cache(&cache));
        let meanwhile = async {
            runs.reach(1).await;
            other.ainvalidate(Target::tag("late")).await.unwrap();
            gate.open();
        };
        futures::join!(sent(&handler, who, say("hi")), meanwhile);
        assert_eq!(
            [hits(&handler, who, say("hi")).await, hits(&handler, who, say("hi")).await],
            [false, true],
            "{url}"
        );
        other.ainvalidate(Target::tag("late")).await.unwrap();
        assert_eq!(
            [hits(&handler, who, say("hi")).await, hits(&handler, who, say("hi")).await],
            [false, true],
            "{url}"
        );
        for (hours, expected) in [(4, true), (1, false)] {
            clock.advance(Duration::from_hours(hours));
            assert_eq!(hits(&handler, who, say("hi")).await, expected, "{url}");
        }
    }
}

#[tokio::test]
async fn a_conversational_agent_caches_only_openings_and_is_told_of_each_replay() {
    let (memory, who) = (Arc::<Mutex<Vec<_>>>::default(), &bearer("alice"));
    let kept = memory.clone();
    let executor = CachedExecutor::conversational("agent", Echo::default(), move |exchange| {
        let SendMessageResponse::Task(task) = exchange.answer else { panic!() };
        let asked = exchange.context.message.as_ref().and_then(Message::text).unwrap().to_owned();
        kept.lock().unwrap().push((exchange.context.context_id, asked, text(&task)));
        async { Ok(()) }
    });
    let handler = sdk(executor.cache(&CacheManager::default()));
    let (_, hit) = (sent(&handler, who, say("a b")).await, sent(&handler, who, say("a b")).await);
    assert_eq!(
        *memory.lock().unwrap(),
        [(hit.context_id.clone(), "a b".to_owned(), "ab".to_owned())]
    );
    for _ in 0..2 {
        assert!(
            !hits(&handler, who, with(say("a b"), "/message/contextId", json!(hit.context_id)))
                .await
        );
    }
}

#[tokio::test]
async fn a_recording_of_format_1_is_replayed() {
    let redis = Redis::start();
    for (key, value) in serde_json::from_str::<std::collections::BTreeMap<String, String>>(
        include_str!("golden/run-1.json"),
    )
    .unwrap()
    {
        redis::cmd("SET").arg(key).arg(value).exec(&mut redis.connect()).unwrap();
    }
    let cache = patient(&redis.url()).build().unwrap();
    let task = sent(
        &sdk(cached(Echo::default()).cache(&cache).ttl(a2a_cache::Ttl::Never)),
        &bearer("alice"),
        say("a b"),
    )
    .await;
    assert!(
        is_hit(&task) && text(&task) == "ab" && task.status.message.unwrap().role == Role::Agent
    );
}
