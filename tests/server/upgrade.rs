//! What commit 52b6e6c stored is found by the same calls today, and opens whole.
//!
//! A build of that commit made these calls. `golden/52b6e6c/` holds every key that it left in Redis,
//! and the answers that it then gave from those keys.

use a2a::Task;
use a2a_cache::client::{
    A2aHttpClient, ClientConfig, LiveConfig, Peer, PeerConfig, Resolve, Resolving,
};
use a2a_cache::server::CachedExecutor;
use a2a_cache::{CacheManager, KeyPart, Source, Target, Ttl, a2a_cached, observe};
use a2a_cache_tests::echo::{Echo, Served, TOKEN};
use a2a_cache_tests::{Redis, patient};
use a2a_server::RequestHandler;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::executor::{is_hit, sdk, with};
use crate::format::{golden, restore};
use crate::layer::{by_token, message, sent};
use crate::{bearer, from, store};

/// A cached send's key holds this URL. A hit never connects, so nothing has to listen there.
const ENDPOINT: &str = "http://golden.test:28741/rpc";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Plan {
    steps: Vec<String>,
    score: f64,
}

#[derive(KeyPart)]
struct Goal {
    text: &'static str,
    budget: Option<u32>,
}

/// Its path, types and code are in its key, so they must stay as they are.
#[a2a_cached(ttl = "never", tags("doc:7"))]
fn plan(goal: &Goal) -> Plan {
    Plan { steps: goal.text.split(' ').map(String::from).collect(), score: 0.1 + 0.2 }
}

fn cache(redis: &Redis) -> CacheManager {
    patient(&redis.url()).build().unwrap()
}

fn planned(cache: &CacheManager) -> (Plan, Source) {
    let (plan, report) =
        cache.scope(|| observe(|| plan(&Goal { text: "ship it", budget: Some(3) })));
    (plan, report.unwrap().source)
}

/// A request whose answer has two artifacts, with text, data and bytes.
fn request(id: &str) -> Value {
    let parts = json!([{"text": "one two"}, {"data": {"n": [1, 2.5]}}, {"raw": "aGn//g=="}]);
    with(message(id, ""), "/message/parts", parts)
}

async fn run(echo: &Echo, redis: &Redis) -> Task {
    let executor = CachedExecutor::stateless("agent", echo.clone()).version("1").ttl(Ttl::Never);
    sent(&sdk(executor.cache(&cache(redis))), &bearer("alice"), request("a-message")).await
}

/// A peer whose card, which is served on a free port, sends calls to [`ENDPOINT`].
async fn peer(redis: &Redis, resolver: impl Resolve) -> Peer {
    let interface =
        json!({"url": ENDPOINT, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    let card = Json(json!({"name": "echo", "supportedInterfaces": [interface]}));
    let served = Served::start(|_| Router::new().fallback(card)).await;
    let mut peer = PeerConfig::new("peer", served.url).bearer(TOKEN);
    (peer.cache_ttl, peer.trusted_origins) = (Some(Ttl::Never), vec![ENDPOINT.to_owned()]);
    let mut config = ClientConfig::default().peer(peer);
    (config.policy.allow_private_addresses, config.limits.max_retries) = (true, 0);
    let client = A2aHttpClient::new(&LiveConfig::new(config).unwrap());
    client.with_resolver(resolver).with_cache(&cache(redis)).peer("peer")
}

/// One is answered with a task, and one with a direct message.
fn sends() -> [a2a::SendMessageRequest; 2] {
    [request("first"), message("second", "msg")].map(from)
}

/// One completes, and one asks a question.
fn task_messages() -> [Value; 2] {
    [request("first"), message("second", "ask")]
}

/// A Redis with the keys of one kind, and the answers that they stand for.
fn stored(kind: &str) -> (Redis, Value) {
    let redis = Redis::start();
    restore(&redis, &format!("52b6e6c/{kind}"));
    (redis, golden(&format!("52b6e6c/{kind}.expected")))
}

#[test]
fn an_entry_hits_until_its_tag_is_invalidated() {
    let (redis, expected) = stored("entry");
    let cache = cache(&redis);
    assert_eq!(planned(&cache), (from(expected), Source::Shared));
    cache.invalidate(Target::tag("doc:7")).unwrap();
    assert_eq!(planned(&cache).1, Source::Handler);
}

#[tokio::test]
async fn a_recorded_run_is_replayed_without_running() {
    /// Leaves out the ids and times, which each replay makes anew.
    fn answer(task: Task) -> Value {
        let mut artifacts = task.artifacts.unwrap();
        for artifact in &mut artifacts {
            artifact.artifact_id.clear();
        }
        json!([task.status.state, task.status.message.unwrap().parts, artifacts])
    }

    let ((redis, expected), echo) = (stored("run"), Echo::default());
    let task = run(&echo, &redis).await;
    assert_eq!((is_hit(&task), echo.runs.count()), (true, 0));
    assert_eq!(answer(task), answer(from(expected)));
}

#[tokio::test]
async fn a_cached_send_is_answered_without_connecting() {
    struct NoHosts;

    impl Resolve for NoHosts {
        fn resolve(&self, _: &str) -> Resolving {
            Box::pin(async { Err(std::io::Error::other("the send missed the cache")) })
        }
    }

    let (redis, expected) = stored("send");
    let (peer, mut answers) = (peer(&redis, NoHosts).await, Vec::new());
    for request in sends() {
        let reply = peer.send(request).await.unwrap();
        assert!(reply.cached.is_some());
        answers.push(reply.response);
    }
    assert_eq!(json!(answers), expected);
}

#[tokio::test]
async fn a_task_is_found_by_its_id_and_by_a_retry_of_its_message() {
    let ((redis, expected), echo, alice) = (stored("task"), Echo::default(), &bearer("alice"));
    let replica = by_token(echo.clone()).store("agent", store(&redis)).build();
    for (request, task) in task_messages().into_iter().zip(from::<[Task; 2]>(expected)) {
        assert_eq!(replica.get_task(alice, from(json!({"id": task.id}))).await.unwrap(), task);
        assert_eq!(sent(&replica, alice, request).await, task);
    }
    assert_eq!(echo.runs.count(), 0);
}
