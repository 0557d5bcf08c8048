//! Cards name the gateway, and what they say is part of the key.

use std::time::Duration;

use a2a_cache_tests::{Gateway, Runs, free_port, until};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::plain::{CARD, ask, card, client, counting, counting_agent, fetch, serve};

async fn serve_card(path: &str, card: impl FnOnce(&str) -> Value) -> String {
    serve(|url| Router::new().route(path, get(Json(card(&url))))).await
}

async fn card_at(gateway: &Gateway, path: &str) -> Value {
    let response = fetch(format!("{}{path}", gateway.url)).await;
    assert_eq!(response.status(), 200, "{}", gateway.log());
    response.json().await.unwrap()
}

#[tokio::test]
async fn a_card_names_the_gateway_and_keeps_only_what_it_can_carry() {
    let agent = serve_card(CARD, |url| {
        json!({
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "GRPC"},
                {"url": url, "protocolBinding": "JSONRPC", "tenant": "a"},
                {"url": "http://0.0.0.0:1/rest", "protocolBinding": "HTTP+JSON"},
                {"url": "/relative", "protocolBinding": "JSONRPC"},
                {"url": "https://other.test/rpc", "protocolBinding": "JSONRPC"},
            ],
            "signatures": [{"protected": "e30", "signature": "c2ln"}],
            "x-unknown": [1, null],
        })
    });
    let gateway = Gateway::start(&agent.await, &[]);
    let url = &gateway.url;
    let expected = json!({
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "tenant": "a"},
            {"url": format!("{url}/rest"), "protocolBinding": "HTTP+JSON"},
            {"url": format!("{url}/relative"), "protocolBinding": "JSONRPC"},
        ],
        "x-unknown": [1, null],
    });
    assert_eq!(card_at(&gateway, CARD).await, expected);
}

#[tokio::test]
async fn a_card_of_0_3_that_prefers_grpc_prefers_its_next_interface() {
    let agent = serve_card(CARD, |url| {
        let interfaces = json!([
            {"url": "agent.test:50051", "transport": "GRPC"},
            {"url": format!("{url}/v1"), "transport": "HTTP+JSON"},
        ]);
        json!({"url": "agent.test:50051", "preferredTransport": "GRPC", "additionalInterfaces": interfaces})
    });
    let gateway = Gateway::start(&agent.await, &[]);
    let url = format!("{}/v1", gateway.url);
    let interfaces = json!([{"url": url, "transport": "HTTP+JSON"}]);
    let expected =
        json!({"url": url, "preferredTransport": "HTTP+JSON", "additionalInterfaces": interfaces});
    assert_eq!(card_at(&gateway, CARD).await, expected);
}

#[tokio::test]
async fn an_agent_that_calls_itself_by_another_name_is_still_carried() {
    let agent = serve_card(CARD, |_| card("http://container.test:9999/rpc", "1")).await;
    let gateway = Gateway::start(&agent, &[]);
    assert_eq!(card_at(&gateway, CARD).await, card(&format!("{}/rpc", gateway.url), "1"));
}

#[tokio::test]
async fn the_address_is_the_public_url_with_no_doubled_prefix_or_else_the_host() {
    let path = format!("/planner{CARD}");
    let agent = serve_card(&path, |url| card(&format!("{url}/planner/rpc"), "1")).await;
    for (flags, expected) in [
        (&[][..], "http://front.test:81/planner/rpc"),
        (&["--public-url", "https://public.test"], "https://public.test/planner/rpc"),
        (&["--public-url", "https://public.test/planner/"], "https://public.test/planner/rpc"),
        (&["--public-url", "https://public.test/ai/planner"], "https://public.test/ai/planner/rpc"),
    ] {
        let gateway = Gateway::start(&format!("{agent}/planner"), flags);
        let request =
            client().get(format!("{}{path}", gateway.url)).header("host", "front.test:81");
        let served: Value = request.send().await.unwrap().json().await.unwrap();
        assert_eq!(served, card(expected, "1"));
    }
}

#[tokio::test]
async fn a_card_has_its_own_length_and_etag() {
    let agent = serve(|url| {
        let tagged = async move |headers: HeaderMap| {
            if headers.contains_key("if-none-match") {
                return Err(StatusCode::NOT_MODIFIED);
            }
            Ok(([("etag", "\"1\""), ("cache-control", "max-age=60")], Json(card(&url, "1"))))
        };
        Router::new().route(CARD, get(tagged))
    });
    let gateway =
        Gateway::start(&agent.await, &["--public-url", "https://a-much-longer-name.test"]);
    let url = format!("{}{CARD}", gateway.url);
    let response = client().get(&url).header("if-none-match", "\"1\"").send().await.unwrap();
    assert_ne!(response.headers()["etag"], "\"1\"");
    assert_eq!(response.headers()["cache-control"], "max-age=60");
    let head = client().head(&url).send().await.unwrap();
    assert_eq!(head.headers()["content-length"], response.headers()["content-length"]);
    assert_eq!(
        response.json::<Value>().await.unwrap(),
        card("https://a-much-longer-name.test", "1")
    );
}

#[tokio::test]
async fn the_card_is_found_at_the_old_path_at_a_given_url_and_after_a_redirect() {
    let old = serve_card("/.well-known/agent.json", |url| card(url, "1")).await;
    let given = serve_card("/cards/a.json", |url| card(url, "1")).await + "/cards/a.json";
    let moved = serve(|url| {
        Router::new()
            .route(CARD, get(Redirect::temporary("/card")))
            .route("/card", get(Json(card(&url, "1"))))
    });
    for agent in [old, given, moved.await] {
        let gateway = Gateway::start(&agent, &[]);
        assert_eq!(card_at(&gateway, CARD).await, card(&gateway.url, "1"));
    }
}

#[tokio::test]
async fn the_extended_card_names_the_gateway_in_each_binding() {
    let agent = serve(|url| {
        let reply = json!({"jsonrpc": "2.0", "id": 1, "result": card(&url, "1")});
        let rest = get(Json(card(&url, "1")));
        Router::new()
            .route("/", post(Json(reply)))
            .route("/extendedAgentCard", rest.clone())
            .route("/v1/card", rest)
    });
    let gateway = Gateway::start(&agent.await, &[]);
    let expected = card(&gateway.url, "1");
    for (method, version) in
        [("GetExtendedAgentCard", "1.0"), ("agent/getAuthenticatedExtendedCard", "0.3")]
    {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method});
        let request = client().post(&gateway.url).header("a2a-version", version).json(&call);
        let reply: Value = request.send().await.unwrap().json().await.unwrap();
        assert_eq!(reply["result"], expected, "{method}");
    }
    for path in ["/extendedAgentCard", "/v1/card"] {
        assert_eq!(card_at(&gateway, path).await, expected, "{path}");
    }
}

#[tokio::test]
async fn the_gateway_starts_before_the_agent() {
    let address = format!("127.0.0.1:{}", free_port());
    let gateway = Gateway::start(&format!("http://{address}"), &[]);
    assert_eq!(fetch(format!("{}{CARD}", gateway.url)).await.status(), 502);

    let listener = TcpListener::bind(address).await.unwrap();
    let routes = Router::new().route(CARD, get(Json(card("/rpc", "1"))));
    tokio::spawn(async move { axum::serve(listener, routes).await });
    assert_eq!(card_at(&gateway, CARD).await, card(&format!("{}/rpc", gateway.url), "1"));
}

#[tokio::test]
async fn a_new_version_retires_answers_though_no_caller_reads_the_card() {
    let (runs, deploys) = (Runs::default(), Runs::default());
    let version = deploys.clone();
    let current = async move || Json(card("/rpc", &version.count().to_string()));
    let agent = serve(|_| counting(&runs).route(CARD, get(current))).await;
    let gateway = Gateway::start(&agent, &["--stateless"]);
    card_at(&gateway, CARD).await;
    assert_eq!([ask(&gateway.url, "hi").await, ask(&gateway.url, "hi").await], ["run 1"; 2]);

    deploys.tick();
    until(async || ask(&gateway.url, "hi").await != "run 1").await;
    assert_eq!(ask(&gateway.url, "hi").await, "run 2");
}

#[tokio::test]
async fn a_slow_card_that_needs_a_credential_is_read_in_the_end() {
    let slow = async |headers: HeaderMap| {
        tokio::time::sleep(Duration::from_millis(1200)).await;
        let card = headers.get("authorization").map(|_| Json(card("/rpc", "1")));
        card.ok_or(StatusCode::UNAUTHORIZED)
    };
    let agent = serve(|_| counting(&Runs::default()).route(CARD, get(slow))).await;
    let gateway = Gateway::start(&agent, &["--stateless"]);
    until(async || ask(&gateway.url, "hi").await == ask(&gateway.url, "hi").await).await;
}

#[tokio::test]
async fn nothing_is_cached_until_some_caller_may_read_the_card() {
    let guarded = async |headers: HeaderMap| {
        headers
            .get("authorization")
            .filter(|token| *token == "Bearer t")
            .map(|_| Json(card("/rpc", "1")))
            .ok_or(StatusCode::UNAUTHORIZED)
    };
    let agent = serve(|_| counting(&Runs::default()).route(CARD, get(guarded))).await;
    let gateway = Gateway::start(&agent, &["--stateless"]);
    assert_eq!([ask(&gateway.url, "hi").await, ask(&gateway.url, "hi").await], ["run 1", "run 2"]);

    let url = format!("{}{CARD}", gateway.url);
    assert_eq!(client().get(&url).bearer_auth("t").send().await.unwrap().status(), 200);
    assert_eq!(fetch(url).await.status(), 401);
    assert_eq!([ask(&gateway.url, "hi").await, ask(&gateway.url, "hi").await], ["run 3"; 2]);
}

#[tokio::test]
async fn a_replay_serves_the_recorded_card_and_answer_with_no_agent() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--url", &format!("dir://{}", folder.path().display())];
    let start = |agent: &str, mode| Gateway::start_with(agent, &flags, &[("A2A_CACHE_MODE", mode)]);
    let nobody = format!("http://127.0.0.1:{}", free_port());
    let unrecorded = start(&nobody, "replay");
    assert_eq!(fetch(format!("{}{CARD}", unrecorded.url)).await.status(), 502);

    for (agent, mode) in [(counting_agent(&Runs::default()).await, "record"), (nobody, "replay")] {
        let mut gateway = start(&agent, mode);
        assert_eq!(card_at(&gateway, CARD).await, card(&format!("{}/rpc", gateway.url), "1"));
        assert_eq!(ask(&gateway.url, "hi").await, "run 1");
        gateway.stop();
    }
}
