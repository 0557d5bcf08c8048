//! Which redirects are followed.

use a2a_cache::client::ErrorKind;
use a2a_cache_tests::echo::TOKEN;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::mock::{Mock, card, interface};
use crate::{client, config};

fn redirect(status: u16, to: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), [("location", to)]).into_response()
}

#[tokio::test]
async fn a_307_or_308_within_the_origin_repeats_the_call_as_it_was() {
    let mock = Mock::start().await;
    for (status, to) in [(307, "/rpc/".to_owned()), (308, mock.at("rpc/"))] {
        mock.on_call(
            move |seen| if seen.uri == "/rpc" { redirect(status, &to) } else { seen.ok() },
        );
        client(config(&mock.url)).0.peer("peer").send("hi").await.unwrap();
        let [first, second] = &mock.calls()[..] else { panic!("not two calls") };
        assert_eq!((&first.body, &first.headers), (&second.body, &second.headers));
        assert_eq!(second.headers["authorization"], format!("Bearer {TOKEN}"));
    }
}

#[tokio::test]
async fn a_card_is_followed_within_its_origin() {
    let mock = Mock::start().await;
    for status in [301, 302, 307, 308] {
        let rpc = interface(&mock.at("rpc"), "");
        mock.on_card(move |seen| match seen.uri.path() {
            "/card.json" => card(std::slice::from_ref(&rpc)).into_response(),
            _ => redirect(status, "../card.json"),
        });
        assert_eq!(client(config(&mock.url)).0.peer("peer").card().await.unwrap().name, "mock");
    }
}

#[tokio::test]
async fn no_redirect_leaves_the_origin_changes_the_method_or_goes_on_for_ever() {
    let (mock, other) = (Mock::start().await, Mock::start().await);
    let mut config = config(&mock.url);
    config.peers[0].trusted_origins.push(other.url.clone());
    let peer = client(config).0.peer("peer");
    for (status, to, calls) in [
        (307, other.at("rpc"), 1),
        (307, other.at("rpc").replace("http:", ""), 1),
        (308, mock.at("rpc").replace("http:", "https:"), 1),
        (307, mock.at("rpc").replace("//", "//user@"), 1),
        (302, "/rpc/".into(), 1),
        (307, "/rpc".into(), 6),
    ] {
        mock.on_call(move |_| redirect(status, &to));
        assert_eq!(peer.send("hi").await.unwrap_err().kind(), &ErrorKind::Redirect);
        assert_eq!((mock.calls().len(), other.calls().len()), (calls, 0));
    }
}
