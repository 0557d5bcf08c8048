//! The client, against the official Rust server and against mocks that misbehave.

mod cached_replies;
mod cached_sends;
mod cards;
mod config;
mod extensions;
mod headers;
mod hostile;
mod mock;
mod networks;
mod peers;
mod published_cards;
mod redirects;
mod replies;
mod routes;
mod sources;
mod tokens;
mod tools;

use a2a_cache::client::{A2aHttpClient, Binding, ClientConfig, LiveConfig, PeerConfig, RouteCache};
use a2a_cache_tests::client_cases;
use a2a_cache_tests::echo::{Served, TOKEN};

/// A client with routes of its own, and its configuration.
fn client(config: ClientConfig) -> (A2aHttpClient, LiveConfig) {
    let live = LiveConfig::new(config).unwrap();
    (A2aHttpClient::new(&live).with_routes(RouteCache::default()), live)
}

/// One peer, named `peer`.
fn config(url: &str) -> ClientConfig {
    ClientConfig::default().peer(PeerConfig::new("peer", url).bearer(TOKEN))
}

fn change(live: &LiveConfig, edit: impl FnOnce(&mut ClientConfig)) {
    let mut config = live.current();
    edit(&mut config);
    live.replace(config).unwrap();
}

#[tokio::test]
async fn the_client_works_with_the_rust_sdk() {
    let agent = Served::echo().await;
    client_cases::check(&agent.url, Binding::JsonRpc).await;
    client_cases::check(&agent.url, Binding::HttpJson).await;
}

#[tokio::test]
async fn a_warm_send_is_one_request_on_a_reused_connection_and_can_be_spawned() {
    let agent = Served::echo().await;
    let peer = client(config(&agent.url)).0.peer("peer");
    let sends = async move {
        for _ in 0..20 {
            peer.send("hello").await.unwrap();
        }
    };
    tokio::spawn(sends).await.unwrap();
    assert_eq!((agent.requests.count(), agent.connections.lock().unwrap().len()), (21, 1));
}
