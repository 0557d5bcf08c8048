//! `Replica::router`, over real HTTP.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use a2a::{AgentCard, error_code};
use a2a_cache::CacheManager;
use a2a_cache::server::{CachedExecutor, Callers, Replica};
use a2a_cache_tests::echo::{Echo, Events, Served};
use a2a_server::{AgentExecutor, ExecutorContext, RequestHandler};
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::map_request;
use axum::routing::get;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::{bearer, from};

const RPC: &str = "JSONRPC";
const REST: &str = "HTTP+JSON";
const CARD: &str = "/.well-known/agent-card.json";

/// Tokens that a careless decoding or escaping would confuse.
const TOKENS: [&[u8]; 13] = [
    "José".as_bytes(),
    "Müller".as_bytes(),
    b"Jos\xE9",
    b"M\xFCller",
    b"Jos\xE8",
    b"Jos",
    b"Jos%C3%A9",
    b"Jos%E9",
    b"Jos%25E9",
    "Jos\u{FFFD}".as_bytes(),
    "Jos\u{FFFD}E9".as_bytes(),
    "Jos\u{A0}".as_bytes(),
    "Jos\u{2003}".as_bytes(),
];

fn card(interfaces: &[(&str, &str)]) -> AgentCard {
    let interface = |(binding, url): &(&str, &str)| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"});
    let interfaces: Vec<_> = interfaces.iter().map(interface).collect();
    from(
        json!({"name": "echo", "version": "1", "capabilities": {}, "supportedInterfaces": interfaces}),
    )
}

fn usual_card() -> AgentCard {
    card(&[(RPC, "http://localhost/rpc"), (REST, "http://localhost/rest")])
}

fn replica(callers: Callers) -> Replica {
    Replica::builder(Echo::default(), callers).build()
}

fn message(text: &str) -> Value {
    json!({"message": {"messageId": a2a::new_message_id(), "role": "ROLE_USER", "parts": [{"text": text}]}})
}

/// Requests to one server, with or without a bearer token.
#[derive(Clone)]
struct Client {
    url: String,
    http: reqwest::Client,
    authorization: Option<HeaderValue>,
}

impl Client {
    async fn of(router: axum::Router) -> Self {
        let url = Served::start(|_| router).await.url;
        Self { url, http: reqwest::Client::new(), authorization: None }
    }

    fn with_token(&self, token: &[u8]) -> Self {
        let value = HeaderValue::from_bytes(&[b"Bearer ", token].concat()).unwrap();
        Self { authorization: Some(value), ..self.clone() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        let headers = self.authorization.clone().map(|it| (reqwest::header::AUTHORIZATION, it));
        request.header("a2a-version", "1.0").headers(headers.into_iter().collect())
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    fn rpc(&self, path: &str, method: &str, params: &Value) -> RequestBuilder {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.request(Method::POST, path).json(&body)
    }

    async fn send_by_rpc(&self, path: &str) -> Value {
        let reply = body(self.rpc(path, "SendMessage", &message("hello"))).await;
        completed(&reply["result"]["task"])
    }

    async fn send_by_rest(&self, path: &str) -> Value {
        let request = self.request(Method::POST, &format!("{path}/message:send"));
        completed(&body(request.json(&message("hello"))).await["task"])
    }
}

/// The id of `task`, which must be completed.
#[track_caller]
fn completed(task: &Value) -> Value {
    assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED", "{task}");
    task["id"].clone()
}

async fn body(request: RequestBuilder) -> Value {
    request.send().await.unwrap().json().await.unwrap()
}

async fn status(request: RequestBuilder) -> StatusCode {
    request.send().await.unwrap().status()
}

#[tokio::test]
async fn callers_whose_tokens_differ_in_any_byte_see_only_their_own_tasks() {
    for callers in [Callers::by_bearer_token(), Callers::by_bearer_token().or_anonymous()] {
        let client = Client::of(replica(callers).router(usual_card())).await;
        let mut owners = Vec::new();
        for owner in TOKENS.map(|token| client.with_token(token)) {
            owners.push((owner.send_by_rpc("/rpc").await, owner));
        }
        for (own, owner) in &owners {
            let listed = body(owner.get("/rest/tasks")).await;
            let ids: Vec<_> = listed["tasks"].as_array().unwrap().iter().map(completed).collect();
            assert_eq!(ids, std::slice::from_ref(own));
            for (id, _) in &owners {
                let reply = body(owner.rpc("/rpc", "GetTask", &json!({"id": id}))).await;
                let refusal = (id != own).then_some(error_code::TASK_NOT_FOUND);
                assert_eq!(reply["error"]["code"], json!(refusal));
            }
        }
    }
}

#[tokio::test]
async fn callers_whose_tokens_differ_in_any_byte_share_no_cached_run() {
    let echo = Echo::default();
    let executor = CachedExecutor::stateless("echo", echo.clone()).cache(&CacheManager::default());
    let replica = Replica::builder(executor, Callers::anonymous()).build();
    let client = Client::of(replica.router(usual_card())).await;
    for (earlier, token) in TOKENS.into_iter().enumerate() {
        client.with_token(token).send_by_rpc("/rpc").await;
        client.with_token(token).send_by_rest("/rest").await;
        assert_eq!(echo.runs.count(), earlier + 1);
    }
}

/// Notes the `x-name` headers of each run.
#[derive(Clone, Default)]
struct Names(Arc<Mutex<Vec<String>>>);

impl AgentExecutor for Names {
    fn execute(&self, context: ExecutorContext) -> Events {
        self.0.lock().unwrap().extend(context.service_params["x-name"].clone());
        Echo::default().execute(context)
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        Echo::default().cancel(context)
    }
}

#[tokio::test]
async fn callers_and_the_executor_get_ascii_and_utf8_as_sent_and_other_bytes_in_hex() {
    let sent: [&[u8]; 4] = [b"100%\t%41 \"a\\b\"", "José 50%".as_bytes(), b"Jos\xE9", b"plain"];
    let expected = ["100%\t%41 \"a\\b\"", "José 50%", "Jos\u{FFFD}E9", "plain"];
    let names = Names::default();
    let callers = Callers::by(move |headers| (headers["x-name"] == expected).then(|| "x".into()));
    let replica = Replica::builder(names.clone(), callers).build();
    let client = Client::of(replica.router(usual_card())).await;
    let request = client.rpc("/rpc", "SendStreamingMessage", &message("hello"));
    let request = sent.into_iter().fold(request, |request, value| request.header("x-name", value));
    let events = request.send().await.unwrap().text().await.unwrap();
    assert!(events.contains("TASK_STATE_COMPLETED"), "{events}");
    assert_eq!(*names.0.lock().unwrap(), expected);
}

#[tokio::test]
async fn a_task_made_without_the_router_keeps_its_owner() {
    let replica = replica(Callers::by_bearer_token());
    replica.send_message(&bearer("a%41b"), from(message("hello"))).await.unwrap();
    let client = Client::of(replica.router(usual_card())).await;
    completed(&body(client.with_token(b"a%41b").get("/rest/tasks")).await["tasks"][0]);
    assert_eq!(body(client.with_token(b"aAb").get("/rest/tasks")).await["tasks"][0], Value::Null);
}

#[tokio::test]
async fn an_unidentified_caller_gets_the_card_and_otherwise_401_in_the_form_of_the_binding() {
    let card = card(&[(RPC, "http://localhost/a2a"), (REST, "http://localhost/a2a")]);
    let client = Client::of(replica(Callers::by_bearer_token()).router(card.clone())).await;
    assert_eq!(body(client.get(CARD)).await, json!(card));

    let mut bodies = Vec::new();
    for request in [client.rpc("/a2a", "ListTasks", &json!({})), client.get("/a2a/acme/tasks")] {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), StatusCode::UNAUTHORIZED);
        assert_eq!(response.headers()["www-authenticate"], r#"Bearer realm="a2a""#);
        bodies.push(response.json::<Value>().await.unwrap());
    }
    let (rpc, rest) = (&bodies[0], &bodies[1]["error"]);
    assert_eq!((&rpc["jsonrpc"], rpc.get("id")), (&json!("2.0"), Some(&Value::Null)));
    assert_eq!(rpc["error"]["code"], error_code::INVALID_REQUEST);
    assert_eq!((&rest["code"], &rest["status"]), (&json!(401), &json!("UNAUTHENTICATED")));
}

#[tokio::test]
async fn the_401_does_not_wait_for_the_body() {
    let client = Client::of(replica(Callers::by_bearer_token()).router(usual_card())).await;
    for path in ["/rpc", "/rest/message:send"] {
        let mut tcp = TcpStream::connect(client.url.trim_start_matches("http://")).await.unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\nexpect: 100-continue\r\n\r\n"
        );
        tcp.write_all(head.as_bytes()).await.unwrap();
        let line = BufReader::new(tcp).lines().next_line().await.unwrap().unwrap();
        assert_eq!(line, "HTTP/1.1 401 Unauthorized");
    }
}

#[tokio::test]
async fn the_challenge_names_the_valid_schemes_of_the_card() {
    let http = |scheme| json!({"httpAuthSecurityScheme": {"scheme": scheme}});
    let security_schemes = from(json!({"a": http("Basic"), "b": http("not\na name")}));
    let card = AgentCard { security_schemes, ..usual_card() };
    let client = Client::of(replica(Callers::by(|_| None)).router(card)).await;
    let response = client.get("/rest/tasks").send().await.unwrap();
    assert_eq!(response.headers()["www-authenticate"], r#"Basic realm="a2a""#);
}

#[tokio::test]
async fn a_preflight_needs_no_credentials_and_allows_no_origin() {
    let client = Client::of(replica(Callers::by_bearer_token()).router(usual_card())).await;
    for path in ["/rpc", "/rest/message:send"] {
        let request = client.request(Method::OPTIONS, path).header("origin", "http://localhost");
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), StatusCode::NO_CONTENT);
        assert!(!response.headers().contains_key("access-control-allow-origin"));
    }
}

#[tokio::test]
async fn middleware_around_the_router_can_name_the_caller() {
    let name_the_user = map_request(async |mut request: Request| {
        if let Some(token) = request.headers_mut().remove("authorization") {
            request.headers_mut().insert("x-user-id", token);
        }
        request
    });
    let callers = Callers::by(|headers| headers.get("x-user-id")?.first().cloned());
    let client = Client::of(replica(callers).router(usual_card()).layer(name_the_user)).await;
    let [jose, muller] = ["José", "Müller"].map(|name| client.with_token(name.as_bytes()));
    let task = format!("/rest/tasks/{}", jose.send_by_rpc("/rpc").await.as_str().unwrap());
    assert_eq!(status(jose.get(&task)).await, StatusCode::OK);
    assert_eq!(status(muller.get(&task)).await, StatusCode::NOT_FOUND);
    assert_eq!(status(client.get(&task)).await, StatusCode::UNAUTHORIZED);
}

#[tokio::test]
async fn each_binding_is_served_where_the_card_says_beside_the_routes_of_the_user() {
    let paths = ["", "/", "/a2a", "/a2a/", "/a2a/v1", "/{agent}/é", "/.well-known", "//x"];
    for (rpc, rest) in paths.into_iter().flat_map(|rpc| paths.map(|rest| (rpc, rest))) {
        let [rpc_url, rest_url] = [rpc, rest].map(|path| format!("https://localhost{path}"));
        let card = card(&[(RPC, &rpc_url), (REST, &rest_url), (RPC, &rpc_url), ("GRPC", "a:1")]);
        let own = axum::Router::new().route("/health", get(async || ())).fallback(async || ());
        let client = Client::of(own.merge(replica(Callers::anonymous()).router(card))).await;
        let [rpc, rest] = [rpc, rest].map(|path| path.trim_end_matches('/'));
        let ids = HashSet::from([
            client.send_by_rpc(rpc).await,
            client.send_by_rpc(&format!("{rpc}/")).await,
            client.send_by_rest(rest).await,
            client.send_by_rest(&format!("{rest}/acme")).await,
        ]);
        assert_eq!(ids.len(), 4);
        assert_eq!(body(client.get(CARD)).await["name"], "echo");
    }
}

#[tokio::test]
async fn a_binding_that_the_card_does_not_name_is_not_served() {
    let card = card(&[(RPC, "http://localhost/rpc")]);
    let client = Client::of(replica(Callers::anonymous()).router(card)).await;
    for path in ["/tasks", "/rest/tasks", "/rpc/tasks"] {
        assert_eq!(status(client.get(path)).await, StatusCode::NOT_FOUND);
    }
}

#[tokio::test]
async fn an_interface_that_cannot_be_served_is_logged_and_the_others_are_served() {
    let paths = ["/:id", "/a/*", "/tasks", "/tasks/x", "/message:send", "/extendedAgentCard", CARD];
    let urls = paths.map(|path| format!("http://localhost{path}"));
    for url in urls.iter().map(String::as_str).chain(["", "/rpc", "localhost:80/rpc"]) {
        let card = card(&[(REST, "http://localhost"), (RPC, url)]);
        let (replica, logs) = (replica(Callers::anonymous()), a2a_cache_tests::Logs::default());
        let writer = logs.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
        let router = tracing::subscriber::with_default(subscriber, || replica.router(card));
        assert!(logs.text().contains("supportedInterfaces[1] is not served"), "{url}");
        Client::of(router).await.send_by_rest("").await;
    }
}
