//! A hit says what the live run said, and only to requests that it is for.

use std::time::Duration;

use a2a::{Part, TaskState};
use a2a_cache::server::{Callers, Replica};
use a2a_cache::{CacheManager, Mode, TestClock};
use a2a_cache_tests::Runs;
use a2a_cache_tests::echo::{chunk, status};
use a2a_cache_tests::random_run::{Fold, RandomRun, Version, comparable};
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, RequestHandler,
    ServiceParams,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::executor::{cached, context_for, headers, is_hit, say, sdk, with};
use crate::layer::{Script, sent};
use crate::{bearer, from, text};

/// Gives the run whose seed is the request's text.
fn generated(runs: &Runs) -> impl AgentExecutor + Clone {
    let runs = runs.clone();
    Script(move |context: ExecutorContext| {
        runs.tick();
        let asked = context.message.as_ref().unwrap();
        let run = RandomRun::new(asked.text().unwrap().parse().unwrap());
        let events =
            run.events(Version::Current, &context.task_id, &context.context_id, &json!(asked));
        stream::iter(events).map(|event| Ok(from(event))).boxed()
    })
}

async fn read(handler: &impl RequestHandler, seed: u64, is_stream: bool) -> Value {
    let (who, request) = (&bearer("ann"), from(say(&seed.to_string())));
    if !is_stream {
        return comparable(json!(handler.send_message(who, request).await.unwrap()));
    }
    let events = handler.send_streaming_message(who, request).await.unwrap();
    let events: Vec<_> = events.map_ok(|event| json!(event)).try_collect().await.unwrap();
    comparable(json!([Fold::Python.fold(&events), Fold::JavaScript.fold(&events), events]))
}

async fn compare(live: &impl RequestHandler, cached: &impl RequestHandler, runs: &Runs) {
    for seed in 0..150 {
        read(cached, seed, seed % 2 == 0).await;
        for is_stream in [true, false] {
            let hit = read(cached, seed, is_stream).await;
            assert_eq!(
                hit,
                read(live, seed, is_stream).await,
                "seed {seed}, a stream: {is_stream}"
            );
        }
    }
    assert_eq!(runs.count(), 150);
}

#[tokio::test]
async fn whatever_the_run_a_hit_reads_as_a_live_run_does() {
    let (live, runs) = (generated(&Runs::default()), [(); 2].map(|()| Runs::default()));
    let handler = DefaultRequestHandler::new(live.clone(), InMemoryTaskStore::new());
    compare(&handler, &sdk(cached(generated(&runs[0]))), &runs[0]).await;
    let replica = Replica::builder(cached(generated(&runs[1])), Callers::anonymous()).build();
    compare(&Replica::builder(live, Callers::anonymous()).build(), &replica, &runs[1]).await;
}

/// Answers in the messages of working statuses, with what `answer` makes of the run's number and its context.
fn speaking(answer: fn(usize, &ExecutorContext) -> String) -> impl AgentExecutor {
    let runs = Runs::default();
    Script(move |context: ExecutorContext| {
        let said = status(&context, TaskState::Working, &answer(runs.tick(), &context));
        stream::iter([said, status(&context, TaskState::Completed, "")]).map(Ok).boxed()
    })
}

async fn heard(executor: &impl AgentExecutor, request: Value, headers: ServiceParams) -> String {
    let mut context = ExecutorContext { service_params: headers, ..context_for(request) };
    let chosen = context.message.as_ref().and_then(|message| message.context_id.clone());
    context.context_id = chosen.unwrap_or(context.context_id);
    let events: Vec<_> =
        executor.execute(context).map(|event| json!(event.unwrap())).collect().await;
    let said = events.iter().map(|it| &it["statusUpdate"]["status"]["message"]["parts"][0]["text"]);
    said.filter_map(Value::as_str).collect()
}

#[tokio::test]
async fn an_empty_run_is_not_stored_and_one_that_speaks_in_statuses_is() {
    let executor =
        cached(speaking(|run, _| if run == 1 { String::new() } else { format!("run {run}") }));
    for expected in ["", "run 2", "run 2"] {
        assert_eq!(heard(&executor, say("hi"), headers(&[])).await, expected);
    }
}

#[tokio::test]
async fn a_dry_run_compares_what_is_said_in_statuses() {
    let cache = CacheManager::builder().mode(Mode::DryRun).build().unwrap();
    let executor = cached(speaking(|run, _| format!("run {}", run.min(3)))).cache(&cache);
    for _ in 0..4 {
        heard(&executor, say("hi"), headers(&[])).await;
    }
    let total = cache.stats().total();
    assert!(total.would_hit == 3 && total.would_differ >= 2, "{total:?}");
}

#[tokio::test]
async fn an_answer_that_may_mention_a_callers_id_is_only_for_requests_with_that_id() {
    let executor = cached(speaking(|run, _| format!("1. This is the default, of run {run}.")));
    for (context, run) in [("default", 1), ("default", 1), ("other", 2), ("another", 2)] {
        let request = with(say("hi"), "/message/contextId", json!(context));
        let expected = format!("1. This is the default, of run {run}.");
        assert_eq!(heard(&executor, request, headers(&[])).await, expected);
    }
}

#[tokio::test]
async fn what_the_executor_sees_outside_the_key_reaches_no_other_caller() {
    let quotes =
        |_, context: &ExecutorContext| context.service_params.values().flatten().cloned().collect();
    let executor = cached(speaking(quotes)).public();
    for name in ["x-correlation-id", "traceparent", "authorization"] {
        for value in ["a-value-of-anns", "a-value-of-bobs", "7", "8"] {
            assert_eq!(heard(&executor, say("hi"), headers(&[(name, value)])).await, value);
        }
    }
}

#[tokio::test]
async fn a_caller_with_no_credential_shares_no_public_answer() {
    let answer = |run, context: &ExecutorContext| {
        if context.service_params.is_empty() {
            "Please log in.".into()
        } else {
            format!("run {run}")
        }
    };
    let executor = cached(speaking(answer)).public();
    for (who, expected) in
        [(headers(&[]), "Please log in."), (bearer("ann"), "run 2"), (bearer("bob"), "run 2")]
    {
        assert_eq!(heard(&executor, say("hi"), who).await, expected);
    }
}

#[tokio::test]
async fn a_link_with_a_query_lasts_as_long_as_its_run_says() {
    let (runs, clock, who) = (Runs::default(), TestClock::new(), &bearer("ann"));
    let executor = Script(move |context: ExecutorContext| {
        a2a_cache::CachedRun::of(&context).ttl(Duration::from_secs(2));
        let parts =
            vec![Part::url("https://files.test/a?sig=1"), Part::text(runs.tick().to_string())];
        let events =
            [chunk(&context, "a", parts, false), status(&context, TaskState::Completed, "")];
        stream::iter(events).map(Ok).boxed()
    });
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    let handler = sdk(cached(executor).cache(&cache));
    for (seconds, expected) in [(0, ("1", false)), (1, ("1", true)), (2, ("2", false))] {
        clock.advance(Duration::from_secs(seconds));
        let task = sent(&handler, who, say("hi")).await;
        assert_eq!((&*text(&task), is_hit(&task)), expected);
    }
}

#[tokio::test]
async fn a_reply_in_another_context_never_hands_on_the_one_that_it_was_given() {
    let executor = cached(Script(|context: ExecutorContext| {
        let parts = json!([{"text": context.context_id}]);
        let reply =
            json!({"messageId": "m", "contextId": "other", "role": "ROLE_AGENT", "parts": parts});
        stream::iter([Ok(from(json!({"message": reply})))]).boxed()
    }));
    for id in ["the-first-context", "the-second-context"] {
        let context = ExecutorContext { context_id: id.to_owned(), ..context_for(say("hi")) };
        let events: Vec<_> = executor.execute(context).map(Result::unwrap).collect().await;
        assert_eq!(json!(events[0])["message"]["parts"][0]["text"], id);
    }
}
