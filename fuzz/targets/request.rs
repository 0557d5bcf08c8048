//! A send that the gateway reads is valid 1.0, and white space around its body changes nothing.
//! The first line is the method, the target and the protocol's version, and the rest is the body.

#![no_main]

use a2a_cache_cli::read_send;
use a2a_cache_fuzz::{assert_round_trips, fuzz, json, lines};
use axum::http::Request;
use serde_json::json;

fn seeds() -> Vec<String> {
    let parts = json!([{"text": "hi"}, {"data": {"n": 1.5}}, {"raw": "aGk=", "filename": "a"}]);
    let new = json!({"message": {"messageId": "m", "role": "ROLE_USER", "parts": parts}});
    let part = json!({"kind": "file", "file": {"bytes": "aGk=", "mimeType": "text/plain"}});
    let old = json!({"message": {"messageId": "m", "role": "user", "parts": [part]}, "configuration": {"blocking": true}});
    let proto =
        json!({"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "hi"}]}});
    let call =
        |method, params| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    vec![
        format!("POST / 1.0\n{}", call("SendMessage", &new)),
        format!("POST / 0.3\n{}", call("message/stream", &old)),
        format!("POST / 1.0\n{}", call("ListTasks", &json!({"pageSize": 5}))),
        format!("POST /tenant/message:send 1.0\n{new}"),
        format!("POST /v1/message:stream 0.3\n{proto}"),
        "GET /tasks/a%20b?historyLength=1 1.0\n".to_owned(),
        "GET /tasks?pageSize=2&contextId=c 1.0\n".to_owned(),
    ]
}

async fn check(input: &[u8]) {
    let first = lines(input).next().unwrap_or_default();
    let [method, target, version] = first.split(|byte| *byte == b' ').collect::<Vec<_>>()[..]
    else {
        return;
    };
    let request = Request::builder().method(method).uri(target).header("a2a-version", version);
    let Ok(request) = request.header("content-type", "application/json").body(()) else { return };
    let (head, body) = (request.into_parts().0, input[first.len()..].trim_ascii());
    let Some(read) = read_send(&head, body) else { return };
    assert_round_trips(&read.0);
    assert_eq!(json(&read_send(&head, &[b" ", body, b"\n"].concat())), json(&read));
}

fuzz!(seeds, check);
