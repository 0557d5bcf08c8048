//! Our client, with default settings, against older Python SDKs and agent frameworks with theirs.

use std::time::Duration;

use a2a::{Message, Part, Role, SendMessageResponse, StreamResponse, Task, TaskState, error_code};
use a2a_cache::client::{Outgoing, Peer};
use a2a_cache_tests::agent::Agent;
use futures::TryStreamExt;
use serde_json::json;

use crate::python_in;

const WAIT: Duration = Duration::from_secs(30);

/// Starts a script of `python/` in one of the environments of `python/requirements/`.
fn start(environment: &str, script: &str, arguments: &[&str]) -> (Agent, Peer) {
    let agent = Agent::serving(python_in(environment, script).args(arguments));
    let peer = agent.as_caller("alice");
    (agent, peer)
}

#[tokio::test]
async fn the_client_works_with_python_0_2() {
    check_sdk(start("sdk-0.2", "agent_0.py", &["JSONRPC"])).await;
}

#[tokio::test]
async fn the_client_works_with_python_0_3_mounted_under_a_path() {
    check_sdk(start("sdk-0.3", "agent_0.py", &["JSONRPC", "/agents/echo"])).await;
}

#[tokio::test]
async fn the_client_works_with_python_0_3_over_http_json() {
    check_sdk(start("sdk-0.3", "agent_0.py", &["HTTP+JSON"])).await;
}

#[tokio::test]
async fn the_client_works_with_adk() {
    let (agent, peer) = start("sdk-0.3", "agent_adk.py", &[]);
    answers(&agent, &peer).await;
    answers_a_question(&peer).await;
    cancels(&peer).await;
    assert_eq!(sent(&peer, "boom").await.status.state, TaskState::Failed);
}

#[tokio::test]
async fn the_client_works_with_fasta2a() {
    let (agent, peer) = start("sdk-1", "agent_fasta2a.py", &[]);
    answers(&agent, &peer).await;

    // It continues no task, and keeps a question only in the task's history.
    let asked = peer.send("ask").await.unwrap();
    assert_eq!(asked.task().unwrap().status.state, TaskState::InputRequired);
    assert_eq!(asked.text(), "Which colour?");
    let waiting = streamed(&peer, "ask").await;
    assert_eq!(question(&waiting), Some("Which colour?"));

    // It answers a cancel before its worker has seen it.
    peer.cancel_task(&waiting.id).await.unwrap();
    sent(&peer, "queued behind the cancel").await;
    assert_eq!(peer.get_task(&waiting.id).await.unwrap().status.state, TaskState::Canceled);
}

async fn check_sdk((agent, peer): (Agent, Peer)) {
    answers(&agent, &peer).await;
    answers_a_question(&peer).await;
    cancels(&peer).await;

    let direct = peer.send("msg").await.unwrap();
    assert_eq!((direct.task(), direct.text().as_str()), (None, "direct reply"));

    let others = [
        Part::raw(vec![0, 251, 255, 1]).with_media_type("application/octet-stream"),
        Part::url("urn:example:file").with_media_type("image/png"),
        Part::data(json!({"kind": "file", "parts": [0.5, "é"]})),
    ];
    let parts = [Part::text("hello")].into_iter().chain(others.clone()).collect();
    let task = sent(&peer, Message::new(Role::User, parts)).await;
    assert_eq!(task.artifacts.unwrap()[1].parts, others);
}

/// A send and a stream each get the echo, for one run each.
async fn answers(agent: &Agent, peer: &Peer) {
    let reply = peer.send("héllo").await.unwrap();
    let task = reply.task().unwrap();
    assert_eq!((&task.status.state, reply.text().as_str()), (&TaskState::Completed, "héllo"));
    assert_eq!(peer.get_task(&task.id).await.unwrap().artifacts, task.artifacts);
    assert_echoes(&streamed(peer, "wörld").await, "wörld");
    assert_eq!(agent.logged("running"), 2);

    let started = sent(peer, Outgoing::from("soon").return_immediately()).await;
    assert_echoes(&peer.wait(&started.id, WAIT).await.unwrap(), "soon");
    assert_eq!(
        peer.get_task("missing").await.unwrap_err().code(),
        Some(error_code::TASK_NOT_FOUND)
    );
}

async fn answers_a_question(peer: &Peer) {
    let asked = [sent(peer, "ask").await, streamed(peer, "ask").await];
    assert_eq!(asked.each_ref().map(question), [Some("Which colour?"); 2]);
    let answer = |task: &Task| Outgoing::from("blue").in_task(&task.id);
    let done = [sent(peer, answer(&asked[0])).await, streamed(peer, answer(&asked[1])).await];
    for (done, asked) in done.iter().zip(&asked) {
        assert_eq!(done.id, asked.id);
        assert_echoes(done, "blue");
    }
}

/// The id comes from a stream, since 0.2 ignores `return_immediately`.
async fn cancels(peer: &Peer) {
    let mut events = peer.stream("slow").await.unwrap();
    let id = loop {
        if let StreamResponse::StatusUpdate(update) = events.try_next().await.unwrap().unwrap()
            && update.status.state == TaskState::Working
        {
            break update.task_id;
        }
    };
    assert_eq!(peer.cancel_task(&id).await.unwrap().status.state, TaskState::Canceled);
    assert_eq!(peer.get_task(&id).await.unwrap().status.state, TaskState::Canceled);
}

async fn sent(peer: &Peer, message: impl Into<Outgoing>) -> Task {
    peer.send(message).await.unwrap().task().unwrap().clone()
}

async fn streamed(peer: &Peer, message: impl Into<Outgoing>) -> Task {
    match peer.stream(message).await.unwrap().finish().await.unwrap() {
        SendMessageResponse::Task(task) => task,
        SendMessageResponse::Message(message) => panic!("{message:?}"),
    }
}

fn question(task: &Task) -> Option<&str> {
    assert_eq!(task.status.state, TaskState::InputRequired);
    task.status.message.as_ref().and_then(Message::text)
}

/// The echo is the last part. ADK's thought comes before it.
fn assert_echoes(task: &Task, text: &str) {
    let last = task.artifacts.iter().flatten().flat_map(|artifact| &artifact.parts).last();
    assert_eq!(
        (&task.status.state, last.and_then(Part::as_text)),
        (&TaskState::Completed, Some(text)),
        "{task:?}"
    );
}
