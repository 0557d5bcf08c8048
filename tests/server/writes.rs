//! An executor's runs that change something, and a replica's `Idempotency-Key`.

use a2a::{Part, StreamResponse, TaskState, error_code};
use a2a_cache::CachedRun;
use a2a_cache_tests::Redis;
use a2a_cache_tests::echo::{Echo, chunk, status};
use a2a_server::{ExecutorContext, RequestHandler};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::executor::{cached, headers, hits, say, sdk};
use crate::layer::{Script, by_token, pairs, sent};
use crate::{bearer, code, from};

/// Its answer's marker is the message's text. With `"rust"`, it says what it changes by a call.
fn marking() -> impl RequestHandler {
    sdk(cached(Script(|context: ExecutorContext| {
        let marker: Value = context.message.as_ref().unwrap().text().unwrap().parse().unwrap();
        let mut answer = chunk(&context, "a", vec![Part::text("done")], false);
        if marker == "rust" {
            CachedRun::current().invalidates("order:7");
        } else if let StreamResponse::ArtifactUpdate(update) = &mut answer {
            update.artifact.metadata = Some([("a2a-cache".to_owned(), marker)].into());
        }
        stream::iter([answer, status(&context, TaskState::Completed, "")].map(Ok)).boxed()
    })))
}

#[tokio::test]
async fn a_run_that_writes_is_never_a_hit_and_drops_what_it_names_or_else_its_callers_answers() {
    for (marker, kept) in [
        (json!({"invalidates": ["order:7"]}), [false, true, false]),
        (json!("rust"), [false, true, false]),
        (json!({"store": false}), [false, false, true]),
        (json!({"invalidates": 7}), [false, false, true]),
        (json!({"store": false, "invalidates": []}), [true; 3]),
    ] {
        let agent = marking();
        let reads = async || {
            let mut all = Vec::new();
            for (caller, order) in [("ann", "order:7"), ("ann", "order:8"), ("bob", "order:7")] {
                all.push(
                    hits(&agent, &bearer(caller), say(&json!({"tags": [order]}).to_string())).await,
                );
            }
            all
        };
        reads().await;
        for _ in 0..2 {
            assert!(!hits(&agent, &bearer("ann"), say(&marker.to_string())).await);
            assert_eq!(reads().await, kept, "{marker}");
        }
    }
}

#[tokio::test]
async fn a_replica_takes_an_idempotency_key_for_the_id_and_refuses_other_content_under_it() {
    let redis = Redis::start();
    let keyed = |token, key| headers(&[("authorization", token), ("idempotency-key", key)]);
    for [home, away] in pairs(&redis, || by_token(Echo::default())) {
        let ann = keyed("Bearer ann", "k1");
        let first = sent(&home, &ann, say("one")).await;
        assert_eq!(sent(&away, &ann, say("one")).await, first);
        assert_eq!(
            code(away.send_message(&ann, from(say("two"))).await),
            Some(error_code::INVALID_PARAMS)
        );
        for other in [keyed("Bearer bob", "k1"), keyed("Bearer ann", "k2")] {
            assert_ne!(sent(&away, &other, say("one")).await.id, first.id);
        }
    }
}
