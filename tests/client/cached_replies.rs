//! What a cached send keeps of a peer's reply, and for how long.

use std::time::Duration;

use a2a_cache::client::{LiveConfig, Peer, PeerConfig};
use a2a_cache::{CacheManager, TestClock, Ttl};
use a2a_cache_tests::random_run::{RandomRun, Version, comparable};
use axum::Json;
use axum::response::IntoResponse;
use serde_json::json;

use crate::mock::{Mock, answered, card, interface, task};
use crate::{change, client, config};

fn caching(mock: &Mock, clock: &TestClock) -> (Peer, LiveConfig) {
    let (client, live) = client(config(&mock.url));
    change(&live, |config| config.peers[0].cache_ttl = Some(Ttl::After(Duration::from_hours(1))));
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    (client.with_cache(&cache).peer("peer"), live)
}

async fn hits(peer: &Peer, text: &str) -> bool {
    peer.send(text).await.unwrap().cached.is_some()
}

#[tokio::test]
async fn whatever_the_run_a_hit_reads_as_the_live_reply_did() {
    let mock = Mock::start().await;
    mock.on_call(|seen| {
        let asked = &seen.body["params"]["message"];
        let run = RandomRun::new(asked["parts"][0]["text"].as_str().unwrap().parse().unwrap());
        let events = run.events(Version::Current, "the-peers-task", "the-peers-context", asked);
        Json(seen.result(&run.server.fold(&events)))
    });
    let (peer, _live) = caching(&mock, &TestClock::new());
    for seed in 0..150 {
        let seed = seed.to_string();
        let (live, hit) = (peer.send(&*seed).await.unwrap(), peer.send(&*seed).await.unwrap());
        // A hit has no task or context to continue.
        let mut text = json!(live.response).to_string();
        let mut read = json!(hit.response).to_string();
        for (field, id) in [("taskId", "the-peers-task"), ("contextId", "the-peers-context")] {
            text = text.replace(id, "");
            for json in [&mut text, &mut read] {
                *json = json.replace(&format!(r#""{field}":"","#), "");
            }
        }
        let [text, read] =
            [text, read].map(|json| comparable(serde_json::from_str(&json).unwrap()));
        assert_eq!((read, hit.cached.is_some()), (text, true), "seed {seed}");
    }
}

#[tokio::test]
async fn an_empty_answer_or_one_with_a_link_that_may_expire_is_not_stored() {
    let mock = Mock::start().await;
    let (peer, _live) = caching(&mock, &TestClock::new());
    let mut linked = answered("t1");
    linked["artifacts"][0]["parts"] = json!([{"url": "https://files.test/a?sig=1"}]);
    let mut timed = linked.clone();
    timed["metadata"] = json!({"a2a-cache": {"ttl": "1m"}});
    for (answer, is_stored) in [(task("t1", "COMPLETED"), false), (linked, false), (timed, true)] {
        mock.on_call(move |seen| Json(seen.result(&json!({"task": answer}))));
        assert_eq!([hits(&peer, "hi").await, hits(&peer, "hi").await], [false, is_stored]);
    }
}

#[tokio::test]
async fn the_headers_of_a_reply_shorten_or_forbid_storing() {
    let (mock, clock) = (Mock::start().await, TestClock::new());
    let (peer, live) = caching(&mock, &clock);
    for (name, value, seconds) in [
        ("cache-control", "no-store", 0),
        ("cache-control", "private", 0),
        ("vary", "x-request-id", 0),
        ("cache-control", "max-age=60", 60),
        ("cache-control", "max-age=9000", 3600),
        ("a2a-cache-control", "max-age=30", 30),
        ("age", "3000", 600),
    ] {
        mock.on_call(move |seen| ([(name, value)], seen.ok()));
        assert!(!hits(&peer, value).await);
        clock.advance(Duration::from_secs(seconds).saturating_sub(Duration::from_secs(5)));
        assert_eq!(hits(&peer, value).await, seconds > 0, "{value}");
        clock.advance(Duration::from_secs(6));
        assert!(!hits(&peer, value).await, "{value}");
    }
    mock.on_call(|seen| match seen.body["method"].as_str() {
        Some("SendMessage") => {
            Json(seen.result(&json!({"task": task("t1", "WORKING")}))).into_response()
        }
        _ => ([("cache-control", "no-store")], seen.ok()).into_response(),
    });
    assert_eq!([hits(&peer, "polled").await, hits(&peer, "polled").await], [false; 2]);
    change(&live, |config| config.peers[0].ignore_no_store = true);
    assert_eq!([hits(&peer, "hi").await, hits(&peer, "hi").await], [false, true]);
}

#[tokio::test]
async fn an_answer_is_only_for_the_card_that_it_was_given_under() {
    let (mock, clock) = (Mock::start().await, TestClock::new());
    let (peer, _live) = caching(&mock, &clock);
    for name in ["billing", "legal"] {
        let mut named = card(&[interface(&mock.at("rpc"), "")]);
        named["name"] = name.into();
        mock.on_card(move |_| ([("cache-control", "no-store")], named.clone()));
        assert_eq!([hits(&peer, "hi").await, hits(&peer, "hi").await], [false, true], "{name}");
    }
    // An instance of the earlier deploy may have answered.
    clock.advance(Duration::from_secs(30));
    assert!(!hits(&peer, "hi").await);
}

#[tokio::test]
async fn a_reply_that_is_not_stored_still_limits_the_answer_built_on_it() {
    #[a2a_cache::a2a_cached(skip(peer, cache), cache = cache)]
    async fn plan(peer: &Peer, cache: &CacheManager) -> bool {
        hits(peer, "hi").await
    }

    let (mock, clock) = (Mock::start().await, TestClock::new());
    let (peer, _live) = caching(&mock, &clock);
    let cache = CacheManager::builder().clock(clock.clone()).build().unwrap();
    mock.on_call(|seen| {
        (
            [("cache-control", "max-age=60")],
            Json(seen.result(&json!({"task": task("t1", "COMPLETED")}))),
        )
    });
    for (seconds, is_hit) in [(0, false), (50, true), (11, false)] {
        clock.advance(Duration::from_secs(seconds));
        let (was_stored, report) = a2a_cache::aobserve(plan(&peer, &cache)).await;
        assert_eq!((was_stored, report.unwrap().is_hit()), (false, is_hit), "{seconds}");
    }
}

#[tokio::test]
async fn a_peers_marker_drops_that_peers_answers_and_no_others() {
    #[a2a_cache::a2a_cached(cache = cache, skip(cache), tags("order:7"))]
    fn own(cache: &CacheManager, runs: &a2a_cache_tests::Runs) -> usize {
        runs.tick()
    }
    let mock = Mock::start().await;
    mock.on_call(|seen| {
        let (text, mut task) =
            (&seen.body["params"]["message"]["parts"][0]["text"], answered("t1"));
        task["metadata"] =
            json!({"a2a-cache": text.as_str().unwrap().parse::<serde_json::Value>().unwrap()});
        Json(seen.result(&json!({"task": task})))
    });
    let (client, live) = client(config(&mock.url).peer(PeerConfig::new("other", &mock.url)));
    change(&live, |config| config.peers.iter_mut().for_each(|it| it.cache_ttl = Some(Ttl::Never)));
    let (cache, runs) = (CacheManager::default(), a2a_cache_tests::Runs::default());
    let [peer, other] = ["peer", "other"].map(|name| client.clone().with_cache(&cache).peer(name));
    let [seven, eight] =
        [7, 8].map(|order| json!({"tags": [format!("order:{order}")]}).to_string());
    let reads =
        async || [hits(&peer, &seven).await, hits(&peer, &eight).await, hits(&other, &seven).await];
    reads().await;
    for (write, kept) in [
        (r#"{"invalidates": ["order:7"]}"#, [false, true, true]),
        (r#"{"store": false}"#, [false, false, true]),
    ] {
        assert_eq!(
            (own(&cache, &runs), hits(&peer, write).await, hits(&peer, write).await),
            (1, false, false)
        );
        assert_eq!((reads().await, own(&cache, &runs)), (kept, 1));
    }
}
