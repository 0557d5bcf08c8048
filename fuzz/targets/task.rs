//! A damaged task reads as missing and spoils no list, and one that is read can be stored again. The
//! lines are pairs of a name and a value: an `entry` of the log, a `push` config, or a field.

#![no_main]

use a2a_cache::a2a::Task;
use a2a_cache::a2a_server::{PushConfigStore, TaskStore};
use a2a_cache_fuzz::{empty_store, fuzz, golden, json, lines, redis};
use serde_json::{Value, from_value, json};

const ID: &str = "01a2caeb-7851-76fd-a522-9b121bcb536a";

fn seeds() -> Vec<String> {
    let commands: Vec<Vec<String>> = golden("server", "tasks-1.json");
    let pairs = commands.iter().filter_map(|command| match command[1].split(':').nth(3)? {
        "task" => Some(command[2..].join("\n")),
        "log" => Some(command[3..].join("\n")),
        "push" => Some(format!("push\n{}", command[3])),
        _ => None,
    });
    let mut ended: Value = golden("server", "js-1.x.expected.json");
    ended["id"] = ID.into();
    vec![pairs.collect::<Vec<_>>().join("\n"), format!("snapshot\n{ended}\ndirect\n1")]
}

async fn check(input: &[u8]) {
    let store = empty_store();
    let sound = json!({"id": ID, "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}});
    store.create(from_value::<Task>(sound).unwrap()).await.unwrap();

    let key = |kind| format!("a2a:task:{{v1}}:{kind}:{ID}");
    let (mut damage, mut versions) = (redis::pipe(), 1..);
    for [name, value] in lines(input).collect::<Vec<_>>().as_chunks().0 {
        match *name {
            b"entry" => damage.cmd("XADD").arg((key("log"), versions.next(), name, value)),
            b"push" => damage.hset(key("push"), "config", value),
            _ => damage.hset(key("task"), name, value),
        };
    }
    redis(damage.cmd("PING"));

    store.push_configs().list(ID).await.unwrap();
    let task = match store.get(ID).await {
        Err(error) if error.message.contains("is in format") => return,
        task => task.unwrap(),
    };
    store.list(&from_value(json!({"historyLength": 1})).unwrap()).await.unwrap();
    if let Some(task) = task {
        assert_eq!(task.id, ID);
        _ = store.begin_cancel(ID).await;
        assert!(store.delete(ID).await.unwrap());
        store.create(task.clone()).await.unwrap();
        assert_eq!(json(&store.get(ID).await.unwrap()), json(&task));
    }
}

fuzz!(seeds, check);
