//! What a caller can ask of the cache in its headers.

use std::time::Duration;

use a2a::{Part, StreamResponse, TaskState};
use a2a_cache::server::{CachedExecutor, Callers, Replica};
use a2a_cache::{CacheManager, TestClock};
use a2a_cache_tests::echo::{chunk, status};
use a2a_cache_tests::{Redis, Runs, patient};
use a2a_server::{ExecutorContext, RequestHandler};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::executor::{cached, headers, say, sdk};
use crate::layer::{Script, sent};
use crate::{from, text};

/// Answers with the number of its run.
pub(crate) fn numbered(runs: &Runs) -> CachedExecutor {
    let runs = runs.clone();
    cached(Script(move |context: ExecutorContext| {
        let number = chunk(&context, "a", vec![Part::text(runs.tick().to_string())], false);
        stream::iter([number, status(&context, TaskState::Completed, "")].map(Ok)).boxed()
    }))
}

pub(crate) async fn answer(handler: &impl RequestHandler, pairs: &[(&str, &str)]) -> String {
    text(&sent(handler, &headers(pairs), say("hi")).await)
}

async fn streamed(handler: &impl RequestHandler, pairs: &[(&str, &str)]) -> String {
    let events = handler.send_streaming_message(&headers(pairs), from(say("hi"))).await.unwrap();
    let events: Vec<_> = events.try_collect().await.unwrap();
    let text = |event: &StreamResponse| match event {
        StreamResponse::ArtifactUpdate(update) => {
            update.artifact.parts[0].as_text().map(Into::into)
        }
        _ => None,
    };
    events.iter().find_map(text).unwrap()
}

#[tokio::test]
async fn a_caller_can_refresh_or_bypass_unless_the_operator_says_no() {
    for header in ["cache-control", "A2A-Cache-Control"] {
        for (heeds, expected) in [(true, ["1", "2", "1", "3", "4", "5", "5"]), (false, ["1"; 7])] {
            let executor = numbered(&Runs::default());
            let handler = sdk(if heeds { executor } else { executor.ignore_cache_control() });
            let asked =
                ["", "no-store", "", "max-age=9, No-Cache", "max-age=0", "max-age=soon", "other"];
            for (directive, expected) in asked.into_iter().zip(expected) {
                assert_eq!(answer(&handler, &[(header, directive)]).await, expected, "{directive}");
            }
        }
    }
}

#[tokio::test]
async fn a_stream_heeds_our_header_and_not_what_clients_add_to_every_stream() {
    async fn check(handler: impl RequestHandler) {
        let pythons = ("cache-control", "no-store");
        for (asked, expected) in [
            (vec![pythons], "1"),
            (vec![pythons, ("accept", "text/event-stream")], "1"),
            (vec![("cache-control", "no-cache")], "1"),
            (vec![pythons, ("a2a-cache-control", "no-store")], "2"),
            (vec![pythons], "1"),
            (vec![pythons, ("a2a-cache-control", "no-cache")], "3"),
            (vec![pythons], "3"),
            (vec![("cache-control", "max-age=0")], "4"),
        ] {
            assert_eq!(streamed(&handler, &asked).await, expected, "{asked:?}");
        }
    }
    check(sdk(numbered(&Runs::default()))).await;
    check(Replica::builder(numbered(&Runs::default()), Callers::anonymous()).build()).await;
}

#[tokio::test]
async fn an_answer_past_max_age_is_replaced_by_one_run_that_lasts_the_whole_ttl() {
    let (redis, dir) = (Redis::start(), tempfile::tempdir().unwrap());
    let disk = format!("disk://{}/cache.db", dir.path().display());
    for url in ["memory://".to_owned(), redis.url(), disk] {
        let (runs, clock) = (Runs::default(), TestClock::new());
        let cache = patient(&url).clock(clock.clone()).build().unwrap();
        let handler = sdk(numbered(&runs).cache(&cache));
        let within = async |age| answer(&handler, &[("a2a-cache-control", age)]).await;
        assert_eq!([within("").await, within("").await], ["1", "1"]);
        clock.advance(Duration::from_mins(5));
        for lenient in ["max-age=900", "max-age=\"900\"", "max-age=99999999999999999999999"] {
            assert_eq!(within(lenient).await, "1", "{url} {lenient}");
        }
        assert_eq!(join_all((0..10).map(|_| within("max-age=100"))).await, ["2"; 10], "{url}");
        clock.advance(Duration::from_mins(5));
        assert_eq!((&*within("").await, runs.count()), ("2", 2), "{url}");
    }
}

#[tokio::test]
async fn a_caller_with_max_age_does_not_take_the_older_answer_that_another_is_reading() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let cache = patient(&redis.url()).without_memory().clock(clock.clone());
    let handler = sdk(numbered(&Runs::default()).cache(&cache.build().unwrap()));
    for _ in 0..2 {
        assert_eq!(answer(&handler, &[]).await, "1");
    }
    clock.advance(Duration::from_mins(5));
    let strict = [("a2a-cache-control", "max-age=100")];
    let (any, recent) = futures::join!(answer(&handler, &[]), answer(&handler, &strict));
    assert_eq!([any, recent], ["1", "2"]);
}

#[tokio::test]
async fn every_bypass_is_counted() {
    let cache = CacheManager::default();
    let is_wanted = |context: &ExecutorContext| !context.service_params.contains_key("x-effects");
    let handler = sdk(numbered(&Runs::default()).cache(&cache).cache_if(is_wanted));
    for header in ["cache-control", "a2a-cache-control", "x-effects", "x-other"] {
        answer(&handler, &[(header, "no-store")]).await;
    }
    let stats = &cache.stats().agents["agent"];
    assert_eq!((stats.bypassed, stats.misses), (3, 1));
}

#[tokio::test]
async fn ignored_metadata_is_in_no_key_and_only_a_run_that_is_not_stored_sees_it() {
    let shows = cached(Script(|context: ExecutorContext| {
        let history = context.stored_task.as_ref().and_then(|task| task.history.clone());
        let seen = serde_json::json!([
            context.message.as_ref().unwrap().metadata,
            context.metadata,
            history.unwrap()[0].metadata
        ]);
        let answer = chunk(&context, "a", vec![Part::text(seen.to_string())], false);
        stream::iter([answer, status(&context, TaskState::Completed, "")].map(Ok)).boxed()
    }));
    let handler = sdk(shows.ignore_metadata(["trace.sentAt"]));
    let send = async |time: u32, pairs| {
        let mut request = say("hi");
        request["message"]["metadata"] = serde_json::json!({"trace": {"sentAt": time, "id": 1}});
        request["metadata"] = serde_json::json!({"trace.sentAt": time});
        sent(&handler, &headers(pairs), request).await
    };
    let (first, second) = (send(1, &[]).await, send(2, &[]).await);
    assert_eq!(text(&first), r#"[{"trace":{"id":1}},null,{"trace":{"id":1}}]"#);
    assert!(crate::executor::is_hit(&second) && text(&second) == text(&first));
    assert!(text(&send(3, &[("a2a-cache-control", "no-store")]).await).contains("sentAt"));
}
