//! The card cache.

use std::time::Duration;

use a2a_cache::TestClock;
use a2a_cache::client::{ErrorKind, LiveConfig, Peer};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse};
use futures::future::join_all;

use crate::mock::{Mock, card, interface};
use crate::{change, client, config};

struct Rig {
    mock: Mock,
    peer: Peer,
    live: LiveConfig,
    clock: TestClock,
}

impl Rig {
    /// A peer whose card has these headers, and which answers any conditional request with 304.
    async fn new(headers: &'static [(&str, &str)]) -> Self {
        let (mock, clock) = (Mock::start().await, TestClock::new());
        let interfaces = [interface(&mock.at("rpc"), "")];
        mock.on_card(move |seen| {
            if seen.headers.contains_key("if-none-match") {
                return StatusCode::NOT_MODIFIED.into_response();
            }
            (AppendHeaders(headers.iter().copied()), card(&interfaces)).into_response()
        });
        let (client, live) = client(config(&mock.url));
        change(&live, |config| config.limits.max_retries = 0);
        Self { mock, peer: client.with_clock(clock.clone()).peer("peer"), live, clock }
    }

    /// Whether getting the card after each of these pauses takes a request.
    async fn fetches_after<const N: usize>(&self, seconds: [u64; N]) -> [bool; N] {
        let mut fetched = [false; N];
        for (seconds, fetched) in seconds.into_iter().zip(&mut fetched) {
            self.clock.advance(Duration::from_secs(seconds));
            assert_eq!(self.peer.card().await.unwrap().name, "mock");
            *fetched = !self.mock.fetches().is_empty();
        }
        fetched
    }
}

#[tokio::test]
async fn a_card_lasts_as_its_headers_say_or_else_five_minutes() {
    assert_eq!(Rig::new(&[]).await.fetches_after([0, 290, 10]).await, [true, false, true]);
    let hour = Rig::new(&[("cache-control", "private, max-age=3600")]).await;
    assert_eq!(hour.fetches_after([0, 3590, 10]).await, [true, false, true]);
    let aged = Rig::new(&[("cache-control", "max-age=60"), ("age", "40")]).await;
    assert_eq!(aged.fetches_after([0, 10, 10]).await, [true, false, true]);
    for headers in [&[("cache-control", "no-store")], &[("cache-control", "no-cache")]] {
        assert_eq!(Rig::new(headers).await.fetches_after([0, 0]).await, [true, true]);
    }
}

#[tokio::test]
async fn an_expired_card_is_revalidated_by_its_etag() {
    let rig = Rig::new(&[("cache-control", "max-age=60"), ("etag", "W/\"1\"")]).await;
    rig.fetches_after([0]).await;
    rig.clock.advance(Duration::from_mins(1));
    rig.peer.card().await.unwrap();
    assert_eq!(rig.mock.fetches()[0].headers["if-none-match"], "W/\"1\"");
    assert_eq!(rig.fetches_after([50, 10]).await, [false, true]);
}

#[tokio::test]
async fn concurrent_fetches_are_joined_whatever_comes_of_them() {
    let rig = Rig::new(&[("cache-control", "no-store")]).await;
    assert!(join_all((0..50).map(|_| rig.peer.card())).await.iter().all(Result::is_ok));
    rig.mock.on_card(|_| StatusCode::BAD_GATEWAY);
    assert!(join_all((0..50).map(|_| rig.peer.card())).await.iter().all(Result::is_err));
    assert_eq!(rig.mock.fetches().len(), 2);
}

#[tokio::test]
async fn the_last_good_card_serves_for_an_hour_and_a_bad_one_is_never_kept() {
    let rig = Rig::new(&[]).await;
    rig.fetches_after([0]).await;
    rig.mock.on_card(|_| StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(rig.fetches_after([300, 1, 5]).await, [true, false, true]);
    rig.mock.on_card(|_| card(&[]));
    assert_eq!(rig.fetches_after([3500]).await, [true]);
    rig.clock.advance(Duration::from_secs(100));
    assert_eq!(rig.peer.card().await.unwrap_err().kind(), &ErrorKind::InvalidCard);
}

#[tokio::test]
async fn a_card_is_dropped_when_its_peer_moves_or_changes_credential_and_only_then() {
    let rig = Rig::new(&[]).await;
    rig.fetches_after([0]).await;
    change(&rig.live, |config| config.peers[0].tags.push("new".into()));
    assert_eq!(rig.fetches_after([0]).await, [false]);
    change(&rig.live, |config| config.peers[0].bearer = Some("another caller's".into()));
    assert_eq!(rig.fetches_after([0]).await, [true]);
    for (base, path) in [
        ("v2/", "/v2/.well-known/agent-card.json"),
        ("my-card.json", "/my-card.json"),
        ("", "/.well-known/agent-card.json"),
    ] {
        change(&rig.live, |config| config.peers[0].url = rig.mock.at(base));
        rig.peer.card().await.unwrap();
        assert_eq!(rig.mock.fetches()[0].uri, path);
    }
}

#[tokio::test]
async fn directives_are_heeded_in_any_letter_case_and_may_forbid_a_stale_card() {
    let hour = Rig::new(&[("cache-control", "Max-Age=3600")]).await;
    assert_eq!(hour.fetches_after([0, 3590, 10]).await, [true, false, true]);
    for headers in [
        &[("cache-control", "max-age=60, must-revalidate")],
        &[("cache-control", "Max-Age=60, Must-Revalidate")],
        &[("cache-control", "NO-CACHE")],
    ] {
        let rig = Rig::new(headers).await;
        rig.fetches_after([0]).await;
        rig.mock.on_card(|_| StatusCode::SERVICE_UNAVAILABLE);
        rig.clock.advance(Duration::from_secs(61));
        for _ in 0..2 {
            assert_eq!(rig.peer.card().await.unwrap_err().status(), Some(503));
        }
    }
}

#[tokio::test]
async fn a_card_that_is_gone_is_dropped() {
    for status in [StatusCode::NOT_FOUND, StatusCode::GONE] {
        let rig = Rig::new(&[]).await;
        rig.fetches_after([0]).await;
        rig.mock.on_card(move |_| status);
        rig.mock.on_call(|_| StatusCode::METHOD_NOT_ALLOWED);
        rig.clock.advance(Duration::from_secs(301));
        assert_eq!(rig.peer.card().await.unwrap_err().status(), Some(status.as_u16()));
        rig.mock.on_card(|_| StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(rig.peer.card().await.unwrap_err().status(), Some(503));
    }
}

#[tokio::test]
async fn a_failed_fetch_says_so_and_that_nothing_was_sent() {
    let rig = Rig::new(&[]).await;
    rig.mock.on_card(|_| StatusCode::BAD_GATEWAY);
    let error = rig.peer.send("hi").await.unwrap_err();
    assert!(error.is_card_failure() && rig.mock.calls().is_empty());
    assert!(error.to_string().contains("can't fetch its card, so nothing was sent"), "{error}");
    let told = a2a_cache::client::ToolError::from(error).to_json();
    assert!(told["next"].as_str().unwrap().starts_with("Nothing was sent"), "{told}");
}
