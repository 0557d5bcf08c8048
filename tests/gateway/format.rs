//! What released gateways stored opens whole. `golden/` only grows.

use std::path::Path;

use a2a_cache_tests::{Gateway, Redis};
use redis::Commands;
use serde_json::{Value, json};

use crate::canned::parsed;
use crate::counting::{call, params, stateless};
use crate::scripted::{Asked, BLOCKING, Reply, STREAM, Scripted, send_with};
use crate::shop::{self, order};
use crate::tasks::now_ms;

/// Replays a copy of a golden folder, with no agent.
fn replaying(name: &str, url: &str) -> (Gateway, tempfile::TempDir) {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("gateway/golden").join(name);
    let folder = tempfile::tempdir().unwrap();
    let agents = folder.path().join("default/agent");
    std::fs::create_dir_all(&agents).unwrap();
    for file in std::fs::read_dir(golden.join("default/agent")).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), agents.join(file.file_name())).unwrap();
    }
    let flags = ["--url", &format!("dir://{}", folder.path().display())];
    (Gateway::start_with(url, &flags, &[("A2A_CACHE_MODE", "replay")]), folder)
}

#[tokio::test(flavor = "multi_thread")]
async fn recordings_of_both_formats_are_replayed_and_an_empty_one_is_a_miss() {
    let agent = Scripted::start(Asked::numbered).await;
    for (name, text) in [("recordings-1", "nine."), ("recordings-2", "At nine.")] {
        let (gateway, _folder) = replaying(name, &agent.url);
        for method in [BLOCKING, STREAM] {
            let reply = send_with(&gateway, method, &[]).await;
            let task = reply.task();
            assert_eq!((&*reply.text(), reply.header("a2a-extensions")), (text, "urn:tides"));
            assert_eq!(task["metadata"]["of"], task["id"]);
            assert_eq!(task["history"][0]["parts"], json!([{"text": "hi"}]));
            assert!(reply.body.contains(r#""pier":4"#), "{}", reply.body);
        }
        let empty = Reply::to(call(&gateway, STREAM, &params("statuses"))).await;
        assert!(empty.body.contains("A2A_CACHE_MODE=record"), "{}", empty.body);
    }
    assert_eq!(agent.requests().len(), 0);
}

/// Restores the keys of one task as if it had been made `age_ms` ago, and returns the task that they stand for.
fn restore(redis: &Redis, golden: &str, age_ms: u64) -> Value {
    let mut golden = parsed(golden);
    for (key, value) in golden["keys"].as_object().unwrap() {
        let mut value = value.as_str().unwrap().to_owned();
        for field in ["\"createdMs\":", "\"created_ms\":"] {
            if let Some(at) = value.find(field).map(|at| at + field.len()) {
                value.replace_range(at..at + 13, &(now_ms() - age_ms).to_string());
            }
        }
        let () = redis.connect().set(key, value).unwrap();
    }
    golden["task"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tasks_of_hits_in_both_formats_open_whole_for_an_hour() {
    let (agent, redis) = (Scripted::start(Asked::numbered).await, Redis::start());
    for golden in
        [include_str!("golden/hit-task-1-keys.json"), include_str!("golden/hit-task-2.json")]
    {
        for (age_ms, is_alive) in [(3_000_000, true), (3_600_001, false)] {
            let mut expected = restore(&redis, golden, age_ms);
            let gateway = stateless(&agent.url, &["--agent", "ferry", "--url", &redis.url()]);
            let get = call(&gateway, "GetTask", &json!({"id": expected["id"]}));
            let mut task = Reply::to(get).await.results().remove(0);
            if is_alive {
                assert!(task["status"]["timestamp"].take().is_string());
                expected["status"]["timestamp"].take();
            }
            assert_eq!(task, if is_alive { expected } else { Value::Null });
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_in_format_1_has_its_history_and_its_last_message() {
    const ID: &str = "hit-01a2d5a6-08fd-7726-b985-8543e3af772d";
    let (agent, redis) = (Scripted::start(Asked::numbered).await, Redis::start());
    restore(&redis, include_str!("golden/hit-task-1-keys.json"), 0);
    let owners = redis.keys("*:1:task:*").remove(0).split_once("task:").unwrap().0.to_owned();
    let mut golden = parsed(&include_str!("golden/hit-task-1.json").replace("hit-golden", ID));
    golden["record"]["createdMs"] = now_ms().into();
    let keys = [
        (format!("{owners}task:{ID}"), "record"),
        ("a2a-cache:{default:hits:abc}:1:answer".into(), "answer"),
    ];
    for (key, part) in keys {
        let () = redis.connect().set(key, golden[part].to_string()).unwrap();
    }
    let gateway = stateless(&agent.url, &["--agent", "ferry", "--url", &redis.url()]);
    let mut task =
        Reply::to(call(&gateway, "GetTask", &json!({"id": ID}))).await.results().remove(0);
    assert!(task["status"]["timestamp"].take().is_string());
    assert_eq!(task, golden["task"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_records_and_outcomes_of_retries_in_format_1_open() {
    let (agent, redis) = (
        Scripted::start(|asked| {
            if asked.text() == "fail" {
                asked.error(-32005, "no such type")
            } else {
                asked.says("done")
            }
        })
        .await,
        Redis::start(),
    );
    let golden = parsed(include_str!("golden/retries-1.json"));
    for (key, value) in golden.as_object().unwrap() {
        let () = redis.connect().set(key, value.as_str().unwrap()).unwrap();
    }
    let flags =
        ["--safe-retries", "--retry-window", "100years", "--agent", "shop", "--url", &redis.url()];
    let gateway = shop::gateway(&agent.url, &flags);
    let by_id = order("ann", "hi").with("messageId", &json!("message-1")).send(&gateway).await;
    let by_key = order("ann", "fail").keyed("key-1").send(&gateway).await;
    assert_eq!((&*by_id.text(), &by_key.error()["code"]), ("done", &json!(-32005)));
    assert_eq!(agent.runs.count(), 0);
}
