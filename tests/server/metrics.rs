//! The metrics that the `agent` example serves.

use std::time::Duration;

use a2a_cache_tests::Redis;
use a2a_cache_tests::agent::Agent;
use serde_json::json;

/// Waits until the value of `series` is as `expected`.
async fn reads(agent: &Agent, series: &str, expected: fn(u64) -> bool) {
    let mut page = String::new();
    for _ in 0..200 {
        page = reqwest::get(format!("{}/metrics", agent.url)).await.unwrap().text().await.unwrap();
        let value =
            |line: &str| line.strip_prefix("a2a_cache_")?.strip_prefix(series)?.trim().parse().ok();
        if page.lines().find_map(value).is_some_and(expected) {
            assert_eq!(
                page.matches("# HELP a2a_cache_").count(),
                page.matches("# TYPE a2a_cache_").count()
            );
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("{series} is not as expected in\n{page}");
}

#[tokio::test]
async fn calls_latencies_and_an_outage_show_in_the_metrics() {
    let redis = Redis::start();
    let [a, b] = [(); 2].map(|()| Agent::start(Some(&redis)));
    a.as_caller("alice").send("hello").await.unwrap();
    // A run is stored just after its caller has the answer.
    reads(&a, r#"backend_seconds_count{namespace="default"}"#, |count| count >= 2).await;
    for _ in 0..3 {
        b.as_caller("alice").send("hello").await.unwrap();
    }
    reads(&a, r#"calls_total{agent="reciter",outcome="miss"}"#, |count| count == 1).await;
    reads(&a, r#"handler_seconds_count{agent="reciter"}"#, |count| count == 1).await;
    reads(&b, r#"calls_total{agent="reciter",outcome="shared_hit"}"#, |count| count == 1).await;
    reads(&b, r#"calls_total{agent="reciter",outcome="memory_hit"}"#, |count| count == 2).await;
    reads(&b, r#"saved_microseconds_total{agent="reciter"}"#, |micros| micros >= 150_000).await;
    reads(&a, r#"spent{agent="reciter",unit="words"}"#, |words| words == 1).await;
    reads(&b, r#"saved{agent="reciter",unit="words"}"#, |words| words == 3).await;

    let message = a2a::Message::new(a2a::Role::User, vec![a2a::Part::text("hello")]);
    let send =
        json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
    let post =
        reqwest::Client::new().post(format!("{}/rpc", b.url)).bearer_auth("alice").json(&send);
    post.header("A2A-Version", "1.0").header("A2A-Cache-Control", "no-store").send().await.unwrap();
    reads(&b, r#"calls_total{agent="reciter",outcome="bypass"}"#, |count| count == 1).await;

    reads(&a, r#"breaker_open{namespace="default"}"#, |open| open == 0).await;
    drop(redis);
    reads(&a, r#"breaker_open{namespace="default"}"#, |open| open == 1).await;
}
