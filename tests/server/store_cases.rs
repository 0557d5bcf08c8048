//! One suite for our store and the SDK's.

use a2a::{Task, TaskPushNotificationConfig, TaskState, error_code};
use a2a_cache::server::RedisTaskStore;
use a2a_cache_tests::{Redis, RedisCluster, RedisSentinel, free_port};
use a2a_server::{InMemoryPushConfigStore, InMemoryTaskStore, PushConfigStore, TaskStore};
use serde_json::{Value, json};

use crate::{code, from, store, task};

/// Where the SDK's store departs from the specification.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    NewestStatusFirst,
    ById,
}

pub(crate) async fn listed(store: &dyn TaskStore, mut request: Value) -> Vec<String> {
    let mut ids = Vec::new();
    loop {
        let page = store.list(&from(request.clone())).await.unwrap();
        ids.extend(page.tasks.into_iter().map(|task| task.id));
        if page.next_page_token.is_empty() {
            assert_eq!(usize::try_from(page.total_size), Ok(ids.len()));
            return ids;
        }
        request["pageToken"] = page.next_page_token.into();
    }
}

async fn check(store: &dyn TaskStore, push: &dyn PushConfigStore, order: Order) {
    lists(store, order).await;
    keeps_tasks_whole(store).await;
    guards_transitions(store).await;
    keeps_push_configs(push).await;
}

async fn lists(store: &dyn TaskStore, order: Order) {
    for (id, context, state, second) in [
        ("a", "x", "WORKING", 1),
        ("b", "x|", "WORKING", 2),
        ("c", "x", "COMPLETED", 3),
        ("d|*", "x", "WORKING", 3),
    ] {
        store.create(task(id, context, state, second)).await.unwrap();
    }
    store.update(task("a", "x", "FAILED", 4)).await.unwrap();
    for (filter, mut expected) in [
        (json!({"pageSize": 1}), vec!["a", "d|*", "c", "b"]),
        (json!({"contextId": "x", "pageSize": 2}), vec!["a", "d|*", "c"]),
        (json!({"status": "TASK_STATE_WORKING"}), vec!["d|*", "b"]),
        (json!({"contextId": "x", "status": "TASK_STATE_WORKING"}), vec!["d|*"]),
        (
            json!({"statusTimestampAfter": "2026-01-01T00:00:03Z", "pageSize": 2}),
            vec!["a", "d|*", "c"],
        ),
        (json!({"contextId": "none"}), vec![]),
    ] {
        if order == Order::ById {
            expected.sort_unstable();
        }
        assert_eq!(listed(store, filter).await, expected);
    }
    for token in ["nonsense", "abcd", "-1"] {
        assert_eq!(
            code(store.list(&from(json!({"pageToken": token}))).await),
            Some(error_code::INVALID_PARAMS)
        );
    }
}

async fn keeps_tasks_whole(store: &dyn TaskStore) {
    let parts = json!([{"raw": "AP/+", "filename": "f"}, {"data": {"f": 0.1 + 0.2, "n": u64::MAX, "e": [], "o": {}}}, {"text": "é\0"}]);
    let whole: Task = from(json!({
        "id": "whole {é} *", "contextId": "", "metadata": {"x": [5e-324, null]},
        "status": {"state": "TASK_STATE_WORKING", "timestamp": "2026-01-01T00:00:00.123456789Z"},
        "artifacts": [{"artifactId": "a", "parts": parts}], "history": [{"messageId": "m", "role": "ROLE_USER", "parts": parts}],
    }));
    assert_eq!(store.create(whole.clone()).await.unwrap(), 1);
    assert_eq!(store.get(&whole.id).await.unwrap(), Some(whole));
    assert_eq!(store.get("missing").await.unwrap(), None);
}

async fn guards_transitions(store: &dyn TaskStore) {
    let at = |state| task("t", "c", state, 0);
    assert_eq!(code(store.update(at("WORKING")).await), Some(error_code::TASK_NOT_FOUND));
    assert_eq!(code(store.begin_cancel("t").await), Some(error_code::TASK_NOT_FOUND));
    store.create(at("SUBMITTED")).await.unwrap();
    assert!(store.create(at("SUBMITTED")).await.is_err());
    assert_eq!(store.update(at("WORKING")).await.unwrap(), 2);
    assert_eq!(store.begin_cancel("t").await.unwrap().status.state, TaskState::Canceled);
    assert_eq!(code(store.begin_cancel("t").await), Some(error_code::TASK_NOT_CANCELABLE));
    assert_eq!(code(store.update(at("COMPLETED")).await), Some(error_code::INVALID_REQUEST));
    store.update(at("CANCELED")).await.unwrap();
    assert_eq!(store.get("t").await.unwrap(), Some(at("CANCELED")));
}

async fn keeps_push_configs(push: &dyn PushConfigStore) {
    let config =
        |url| from::<TaskPushNotificationConfig>(json!({"taskId": "t", "url": url, "token": "k"}));
    assert_eq!(code(push.save(config("")).await), Some(error_code::INVALID_PARAMS));
    let saved = push.save(config("https://hook.example")).await.unwrap();
    let id = saved.id.as_deref().unwrap();
    assert_eq!(push.get("t", id).await.unwrap(), saved);
    for number in 1..=50 {
        assert_eq!(push.save(config("https://hook.example")).await.is_ok(), number < 50);
    }
    push.delete("t", id).await.unwrap();
    assert_eq!(code(push.get("t", id).await), Some(error_code::TASK_NOT_FOUND));
    assert_eq!(push.list("t").await.unwrap().len(), 49);
    push.delete_all("t").await.unwrap();
    assert_eq!(push.list("t").await.unwrap(), []);
}

async fn check_ours(store: RedisTaskStore) {
    check(&store, &store.push_configs(), Order::NewestStatusFirst).await;
}

#[tokio::test]
async fn the_sdks_store_passes_but_lists_by_id() {
    check(&InMemoryTaskStore::new(), &InMemoryPushConfigStore::new(), Order::ById).await;
}

#[tokio::test]
async fn ours_passes_on_redis_and_valkey_and_over_tls() {
    for redis in [Redis::start(), Redis::of("valkey-server", "")] {
        check_ours(store(&redis)).await;
    }
    let port = free_port();
    let redis = Redis::with_tls(port);
    let certificates = redis::TlsCertificates {
        client_tls: None,
        root_cert: std::fs::read(redis.path("cert.pem")).ok(),
    };
    let client =
        redis::Client::build_with_tls(format!("rediss://localhost:{port}"), certificates).unwrap();
    check_ours(RedisTaskStore::from_client(&client)).await;
}

#[tokio::test]
async fn ours_passes_through_sentinel_and_on_a_cluster() {
    let (sentinel, cluster) = (RedisSentinel::start(), RedisCluster::start());
    for url in [sentinel.url(), cluster.url()] {
        check_ours(RedisTaskStore::new(&url).unwrap()).await;
    }
}
