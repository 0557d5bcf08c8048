//! Which requests share a cached run.

use a2a::{Part, TaskState};
use a2a_cache::HIT_MARKER;
use a2a_cache::server::{CachedExecutor, Callers, Replica};
use a2a_cache_tests::echo::{Echo, chunk, status};
use a2a_server::ExecutorContext;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::executor::{cached, headers, hits, is_hit, say, sdk, with};
use crate::layer::{Script, sent};
use crate::{bearer, text};

#[tokio::test]
async fn the_key_is_the_content_and_not_the_envelope() {
    let (handler, who) = (sdk(cached(Echo::default())), &bearer("alice"));
    let data = |data: Value| with(say(""), "/message/parts", json!([{"data": data}]));
    let first = sent(&handler, who, data(json!({"id": 3, "messageId": "a"}))).await;
    let same = || data(json!({"messageId": "a", "id": 3.0}));
    for (request, expected) in [
        (same(), true),
        (with(same(), "/message/contextId", json!("any")), true),
        (with(same(), "/metadata", json!({HIT_MARKER: {"hit": true}})), true),
        (with(same(), "/message/metadata", json!({HIT_MARKER: 1})), true),
        (data(json!({"id": 4, "messageId": "a"})), false),
        (data(json!({"id": 3, "messageId": "b"})), false),
        (with(same(), "/message/parts/0/mediaType", json!("application/json")), false),
        (with(same(), "/message/extensions", json!(["urn:x"])), false),
        (with(same(), "/message/metadata", json!({"a": 1})), false),
        (with(same(), "/metadata", json!({"a": 1})), false),
        (with(same(), "/tenant", json!("other")), false),
        (with(same(), "/message/referenceTaskIds", json!([first.id])), false),
        (with(same(), "/message/referenceTaskIds", json!([first.id])), false),
    ] {
        assert_eq!(hits(&handler, who, request.clone()).await, expected, "{request}");
    }
}

#[tokio::test]
async fn callers_share_only_as_the_user_says() {
    type Setting = fn(CachedExecutor) -> CachedExecutor;
    let alice = [("authorization", "Bearer a"), ("x-user", "alice")];
    let others = [
        vec![
            alice[0],
            alice[1],
            ("traceparent", "1"),
            ("x-b3-spanid", "2"),
            ("host", "10.0.0.2:80"),
        ],
        vec![alice[0], alice[1], ("x-mine", "1")],
        vec![("authorization", "Bearer rotated"), alice[1]],
        vec![("authorization", "Bearer b"), ("x-user", "bob")],
    ];
    let settings: [(Setting, _); 4] = [
        (|executor| executor, [true, false, false, false]),
        (|executor| executor.ignore_headers(["X-Mine"]), [true, true, false, false]),
        (|executor| executor.per_caller().ignore_headers(["x-user"]), [true, false, true, false]),
        (|executor| executor.public().ignore_headers(["x-user"]), [true, false, true, true]),
    ];
    for (setting, expected) in settings {
        let callers = Callers::by(|headers| headers.get("x-user")?.first().cloned());
        let handler = Replica::builder(setting(cached(Echo::default())), callers).build();
        sent(&handler, &headers(&alice), say("hi")).await;
        for (other, expected) in others.iter().zip(expected) {
            assert_eq!(hits(&handler, &headers(other), say("hi")).await, expected, "{other:?}");
        }
    }
    let unidentified = sdk(cached(Echo::default()).per_caller());
    assert!(
        !hits(&unidentified, &bearer("a"), say("hi")).await
            && !hits(&unidentified, &bearer("b"), say("hi")).await
    );
}

#[tokio::test]
async fn each_host_name_has_its_own_answers_and_no_stored_run_has_seen_an_address() {
    let executor = Script(|context: ExecutorContext| {
        let seen = vec![Part::text(format!("{:?}", context.service_params))];
        let events =
            [chunk(&context, "a", seen, false), status(&context, TaskState::Completed, "")];
        stream::iter(events).map(Ok).boxed()
    });
    let [apart, together] =
        [vec![], vec!["Host"]].map(|ignored| sdk(cached(executor.clone()).ignore_headers(ignored)));
    for (handler, host, is_shared) in [
        (&apart, "acme.example", false),
        (&apart, "acme.example:8080", true),
        (&apart, "other.example", false),
        (&apart, "localhost:1", false),
        (&apart, "[::1]:2", true),
        (&together, "acme.example", false),
        (&together, "other.example", true),
    ] {
        let task =
            sent(handler, &headers(&[("host", host), ("x-forwarded-for", "192.0.2.7")]), say("hi"))
                .await;
        assert_eq!(
            (is_hit(&task), text(&task).contains("192.0.2.7")),
            (is_shared, false),
            "{host}"
        );
    }
}
