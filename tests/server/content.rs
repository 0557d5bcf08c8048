//! Annotated handlers that see A2A messages.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use a2a::{Message, Part, Role, SendMessageRequest, SendMessageResponse, Task};
use a2a_cache::{CacheManager, HasContent, Storable, a2a_cached, content, observe};
use a2a_cache_tests::{Logs, isolated};
use a2a_server::{AgentExecutor, ExecutorContext};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::executor::{cached, context_for};
use crate::layer::{Script, message};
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

#[a2a_cached(skip(answer))]
fn handler<T: Storable>(answer: T) -> Result<T, ()> {
    if size_of::<T>() == 0 { Err(()) } else { Ok(answer) }
}

fn is_stored<T: Storable>(answer: &T) -> bool {
    let call = || observe(|| handler(answer.clone())).1.unwrap().is_hit();
    CacheManager::default().scope(|| call() || call())
}

#[test]
fn a_task_is_stored_only_when_it_is_completed() {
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

#[test]
fn a_task_without_a_context_id_is_stored_only_when_it_is_completed() {
    for (state, expected) in [
        ("TASK_STATE_WORKING", false),
        ("input-required", false),
        ("failed", false),
        ("TASK_STATE_COMPLETED", true),
        ("completed", true),
        ("Ohio", true),
    ] {
        let task = json!({"id": "t", "status": {"state": state}});
        assert_eq!([is_stored(&task), is_stored(&json!({"task": task}))], [expected; 2], "{state}");
    }
}

#[a2a_cached(skip(request), key(content(request)))]
fn keyed(request: &dyn HasContent) -> u8 {
    _ = request;
    0
}

fn is_cached(cache: &CacheManager, request: &dyn HasContent) -> bool {
    let call = || observe(|| keyed(request)).1.unwrap().is_hit();
    cache.scope(|| call() || call())
}

#[test]
fn a_message_past_the_size_limit_is_not_copied_and_runs_uncached() {
    let large = "x".repeat(160 << 20);
    let mut json = message("m", "");
    json["message"]["parts"][0]["text"] = large.clone().into();
    let typed = [Part::text(large.clone()), Part::raw(vec![0; 160 << 20])];
    let [text, raw] = typed.map(|part| Message::new(Role::User, vec![part]));
    let cache = CacheManager::default();
    for request in [&large as &dyn HasContent, &json, &text, &raw] {
        let used = allocation_counter::measure(|| assert!(!is_cached(&cache, request)));
        assert!(used.bytes_total < 1 << 20, "{used:?}");
    }
    assert_ne!(content(&text), content(&raw));

    let executor = cached(Script(|_| futures::stream::empty().boxed()));
    let context = ExecutorContext { message: Some(text), ..context_for(message("m", "")) };
    assert!(allocation_counter::measure(|| drop(executor.execute(context))).bytes_total < 1 << 20);
}

#[test]
fn a_higher_size_limit_lets_a_larger_message_be_cached() {
    let message = Message::new(Role::User, vec![Part::text("x".repeat(17 << 20))]);
    assert!(is_cached(&CacheManager::builder().size_limit(20 << 20).build().unwrap(), &message));
}

#[test]
fn a_value_past_the_depth_limit_runs_uncached_and_the_log_says_why() {
    let deep = || (0..10_000).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    isolated(&[], || {
        // Dropping these would overflow the stack.
        let json = ManuallyDrop::new(deep());
        let message = ManuallyDrop::new(Message::new(Role::User, vec![Part::data(deep())]));
        let logs = Logs::capture();
        for request in [&*json as &dyn HasContent, &*message] {
            let causes = logs.causes(|| assert!(!is_cached(&CacheManager::default(), request)));
            assert_eq!(causes, ["NoKey(TooDeep)"; 2]);
        }
    });
}
