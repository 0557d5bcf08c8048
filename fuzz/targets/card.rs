//! A card of any version is an error, or a valid one whose endpoints are plain HTTP URLs.
//! A card with a readable `url` is never discarded for another field.

#![no_main]

use a2a_cache_client::{Binding, Endpoint, Extensions, resolve_url};
use a2a_cache_fuzz::{PEER, assert_round_trips, fuzz};
use axum::http::HeaderMap;
use serde_json::{Value, json};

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
    let odd = json!({
        "name": null, "version": 1, "protocolVersion": "v0.2.5", "url": "/a2a", "defaultInputModes": null,
        "skills": [null, {"id": 1, "tags": "trips"}], "provider": "Example", "signatures": {},
        "additional_interfaces": [{"url": "http://0.0.0.0:80//x", "transport": "json-rpc", "tenant": 7}, {"url": "http://[::1]/"}],
        "capabilities": {"streaming": "yes", "extensions": [{"uri": "urn:x", "required": true}, "urn:y"]},
    });
    vec![old.to_string(), new.to_string(), odd.to_string()]
}

async fn check(input: &[u8]) {
    PEER.answers(200, "application/json", input);
    let peer = PEER.session(Binding::JsonRpc);
    let reply = peer.http.fetch_card(&peer.access, &peer.endpoint.url, HeaderMap::new()).await;
    let card = match reply {
        Ok(reply) => reply.card.unwrap(),
        Err(error) => {
            // The mock peer replaces `"$id"`, which spoils the JSON where that is a name.
            let sent = String::from_utf8_lossy(input).replace(r#""$id""#, "null");
            let is_text = str::from_utf8(input).is_ok();
            let json: Value =
                serde_json::from_str(&sent).ok().filter(|_| is_text).unwrap_or_default();
            let is_callable = json["url"].is_string() && json["tenant"].is_null();
            // A longer input may pass a limit on its lists.
            assert!(!is_callable || input.len() > 2000, "{error:?}");
            return assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    };
    assert!(!card.supported_interfaces.is_empty());
    // These are only parsed, and never called.
    let base = &peer.endpoint.url;
    for Endpoint { url, .. } in
        card.supported_interfaces.iter().filter_map(|it| Endpoint::of(it, base))
    {
        let resolved = resolve_url(base, url.as_str());
        assert!(resolved.is_none_or(|it| [url.origin(), base.origin()].contains(&it.origin())));
        assert!(url.scheme().starts_with("http") && url.has_host() && url.username().is_empty());
    }
    assert!(Extensions::required_by(&card).besides(&[]).iter().all(|uri| Extensions::is_uri(uri)));
    assert_round_trips(&card);
}

fuzz!(seeds, check);
