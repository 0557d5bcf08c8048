//! Tasks while a cluster moves their slot.

use std::time::Duration;

use a2a::{Part, Task, TaskState};
use a2a_cache::server::RedisTaskStore;
use a2a_cache_tests::echo::{chunk, status};
use a2a_cache_tests::{Gate, RedisCluster};
use a2a_server::{ExecutorContext, RequestHandler, TaskStore};
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use crate::agents::list;
use crate::executor::say;
use crate::format::{FORMAT_1_TASK, golden_commands};
use crate::layer::{Script, by_token, sent};
use crate::turns::at_once;
use crate::{bearer, from, text};

#[tokio::test(flavor = "multi_thread")]
async fn a_resharding_loses_and_hides_nothing() {
    let (cluster, gate, alice) = (RedisCluster::start(), Gate::default(), &bearer("alice"));
    let held = gate.clone();
    let executor = Script(move |context: ExecutorContext| {
        let (gate, waits) =
            (held.clone(), context.message.as_ref().unwrap().text() == Some("wait"));
        let first = chunk(&context, "a", vec![Part::text("one")], false);
        let rest = stream::once(async move {
            if waits {
                gate.pass().await;
            }
            stream::iter([
                chunk(&context, "a", vec![Part::text(" two")], true),
                status(&context, TaskState::Completed, ""),
            ])
        });
        stream::iter([first]).chain(rest.flatten()).map(Ok).boxed()
    });
    let store = RedisTaskStore::new(&cluster.url()).unwrap();
    let replica = by_token(executor).store("agent", store.clone()).build();
    let tasks = join_all(
        (0..10).map(|n| sent(&replica, alice, if n < 5 { say("hi") } else { at_once("wait") })),
    )
    .await;
    let subscription =
        replica.subscribe_to_task(alice, from(json!({"id": tasks[9].id}))).await.unwrap();
    for node in &cluster.nodes[..3] {
        for command in golden_commands("tasks-1") {
            _ = command.exec(&mut node.connect());
        }
    }

    // Some tasks are on each node, and some are apart from their logs.
    let moving = cluster.begin_moving("a2a:task:{v1}:");
    let is_among = |key: &str, tasks: &[Task]| tasks.iter().any(|task| key.ends_with(&task.id));
    moving.move_keys(|key| {
        key.ends_with(":index") || is_among(key, &tasks[3..7]) || key.contains(":log:")
    });
    for task in &tasks {
        assert_eq!(
            replica.get_task(alice, from(json!({"id": task.id}))).await.unwrap().id,
            task.id
        );
    }
    gate.open();
    let finish = async {
        // Longer than one request waits.
        let refusal = store.get(FORMAT_1_TASK).await.unwrap_err();
        assert!(refusal.message.contains("moving"), "{refusal}");
        sleep(Duration::from_secs(2)).await;
        moving.finish();
    };
    let (new, events, ()) =
        futures::join!(sent(&replica, alice, say("new")), subscription.collect::<Vec<_>>(), finish);

    assert!(events.iter().all(Result::is_ok), "{events:?}");
    replica.shutdown(Duration::from_mins(1)).await;
    for task in tasks.iter().chain([&new]) {
        let task = store.get(&task.id).await.unwrap().unwrap();
        assert_eq!((text(&task).as_str(), task.status.state), ("one two", TaskState::Completed));
    }
    assert_eq!(list(&replica, alice, json!({})).await.len(), 12);
}
