//! Replies in mixed dialects or with odd fields, and what counts as their answer.

use std::fmt::Write;
use std::time::Duration;

use a2a::{Message, Part, Role, SendMessageResponse, TaskState, error_code};
use a2a_cache::CacheManager;
use a2a_cache::client::{ErrorKind, Peer};
use a2a_cache_tests::echo::TOKEN;
use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::mock::Mock;
use crate::{client, config};

async fn rig() -> (Mock, Peer) {
    let mock = Mock::start().await;
    let peer = client(config(&mock.url)).0.peer("peer");
    (mock, peer)
}

fn answers(mock: &Mock, result: Value) {
    mock.on_call(move |seen| Json(seen.result(&result)));
}

fn completed(field: &str, value: Value) -> Value {
    let mut task = json!({"id": "t1", "status": {"state": "completed"}});
    task[field] = value;
    task
}

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "parts": [{"text": text}]})
}

fn thought() -> Value {
    json!({"role": "agent", "parts": [{"text": "hm", "metadata": {"adk_thought": true}}]})
}

#[tokio::test]
async fn the_answer_is_found_whatever_is_odd_around_it() {
    let (mock, peer) = rig().await;
    let pong = json!([{"parts": [{"text": "pong"}]}]);
    let cited = json!([{"text": "a"}, {"text": "b"}, {"text": "c", "metadata": {"source": 1}}]);
    for (result, text) in [
        (
            json!({"message": {"message_id": 7, "role": [], "metadata": "", "content": "pong"}}),
            "pong",
        ),
        (json!({"task": {"status": "COMPLETED", "history": 3, "artifacts": pong}}), "pong"),
        (
            json!({"id": 1, "status": {"state": 3, "timestamp": 5, "message": []}, "artifacts": pong}),
            "pong",
        ),
        (
            completed("history", json!([said("user", "ping"), said("agent", "pong"), thought()])),
            "pong",
        ),
        (completed("history", json!([said("agent", "which?"), said("user", "ping")])), ""),
        (completed("artifacts", json!([thought()])), ""),
        (json!({"parts": cited}), "ab\nc"),
    ] {
        answers(&mock, result.clone());
        assert_eq!(peer.send("ping").await.unwrap().text(), text, "{result}");
    }
}

#[tokio::test]
async fn what_is_no_answer_is_an_error_that_names_the_field() {
    let (mock, peer) = rig().await;
    for (result, field) in [
        (Value::Null, "`result`"),
        (json!({"status": "completed"}), "`result`"),
        (json!({"message": "Internal error"}), "`result.message`"),
        (json!({"kind": "message", "messageId": "m"}), "`result.parts`"),
        (json!({"task": {"id": "t1"}}), "`result.task.status`"),
        (json!({"task": {"status": {"state": "working"}}}), "`result.task.id`"),
        (completed("status", json!({"state": "done"})), "`result.status.state`"),
        (completed("artifacts", json!([{"text": "pong"}])), "`result.artifacts[0].parts`"),
        (
            completed("history", json!([{"parts": [{"raw": "!"}]}])),
            "`result.history[0].parts[0].raw`",
        ),
    ] {
        answers(&mock, result);
        let error = peer.send("ping").await.unwrap_err();
        assert!(
            *error.kind() == ErrorKind::Malformed && error.to_string().contains(field),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_stream_may_mix_dialects_and_leave_out_ids() {
    let (mock, peer) = rig().await;
    let chunk = |text, append| json!({"kind": "artifact-update", "append": append, "artifact": {"parts": [{"text": text}]}});
    let start = json!({"kind": "task", "id": "t1", "status": {"state": "TASK_STATE_WORKING"}});
    let end = json!({"status_update": {"status": {"state": "completed"}}});
    let note = json!({"kind": "status-update", "status": {"state": "working", "message": said("agent", "pong")}});
    let chunks = vec![note.clone(), chunk("a", false), chunk("b", true), chunk("c", false)];
    for (middle, sizes, status) in [(chunks, vec![2, 1], None), (vec![note], vec![], Some("pong"))]
    {
        let events = [vec![start.clone()], middle, vec![end.clone()]].concat();
        mock.on_call(move |seen| {
            let mut body = String::new();
            for event in &events {
                writeln!(body, "data: {}\n", seen.result(event)).unwrap();
            }
            ([("content-type", "text/event-stream")], body)
        });
        let response = peer.stream("ping").await.unwrap().finish().await.unwrap();
        let SendMessageResponse::Task(task) = response else { panic!() };
        assert!(task.artifacts.iter().flatten().map(|it| it.parts.len()).eq(sizes));
        assert_eq!(task.status.message.as_ref().and_then(Message::text), status);
    }
}

#[tokio::test]
async fn an_answer_in_the_history_survives_a_cached_send() {
    let mock = Mock::start().await;
    let peers = json!({"peers": [{"name": "peer", "url": mock.url, "cache_ttl": "1h"}]});
    let cache = CacheManager::builder().build().unwrap();
    let peer = client(serde_json::from_value(peers).unwrap()).0.with_cache(&cache).peer("peer");
    answers(&mock, completed("history", json!([said("agent", "pong"), thought()])));
    for is_hit in [false, true] {
        let reply = peer.send("ping").await.unwrap();
        assert_eq!((reply.text().as_str(), reply.cached.is_some()), ("pong", is_hit));
    }
}

#[tokio::test]
async fn the_data_of_an_error_is_shown_short_and_without_the_credential() {
    let (mock, peer) = rig().await;
    let long = "x".repeat(5000);
    let error = json!({"code": "-32602", "message": long, "data": ["topic", TOKEN, long]});
    mock.on_call(move |_| Json(json!({"error": error})));
    let error = peer.send("ping").await.unwrap_err();
    assert_eq!(error.code(), Some(error_code::INVALID_PARAMS));
    assert!(error.detail().unwrap().contains("topic, ***") && error.to_string().len() < 1200);
}

#[tokio::test]
async fn http_json_0_3_has_its_own_paths_shapes_and_errors() {
    let (mock, peer) = rig().await;
    mock.lists(vec![
        json!({"url": mock.at("a"), "protocolBinding": "HTTP+JSON", "protocolVersion": "0.3"}),
    ]);
    let parts = vec![Part::data(json!({"n": 1})), Part::raw(vec![0, 0, 0])];
    let content = json!([{"data": {"data": {"n": 1}}}, {"file": {"fileWithBytes": "QUFBQQ=="}}]);
    answers_bare(&mock, json!({"message": {"role": "ROLE_AGENT", "content": content}}));
    let message = Message { message_id: "m".into(), ..Message::new(Role::User, parts.clone()) };
    let reply = peer.send(message).await.unwrap().response;
    assert!(matches!(reply, SendMessageResponse::Message(message) if message.parts == parts));

    answers_bare(&mock, json!({"id": "t1", "status": {"state": "TASK_STATE_CANCELLED"}}));
    assert_eq!(peer.cancel_task("t1").await.unwrap().status.state, TaskState::Canceled);
    peer.subscribe("t1").await.unwrap().finish().await.unwrap();
    mock.on_call(|_| (StatusCode::NOT_FOUND, Json(json!({"message": "Task not found"}))));
    let error = peer.wait("t1", Duration::from_mins(1)).await.unwrap_err();
    assert_eq!(error.code(), Some(error_code::TASK_NOT_FOUND));

    let calls = mock.calls();
    let paths = ["message:send", "tasks/t1:cancel", "tasks/t1:subscribe", "tasks/t1"];
    assert!(
        calls.iter().map(|seen| seen.uri.to_string()).eq(paths.map(|it| format!("/a/v1/{it}")))
    );
    assert_eq!(
        calls[0].body["message"],
        json!({"messageId": "m", "role": "ROLE_USER", "content": content})
    );
}

fn answers_bare(mock: &Mock, body: Value) {
    mock.on_call(move |_| Json(body.clone()));
}

#[tokio::test]
async fn neither_a_progress_note_nor_the_user_s_own_message_is_a_stream_s_answer() {
    let (mock, peer) = rig().await;
    let status =
        |state, message| json!({"taskId": "t1", "status": {"state": state, "message": message}});
    let note = status("working", said("agent", "Looking..."));
    let history = json!([said("user", "ping"), said("agent", "pong")]);
    for events in [
        vec![note.clone(), said("agent", "pong"), status("completed", Value::Null)],
        vec![note.clone(), completed("history", history)],
        vec![said("user", "ping"), note, status("completed", said("agent", "pong"))],
    ] {
        mock.on_call(move |seen| {
            let body: Vec<_> =
                events.iter().map(|it| format!("data: {}\n\n", seen.result(it))).collect();
            ([("content-type", "text/event-stream")], body.concat())
        });
        let task = json!(peer.stream("ping").await.unwrap().finish().await.unwrap());
        assert_eq!(task["task"]["status"]["message"]["parts"][0]["text"], "pong");
    }
}

#[tokio::test]
async fn what_may_not_be_the_agent_s_answer_is_an_error_and_an_empty_field_hides_none() {
    let (mock, peer) = rig().await;
    for (result, field) in [
        (said("user", "ping"), "role"),
        (json!({"role": "agent", "parts": []}), "parts"),
        (completed("history", json!([{"parts": [{"text": "pong"}]}])), "history[0].role"),
    ] {
        answers(&mock, result);
        let error = peer.send("ping").await.unwrap_err();
        assert!(error.detail().unwrap().contains(field), "{error}");
    }
    answers(&mock, json!({"role": "agent", "parts": [{"text": "", "data": {"a": 1}}]}));
    let reply = json!(peer.send("ping").await.unwrap().response);
    assert_eq!(reply["message"]["parts"][0]["data"]["a"], 1);
}
