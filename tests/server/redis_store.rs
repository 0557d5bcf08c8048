//! What is particular to tasks in Redis.

use std::time::Duration;

use a2a::{TaskState, error_code};
use a2a_cache::Ttl;
use a2a_cache::server::RedisTaskStore;
use a2a_cache_tests::{Logs, Redis, child, eventually, is_child, isolated, unless_it_hangs};
use a2a_server::{PushConfigStore, TaskStore};
use futures::future::join_all;
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::store_cases::listed;
use crate::{code, from, store, task};

#[test]
fn the_first_end_wins_when_two_processes_race() {
    let runtime = Runtime::new().unwrap();
    let ids = || (0..300).map(|n: u32| n.to_string());
    if is_child() {
        let store = RedisTaskStore::new(&std::env::var("URL").unwrap()).unwrap();
        runtime.block_on(store.create(task("ready", "c", "WORKING", 0))).unwrap();
        let won = ids().rev().filter(|id| runtime.block_on(store.begin_cancel(id)).is_ok());
        return println!("won {}.", won.count());
    }
    let redis = Redis::start();
    let store = store(&redis);
    ids().for_each(|id| _ = runtime.block_on(store.create(task(&id, "c", "WORKING", 0))).unwrap());
    let canceller =
        child().env("URL", redis.url()).stdout(std::process::Stdio::piped()).spawn().unwrap();
    eventually(|| runtime.block_on(store.get("ready")).unwrap().is_some());
    let mut lost = 0;
    for id in ids() {
        let won = runtime.block_on(store.update(task(&id, "c", "COMPLETED", 1))).is_ok();
        let state = runtime.block_on(store.get(&id)).unwrap().unwrap().status.state;
        assert_eq!(state, if won { TaskState::Completed } else { TaskState::Canceled });
        lost += usize::from(!won);
    }
    let output = String::from_utf8(canceller.wait_with_output().unwrap().stdout).unwrap();
    assert!(output.contains(&format!("won {lost}.")), "{lost}: {output}");
}

#[tokio::test]
async fn cursors_neither_skip_nor_repeat_while_tasks_come_and_go() {
    let redis = Redis::start();
    let store = store(&redis);
    join_all((0..100).map(|n| store.create(task(&format!("{n:03}"), "c", "WORKING", n / 10))))
        .await;
    let (mut seen, mut token) = (Vec::new(), String::new());
    for round in 0.. {
        let page = store.list(&from(json!({"pageSize": 7, "pageToken": token}))).await.unwrap();
        seen.extend(page.tasks.into_iter().map(|task| task.id));
        assert!(store.delete(seen.last().unwrap()).await.unwrap());
        store.create(task(&format!("new {round}"), "c", "WORKING", 99)).await.unwrap();
        store.update(task("099", "c", "WORKING", 100 + round)).await.unwrap();
        token = page.next_page_token;
        if token.is_empty() {
            break;
        }
    }
    assert!(seen.into_iter().eq((0..100).rev().map(|n| format!("{n:03}"))));
}

#[tokio::test]
async fn all_that_belongs_to_a_task_expires_with_it_and_each_save_renews_it() {
    let redis = Redis::start();
    let store = store(&redis).with_prefix("app:").with_ttl(Duration::from_secs(2));
    for id in ["renewed", "left"] {
        store.create(task(id, "c", "WORKING", 0)).await.unwrap();
        store
            .push_configs()
            .save(from(json!({"taskId": id, "url": "https://hook.example"})))
            .await
            .unwrap();
    }
    store.begin_cancel("left").await.unwrap();
    for _ in 0..5 {
        sleep(Duration::from_millis(500)).await;
        store.update(task("renewed", "c", "WORKING", 1)).await.unwrap();
    }
    assert_eq!(listed(&store, json!({})).await, ["renewed"]);
    assert_eq!(store.push_configs().list("renewed").await.unwrap().len(), 1);
    assert!(redis.keys("*").iter().all(|key| key.starts_with("app:") && !key.contains("left")));
    assert_eq!((redis.query("ZCARD app:{v1}:index"), redis.query("HLEN app:{v1}:catalog")), (4, 1));
    eventually(|| redis.keys("*").is_empty());

    let lasting = store.with_ttl(Ttl::Never);
    lasting.create(task("t", "c", "WORKING", 0)).await.unwrap();
    assert!(redis.keys("*").iter().all(|key| redis.query::<i64>(&format!("PTTL {key}")) == -1));
    assert!(lasting.delete("t").await.unwrap() && redis.keys("*").is_empty());
}

#[tokio::test]
async fn a_fault_is_an_error_in_bounded_time_and_never_a_missing_task() {
    let mut redis = Redis::with("appendonly yes\nappendfsync always");
    let (store, stored) = (store(&redis), task("t", "c", "WORKING", 0));
    store.create(stored.clone()).await.unwrap();
    let faults: [fn(&mut Redis); 2] = [|redis| redis.signal("STOP"), Redis::kill];
    for fault in faults {
        fault(&mut redis);
        let all = from(json!({}));
        let (get, update, list) = unless_it_hangs(futures::future::join3(
            store.get("t"),
            store.update(stored.clone()),
            store.list(&all),
        ))
        .await;
        assert_eq!([code(get), code(update), code(list)], [Some(error_code::INTERNAL_ERROR); 3]);
        redis.restart();
        assert_eq!(store.get("t").await.unwrap().as_ref(), Some(&stored));
    }
    redis.run("SCRIPT FLUSH");
    redis.run("CONFIG SET maxmemory 1");
    assert!(store.update(task("t", "c", "COMPLETED", 1)).await.is_err());
    assert_eq!(store.get("t").await.unwrap(), Some(stored));
}

#[test]
fn a_corrupt_task_is_logged_reads_as_missing_and_is_left_in_place() {
    isolated(&[], || {
        let (logs, redis, runtime) = (Logs::capture(), Redis::start(), Runtime::new().unwrap());
        let store = store(&redis);
        runtime.block_on(store.create(task("ours", "c", "WORKING", 0))).unwrap();
        redis.run("HSET a2a:task:{v1}:task:ours snapshot {broken");
        redis.run("SET a2a:task:node {broken");
        let before = redis.keys("*");
        assert!(
            ["ours", "node"].iter().all(|id| runtime.block_on(store.get(id)).unwrap().is_none())
        );
        assert_eq!((logs.text().matches("is corrupt").count(), redis.keys("*")), (2, before));

        redis.run("HSET a2a:task:{v1}:task:ours format 3");
        assert!(runtime.block_on(store.get("ours")).unwrap_err().message.contains("format 3"));
        assert!(runtime.block_on(store.update(task("ours", "c", "WORKING", 0))).is_err());

        let sound = task("sound", "c", "WORKING", 0);
        runtime.block_on(store.create(sound.clone())).unwrap();
        assert_eq!(runtime.block_on(store.list(&from(json!({})))).unwrap().tasks, [sound]);
    });
}

#[tokio::test]
async fn a_task_with_a_damaged_field_reads_as_missing_and_spoils_no_list() {
    let redis = Redis::start();
    let store = store(&redis);
    store.create(task("sound", "c", "WORKING", 0)).await.unwrap();
    let damages: [(_, &[u8]); 7] = [
        ("version", b"-1"),
        ("status", b"{"),
        ("messages", b"1"),
        ("artifact:0:1", b"{\"parts\": []}"),
        ("turn_since", b"-1"),
        ("format", b"-1"),
        ("owner", b"\xFF"),
    ];
    for (field, damage) in damages {
        store.create(task(field, "c", "WORKING", 1)).await.unwrap();
        let key = format!("a2a:task:{{v1}}:task:{field}");
        redis::cmd("HSET").arg((key, field, damage)).exec(&mut redis.connect()).unwrap();
        assert_eq!(store.get(field).await.unwrap(), None);
    }
    let tasks = store.list(&from(json!({"includeArtifacts": true}))).await.unwrap().tasks;
    assert_eq!(tasks, [task("sound", "c", "WORKING", 0)]);
}

#[tokio::test]
async fn a_page_token_whose_time_has_a_sign_is_refused() {
    let redis = Redis::start();
    // The hex of `+0000000000000000000|`.
    let request = from(json!({"pageToken": format!("2b{}7c", "30".repeat(19))}));
    assert_eq!(code(store(&redis).list(&request).await), Some(error_code::INVALID_PARAMS));
}

#[tokio::test]
async fn a_task_that_could_not_be_read_back_is_refused() {
    let (redis, mut deep) = (Redis::start(), task("t", "c", "WORKING", 0));
    deep.metadata =
        Some([("x".to_owned(), (0..127).fold(json!(1), |inner, _| json!([inner])))].into());
    assert_eq!(code(store(&redis).create(deep).await), Some(error_code::INVALID_PARAMS));
}

#[tokio::test(flavor = "multi_thread")]
async fn close_ends_its_own_connections_and_leaves_the_applications_open() {
    let redis = Redis::start();
    let mut connection =
        redis::Client::open(redis.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    for (id, store) in
        [("own", store(&redis)), ("borrowed", RedisTaskStore::from_connection(connection.clone()))]
    {
        redis.run("SCRIPT FLUSH");
        store.create(task(id, "c", "WORKING", 0)).await.unwrap();
        assert!(store.get(id).await.unwrap().is_some());
        store.clone().close();
        assert!(store.get(id).await.unwrap_err().message.contains("closed"));
        eventually(|| redis.query::<String>("CLIENT LIST").lines().count() == 2);
    }
    redis::cmd("PING").exec_async(&mut connection).await.unwrap();
}

#[tokio::test]
async fn a_failed_delete_has_its_cause_as_source_and_callers_are_told_none_of_it() {
    use std::error::Error;

    use a2a_cache::backend::BackendError;

    let redis = Redis::with("requirepass right");
    let store = RedisTaskStore::new(&redis.url().replace("//", "//:hunter2@")).unwrap();
    let error = store.delete("t").await.unwrap_err();
    let cause = error.source().unwrap();
    assert!(matches!(cause.downcast_ref(), Some(BackendError::Denied(_))), "{cause}");
    assert!(!format!("{error} {error:?} {cause}").contains("hunter2"));
    assert_eq!(a2a::A2AError::from(error).message, "the task store is unavailable");
}
