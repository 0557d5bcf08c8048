//! Extra headers, for all peers, for one, and for one call.

use a2a_cache::client::{ClientConfig, ErrorKind, LiveConfig, Outgoing};
use a2a_cache::{CacheManager, Ttl};

use crate::mock::Mock;
use crate::{client, config};

#[tokio::test]
async fn a_call_s_header_replaces_its_peer_s_which_replaces_the_default() {
    let mock = Mock::start().await;
    let toml = format!(
        "[headers]\nX-A = 'all'\nX-B = 'all'\nX-C = 'all'\n[[peers]]\nname = 'peer'\nurl = '{}'\n\
         bearer = 'key'\nheaders = {{ x-b = 'peer', x-c = 'peer' }}",
        mock.url
    );
    let peer = client(ClientConfig::from_toml(&toml).unwrap()).0.peer("peer");
    peer.send(Outgoing::from("hi").header("X-C", "call")).await.unwrap();
    peer.clone().header("x-c", "call").get_task("t1").await.unwrap();
    for call in mock.calls() {
        let sent = ["x-a", "x-b", "x-c", "authorization"].map(|name| call.headers[name].clone());
        assert_eq!(sent, ["all", "peer", "call", "Bearer key"]);
    }
    assert_eq!(mock.fetches()[0].headers["x-c"], "peer");
}

#[tokio::test]
async fn headers_are_in_a_cached_send_s_key_unless_they_only_trace_it() {
    let mock = Mock::start().await;
    let mut config = config(&mock.url);
    config.peers[0].cache_ttl = Some(Ttl::Never);
    let peer = client(config).0.with_cache(&CacheManager::default()).peer("peer");
    for (tenant, trace, is_hit) in
        [("acme", "1", false), ("acme", "2", true), ("other", "1", false)]
    {
        let send = Outgoing::from("hi").header("X-Tenant", tenant).header("traceparent", trace);
        let reply = peer.send(send.header("baggage", trace)).await.unwrap();
        assert_eq!(reply.cached.is_some(), is_hit);
    }
    let sent = &mock.calls()[0].headers;
    assert!(sent.contains_key("traceparent") && !sent.contains_key("baggage"));
}

#[tokio::test]
async fn a_header_that_would_break_the_request_is_refused_and_never_shown() {
    let mock = Mock::start().await;
    let peer = client(config(&mock.url)).0.peer("peer");
    for (name, value) in [
        ("Host", "hunter2"),
        ("Authorization", "hunter2"),
        ("x y", "hunter2"),
        ("x", "hunter2\r\ny: z"),
    ] {
        let send = Outgoing::from("hi").header(name, value);
        assert!(!format!("{send:?}").contains("hunter2"));
        assert!(matches!(peer.send(send).await.unwrap_err().kind(), ErrorKind::InvalidRequest(_)));

        let mut config = config(&mock.url);
        config.headers.insert(name.to_owned(), value.into());
        let error = LiveConfig::new(config).unwrap_err().to_string();
        assert!(error.contains("`headers` must") && !error.contains("hunter2"), "{error}");
    }
    assert!(mock.calls().is_empty());
}
