//! What the client must do with every real agent, whichever SDK it is built on.

use std::time::Duration;

use a2a::{Message, Part, Role, SendMessageResponse, StreamResponse, Task, TaskState, error_code};
use a2a_cache::client::{
    A2aDiscoverTool, A2aHttpClient, Binding, ClientConfig, ErrorKind, LiveConfig, Outgoing, Peer,
    PeerConfig, RouteCache, Tool,
};
use futures::TryStreamExt;
use serde_json::json;

use crate::echo::TOKEN;

const PATIENCE: Duration = Duration::from_secs(30);

/// Runs every case against an agent that behaves as [`Echo`](crate::echo::Echo) does.
pub async fn check(url: &str, binding: Binding) {
    let mut peer = PeerConfig::new("agent", url).bearer(TOKEN);
    peer.binding = Some(binding);
    let config =
        ClientConfig::default().peer(peer).peer(PeerConfig::new("stranger", url).bearer("wrong"));
    let routes = RouteCache::default();
    let client = A2aHttpClient::new(&LiveConfig::new(config).unwrap()).with_routes(routes.clone());
    let peer = &client.peer("agent");

    let found = A2aDiscoverTool::new(&client).call(json!({})).await.unwrap();
    assert_eq!(
        found["peers"][0]["untrusted"]["skills"].as_array().map(Vec::len),
        Some(1),
        "{found}"
    );

    let task = sends_every_kind_of_part(peer).await;
    assert_eq!(routes.get("agent", "default", &task.id).unwrap().binding, binding);
    streams(peer).await;
    answers_a_question(peer).await;
    polls_and_subscribes(peer).await;
    cancels(peer).await;
    lists(peer, &task, binding).await;
    reports_errors(peer, &task).await;

    let denied = client.peer("stranger").send("hello").await.unwrap_err();
    assert_eq!((denied.peer(), denied.status()), ("stranger", Some(401)));
}

fn words(task: &Task) -> Vec<&str> {
    task.artifacts.as_ref().unwrap()[0].parts.iter().filter_map(Part::as_text).collect()
}

async fn sent(peer: &Peer, message: impl Into<Outgoing>) -> Task {
    peer.send(message).await.unwrap().task().unwrap().clone()
}

fn task_of(response: SendMessageResponse) -> Task {
    let SendMessageResponse::Task(task) = response else { panic!("{response:?}") };
    task
}

async fn sends_every_kind_of_part(peer: &Peer) -> Task {
    let others = [
        Part::raw(vec![0, 251, 255, 1])
            .with_filename("a.bin")
            .with_media_type("application/octet-stream"),
        Part::url("urn:example:file").with_media_type("image/png"),
        Part::data(json!({"kind": "file", "role": "user", "parts": [0.5, null, "é"]})),
    ];
    let parts = [Part::text("héllo \"wide\" world")].into_iter().chain(others.clone()).collect();
    let task = sent(peer, Message::new(Role::User, parts)).await;
    assert_eq!(
        (&task.status.state, words(&task)),
        (&TaskState::Completed, vec!["héllo", "\"wide\"", "world"])
    );
    assert_eq!(task.artifacts.as_ref().unwrap()[1].parts, others);

    let direct = peer.send("msg").await.unwrap();
    assert_eq!((direct.task(), direct.text().as_str()), (None, "direct reply"));
    task
}

async fn streams(peer: &Peer) {
    let events: Vec<_> = peer.stream("a b c").await.unwrap().try_collect().await.unwrap();
    assert_eq!(
        events.iter().filter(|event| matches!(event, StreamResponse::ArtifactUpdate(_))).count(),
        3
    );
    let task = task_of(peer.stream("a b c").await.unwrap().finish().await.unwrap());
    assert_eq!((&task.status.state, words(&task)), (&TaskState::Completed, vec!["a", "b", "c"]));
    let direct = peer.stream("msg").await.unwrap().finish().await.unwrap();
    assert!(
        matches!(direct, SendMessageResponse::Message(message) if message.text() == Some("direct reply"))
    );
}

async fn answers_a_question(peer: &Peer) {
    let asked = [
        sent(peer, "ask").await,
        task_of(peer.stream("ask").await.unwrap().finish().await.unwrap()),
    ];
    for task in &asked {
        let question = task.status.message.as_ref().and_then(Message::text);
        assert_eq!(
            (&task.status.state, question),
            (&TaskState::InputRequired, Some("Which colour?"))
        );
    }
    let waiting = task_of(peer.subscribe(&asked[0].id).await.unwrap().finish().await.unwrap());
    assert_eq!(waiting.status.state, TaskState::InputRequired);
    let answer = |task: &Task| Outgoing::from("blue").in_task(&task.id);
    let streamed = task_of(peer.stream(answer(&asked[1])).await.unwrap().finish().await.unwrap());
    for (done, asked) in [sent(peer, answer(&asked[0])).await, streamed].iter().zip(&asked) {
        assert_eq!(
            (&done.id, &done.status.state, words(done)),
            (&asked.id, &TaskState::Completed, vec!["blue"])
        );
    }
}

async fn polls_and_subscribes(peer: &Peer) {
    let started = sent(peer, Outgoing::from("soon").return_immediately()).await;
    assert!(!started.status.state.is_terminal());
    let (polled, events) =
        futures::join!(peer.wait(&started.id, PATIENCE), peer.subscribe(&started.id));
    for task in [polled.unwrap(), task_of(events.unwrap().finish().await.unwrap())] {
        assert_eq!((&task.status.state, words(&task)), (&TaskState::Completed, vec!["soon"]));
    }
}

async fn cancels(peer: &Peer) {
    let id = sent(peer, Outgoing::from("slow").return_immediately()).await.id;
    let late = peer.wait(&id, Duration::from_millis(250)).await.unwrap_err();
    assert!(matches!(late.kind(), ErrorKind::Timeout(_)), "{late}");
    for _ in 0..2 {
        assert_eq!(peer.cancel_task(&id).await.unwrap().status.state, TaskState::Canceled);
    }
    assert_eq!(peer.get_task(&id).await.unwrap().status.state, TaskState::Canceled);
}

async fn lists(peer: &Peer, task: &Task, binding: Binding) {
    let list = async |context: &str| {
        peer.list_tasks(serde_json::from_value(json!({"contextId": context})).unwrap()).await
    };
    if binding == Binding::JsonRpc03 {
        return assert!(matches!(list("").await.unwrap_err().kind(), ErrorKind::InvalidRequest(_)));
    }
    assert!(
        list(&task.context_id).await.unwrap().tasks.iter().map(|listed| &listed.id).eq([&task.id])
    );
    assert_eq!(list("no such & context").await.unwrap().tasks, []);
}

async fn reports_errors(peer: &Peer, done: &Task) {
    let missing = "no such task?#";
    assert_eq!(peer.get_task(missing).await.unwrap_err().code(), Some(error_code::TASK_NOT_FOUND));
    let subscribed = async { peer.subscribe(missing).await?.finish().await };
    assert_eq!(subscribed.await.unwrap_err().code(), Some(error_code::TASK_NOT_FOUND));
    assert_eq!(
        peer.cancel_task(&done.id).await.unwrap_err().code(),
        Some(error_code::TASK_NOT_CANCELABLE)
    );
    assert!(
        peer.send(Outgoing::from("more").in_task(&done.id)).await.unwrap_err().code().is_some()
    );
    // SDKs differ in whether an executor's exception is an error or a failed task.
    match peer.send("boom").await {
        Ok(reply) => assert_eq!(reply.task().unwrap().status.state, TaskState::Failed),
        Err(error) => assert!(
            error.code() == Some(error_code::INTERNAL_ERROR) || error.status() == Some(500),
            "{error}"
        ),
    }
}
