//! Whole conversations, recorded and replayed.

use std::collections::BTreeMap;
use std::path::Path;

use a2a_cache_tests::{Gateway, files_in, free_port, operator_command, until};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::canned::parsed;
use crate::parrot::Parrot;
use crate::plain::{CARD, fetch};
use crate::scripted::{BLOCKING, Reply, STREAM};
use crate::shop::{Order, order, serve_agent};

const TOKEN: &str = "a-secret-token";

/// Records `agent`, or replays with none.
fn start(folder: &Path, agent: Option<&str>, flags: &[&str]) -> Gateway {
    let (url, nobody) =
        (format!("dir://{}", folder.display()), format!("http://127.0.0.1:{}", free_port()));
    let mode = [("A2A_CACHE_MODE", if agent.is_some() { "record" } else { "replay" })];
    tokio::task::block_in_place(|| {
        Gateway::start_with(agent.unwrap_or(&nobody), &[&["--url", &url], flags].concat(), &mode)
    })
}

fn files(folder: &Path) -> BTreeMap<String, String> {
    files_in(&folder.join("default/agent"))
        .into_iter()
        .map(|(path, text)| (path.display().to_string(), text))
        .collect()
}

async fn call(gateway: &Gateway, method: &str, id: &Value) -> Value {
    Reply::to(order(TOKEN, "").call(&gateway.url, method, &json!({"id": id})))
        .await
        .results()
        .remove(0)
}

/// The task of a send, as a get then shows it.
async fn task_of(gateway: &Gateway, send: Order, method: &str) -> Value {
    let reply = send.send_as(gateway, method).await;
    let first = &reply.results()[0];
    let id = first["task"].get("id").unwrap_or(&first["statusUpdate"]["taskId"]);
    assert!(id.is_string(), "{}", reply.body);
    call(gateway, "GetTask", id).await
}

fn shown(task: &Value) -> String {
    let text = task["artifacts"][0]["parts"][0]["text"].as_str().unwrap_or_default();
    format!(
        "{} {text}",
        task["status"]["state"].as_str().unwrap().trim_start_matches("TASK_STATE_")
    )
}

/// Says each text in one conversation, and answers each question in its task.
async fn talk(gateway: &Gateway, method: &str, texts: &[&str]) -> Vec<String> {
    let (mut last, mut all) = (Value::Null, Vec::new());
    for text in texts {
        let mut send = order(TOKEN, text);
        if last["status"]["state"] == "TASK_STATE_INPUT_REQUIRED" {
            send = send.with("taskId", &last["id"]);
        } else if !last.is_null() {
            send = send.with("contextId", &last["contextId"]);
        }
        let task = task_of(gateway, send, method).await;
        assert!(last.is_null() || task["contextId"] == last["contextId"]);
        all.push(shown(&task));
        last = task;
    }
    all
}

const CONVERSATIONS: [&[&str]; 5] = [
    &["red", "which"],
    &["blue", "which"],
    &["red", "ask", "aisle", "which"],
    &["red", "ask", "window"],
    &["fail", "⟪task 1.1⟫"],
];

async fn talk_all(gateway: &Gateway) -> Vec<Vec<String>> {
    join_all(
        [BLOCKING, STREAM]
            .into_iter()
            .flat_map(|method| CONVERSATIONS.map(|texts| talk(gateway, method, texts))),
    )
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn conversations_in_parallel_record_the_same_bytes_and_replay_as_the_agent_answers() {
    let (url, folders) =
        (serve_agent(Parrot::default()).await, [(); 2].map(|()| tempfile::tempdir().unwrap()));
    let live = talk_all(&crate::shop::gateway(&url, &[])).await;
    assert_eq!(live[2][2..], ["COMPLETED [red][ask][aisle]", "COMPLETED [red][ask][aisle][which]"]);
    for folder in &folders {
        assert_eq!(talk_all(&start(folder.path(), Some(&url), &[])).await, live);
    }
    let recorded = files(folders[0].path());
    assert_eq!(recorded, files(folders[1].path()));
    assert!(recorded.values().all(|file| !file.contains(TOKEN)));
    let replay = start(folders[0].path(), None, &[]);
    assert_eq!(tokio::join!(talk_all(&replay), talk_all(&replay)), (live.clone(), live));
}

#[tokio::test(flavor = "multi_thread")]
async fn when_the_agent_samples_each_later_turn_belongs_to_the_answers_that_are_replayed() {
    let (url, folder) = (
        serve_agent(Parrot { samples: true, ..Parrot::default() }).await,
        tempfile::tempdir().unwrap(),
    );
    let recorded = talk_all(&start(folder.path(), Some(&url), &[])).await;
    assert_eq!(talk_all(&start(folder.path(), None, &[])).await, recorded);
    for answers in recorded.iter().filter(|it| it[0].contains("[red]")) {
        let (first, last) = (answers[0].trim_start_matches("COMPLETED "), answers.last().unwrap());
        assert!(
            last.contains(first) && last.matches("[red]#").count() == last.matches(first).count(),
            "{answers:?}"
        );
    }
}

/// Cancels a task whose stream is open, polls another, and refers to that from a new conversation.
#[tokio::test(flavor = "multi_thread")]
async fn a_context_outlasts_a_token_and_not_a_recording() {
    let (agent, folder) = (serve_agent(Parrot::default()).await, tempfile::tempdir().unwrap());
    for colour in ["red", "blue"] {
        let (gateway, context) = (start(folder.path(), Some(&agent), &[]), json!("fixed"));
        order("old-token", colour).with("contextId", &context).send(&gateway).await;
        let next = order("new-token", "which").with("contextId", &context).send(&gateway).await;
        assert_eq!(next.text(), format!("[{colour}][which]"));
    }
}

async fn cancel_poll_and_refer(gateway: &Gateway, last_word: &str) -> [String; 4] {
    let slow = order(TOKEN, "slow");
    let mut open = slow.call(&gateway.url, STREAM, &slow.params).send().await.unwrap();
    let first = String::from_utf8(open.chunk().await.unwrap().unwrap().into()).unwrap();
    let id = &parsed(first.lines().next().unwrap().trim_start_matches("data: "))["result"]["statusUpdate"]
        ["taskId"];
    let (working, canceled) =
        (call(gateway, "GetTask", id).await, call(gateway, "CancelTask", id).await);
    assert!(open.text().await.unwrap().contains("TASK_STATE_CANCELED"));
    assert_eq!(call(gateway, "GetTask", id).await["status"]["state"], "TASK_STATE_CANCELED");

    let started = order(TOKEN, "red").at_once().send(gateway).await.task();
    until(async || shown(&call(gateway, "GetTask", &started["id"]).await) == "COMPLETED [red]")
        .await;
    let referring = order(TOKEN, last_word).with("referenceTaskIds", &json!([started["id"]]));
    [working, canceled, started, task_of(gateway, referring, BLOCKING).await].each_ref().map(shown)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_polling_and_a_reference_replay() {
    let (url, folder) = (serve_agent(Parrot::default()).await, tempfile::tempdir().unwrap());
    // The second recording refers to a task that is replayed.
    for (agent, word) in [(Some(&*url), "one"), (Some(&url), "two"), (None, "one"), (None, "two")] {
        let tasks = cancel_poll_and_refer(&start(folder.path(), agent, &[]), word).await;
        assert_eq!(
            tasks,
            ["WORKING ", "CANCELED ", "SUBMITTED ", &format!("COMPLETED [[red]{word}]")]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_turn_names_the_nearest_and_what_a_replay_did_not_use_is_pruned() {
    let (url, folder) = (serve_agent(Parrot::default()).await, tempfile::tempdir().unwrap());
    let recorder = start(folder.path(), Some(&url), &[]);
    fetch(format!("{}{CARD}", recorder.url)).await;
    talk(&recorder, BLOCKING, &["my colour is red", "which"]).await;
    talk(&recorder, BLOCKING, &["something else", "which"]).await;

    let used = folder.path().join("used").display().to_string();
    let replay = start(folder.path(), None, &["--used", &used]);
    let prune = || {
        let output = operator_command()
            .args([
                "prune",
                "--used",
                &used,
                "--url",
                &format!("dir://{}", folder.path().display()),
            ])
            .output();
        output.unwrap().status.code()
    };
    assert_eq!((prune(), files(folder.path()).len()), (Some(1), 5));
    let error = order(TOKEN, "my colour is blue").send(&replay).await.error()["message"].take();
    let (nearest, _) = files(folder.path())
        .into_iter()
        .find(|(_, it)| it.contains("is red") && !it.contains("which"))
        .unwrap();
    let expected = format!(
        r#"{nearest}: params.message.parts[0].text is "my colour is blue" here, and "my colour is red" there."#
    );
    assert!(error.as_str().unwrap().contains(&expected), "{error}");

    fetch(format!("{}{CARD}", replay.url)).await;
    let answers = talk(&replay, BLOCKING, &["my colour is red", "which"]).await;
    assert_eq!((prune(), files(folder.path()).len()), (Some(0), 3));
    assert_eq!(
        talk(&start(folder.path(), None, &[]), BLOCKING, &["my colour is red", "which"]).await,
        answers
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn turns_in_format_1_replay() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("gateway/golden/turns-1");
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("default/agent")).unwrap();
    for (name, text) in files(&golden) {
        std::fs::write(folder.path().join("default/agent").join(name), text).unwrap();
    }
    let replay = start(folder.path(), None, &[]);
    let answers = talk(&replay, STREAM, &["red", "ask", "aisle"]).await;
    assert_eq!(answers, ["COMPLETED [red]", "INPUT_REQUIRED ", "COMPLETED [red][ask][aisle]"]);
    assert_eq!(cancel_poll_and_refer(&replay, "one").await[3], "COMPLETED [[red]one]");
}
