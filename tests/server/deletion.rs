//! Deleting an owner's tasks, in code and with the command.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use a2a::error_code;
use a2a_cache::server::{Callers, Replica, TaskOwner};
use a2a_cache_tests::echo::Echo;
use a2a_cache_tests::{Redis, operator_command};
use a2a_server::{HttpPushSender, RequestHandler};
use futures::TryStreamExt;
use serde_json::json;

use crate::agents::list;
use crate::executor::{say, with};
use crate::format::restore;
use crate::layer::{by_token, pairs, sent};
use crate::turns::at_once;
use crate::{bearer, code, from, store};

#[tokio::test]
async fn a_deleted_run_stops_on_any_replica_and_leaves_nothing() {
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    let builder = || by_token(Echo::default()).push_notifications(HttpPushSender::new(None));
    for [home, away] in pairs(&redis, builder) {
        let asked = sent(&home, alice, say("ask")).await;
        // The task waits for input, so nothing is ever pushed.
        let hook = json!({"taskId": asked.id, "url": "https://hook.example"});
        home.create_push_config(alice, from(hook)).await.unwrap();
        let running = sent(&home, alice, at_once("slow")).await;
        let events = home.subscribe_to_task(alice, from(json!({"id": running.id}))).await.unwrap();
        let bobs = sent(&home, &bearer("bob"), say("hi")).await;

        assert_eq!(away.delete_tasks(&TaskOwner::bearer_token("alice")).await.unwrap(), 2);
        assert_eq!(code(events.try_collect::<Vec<_>>().await), Some(error_code::TASK_NOT_FOUND));
        // This returns once the run has ended, and the run would last a minute.
        let ended = home.shutdown(Duration::from_mins(5));
        tokio::time::timeout(Duration::from_secs(45), ended).await.unwrap();
        assert!(list(&away, alice, json!({})).await.is_empty());
        assert_eq!(list(&away, &bearer("bob"), json!({})).await, [bobs.id]);
        assert_eq!(away.delete_tasks(&TaskOwner::bearer_token("bob")).await.unwrap(), 1);
    }
    assert_eq!(redis.keys("*"), [""; 0]);
}

#[tokio::test]
async fn tasks_in_each_stored_format_are_deleted_whole() {
    for golden in ["tasks-1", "tasks-2"] {
        let redis = Redis::start();
        restore(&redis, golden);
        for (token, deleted) in [("bob", 0), ("alice", 1)] {
            let owner = TaskOwner::bearer_token(token);
            assert_eq!(store(&redis).delete_tasks("golden", &owner).await.unwrap(), deleted);
        }
        assert_eq!(redis.keys("*"), [""; 0]);
    }
}

#[tokio::test]
async fn the_command_deletes_the_tasks_of_the_owner_that_it_is_given() {
    let (redis, kim) = (Redis::start(), &bearer("kim"));
    let run = |arguments: &str, input: &str| {
        let mut command = operator_command();
        command.args(["delete-tasks", "--json", "--url", &redis.url()]).args(arguments.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let printed: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        (output.status.code().unwrap(), printed["deleted"].as_u64())
    };
    let named = Replica::builder(Echo::default(), Callers::by(|_| Some("kim".to_owned())));
    let named = named.store("a", store(&redis)).build();
    sent(&named, kim, say("hi")).await;
    sent(&named, kim, with(say("hi"), "/tenant", json!("acme"))).await;
    let tokens = by_token(Echo::default()).store("b", store(&redis).with_prefix("b:")).build();
    sent(&tokens, kim, say("hi")).await;
    let open = Replica::builder(Echo::default(), Callers::anonymous()).store("c", store(&redis));
    sent(&open.build(), kim, say("hi")).await;

    for (arguments, input, expected) in [
        ("--agent a --yes", "", (2, None)),
        ("--agent a --caller kim --unidentified --yes", "", (2, None)),
        ("--agent a --token-from-stdin --yes", "\n", (2, None)),
        ("--agent a --caller kim", "n\n", (1, None)),
        ("--agent c --caller kim --yes", "", (0, Some(0))),
        ("--agent a --caller kim", "y\n", (0, Some(1))),
        ("--agent a --caller kim --tenant acme --yes", "", (0, Some(1))),
        ("--agent b --prefix b: --token-from-stdin", "kim\ny\n", (0, Some(1))),
        ("--agent c --unidentified --yes", "", (0, Some(1))),
    ] {
        assert_eq!(run(arguments, input), expected, "{arguments}");
    }
    assert_eq!(redis.keys("*"), [""; 0]);
}
