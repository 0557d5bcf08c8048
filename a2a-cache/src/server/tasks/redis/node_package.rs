//! Tasks left by the Node package `@ai37/a2a-redis-task-store`.

use a2a::{Part, Task};
use a2a_cache_client::{decode, v0_3};
use serde_json::{Map, Value};

/// By the numbers that the JavaScript SDK gives them.
const STATES: [&str; 9] = [
    "UNSPECIFIED",
    "SUBMITTED",
    "WORKING",
    "COMPLETED",
    "FAILED",
    "CANCELED",
    "INPUT_REQUIRED",
    "REJECTED",
    "AUTH_REQUIRED",
];
const ROLES: [&str; 3] = ["UNSPECIFIED", "USER", "AGENT"];

/// Reads the wire JSON of SDK 0.3, or the internal shape of SDK 1.x, whose states are numbers.
pub(super) fn read(stored: &[u8]) -> Option<Task> {
    let mut task: Value = serde_json::from_slice(stored).ok()?;
    if task["status"]["state"].is_number() {
        to_wire(&mut task)?;
    } else {
        v0_3::upgrade(&mut task);
    }
    decode(&task.to_string()).ok()
}

/// Goes only through the protocol's own fields, and never into data parts or metadata.
fn to_wire(value: &mut Value) -> Option<()> {
    let fields = match value {
        Value::Array(items) => return items.iter_mut().try_for_each(to_wire),
        other => other.as_object_mut()?,
    };
    fields.retain(|_, value| {
        !(value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty))
    });
    for (field, prefix, names) in [("state", "TASK_STATE", &STATES[..]), ("role", "ROLE", &ROLES)] {
        if let Some(number) = fields.get_mut(field) {
            *number =
                format!("{prefix}_{}", names.get(usize::try_from(number.as_u64()?).ok()?)?).into();
        }
    }
    if let Some(mut content) = fields.remove("content") {
        let (case, payload) = (content["$case"].as_str()?.to_owned(), content["value"].take());
        let payload = if case == "raw" {
            serde_json::to_value(Part::raw(bytes(&payload)?)).ok()?["raw"].take()
        } else {
            payload
        };
        fields.insert(case, payload);
    }
    let nested = |fields: &mut Map<_, _>, field| fields.get_mut(field).map_or(Some(()), to_wire);
    ["status", "message", "history", "artifacts", "parts"]
        .into_iter()
        .try_for_each(|field| nested(fields, field))
}

/// A `Buffer` is `{"type": "Buffer", "data": […]}`, and a `Uint8Array` is `{"0": 104, …}`.
fn bytes(value: &Value) -> Option<Vec<u8>> {
    let byte = |value: &Value| u8::try_from(value.as_u64()?).ok();
    match value.get("data") {
        Some(data) => data.as_array()?.iter().map(byte).collect(),
        None => {
            (0..value.as_object()?.len()).map(|index| byte(value.get(index.to_string())?)).collect()
        }
    }
}
