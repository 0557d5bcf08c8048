//! Reading the `a2a` types from JSON that leaves out the fields that hold default values.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Reads a task, message, event, send response or task list of A2A 1.0.
pub fn decode<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text).or_else(|_| from_value(serde_json::from_str(text)?))
}

/// About the memory that the structure of `json` takes as a `Value`, less that of the protocol's
/// envelope, which is not kept.
#[must_use]
pub fn decoded_bytes(json: &[u8]) -> usize {
    const ENVELOPE: usize = 4096;
    let (mut total, mut rest) = (0_usize, json);
    while let [byte, after @ ..] = rest {
        rest = if *byte == b'"' { past_string(after) } else { after };
        total = total.saturating_add(match byte {
            b'{' => 640,
            b'[' => 128,
            b',' | b':' => 48,
            _ => 0,
        });
    }
    total.saturating_sub(ENVELOPE)
}

fn past_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

fn from_value<T: DeserializeOwned>(mut value: Value) -> serde_json::Result<T> {
    complete(&mut value);
    serde_json::from_value(value)
}

/// Sets the fields of an object that are absent or null.
pub(crate) fn fill(value: &mut Value, defaults: &Value) {
    if let (Value::Object(fields), Value::Object(defaults)) = (value, defaults) {
        for (name, default) in defaults {
            if fields.get(name).is_none_or(Value::is_null) {
                fields.insert(name.clone(), default.clone());
            }
        }
    }
}

/// The value at `field`, or each of them if it is a list.
pub(crate) fn children<'a>(value: &'a mut Value, field: &str) -> &'a mut [Value] {
    match value.get_mut(field) {
        Some(Value::Array(items)) => items,
        Some(other) => std::slice::from_mut(other),
        None => &mut [],
    }
}

/// Goes only through the protocol's own fields, and never into data parts or metadata.
fn complete(value: &mut Value) {
    let has = |field| value.get(field).is_some();
    let defaults = if has("messageId") {
        json!({"role": "ROLE_UNSPECIFIED", "parts": []})
    } else if has("artifactId") {
        json!({"parts": []})
    } else if has("id") || has("taskId") {
        json!({"contextId": ""})
    } else {
        return complete_children(value);
    };
    fill(value, &defaults);
    complete_children(value);
}

fn complete_children(value: &mut Value) {
    for status in children(value, "status") {
        fill(status, &json!({"state": "TASK_STATE_UNSPECIFIED"}));
    }
    let fields = [
        "task",
        "tasks",
        "message",
        "history",
        "status",
        "statusUpdate",
        "artifactUpdate",
        "artifact",
        "artifacts",
    ];
    for field in fields {
        children(value, field).iter_mut().for_each(complete);
    }
}
