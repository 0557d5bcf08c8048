//! The extensions that calls name.

use a2a_cache::CacheManager;
use serde_json::json;

use crate::mock::{Mock, card};
use crate::{change, client, config};

#[tokio::test]
async fn every_operation_names_the_required_and_the_configured_extensions() {
    for (version, header) in [("1.0", "a2a-extensions"), ("0.3", "x-a2a-extensions")] {
        let mock = Mock::start().await;
        mock.on_card(move |_| {
            let mut card = card(&[json!({"url": "/rpc", "protocolVersion": version})]);
            card["capabilities"]["extensions"] =
                json!([{"uri": "urn:required", "required": true}, {"uri": "urn:optional"}]);
            card
        });
        let (client, live) = client(config(&mock.url));
        change(&live, |config| config.peers[0].extensions.push("urn:set".into()));
        let peer = client.peer("peer");
        _ = peer.send("hi").await;
        _ = peer.get_task("t1").await;
        _ = peer.cancel_task("t1").await;
        _ = peer.subscribe("t1").await;
        let named: Vec<_> = mock.calls().iter().map(|seen| seen.headers[header].clone()).collect();
        assert_eq!(named, ["urn:required,urn:set"; 4]);
    }
}

#[tokio::test]
async fn sends_with_other_extensions_share_no_answer() {
    let mock = Mock::start().await;
    let (client, live) = client(config(&mock.url));
    change(&live, |config| config.peers[0].cache_ttl = Some("1h".parse().unwrap()));
    let peer = client.with_cache(&CacheManager::default()).peer("peer");
    for (uris, is_hit) in [("", false), ("a b", false), ("a", false), ("b a", true), ("", true)] {
        let uris = uris.split_whitespace().map(|name| format!("urn:{name}"));
        change(&live, |config| config.peers[0].extensions = uris.collect());
        assert_eq!(peer.send("hi").await.unwrap().cached.is_some(), is_hit);
    }
}
