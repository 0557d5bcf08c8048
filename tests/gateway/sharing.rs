//! An answer reaches only the requests that it is for, and only while it is good.

use a2a_cache_tests::{Gateway, Redis};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse};
use serde_json::json;

use crate::canned::{envelope, fetch, parsed};
use crate::counting::{params, stateless};
use crate::plain::{CARD, card};
use crate::scripted::{
    Asked, BLOCKING, STREAM, Scripted, logs, seconds, send_message, send_with, texts,
};

const V1: (&str, &str) = ("a2a-version", "1.0");
const ONE_RUN: [&str; 2] = ["run 1", "run 1"];
const TWO_RUNS: [&str; 2] = ["run 1", "run 2"];

/// An agent that answers with the name on its card, as each of two would at one address.
async fn named() -> Scripted {
    let name = std::sync::Arc::new(std::sync::OnceLock::<std::sync::Arc<_>>::new());
    let card = name.clone();
    let agent = Scripted::start(move |asked| {
        let card: &std::sync::Mutex<serde_json::Value> = card.get().unwrap();
        asked.says(card.lock().unwrap()["name"].as_str().unwrap())
    });
    let agent = agent.await;
    name.get_or_init(|| agent.card.clone());
    agent
}

#[tokio::test(flavor = "multi_thread")]
async fn two_agents_at_one_address_with_one_redis_keep_their_own_answers() {
    let (agent, redis) = (named().await, Redis::start());
    for name in ["billing", "legal", "billing"] {
        agent.card.lock().unwrap()["name"] = name.into();
        let gateway = stateless(&agent.url, &["--url", &redis.url()]);
        assert_eq!(texts(&gateway, BLOCKING, &[]).await, [name; 2]);
    }
    assert_eq!(agent.runs.count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_agents_that_record_into_one_folder_are_told_to_take_names() {
    let (agent, folder) = (named().await, tempfile::tempdir().unwrap());
    let url = format!("dir://{}", folder.path().display());
    for (name, flags, mode, expected) in [
        ("billing", &[][..], "record", "billing"),
        ("legal", &[], "record", "502"),
        ("legal", &["--agent", "legal"], "record", "legal"),
        ("nobody", &[], "replay", "billing"),
        ("nobody", &["--agent", "legal"], "replay", "legal"),
    ] {
        agent.card.lock().unwrap()["name"] = name.into();
        let flags = [&["--url", &url], flags].concat();
        let mut gateway = Gateway::start_with(&agent.url, &flags, &[("A2A_CACHE_MODE", mode)]);
        let reply = send_with(&gateway, BLOCKING, &[]).await;
        let card = fetch(&format!("{}{CARD}", gateway.url), &[], None).await.1;
        assert_eq!(reply.text(), expected);
        let mention = if expected == "502" { "--agent" } else { expected };
        assert!(reply.body.contains(mention) && card.contains(mention), "{card}");
        gateway.stop();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_agent_on_the_same_host_is_neither_cached_nor_renamed() {
    let agent = Scripted::start(Asked::numbered).await;
    let own = card(&format!("{}/planner/rpc", agent.url), "1");
    *agent.card.lock().unwrap() = own.clone();
    let gateway = stateless(&format!("{}/planner", agent.url), &[]);
    for (path, runs) in [("billing/rpc", 2), ("planner/rpc", 3), ("planner/rpc/other", 5)] {
        for _ in 0..2 {
            let send = envelope(BLOCKING, &params("hi"));
            fetch(&format!("{}/{path}", gateway.url), &[V1], Some(send)).await;
        }
        assert_eq!(agent.runs.count(), runs, "{path}");
    }
    let billings = fetch(&format!("{}/billing{CARD}", gateway.url), &[], None).await.1;
    assert_eq!(billings, own.to_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn numbers_that_differ_past_a_floats_digits_are_different_requests() {
    let agent = Scripted::start(Asked::numbered).await;
    let gateway = stateless(&agent.url, &[]);
    let numbers = [
        "1.000000000000000001",
        "1.000000000000000002",
        "1",
        "18446744073709551616",
        "18446744073709551617",
    ];
    for (run, number) in (1..).zip(numbers).chain((1..).zip(numbers)) {
        let send = envelope(BLOCKING, &params("hi"))
            .replace(r#""text":"hi""#, &format!(r#""data":[{number}]"#));
        let reply = fetch(&format!("{}/rpc", gateway.url), &[V1], Some(send)).await.1;
        assert!(reply.contains(&format!("run {run}")), "{number}: {reply}");
    }
}

/// An agent whose replies have the headers that are listed in the request's `x-reply`, with `|` between.
async fn with_reply_headers() -> Scripted {
    let script = |asked: &Asked| {
        let listed = asked.header("x-reply").split('|').filter_map(|it| it.split_once(": "));
        let headers: Vec<_> =
            listed.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        (AppendHeaders(headers), asked.numbered())
    };
    Scripted::start(script).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_headers_of_a_reply_can_forbid_storing_but_a_streams_no_store_says_nothing() {
    let agent = with_reply_headers().await;
    let gateway = stateless(&agent.url, &["--behind-auth"]);
    for (method, headers, is_stored) in [
        (BLOCKING, "cache-control: max-age=60, public", true),
        (BLOCKING, "cache-control: no-store", false),
        (BLOCKING, "cache-control: No-Cache", false),
        (BLOCKING, "cache-control: private", false),
        (BLOCKING, "cache-control: max-age=60, s-maxage=0", false),
        (BLOCKING, "cache-control: max-age=60|age: 60", false),
        (BLOCKING, "expires: 0", false),
        (BLOCKING, "cache-control: max-age=60|date: Thu, 01 Jan 2026 00:00:00 GMT", false),
        (BLOCKING, "vary: *", false),
        (BLOCKING, "vary: user-agent", false),
        (BLOCKING, "vary: origin, accept-encoding", true),
        (STREAM, "cache-control: no-cache", true),
        (STREAM, "cache-control: private", false),
        (STREAM, "cache-control: max-age=0", false),
    ] {
        let header = format!("{headers}|x-form: {method}");
        let [first, second] = texts(&gateway, method, &[("x-reply", &header)]).await;
        assert_eq!(first == second, is_stored, "{method} {headers}");
    }
    logs(&gateway, "--ignore-no-store");
    logs(&gateway, "--key-headers");

    let flags = ["--ignore-no-store", "--key-headers", "user-agent"];
    let gateway = stateless(&agent.url, &flags);
    for headers in ["cache-control: no-store, no-cache, max-age=0", "vary: User-Agent"] {
        let [first, second] = texts(&gateway, BLOCKING, &[("x-reply", headers)]).await;
        assert_eq!(first, second, "{headers}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replys_max_age_shortens_the_ttl_and_never_lengthens_it() {
    for (ttl, header) in [("1h", "cache-control: max-age=2"), ("2s", "cache-control: max-age=3600")]
    {
        let gateway = stateless(&with_reply_headers().await.url, &["--ttl", ttl]);
        assert_eq!(texts(&gateway, BLOCKING, &[("x-reply", header)]).await, ONE_RUN);
        seconds(2.1).await;
        assert_eq!(texts(&gateway, BLOCKING, &[("x-reply", header)]).await, ["run 2"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_reply_is_not_public() {
    let script =
        |asked: &Asked| ([("cache-control", "private")], asked.says(asked.header("authorization")));
    let agent = Scripted::start(script).await;
    let gateway = stateless(&agent.url, &["--public", "--behind-auth", "--ignore-no-store"]);
    for token in ["Bearer ann", "Bearer bob"] {
        assert_eq!(texts(&gateway, BLOCKING, &[("authorization", token)]).await, [token]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_with_no_credential_shares_no_public_answer() {
    let script = |asked: &Asked| match asked.header("authorization") {
        "" => asked.says("Please log in."),
        _ => asked.numbered(),
    };
    let guard = |asked: &Asked| match asked.header("authorization") {
        "" => StatusCode::UNAUTHORIZED.into_response(),
        _ => asked.no_such_task(),
    };
    for flags in [&["--public"][..], &["--public", "--behind-auth"]] {
        let gateway = stateless(&Scripted::with_tasks(script, guard).await.url, flags);
        assert_eq!(texts(&gateway, BLOCKING, &[]).await, ["Please log in."]);
        for token in ["Bearer ann", "Bearer bob"] {
            assert_eq!(texts(&gateway, BLOCKING, &[("authorization", token)]).await, ["run 2"]);
        }
        assert_eq!(texts(&gateway, BLOCKING, &[]).await, ["Please log in."]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_whose_credential_is_no_good_neither_gives_nor_gets_a_public_answer() {
    let is_member = |asked: &Asked| asked.header("authorization").starts_with("Bearer member");
    let script = move |asked: &Asked| {
        if is_member(asked) { asked.numbered() } else { asked.says("Please log in.") }
    };
    let guard = move |asked: &Asked| {
        if is_member(asked) {
            asked.no_such_task()
        } else {
            StatusCode::UNAUTHORIZED.into_response()
        }
    };
    let gateway = stateless(&Scripted::with_tasks(script, guard).await.url, &["--public"]);
    for member in ["Bearer member-1", "Bearer member-2"] {
        for guest in [("cookie", "_ga=1"), ("authorization", "Bearer expired")] {
            assert_eq!(texts(&gateway, BLOCKING, &[guest]).await, ["Please log in."; 2]);
        }
        assert_eq!(texts(&gateway, BLOCKING, &[("authorization", member)]).await, ["run 3"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_callers_id_does_not_reach_another_in_a_changed_form() {
    const UUIDS: [&str; 2] =
        ["7b0f6c1e-52a4-4c1b-9d0e-3f5a8e2b6c71", "0c9d4e8a-17b3-4f6d-a2c5-6e1b7d3f9a04"];
    type Echo = fn(&serde_json::Value) -> serde_json::Value;
    let cases: [(_, _, Echo); 5] = [
        ("contextId", ["4711", "9000"], |it| parsed(it["contextId"].as_str().unwrap())),
        ("contextId", ["acme", "globex"], |it| {
            it["contextId"].as_str().unwrap().to_uppercase().into()
        }),
        ("messageId", UUIDS, |it| it["messageId"].as_str().unwrap().replace('-', "").into()),
        ("messageId", UUIDS, Clone::clone),
        ("metadata", ["ann", "bob"], |it| it["metadata"].clone()),
    ];
    for (field, ids, echo) in cases {
        let script = move |asked: &Asked| {
            asked.reply(asked.task(&json!([{"data": {"got": echo(asked.message())}}])))
        };
        let agent = Scripted::start(script).await;
        let gateway = stateless(&agent.url, &[]);
        for (runs, id) in (1..).zip(ids) {
            let id =
                if field == "metadata" { json!({"a2a-cache": {"note": id}}) } else { id.into() };
            send_message(&gateway, json!({field: id})).await;
            assert_eq!(agent.runs.count(), runs, "{id}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_starts_during_a_rolling_deploy_knows_of_it() {
    let agent =
        Scripted::start(|asked| asked.says(if asked.run <= 3 { "old" } else { "new" })).await;
    let redis = Redis::start();
    let first = stateless(&agent.url, &["--url", &redis.url()]);
    send_with(&first, BLOCKING, &[("x-other", "1")]).await;
    agent.card.lock().unwrap()["version"] = "2".into();
    seconds(3.1).await;
    send_with(&first, BLOCKING, &[("x-other", "1")]).await;
    let late = stateless(&agent.url, &["--url", &redis.url()]);
    assert_eq!(texts(&late, BLOCKING, &[]).await, ["old"]);
    seconds(3.0).await;
    assert_eq!(texts(&first, BLOCKING, &[]).await, ["new"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_id_that_the_agent_copies_is_each_callers_own() {
    let script = |asked: &Asked| {
        let (id, mut task) =
            (asked.header("x-correlation-id"), asked.task(&json!([{"text": "hi"}])));
        task["task"]["metadata"] = json!({"correlation": id});
        ([("x-correlation-id", id.to_owned())], asked.reply(task))
    };
    for (ids, runs) in [
        (["correlation-of-a", "correlation-of-b"], 1),
        (["a", "b"], 2),
        (["correlation-of-a", ""], 2),
    ] {
        let agent = Scripted::start(script).await;
        let gateway = stateless(&agent.url, &[]);
        for id in ids {
            let reply = send_with(&gateway, BLOCKING, &[("x-correlation-id", id)]).await;
            assert_eq!(reply.task()["metadata"]["correlation"], id);
            assert_eq!(reply.header("x-correlation-id"), id);
        }
        assert_eq!(agent.runs.count(), runs);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_quotes_what_is_not_in_its_key_is_not_shared() {
    for (name, values) in [
        ("x-request-id", ["request-of-ann", "request-of-bob"]),
        ("authorization", ["Bearer token-of-ann", "Bearer token-of-bob"]),
    ] {
        let agent =
            Scripted::start(move |asked| asked.says(format!("See {}.", asked.header(name)))).await;
        let gateway = stateless(&agent.url, &["--public", "--behind-auth"]);
        for value in values {
            assert_eq!(
                texts(&gateway, BLOCKING, &[(name, value)]).await,
                [format!("See {value}.")]
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_with_a_query_is_stored_only_for_as_long_as_the_run_says() {
    for (marker, runs) in [(json!({}), [2, 3]), (json!({"ttl": "2s"}), [1, 2])] {
        let agent = Scripted::start(move |asked| {
            let mut task =
                asked.task(&json!([{"url": format!("https://files.test/a?sig={}", asked.run)}]));
            task["task"]["metadata"] = json!({"a2a-cache": marker});
            asked.reply(task)
        });
        let gateway = stateless(&agent.await.url, &[]);
        send_with(&gateway, BLOCKING, &[]).await;
        for (pause, run) in [0.0, 2.1].into_iter().zip(runs) {
            seconds(pause).await;
            let task = send_with(&gateway, BLOCKING, &[]).await.task();
            assert_eq!(
                task["artifacts"][0]["parts"][0]["url"],
                format!("https://files.test/a?sig={run}")
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_instances_answer_in_a_rolling_deploy_goes_within_seconds() {
    let agent =
        Scripted::start(|asked| asked.says(if asked.run <= 2 { "old" } else { "new" })).await;
    let gateway = stateless(&agent.url, &[]);
    assert_eq!(texts(&gateway, BLOCKING, &[]).await, ["old"; 2]);
    agent.card.lock().unwrap()["version"] = "2".into();
    seconds(3.1).await;
    assert_eq!((texts(&gateway, BLOCKING, &[]).await, agent.runs.count()), (["old".into()], 2));
    seconds(3.0).await;
    assert_eq!(texts(&gateway, BLOCKING, &[]).await, ["new"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_callers_wish_reaches_an_inner_gateway() {
    let inner = stateless(&Scripted::start(Asked::numbered).await.url, &[]);
    let outer = stateless(&inner.url, &[]);
    assert_eq!(texts(&outer, BLOCKING, &[]).await, ONE_RUN);
    assert_eq!(texts(&outer, BLOCKING, &[("cache-control", "no-cache")]).await, ["run 2"]);
    seconds(1.2).await;
    assert_eq!(texts(&outer, STREAM, &[("a2a-cache-control", "max-age=1")]).await, ["run 3"]);
    assert_eq!(texts(&outer, BLOCKING, &[]).await, ["run 3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_ends_with_the_inner_gateways_whether_that_ran_or_hit() {
    let inner = stateless(&Scripted::start(Asked::numbered).await.url, &["--ttl", "4s"]);
    let [first, second] = [(); 2].map(|()| stateless(&inner.url, &[]));
    assert_eq!(texts(&first, BLOCKING, &[]).await, ONE_RUN);
    seconds(1.5).await;
    assert_eq!(texts(&second, STREAM, &[]).await, ONE_RUN);
    seconds(2.7).await;
    for outer in [&second, &first] {
        assert_eq!(texts(outer, BLOCKING, &[]).await, ["run 2"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_balancers_cookie_is_left_out_once_it_is_named() {
    let script = |asked: &Asked| {
        ([("set-cookie", format!("AWSALB=node-{}; Path=/", asked.run))], asked.numbered())
    };
    let gateway = stateless(&Scripted::start(script).await.url, &[]);
    assert_eq!(texts(&gateway, BLOCKING, &[]).await, TWO_RUNS);
    logs(&gateway, "--ignore-cookies AWSALB");

    let gateway = stateless(&Scripted::start(script).await.url, &["--ignore-cookies", "AWSALB"]);
    assert_eq!(
        send_with(&gateway, BLOCKING, &[]).await.header("set-cookie"),
        "AWSALB=node-1; Path=/"
    );
    let hit = send_with(&gateway, BLOCKING, &[("cookie", "AWSALB=node-1")]).await;
    assert_eq!((&*hit.text(), hit.header("set-cookie")), ("run 1", ""));
    assert_eq!(
        texts(&gateway, BLOCKING, &[("cookie", "AWSALB=node-1; user=ann")]).await,
        ["run 2"]
    );
}
