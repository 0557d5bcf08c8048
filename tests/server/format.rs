//! The stored format, and that of the Node package. `golden/` only grows.

use a2a::{Task, TaskState, error_code};
use a2a_cache::server::{Callers, Replica};
use a2a_cache_tests::Redis;
use a2a_cache_tests::echo::Echo;
use a2a_server::{RequestHandler, TaskStore};
use redis::Commands;
use serde_json::{Value, json};

use crate::agents::{enters, list};
use crate::executor::with;
use crate::layer::{by_token, message, sent};
use crate::store_cases::listed;
use crate::{bearer, code, from, store, text};

pub(crate) fn golden(name: &str) -> Value {
    let path = format!("{}/server/golden/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The id of the task in `tasks-1`.
pub(crate) const FORMAT_1_TASK: &str = "01a2caeb-7851-76fd-a522-9b121bcb536a";

/// The commands that make the keys in a golden file.
pub(crate) fn golden_commands(name: &str) -> Vec<redis::Cmd> {
    let command = |words| redis::Cmd::new().arg::<Vec<String>>(words).clone();
    from::<Vec<_>>(golden(name)).into_iter().map(command).collect()
}

pub(crate) fn restore(redis: &Redis, name: &str) {
    for command in golden_commands(name) {
        command.exec(&mut redis.connect()).unwrap();
    }
}

/// The file holds the commands that make the keys of one task, cut off in the middle of its run.
#[tokio::test]
async fn format_1_opens_with_its_owner_log_index_receipt_and_push_config() {
    let (redis, echo, alice) = (Redis::start(), Echo::default(), bearer("alice"));
    restore(&redis, "tasks-1");
    let replica =
        Replica::builder(echo.clone(), Callers::by_bearer_token()).store("agent", store(&redis));
    let replica = replica.push_notifications(a2a_server::HttpPushSender::new(None)).build();
    let tasks = replica
        .list_tasks(&alice, from(json!({"contextId": "c", "includeArtifacts": true})))
        .await
        .unwrap()
        .tasks;
    assert_eq!(
        (&tasks[0].status.state, text(&tasks[0]).as_str()),
        (&TaskState::Working, "one two")
    );
    let configs = replica
        .list_push_configs(&alice, from(json!({"taskId": tasks[0].id})))
        .await
        .unwrap()
        .configs;
    assert_eq!(configs[0].url, "https://hook.example/");

    let mut again = message("m1", "golden");
    (again["message"]["contextId"], again["configuration"]) =
        (json!("c"), json!({"returnImmediately": true}));
    assert_eq!(
        (sent(&replica, &alice, again).await.id, echo.runs.count()),
        (tasks[0].id.clone(), 0)
    );
}

#[tokio::test]
async fn a_task_of_format_1_keeps_its_context_and_goes_on_under_the_agent_that_continues_it() {
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    restore(&redis, "tasks-1");
    redis.run(&format!("HDEL a2a:task:{{v1}}:task:{FORMAT_1_TASK} holder turn_since"));
    let [ours, other] =
        ["ours", "other"].map(|name| by_token(Echo::default()).store(name, store(&redis)).build());
    assert!(!enters(&ours, "bob", "c").await);
    assert_eq!(list(&other, alice, json!({})).await, [FORMAT_1_TASK]);

    let task =
        sent(&ours, alice, with(message("m2", "three"), "/message/taskId", json!(FORMAT_1_TASK)))
            .await;
    assert_eq!((text(&task).as_str(), task.history.unwrap().len()), ("one twothree", 2));
    assert!(list(&other, alice, json!({})).await.is_empty());
    assert!(enters(&ours, "alice", "c").await && !enters(&ours, "bob", "c").await);
    assert_eq!(list(&ours, alice, json!({})).await.len(), 2);
}

#[tokio::test]
async fn a_task_of_format_1_can_be_canceled() {
    let redis = Redis::start();
    restore(&redis, "tasks-1");
    let replica = by_token(Echo::default()).store("agent", store(&redis)).build();
    let task =
        replica.cancel_task(&bearer("alice"), from(json!({"id": FORMAT_1_TASK}))).await.unwrap();
    assert_eq!((text(&task).as_str(), task.status.state), ("one two", TaskState::Canceled));
}

/// The file holds one task of the agent `golden`, which has asked a question.
#[tokio::test]
async fn format_2_opens_with_its_agent_rows_index_receipt_and_context() {
    let (redis, echo, alice) = (Redis::start(), Echo::default(), &bearer("alice"));
    restore(&redis, "tasks-2");
    let replica = by_token(echo.clone()).store("golden", store(&redis)).build();
    let task = sent(&replica, alice, message("m1", "golden")).await;
    assert_eq!((text(&task).as_str(), &task.status.state), ("one two", &TaskState::InputRequired));
    assert_eq!((&task.metadata, echo.runs.count()), (&from(json!({"model": "m"})), 0));
    assert_eq!(list(&replica, alice, json!({"contextId": task.context_id})).await, [&*task.id]);

    store(&redis).delete(&task.id).await.unwrap();
    assert!(redis.keys("*").is_empty());
    assert!(!enters(&replica, "bob", &task.context_id).await);
    assert!(enters(&replica, "alice", &task.context_id).await);
}

#[tokio::test]
async fn tasks_of_the_node_package_load_in_both_shapes() {
    let redis = Redis::start();
    let load = async |stored: &Value| {
        let id = stored["id"].as_str().unwrap();
        redis.connect().set::<_, _, ()>(format!("a2a:task:{id}"), stored.to_string()).unwrap();
        store(&redis).get(id).await.unwrap().unwrap()
    };
    let (mut internal, expected) = (golden("js-1.x"), from::<Task>(golden("js-1.x.expected")));
    assert_eq!(load(&internal).await, expected);
    internal["artifacts"][0]["parts"][3]["content"]["value"] =
        json!({"type": "Buffer", "data": [104, 105, 255, 254]});
    assert_eq!(load(&internal).await, expected);

    let wire = load(&golden("js-0.3")).await;
    assert_eq!(
        (&wire.status.state, &wire.artifacts, &wire.metadata),
        (&expected.status.state, &expected.artifacts, &expected.metadata)
    );
    assert_eq!(wire.history.unwrap()[0].parts, expected.history.unwrap()[0].parts);
    assert_eq!(
        code(store(&redis).begin_cancel(&wire.id).await),
        Some(error_code::TASK_NOT_CANCELABLE)
    );
    assert_eq!(listed(&store(&redis), json!({})).await, [wire.id]);
}

#[tokio::test]
async fn a_node_task_in_flight_goes_on_under_the_caller_who_adopts_it() {
    let (redis, mut stored) = (Redis::start(), golden("js-1.x"));
    stored["status"]["state"] = json!(6);
    redis
        .connect()
        .set::<_, _, ()>(format!("a2a:task:{}", stored["id"].as_str().unwrap()), stored.to_string())
        .unwrap();
    let builder = || {
        Replica::builder(Echo::default(), Callers::by_bearer_token()).store("agent", store(&redis))
    };
    let get = async |replica: &Replica, token| {
        code(replica.get_task(&bearer(token), from(json!({"id": stored["id"]}))).await)
    };
    assert_eq!(get(&builder().build(), "alice").await, Some(error_code::TASK_NOT_FOUND));

    let with_guests = Replica::builder(Echo::default(), Callers::by_bearer_token().or_anonymous())
        .store("agent", store(&redis));
    assert_eq!(get(&with_guests.build(), "").await, Some(error_code::TASK_NOT_FOUND));

    let (adopting, mut answer) = (builder().adopt_unowned_tasks().build(), message("m", "blue"));
    answer["message"]["taskId"] = stored["id"].clone();
    assert!(text(&sent(&adopting, &bearer("alice"), answer).await).ends_with("Plan a picnicblue"));
    assert_eq!(
        [get(&adopting, "alice").await, get(&adopting, "bob").await],
        [None, Some(error_code::TASK_NOT_FOUND)]
    );
}
