//! Knows an A2A task that has not completed, which is no answer to keep.
//!
//! This must hold in the default build too, which lacks the `a2a` crate, so it goes by names and JSON.

use std::any::Any;

use serde_json::Value;

use crate::value::ErasedValue;

const MAY_HOLD_ONE: [&str; 4] = [
    "a2a::types::Task",
    "a2a::types::SendMessageResponse",
    "a2a::event::StreamResponse",
    "serde_json::value::Value",
];

const STATES_OF_0_3: [&str; 9] = [
    "submitted",
    "working",
    "input-required",
    "auth-required",
    "completed",
    "failed",
    "canceled",
    "rejected",
    "unknown",
];

/// Whether `value` is, or wraps, a task that has not completed, or the JSON of one.
pub(crate) fn is_unfinished(value: &dyn ErasedValue, type_name: &str) -> bool {
    if let Some(json) = (value as &dyn Any).downcast_ref::<Value>() {
        return holds_one(json);
    }
    let mut paths = type_name.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
    paths.any(|path| MAY_HOLD_ONE.contains(&path))
        && value
            .to_json()
            .and_then(|json| serde_json::from_str(json.get()))
            .is_ok_and(|json| holds_one(&json))
}

fn holds_one(json: &Value) -> bool {
    if let Value::Array(items) = json {
        return items.iter().any(holds_one);
    }
    // Other things have a `status.state` too. A task shows by its context, or by its state's name.
    let is_a_tasks = |state: &&str| {
        json.get("contextId").is_some()
            || state.starts_with("TASK_STATE_")
            || STATES_OF_0_3.contains(&state.replace('_', "-").as_str())
    };
    match json["status"]["state"].as_str().filter(is_a_tasks) {
        Some(state) => !matches!(state, "TASK_STATE_COMPLETED" | "completed"),
        None if json.get("jsonrpc").is_some() && json.get("error").is_some() => true,
        None => ["result", "task", "statusUpdate", "status_update", "Ok"]
            .iter()
            .filter_map(|field| json.get(field))
            .any(holds_one),
    }
}
