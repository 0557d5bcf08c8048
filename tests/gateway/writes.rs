//! What an agent says it has changed is dropped before its caller hears of it.

use a2a_cache_tests::{Gateway, Redis, until};
use futures::future::join_all;
use serde_json::json;

use crate::counting::stateless;
use crate::scripted::{BLOCKING, Reply, STREAM, Scripted, logs};
use crate::shop::{Shop, order};

/// What `caller` is told of an order, and whether that was a hit.
async fn read(gateway: &Gateway, caller: &str, number: u8) -> (usize, bool) {
    let reply = order(caller, &format!("read {number}")).send(gateway).await;
    (reply.text().parse().unwrap(), reply.task()["metadata"]["a2a-cache"]["hit"] == true)
}

async fn warm(gateway: &Gateway, caller: &str, number: u8) {
    until(async || read(gateway, caller, number).await.1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_on_one_replica_is_read_at_once_on_the_other_and_spares_other_orders() {
    let ((_shop, url), redis) = (Shop::start().await, Redis::start());
    let pair = [(); 2].map(|()| stateless(&url, &["--url", &redis.url()]));
    warm(&pair[0], "ann", 8).await;
    for count in 1..=20 {
        let (writer, reader) = (&pair[count % 2], &pair[1 - count % 2]);
        warm(reader, "ann", 7).await;
        warm(reader, "bob", 7).await;
        order("ann", "write 7").send_as(writer, [BLOCKING, STREAM][count / 2 % 2]).await;
        assert_eq!(
            [read(reader, "ann", 7).await, read(reader, "bob", 7).await],
            [(count, false); 2]
        );
        assert_eq!(read(reader, "ann", 8).await, (0, true));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follow_up_a_get_a_list_and_a_subscription_all_carry_the_news() {
    for way in ["follow-up", "GetTask", "ListTasks", "SubscribeToTask"] {
        let (shop, url) = Shop::start().await;
        let (gateway, write) = (stateless(&url, &[]), order("ann", "write 7 slowly"));
        warm(&gateway, "ann", 7).await;
        if way == "follow-up" {
            shop.gate.open();
            let asked = order("ann", "ask 1").send(&gateway).await.task();
            write.with("taskId", &asked["id"]).send(&gateway).await;
        } else {
            // The gateway sees nothing of this send.
            let sent = Reply::to(write.call(&url, BLOCKING, &write.clone().at_once().params)).await;
            let params = if way == "ListTasks" {
                json!({"includeArtifacts": true})
            } else {
                json!({"id": sent.task()["id"]})
            };
            let first = write.call(&gateway.url, way, &params).send().await.unwrap();
            shop.gate.open();
            if !first.text().await.unwrap().contains("invalidates") {
                let ask = || Reply::to(write.call(&gateway.url, way, &params));
                until(async || ask().await.body.contains("invalidates")).await;
            }
        }
        assert_eq!(read(&gateway, "ann", 7).await, (1, false), "{way}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn polling_a_write_that_has_ended_drops_nothing_again() {
    let (_shop, url) = Shop::start().await;
    let (gateway, write) = (stateless(&url, &[]), order("ann", "write 7"));
    let params = json!({"id": write.send(&gateway).await.task()["id"]});
    warm(&gateway, "ann", 7).await;
    assert_eq!(Reply::to(write.call(&gateway.url, "GetTask", &params)).await.text(), "1");
    assert_eq!(read(&gateway, "ann", 7).await, (1, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn identical_writes_that_overlap_all_run() {
    let (shop, url) = Shop::start().await;
    let gateway = stateless(&url, &[]);
    let opened = async {
        shop.runs.reach(1).await;
        shop.gate.open();
    };
    let sends = (0..5).map(|_| order("ann", "write 7 slowly").send(&gateway));
    let (replies, ()) = tokio::join!(join_all(sends), opened);
    let mut counts: Vec<_> = replies.iter().map(Reply::text).collect();
    counts.sort();
    assert_eq!(counts, ["1", "2", "3", "4", "5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_overlapped_a_write_is_neither_stored_nor_given_to_a_later_read() {
    let redis = Redis::start();
    for flags in [&[][..], &["--url", &redis.url()]] {
        let (shop, url) = Shop::start().await;
        let gateway = stateless(&url, flags);
        let slow = || tokio::spawn(order("ann", "read 7 slowly").send(&gateway));
        let early = slow();
        shop.runs.reach(1).await;
        order("ann", "write 7").send(&gateway).await;
        let late = slow();
        shop.gate.open();
        let texts = [early.await, late.await, slow().await].map(|reply| reply.unwrap().text());
        assert_eq!(texts, ["0", "1", "1"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_marker_that_does_not_say_what_changed_drops_all_that_its_caller_could_be_served() {
    let (_shop, url) = Shop::start().await;
    let (own, public) = (stateless(&url, &[]), stateless(&url, &["--public", "--behind-auth"]));
    let long = json!({"invalidates": ["x".repeat(1025)]}).to_string();
    for (marker, drops, logged) in [
        (r#"{"store":false}"#, true, ""),
        (r#"{"store":false,"invalidates":[]}"#, false, ""),
        (r#"{"invalidates":"order:7"}"#, true, "its field `invalidates` must be a list"),
        (&long, true, ""),
        (r#"{"invalidate":["order:7"]}"#, true, "unknown field"),
    ] {
        for (gateway, is_public) in [(&own, false), (&public, true)] {
            warm(gateway, "ann", 1).await;
            warm(gateway, "bob", 2).await;
            let send =
                async || order("ann", &format!("mark 7 {marker}")).send(gateway).await.text();
            assert_ne!(send().await, send().await);
            let hits = [read(gateway, "ann", 1).await.1, read(gateway, "bob", 2).await.1];
            assert_eq!(hits, [!drops, !(drops && is_public)], "{marker}");
            logs(gateway, logged);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_task_of_a_hit_still_says_what_was_answered() {
    let ((_shop, url), redis) = (Shop::start().await, Redis::start());
    let (gateway, ask) = (stateless(&url, &["--url", &redis.url()]), order("ann", "read 7"));
    warm(&gateway, "ann", 7).await;
    let params = json!({"id": ask.send(&gateway).await.task()["id"]});
    order("ann", "write 7").send(&gateway).await;
    assert_eq!(Reply::to(ask.call(&gateway.url, "GetTask", &params)).await.text(), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_not_cached_is_seen_though_its_caller_leaves() {
    for at_once in [true, false] {
        let (shop, url) = Shop::start().await;
        let (gateway, mut write) = (stateless(&url, &[]), order("ann", "write 7 slowly"));
        warm(&gateway, "ann", 7).await;
        write.headers.push(("a2a-cache-control", "no-store".into()));
        if at_once {
            write.at_once().send(&gateway).await;
        } else {
            tokio::select! {
                _ = write.send(&gateway) => panic!("the gate is shut"),
                () = shop.runs.reach(2) => {}
            }
            logs(&gateway, " 499 ");
        }
        shop.gate.open();
        until(async || read(&gateway, "ann", 7).await.0 == 1).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_internal_error_of_an_agent_that_tags_its_answers_may_have_been_a_write() {
    for (marker, after) in [(json!({"tags": ["order:7"]}), "run 3"), (json!({}), "run 1")] {
        let agent = Scripted::start(move |asked| {
            let mut task = asked.task(&json!([{"text": format!("run {}", asked.run)}]));
            task["task"]["metadata"] = json!({"a2a-cache": marker});
            if asked.text() == "raise" {
                asked.error(-32603, "after the write")
            } else {
                asked.reply(task)
            }
        });
        let gateway = stateless(&agent.await.url, &["--behind-auth"]);
        let send = async |text| order("ann", text).send(&gateway).await.text();
        assert_eq!(
            [send("hi").await, send("hi").await, send("raise").await, send("hi").await],
            ["run 1", "run 1", "", after]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_marker_still_drops_the_tags_that_it_names() {
    let (_shop, url) = Shop::start().await;
    let gateway = stateless(&url, &[]);
    warm(&gateway, "bob", 7).await;
    order("ann", r#"mark 7 {"invalidates":["order:7"],"ttl":60}"#).send(&gateway).await;
    assert_eq!(read(&gateway, "bob", 7).await, (1, false));
}
