//! A card of 1.0 or 0.3 is an error, or a valid one whose endpoints are plain HTTP URLs.

#![no_main]

use a2a_cache_client::{Binding, Endpoint};
use a2a_cache_fuzz::{PEER, assert_round_trips, fuzz};
use axum::http::HeaderMap;
use serde_json::json;

fn seeds() -> Vec<String> {
    let skills = json!([{"id": "plan", "name": "Plan", "description": "Plans", "tags": ["trips"]}]);
    let old = json!({
        "name": "planner", "version": "1", "protocolVersion": "0.3.0", "skills": skills,
        "url": "https://agent.example/rpc", "preferredTransport": "JSONRPC",
        "additionalInterfaces": [{"url": "http://agent.example:50051", "transport": "GRPC"}],
        "capabilities": {"streaming": true}, "provider": {"organization": "Example"},
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "security": [{"token": []}],
    });
    let new = json!({
        "name": "planner", "skills": skills, "defaultInputModes": ["text/plain"],
        "supportedInterfaces": [{"url": "https://agent.example/v1", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0", "tenant": "a"}],
        "capabilities": {"extensions": [{"uri": "urn:x", "params": {"n": 1}}]},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
        "securityRequirements": [{"schemes": {"token": {"list": ["read"]}}}],
    });
    vec![old.to_string(), new.to_string()]
}

async fn check(input: &[u8]) {
    PEER.answers(200, "application/json", input);
    let peer = PEER.session(Binding::JsonRpc);
    let reply = peer.http.fetch_card(&peer.access, &peer.endpoint.url, HeaderMap::new()).await;
    let card = match reply {
        Ok(reply) => reply.card.unwrap(),
        Err(error) => return assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    };
    assert!(!card.supported_interfaces.is_empty());
    // These are only parsed, and never called.
    for Endpoint { url, .. } in card.supported_interfaces.iter().filter_map(Endpoint::of) {
        assert!(url.scheme().starts_with("http") && url.has_host() && url.username().is_empty());
    }
    assert_round_trips(&card);
}

fuzz!(seeds, check);
