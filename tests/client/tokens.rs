//! Tokens that expire, from a local OAuth endpoint and from the user's own source.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use a2a_cache::client::{
    A2aSendTool, ClientConfig, ErrorKind, OAuth, PeerConfig, Token, TokenFuture, TokenSource, Tool,
};
use a2a_cache::{CacheManager, Ttl};
use a2a_cache_tests::Runs;
use a2a_cache_tests::echo::Served;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Json, Router};
use futures::future::join_all;
use serde_json::json;

use crate::client;
use crate::mock::{Mock, Seen, card, interface};

const SECRET: &str = "hunter2 & co";
/// `app`, and the secret as a form encodes it, in base 64.
const BASIC: &str = "Basic YXBwOmh1bnRlcjIrJTI2K2Nv";
const LIFETIME: Duration = Duration::from_secs(2);

/// A token endpoint, and a peer that takes only its unexpired tokens.
struct Company {
    token_url: String,
    peer: Mock,
    issuer: Arc<Mutex<Issuer>>,
}

#[derive(Default)]
struct Issuer {
    forms: Vec<String>,
    expiries: HashMap<String, Instant>,
    refusals: usize,
    is_down: bool,
}

impl Company {
    async fn start() -> Self {
        let issuer = Arc::<Mutex<Issuer>>::default();
        let shared = issuer.clone();
        let issue = async move |headers: HeaderMap, form: String| {
            tokio::time::sleep(Duration::from_millis(20)).await;
            let mut issuer = shared.lock().unwrap();
            issuer.forms.push(form.clone());
            let given = headers.get("authorization").map_or(&*form, |it| it.to_str().unwrap());
            if issuer.is_down {
                return StatusCode::SERVICE_UNAVAILABLE.into_response();
            }
            if given != BASIC && !given.ends_with("client_id=app&client_secret=hunter2+%26+co") {
                let refusal = json!({"error": "invalid_client", "error_description": given});
                return (StatusCode::UNAUTHORIZED, Json(refusal)).into_response();
            }
            let token = format!("issued-token-{}", issuer.forms.len());
            issuer.expiries.insert(format!("Bearer {token}"), Instant::now() + LIFETIME);
            Json(json!({"access_token": token, "token_type": "bearer", "expires_in": "2"}))
                .into_response()
        };
        let token_url = Served::start(|_| Router::new().fallback(issue)).await.url;
        let (peer, shared) = (Mock::start().await, issuer.clone());
        let interfaces = [interface(&peer.at("rpc"), "")];
        peer.on_card(move |_| card(&interfaces));
        peer.on_call(move |seen: &Seen| {
            let (mut issuer, token) = (shared.lock().unwrap(), &seen.headers["authorization"]);
            if issuer.expiries.get(token.to_str().unwrap()).is_some_and(|end| *end > Instant::now())
            {
                return seen.ok();
            }
            issuer.refusals += 1;
            StatusCode::UNAUTHORIZED.into_response()
        });
        Self { token_url, peer, issuer }
    }

    fn config(&self, secret: &str) -> ClientConfig {
        let oauth = OAuth::new(&self.token_url, "app", secret);
        ClientConfig::default().peer(PeerConfig::new("peer", &self.peer.url).oauth(oauth))
    }

    /// The requests for a token, and the calls that the peer refused.
    fn counts(&self) -> [usize; 2] {
        let issuer = self.issuer.lock().unwrap();
        [issuer.forms.len(), issuer.refusals]
    }
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires_and_once_for_all() {
    let company = Company::start().await;
    let peer = client(company.config(SECRET)).0.peer("peer");
    for (renewals, pause) in [(1, LIFETIME * 4 / 5), (2, LIFETIME), (3, Duration::ZERO)] {
        assert!(join_all((0..20).map(|_| peer.send("hi"))).await.iter().all(Result::is_ok));
        assert_eq!(company.counts()[0], renewals);
        tokio::time::sleep(pause).await;
    }
    assert_eq!(company.peer.fetches().len(), 1, "the card survives a renewal");
}

#[tokio::test]
async fn a_refused_token_gets_one_renewal_and_one_retry() {
    let company = Company::start().await;
    let peer = client(company.config(SECRET)).0.peer("peer");
    peer.send("hi").await.unwrap();
    company.issuer.lock().unwrap().expiries.clear();
    assert!(join_all((0..5).map(|_| peer.send("hi"))).await.iter().all(Result::is_ok));
    assert_eq!(company.counts(), [2, 5]);

    company.peer.calls();
    company.peer.on_call(|_| StatusCode::UNAUTHORIZED);
    assert_eq!(peer.send("hi").await.unwrap_err().status(), Some(401));
    assert_eq!((company.counts()[0], company.peer.calls().len()), (3, 2));
    for _ in 0..5 {
        assert_eq!(peer.send("hi").await.unwrap_err().status(), Some(401));
    }
    assert_eq!((company.counts()[0], company.peer.calls().len()), (3, 5));
}

#[tokio::test]
async fn an_endpoints_error_page_keeps_its_status_and_its_retry_after() {
    let mut company = Company::start().await;
    let page =
        async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "900")], "<html>Later</html>");
    company.token_url = Served::start(|_| Router::new().fallback(page)).await.url;
    let error = client(company.config(SECRET)).0.peer("peer").send("hi").await.unwrap_err();
    assert_eq!(error.detail(), Some("the token endpoint answered with HTTP 429"));
    assert_eq!((error.retry_after(), error.status()), (Some(Duration::from_mins(15)), None));
}

#[tokio::test]
async fn an_endpoint_that_is_down_fails_a_call_only_once_its_token_has_expired() {
    let company = Company::start().await;
    let peer = client(company.config(SECRET)).0.peer("peer");
    peer.send("hi").await.unwrap();
    company.issuer.lock().unwrap().is_down = true;
    peer.send("hi").await.unwrap();
    tokio::time::sleep(LIFETIME).await;
    company.peer.calls();
    for failure in join_all((0..5).map(|_| peer.send("hi"))).await {
        assert_eq!(failure.unwrap_err().kind(), &ErrorKind::Token);
    }
    assert_eq!((company.counts()[0], company.peer.calls().len()), (2, 0));
}

#[tokio::test]
async fn a_cached_send_survives_a_renewal_and_is_for_its_identity_alone() {
    let (company, cache) = (Company::start().await, CacheManager::default());
    let send = async |secret: &str, scope: &str| {
        let mut config = company.config(secret);
        config.peers[0].cache_ttl = Some(Ttl::Never);
        config.peers[0].oauth.as_mut().unwrap().scopes.push(scope.to_owned());
        let reply = client(config).0.with_cache(&cache).peer("peer").send("hi").await;
        reply.ok().map(|reply| reply.cached.is_some())
    };
    assert_eq!([send(SECRET, "read").await, send(SECRET, "read").await], [Some(false), Some(true)]);
    assert_eq!([send(SECRET, "admin").await, send("wrong", "read").await], [Some(false), None]);
}

#[tokio::test]
async fn a_default_client_in_the_file_serves_each_peer_without_a_credential() {
    let (company, open) = (Company::start().await, Mock::start().await);
    let toml = format!(
        "[oauth]\ntoken_url = '{}'\nclient_id = 'app'\nclient_secret = '{SECRET}'\n\
         client_auth = 'post'\nscopes = ['a', 'b']\nparams = {{ audience = 'x' }}\n\
         [[peers]]\nname = 'one'\nurl = '{url}'\n[[peers]]\nname = 'two'\nurl = '{url}'\n\
         [[peers]]\nname = 'open'\nurl = '{}'\nanonymous = true",
        company.token_url,
        open.url,
        url = company.peer.url,
    );
    let (client, live) = client(ClientConfig::from_toml(&toml).unwrap());
    for name in ["one", "two", "open"] {
        client.peer(name).send("hi").await.unwrap();
    }
    let forms = company.issuer.lock().unwrap().forms.clone();
    assert!(
        matches!(&forms[..], [form] if form.starts_with("grant_type=client_credentials&scope=a+b&audience=x&"))
    );
    assert!(!open.calls()[0].headers.contains_key("authorization"));
    assert!(!format!("{live:?}").contains("hunter2"));
}

#[tokio::test]
async fn no_secret_or_token_reaches_an_error_or_a_model() {
    let company = Company::start().await;
    let error = client(company.config("hunter3")).0.peer("peer").send("hi").await.unwrap_err();
    assert!(error.to_string().contains("invalid_client: Basic ***"), "{error}");

    company.peer.on_call(|seen: &Seen| {
        let parts = json!([{"text": format!("{:?}", seen.headers["authorization"].to_str())}]);
        Json(
            seen.result(
                &json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": parts}}),
            ),
        )
    });
    let mut config = company.config(SECRET);
    config.peers[0].cache_ttl = Some(Ttl::Never);
    let ((client, live), cache) = (client(config), CacheManager::default());
    let tool = A2aSendTool::new(&client.with_cache(&cache));
    let send = tool.call(json!({"peer": "peer", "message": "hi"}));
    let (output, ()) = tokio::join!(biased; send, async { live.replace(live.current()).unwrap() });
    let output = output.unwrap().to_string();
    assert!(output.contains("Bearer ***"), "{output}");
    assert_eq!(cache.stats().total().entries, 0);
}

#[tokio::test]
async fn a_source_of_the_user_s_is_asked_again_after_a_refusal() {
    struct Vault(Runs);

    impl TokenSource for Vault {
        fn identity(&self) -> String {
            "planner".to_owned()
        }

        fn token(&self) -> TokenFuture<'_> {
            Box::pin(async {
                match self.0.tick() {
                    3 => Err("sealed by hunter2".into()),
                    number => Ok(Token::new(format!("token-{number}\n"))),
                }
            })
        }
    }

    let mock = Mock::start().await;
    mock.on_call(|seen: &Seen| match seen.headers["authorization"].as_bytes() {
        b"Bearer token-2" => seen.ok(),
        _ => StatusCode::UNAUTHORIZED.into_response(),
    });
    let config = PeerConfig::new("peer", &mock.url).token_source(Vault(Runs::default()));
    let peer = client(ClientConfig::default().peer(config)).0.peer("peer");
    peer.send("hi").await.unwrap();
    mock.on_call(|_| (StatusCode::FORBIDDEN, "token-2 is not allowed"));
    assert_eq!(peer.send("hi").await.unwrap_err().detail(), Some("*** is not allowed"));
    mock.on_call(|_| StatusCode::UNAUTHORIZED);
    let error = peer.send("hi").await.unwrap_err();
    assert_eq!(error.to_string(), r#"peer "peer": can't get a token"#);
    assert!(std::error::Error::source(&error).is_some());
}
