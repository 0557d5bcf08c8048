//! Cards as people publish them: in odd places, with odd fields, and with odd addresses.

use a2a_cache::client::{ClientConfig, ErrorKind, LiveConfig, PeerConfig};
use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::mock::{Mock, Seen, card, interface};
use crate::{client, config};

async fn serving(card: Value) -> Mock {
    let mock = Mock::start().await;
    mock.on_card(move |_| Json(card.clone()));
    mock
}

#[tokio::test]
async fn a_version_is_read_in_any_place_and_spelling() {
    let listed = json!([{"url": "/", "transport": "json-rpc"}]);
    for (card, version) in [
        (json!({"url": "/"}), "0.3"),
        (json!({"url": "/", "protocolVersion": "0.2.5"}), "0.3"),
        (json!({"url": "/", "protocolVersion": 0.3, "supportedInterfaces": []}), "0.3"),
        (json!({"url": "/", "protocol_version": "v1"}), "1.0"),
        (json!({"supportedInterfaces": listed}), "1.0"),
        (json!({"supportedInterfaces": listed, "protocolVersion": "0.3.0"}), "0.3"),
    ] {
        let mock = serving(card.clone()).await;
        _ = client(config(&mock.url)).0.peer("peer").get_task("t1").await;
        assert_eq!(mock.calls()[0].headers["a2a-version"], version, "{card}");
    }
}

#[tokio::test]
async fn one_odd_field_never_discards_a_card() {
    let mock = Mock::start().await;
    let peer = client(config(&mock.url)).0.peer("peer");
    let fields = "name version capabilities skills provider iconUrl defaultInputModes signatures \
                  securitySchemes securityRequirements protocolVersion url additionalInterfaces";
    for field in fields.split(' ') {
        for odd in [json!(null), json!(true), json!("x"), json!([7, {"id": 7}]), json!({"url": 7})]
        {
            let mut card = card(&[json!(7), interface("/rpc", "")]);
            (card["description"], card[field]) = (json!("kept"), odd);
            mock.on_card(move |_| ([("cache-control", "no-store")], card.clone()));
            assert_eq!(peer.card().await.unwrap().description, "kept");
        }
    }
}

#[tokio::test]
async fn a_field_that_is_needed_and_unreadable_is_named() {
    for (card, field) in [
        (json!({"name": "n"}), "`supportedInterfaces`"),
        (json!({"url": 7}), "`url`"),
        (
            json!({"supportedInterfaces": [{"url": "/", "tenant": {}}]}),
            "`supportedInterfaces[0].tenant`",
        ),
    ] {
        let mock = serving(card).await;
        let error = client(config(&mock.url)).0.peer("peer").card().await.unwrap_err();
        assert!(
            *error.kind() == ErrorKind::InvalidCard && error.to_string().contains(field),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_card_is_found_at_the_older_path_at_the_url_itself_or_at_card_url() {
    for (given, card_url, at) in [
        ("a", None, "/a/.well-known/agent.json"),
        ("v1/card", None, "/v1/card"),
        ("card?id=7", None, "/card?id=7"),
        ("a", Some("b?id=7"), "/b?id=7"),
    ] {
        let mock = Mock::start().await;
        let respond = move |seen: &Seen| {
            let status = if seen.uri == at { StatusCode::OK } else { StatusCode::NOT_FOUND };
            (status, card(&[interface("/rpc", "")])).into_response()
        };
        mock.on_card(respond);
        mock.on_call(respond);
        let mut config = config(&mock.at(given));
        config.peers[0].card_url = card_url.map(|path| mock.at(path));
        assert_eq!(client(config).0.peer("peer").card().await.unwrap().name, "mock");
    }
}

#[test]
fn a_card_url_of_an_untrusted_origin_and_an_extension_that_is_no_uri_are_refused() {
    let peer = || PeerConfig::new("peer", "https://a.example");
    for (peer, field) in [
        (peer().card_url("https://b.example/card"), "`card_url`"),
        (peer().extension("urn:a, urn:b"), "`extensions`"),
    ] {
        let error = LiveConfig::new(ClientConfig::default().peer(peer)).unwrap_err();
        assert!(error.to_string().contains(field), "{error}");
    }
}

#[tokio::test]
async fn a_relative_url_a_bind_address_and_loopback_stand_for_the_peers_origin() {
    let mock = Mock::start().await;
    let peer = client(config(&mock.at("mount"))).0.peer("peer");
    let local = ["0.0.0.0", "[::]", "localhost", "[::1]"]
        .map(|host| mock.at("mount/rpc?x=1").replace("127.0.0.1", host));
    for url in local.iter().map(String::as_str).chain(["rpc?x=1", "/mount/rpc?x=1"]) {
        mock.lists(vec![interface(url, "")]);
        peer.send("hi").await.unwrap();
        let call = &mock.calls()[0];
        assert_eq!(call.uri, "/mount/rpc?x=1", "{url}");
        assert_eq!(call.headers["host"], mock.url.trim_start_matches("http://"));
    }
}
