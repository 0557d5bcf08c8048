//! A peer's reply is an error, or valid A2A about the task that was asked for. The first line is a
//! binding, a call and an HTTP status. The others are the body, or each an event of a stream.

#![no_main]

use a2a_cache_client::{Binding, Error};
use a2a_cache_fuzz::{PEER, assert_round_trips, fuzz, golden, lines};
use serde_json::{Value, from_value, json};

fn seeds() -> Vec<String> {
    let mut old: Value = golden("server", "js-0.3.json");
    let mut new: Value = golden("server", "js-1.x.expected.json");
    (old["id"], new["id"]) = (json!("t"), json!("t"));
    let old_events = vec![
        json!({"kind": "artifact-update", "taskId": "t", "artifact": old["artifacts"][0], "append": true}),
        json!({"kind": "status-update", "taskId": "t", "status": old["status"], "final": true}),
    ];
    let new_events = vec![
        json!({"task": {"id": "t", "status": {}}}),
        json!({"artifactUpdate": {"taskId": "t", "artifact": new["artifacts"][0], "append": true}}),
        json!({"statusUpdate": {"taskId": "t", "status": new["status"]}}),
    ];
    let said = json!({"role": "ROLE_AGENT", "content": [
        {"text": "hm", "metadata": {"adk_thought": true}}, {"data": {"data": {}}}, {"file": {"fileWithBytes": "QUFBQQ=="}}
    ]});
    let sloppy =
        json!({"id": "t", "context_id": 7, "status": "completed", "history": [null, said]});
    let mixed_events = vec![
        json!({"kind": "artifact-update", "taskId": "t", "artifact": {"parts": "a"}, "append": true}),
        json!({"statusUpdate": {"status": {"state": "TASK_STATE_CANCELLED", "message": said}}}),
    ];
    let mixed_calls = [("get", vec![sloppy]), ("send", vec![said]), ("stream", mixed_events)];
    let fault = json!({"code": -32001, "message": "no", "data": [{"loc": 1}], "details": [{"reason": "TASK_NOT_FOUND"}]});
    let mut seeds = vec![format!("[\"HTTP+JSON\",\"get\",404]\n{}", json!({"error": fault}))];
    seeds.push(format!("[\"JSONRPC\",\"get\",200]\n{}", json!({"id": "$id", "error": fault})));
    seeds.push(format!("[\"HTTP+JSON 0.3\",\"get\",404]\n{}", json!({"message": "no"})));
    let old_calls = [("get", vec![old.clone()]), ("send", vec![old]), ("stream", old_events)];
    let new_calls = [
        ("get", vec![new.clone()]),
        ("send", vec![json!({"message": new["history"][0]})]),
        ("list", vec![json!({"tasks": [new], "nextPageToken": "x"})]),
        ("stream", new_events),
    ];
    for (binding, calls) in [
        ("JSONRPC 0.3", &old_calls[..]),
        ("JSONRPC", &new_calls),
        ("HTTP+JSON", &new_calls),
        ("JSONRPC", &old_calls),
        ("JSONRPC", &mixed_calls),
        ("HTTP+JSON 0.3", &mixed_calls),
    ] {
        let wrap = |result: &Value| match binding {
            "HTTP+JSON" | "HTTP+JSON 0.3" => format!("\n{result}"),
            _ => format!("\n{}", json!({"jsonrpc": "2.0", "id": "$id", "result": result})),
        };
        seeds.extend(calls.iter().map(|(call, results)| {
            json!([binding, call, 200]).to_string() + &results.iter().map(wrap).collect::<String>()
        }));
    }
    seeds
}

async fn call(binding: Binding, name: &str) -> Result<(), Error> {
    let session = PEER.session(binding);
    let send = json!({"message": {"messageId": "m", "role": "ROLE_USER", "parts": []}});
    match name {
        "get" => {
            let (task, _) = session.get(from_value(json!({"id": "t"})).unwrap()).await?;
            assert_eq!(task.id, "t");
            assert_round_trips(&task);
        }
        "list" => assert_round_trips(&session.list(from_value(json!({})).unwrap()).await?),
        "stream" => {
            assert_round_trips(&session.stream(from_value(send).unwrap()).await?.finish().await?);
        }
        _ => assert_round_trips(&session.send(from_value(send).unwrap()).await?.0),
    }
    Ok(())
}

async fn check(input: &[u8]) {
    let mut lines = lines(input);
    let head = serde_json::from_slice::<(Binding, String, u16)>(lines.next().unwrap_or_default());
    let Ok((binding, name, status @ 200..600)) = head else { return };
    if name == "stream" {
        let events: Vec<_> = lines.flat_map(|line| [b"data: ", line, b"\n\n"]).collect();
        PEER.answers(status, "text/event-stream", &events.concat());
    } else {
        PEER.answers(status, "application/json", &lines.collect::<Vec<_>>().concat());
    }
    if let Err(error) = call(binding, &name).await {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
}

fuzz!(seeds, check);
