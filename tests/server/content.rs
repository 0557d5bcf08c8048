//! Annotated handlers that see A2A messages.

use std::sync::Arc;

use a2a::{Message, SendMessageRequest, SendMessageResponse, Task};
use a2a_cache::{CacheManager, Storable, a2a_cached, content, observe};
use serde_json::{Value, json};

use crate::layer::message;
use crate::{from, task};

#[test]
fn one_message_has_one_content_in_every_form() {
    let old = r#"{"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": {"messageId": "3c91a4f8",
        "kind": "message", "role": "user", "parts": [{"kind": "text", "text": "hello"}]}, "configuration": {"blocking": true}}}"#;
    let new = json!({"jsonrpc": "2.0", "id": "s", "method": "SendMessage", "params": message("b", "hello")});
    let expected = content(&from::<Message>(message("c", "hello")["message"].take()));
    let request = from::<SendMessageRequest>(message("d", "hello"));
    for content in [
        content(old),
        content(&new),
        content(&new["params"]),
        content(&new["params"]["message"]),
        content(&request),
    ] {
        assert_eq!(content, expected);
    }
    let mut custom = message("e", "hello");
    custom["model"] = json!("large");
    assert!(content(&custom) != expected && content(&message("f", "other")) != expected);
    let mut in_part = message("g", "hello");
    in_part["message"]["parts"][0]["language"] = json!("fr");
    assert_ne!(content(&in_part), expected);
    assert!(
        content(&json!({"id": 1})) != content(&json!({"id": 2})) && content("{") != content("[")
    );
}

#[test]
fn what_the_sdk_would_drop_from_a_part_is_content_too() {
    for (field, values) in [
        ("data", [json!({"a": 1}), json!({"a": 2})]),
        ("url", [json!("urn:a"), json!("urn:b")]),
        ("filename", [json!(1), json!(2)]),
        ("metadata", [json!("a"), json!("b")]),
    ] {
        let [one, other] = values.map(|value| {
            let mut request = message("m", "");
            request["message"]["parts"][0][field] = value;
            content(&request)
        });
        assert_ne!(one, other);
    }
}

#[test]
fn within_a_task_or_conversation_only_a_true_retry_is_the_same() {
    for (field, value) in
        [("taskId", json!("t")), ("contextId", json!("c")), ("referenceTaskIds", json!(["t"]))]
    {
        let within = |id| {
            let mut request = message(id, "yes");
            request["message"][field] = value.clone();
            content(&request)
        };
        assert!(within("a") == within("a") && within("a") != within("b"));
    }
}

#[test]
fn a_task_is_stored_only_when_it_is_completed() {
    #[a2a_cached(skip(answer))]
    fn handler<T: Storable>(answer: T) -> Result<T, ()> {
        if size_of::<T>() == 0 { Err(()) } else { Ok(answer) }
    }

    fn is_stored<T: Storable>(answer: &T) -> bool {
        let call = || observe(|| handler(answer.clone())).1.unwrap().is_hit();
        CacheManager::default().scope(|| call() || call())
    }

    for state in ["COMPLETED", "WORKING", "FAILED", "INPUT_REQUIRED", "CANCELED"] {
        let task: Task = task("t", "c", state, 0);
        let response = SendMessageResponse::Task(task.clone());
        let envelope = json!({"jsonrpc": "2.0", "result": response});
        let stored = [
            is_stored(&task),
            is_stored(&Some(Box::new(task))),
            is_stored(&response),
            is_stored::<Value>(&envelope),
            is_stored(&Arc::new(envelope.clone())),
            is_stored(&Some(envelope)),
        ];
        assert_eq!(stored, [state == "COMPLETED"; 6], "{state}");
    }
    assert!(is_stored(&SendMessageResponse::Message(from(message("m", "hi")["message"].take()))));
}
