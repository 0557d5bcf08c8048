//! What the gateway does not answer passes through as it is, and to the agent alone.

use std::sync::Arc;
use std::time::Duration;

use a2a_cache_tests::company::Ca;
use a2a_cache_tests::{Gate, Gateway, Runs, free_port};
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{AppendHeaders, Redirect};
use axum::routing::{any, get};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::plain::{CARD, client, fetch, gated_stream, open, read_until, serve};

fn echo_target(_: String) -> Router {
    Router::new().fallback(async |uri: Uri| format!("agent got {uri}"))
}

#[tokio::test]
async fn a_request_and_its_response_pass_with_all_but_their_hop_by_hop_headers() {
    let echo = async |uri: Uri, headers: HeaderMap, body: String| {
        let seen = ["host", "authorization", "x-custom", "x-hop", "keep-alive"]
            .map(|name| headers.get(name).map(|value| value.to_str().unwrap().to_owned()));
        let own = AppendHeaders([
            ("set-cookie", "a=1"),
            ("set-cookie", "b=2"),
            ("keep-alive", "timeout=5"),
        ]);
        (StatusCode::IM_A_TEAPOT, own, json!([uri.to_string(), seen, body]).to_string())
    };
    let agent = serve(|_| Router::new().fallback(echo)).await;
    let gateway = Gateway::start(&agent, &["--stateless"]);

    let request = client().post(format!("{}/a%2Fb?x=1&y=%20", gateway.url)).bearer_auth("t");
    let request =
        request.header("x-custom", "kept").header("x-hop", "1").header("connection", "x-hop");
    let response =
        request.header("keep-alive", "timeout=9").body("{not json").send().await.unwrap();

    assert_eq!(response.status(), 418);
    assert_eq!(response.headers().get_all("set-cookie").iter().count(), 2);
    assert!(!response.headers().contains_key("keep-alive"));
    let seen = json!([agent.trim_start_matches("http://"), "Bearer t", "kept", null, null]);
    assert_eq!(
        response.json::<Value>().await.unwrap(),
        json!(["/a%2Fb?x=1&y=%20", seen, "{not json"])
    );
}

#[tokio::test]
async fn an_event_arrives_before_the_agent_sends_the_next() {
    let gate = Gate::default();
    let gateway = Gateway::start(&serve(|_| gated_stream(&gate)).await, &[]);
    let mut response = fetch(format!("{}/stream", gateway.url)).await;
    assert_eq!(response.chunk().await.unwrap().unwrap(), "data: first\n\n");
    gate.open();
    assert_eq!(response.text().await.unwrap(), "data: last\n\n");
}

#[tokio::test]
async fn a_request_past_the_size_limit_reaches_the_agent_before_it_ends() {
    let agent =
        serve(|_| Router::new().fallback(async |request: Request| request.into_body())).await;
    let gateway = Gateway::start(&agent, &["--stateless", "--size-limit", "8"]);
    let head = "POST / HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n";
    let mut socket = open(&gateway.url, &format!("{head}a\r\n0123456789\r\n")).await;
    assert!(read_until(&mut socket, Some("0123456789")).await.contains("0123456789"));
    socket.write_all(b"4\r\nrest\r\n0\r\n\r\n").await.unwrap();
    assert!(read_until(&mut socket, Some("rest")).await.contains("rest"));
}

#[tokio::test]
async fn a_target_that_names_another_server_goes_to_the_agent_or_nowhere() {
    let strays = Runs::default();
    let counted = strays.clone();
    let other = serve(|_| Router::new().fallback(async move || counted.tick().to_string())).await;
    let host = other.trim_start_matches("http://");
    let gateway = Gateway::start(&serve(echo_target).await, &[]);

    for (line, expected) in [
        (format!("GET {other}/x?y"), "agent got /x?y".to_owned()),
        (format!("GET {other}"), "agent got /".to_owned()),
        (format!("GET //{host}/x"), format!("agent got //{host}/x")),
        (format!("GET //{host}{CARD}"), format!("agent got //{host}{CARD}")),
        (format!("CONNECT {host}"), "HTTP/1.1 405".to_owned()),
    ] {
        let request = format!("{line} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n");
        let response = read_until(&mut open(&gateway.url, &request).await, None).await;
        assert!(response.contains(&expected), "{line}: {response}");
    }
    assert_eq!(strays.count(), 0);
}

#[tokio::test]
async fn a_redirect_to_the_agent_leads_to_the_gateway_and_any_other_is_kept() {
    let agent = serve(|url| {
        Router::new()
            .route("/own", get(Redirect::temporary(&format!("{url}/new?a=1"))))
            .route("/other", get(Redirect::temporary("https://login.test/")))
    });
    let agent = agent.await;
    let public = ["--public-url", "https://public.test/ai"];
    for (flags, expected) in [(&[][..], "/new?a=1"), (&public, "https://public.test/ai/new?a=1")] {
        let gateway = Gateway::start(&agent, flags);
        for (path, expected) in [("own", expected), ("other", "https://login.test/")] {
            assert_eq!(
                fetch(format!("{}/{path}", gateway.url)).await.headers()["location"],
                expected
            );
        }
    }
}

/// An agent that answers one request on each connection, and then hangs up: at once, or on the next POST.
async fn hanging_up(posts: &Runs, waits_for_next: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, posts) = (format!("http://{}", listener.local_addr().unwrap()), posts.clone());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let posts = posts.clone();
            tokio::spawn(async move {
                let request = read_until(&mut socket, Some("\r\n\r\n")).await;
                let is_post = request.starts_with("POST");
                let last = if is_post { "keep-alive" } else { "close" };
                if is_post {
                    posts.tick();
                }
                let response = format!("HTTP/1.1 204 No Content\r\nconnection: {last}\r\n\r\n");
                _ = socket.write_all(response.as_bytes()).await;
                if waits_for_next
                    && read_until(&mut socket, Some("\r\n\r\n")).await.starts_with("POST")
                {
                    posts.tick();
                }
            });
        }
    });
    url
}

#[tokio::test]
async fn a_connection_that_the_agent_closed_while_idle_fails_no_request() {
    let posts = Runs::default();
    let gateway = Gateway::start(&hanging_up(&posts, false).await, &[]);
    for _ in 0..5 {
        assert_eq!(client().post(&gateway.url).send().await.unwrap().status(), 204);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(posts.count(), 5);
}

#[tokio::test]
async fn a_request_that_the_agent_read_and_dropped_is_not_sent_again() {
    let posts = Runs::default();
    let gateway = Gateway::start(&hanging_up(&posts, true).await, &[]);
    let (client, mut statuses) = (client(), Vec::new());
    for _ in 0..10 {
        statuses.push(client.post(&gateway.url).send().await.unwrap().status().as_u16());
    }
    assert!(statuses.contains(&502), "{statuses:?}");
    assert_eq!(posts.count(), 10);
}

#[tokio::test]
async fn an_agent_that_is_down_gives_a_502_in_json_rpc_that_does_not_name_it() {
    let port = free_port().to_string();
    let gateway = Gateway::start(&format!("http://127.0.0.1:{port}"), &["--stateless"]);
    let call = json!({"jsonrpc": "2.0", "id": 7, "method": "GetTask", "params": {"id": "t"}});
    let request = client().post(&gateway.url).header("a2a-version", "1.0");
    let response = request.json(&call).send().await.unwrap();
    assert_eq!(response.status(), 502);
    let reply: Value = response.json().await.unwrap();
    assert!(reply["id"] == 7 && reply["error"]["code"].is_i64(), "{reply}");
    assert!(!reply.to_string().contains(&format!(":{port}")), "{reply}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_https_agent_is_reached_only_if_its_ca_is_trusted() {
    let (ca, key) = (Ca::new("agents"), rcgen::KeyPair::generate().unwrap());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![ca.issue("127.0.0.1", &key).into()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let plain = serve(|_| Router::new().route("/x", any("secure"))).await.replace("http://", "");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let agent = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (handshake, plain) = (acceptor.accept(socket), plain.clone());
            tokio::spawn(async move {
                copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(plain).await?)
                    .await
            });
        }
    });

    for (trusted, status) in [(&ca, 200), (&Ca::new("strangers"), 502)] {
        let file = trusted.path("ca.pem");
        let gateway =
            Gateway::start_with(&agent, &[], &[("SSL_CERT_FILE", file.to_str().unwrap())]);
        assert_eq!(fetch(format!("{}/x", gateway.url)).await.status(), status);
    }
}
