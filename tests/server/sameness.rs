//! Which requests share a cached run.

use a2a::{Part, TaskState};
use a2a_cache::server::{CachedExecutor, Callers, Replica};
use a2a_cache::{CacheManager, HIT_MARKER};
use a2a_cache_tests::echo::{Echo, chunk, status};
use a2a_cache_tests::{Logs, isolated};
use a2a_server::{AgentExecutor, ExecutorContext, User};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::executor::{cached, context_for, headers, hits, is_hit, say, sdk, with};
use crate::layer::{Script, sent};
use crate::{bearer, from, text};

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

/// Answers with the names of the headers that it sees, its `host`, and its user.
fn nosy() -> CachedExecutor {
    cached(Script(|context: ExecutorContext| {
        let mut names: Vec<_> = context.service_params.keys().collect();
        names.sort();
        let (host, user) = (context.service_params.get("host"), context.user.as_ref());
        let seen = json!({"headers": names, "host": host, "user": user.map(|user| &user.name)});
        let seen = chunk(&context, "a", vec![Part::text(seen.to_string())], false);
        stream::iter([seen, status(&context, TaskState::Completed, "")]).map(Ok).boxed()
    }))
}

async fn seen(executor: CachedExecutor, pairs: &[(&str, &str)]) -> Value {
    let handler = Replica::builder(executor, Callers::by(|_| Some("bob".into()))).build();
    text(&sent(&handler, &headers(pairs), say("hi")).await).parse().unwrap()
}

#[tokio::test]
async fn a_run_that_may_be_stored_sees_only_its_key_and_bare_ids() {
    let request = [
        ("authorization", "Bearer b"),
        ("baggage", "enduser.id=bob"),
        ("host", "acme.example:8080"),
        ("traceparent", "1"),
        ("tracestate", "user=bob"),
        ("user-agent", "bob's"),
        ("x-amzn-trace-id", "Root=1;User=bob"),
        ("x-datadog-tags", "_dd.p.usr.id=bob"),
        ("x-datadog-trace-id", "1"),
        ("x-ignored", "bob"),
        ("x-keyed", "bob"),
    ];
    let shown = ["authorization", "host", "traceparent", "x-datadog-trace-id", "x-keyed"];
    for (executor, user) in
        [(nosy(), Some("bob")), (nosy().per_caller(), Some("bob")), (nosy().public(), None)]
    {
        assert_eq!(
            seen(executor.ignore_headers(["x-ignored"]), &request).await,
            json!({"headers": shown, "host": ["acme.example"], "user": user})
        );
    }
    let bare = [("x-amzn-trace-id", "Root=1;Sampled=1"), ("host", "10.0.0.2:80")];
    assert_eq!(seen(nosy(), &bare).await["headers"], json!(["x-amzn-trace-id"]));

    let has_no_baggage =
        |context: &ExecutorContext| !context.service_params.contains_key("baggage");
    for uncached in [nosy().cache_if(has_no_baggage), nosy().cache(&CacheManager::disabled())] {
        assert_eq!(seen(uncached, &request).await["headers"], json!(request.map(|(name, _)| name)));
    }
}

#[tokio::test]
async fn a_users_attributes_are_in_the_key() {
    let echo = Echo::default();
    let executor = cached(echo.clone());
    for role in ["admin", "admin", "guest"] {
        let user = User { attributes: from(json!({"role": role})), ..User::authenticated("bob") };
        executor
            .execute(ExecutorContext { user: Some(user), ..context_for(say("hi")) })
            .count()
            .await;
    }
    assert_eq!(echo.runs.count(), 2);
}

#[tokio::test]
async fn the_request_ids_of_common_proxies_do_not_make_a_miss() {
    let handler = sdk(cached(Echo::default()));
    sent(&handler, &headers(&[]), say("hi")).await;
    for name in [
        "x-amz-cf-id",
        "x-azure-ref",
        "x-arr-log-id",
        "fly-request-id",
        "x-vercel-id",
        "x-railway-request-id",
        "x-kong-request-id",
        "X-Varnish",
    ] {
        assert!(hits(&handler, &headers(&[(name, "1")]), say("hi")).await, "{name}");
    }
}

#[test]
fn one_warning_names_an_unknown_header_that_alone_keeps_making_misses() {
    isolated(&[], || {
        let (logs, handler) = (Logs::capture(), sdk(cached(Echo::default())));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let send = |pairs: &[_], text: &str| {
            let pairs: Vec<_> =
                pairs.iter().map(|(name, value): &(_, String)| (*name, &**value)).collect();
            runtime.block_on(sent(&handler, &headers(&pairs), say(text)));
        };
        let warnings = || -> Vec<_> {
            logs.text().lines().filter(|line| line.contains("WARN")).map(str::to_owned).collect()
        };
        for n in 0..30 {
            send(&[("authorization", n.to_string())], "callers differ");
            send(&[("x-edge-id", n.to_string())], &format!("text {n} differs"));
            for _ in 0..2 {
                send(&[("x-tenant", n.to_string())], "each tenant hits");
            }
        }
        assert_eq!(warnings(), [""; 0]);
        for n in 1..=60 {
            send(&[("x-edge-id", format!("secret-{n}")), ("x-steady", "1".into())], "hi");
            assert!(n < 20 || warnings().len() == 1);
        }
        let warning = &warnings()[0];
        assert!(warning.contains("x-edge-id") && warning.contains("ignore_headers"));
        assert!(!warning.contains("x-steady") && !warning.contains("secret"));
    });
}
