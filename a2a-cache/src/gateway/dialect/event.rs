//! Between an event and its JSON in each dialect.
//!
//! Over HTTP+JSON 0.3 the Python SDK encodes a file's bytes twice, and the JS SDK once. The client
//! guesses which it has. The gateway always decodes and encodes once, so that it repeats either.

use a2a::{StreamResponse, Task};
use a2a_cache_client::{Binding, ResultReader, v0_3};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::server::Detail;

pub(super) fn read(
    reader: &mut ResultReader,
    binding: Binding,
    sent: &Value,
) -> Option<StreamResponse> {
    let mut json = sent.clone();
    if binding == Binding::HttpJson03 {
        respell_files(&mut json, |once| Some(STANDARD.encode(once)))?;
    }
    // `event`, unlike `send`, leaves an answer that is in the history where it is.
    reader.event(json).ok()
}

/// `None` if the dialect can't express it.
pub(super) fn write(binding: Binding, event: &StreamResponse) -> Option<Value> {
    match binding {
        Binding::JsonRpc03 => v0_3::downgrade_event(event),
        Binding::HttpJson03 => {
            let mut json = v0_3::downgrade_rest_event(event)?;
            respell_files(&mut json, |twice| String::from_utf8(STANDARD.decode(twice).ok()?).ok())?;
            Some(json)
        }
        _ => serde_json::to_value(event).ok(),
    }
}

/// As `write`, but as text.
pub(super) fn json(binding: Binding, event: &StreamResponse) -> Option<String> {
    if binding.is_0_3() {
        Some(write(binding, event)?.to_string())
    } else {
        serde_json::to_string(event).ok()
    }
}

/// `task` with its last `history_length` messages, and no `history` field if none is left.
pub(crate) fn with_last_messages(task: Task, history_length: Option<i32>) -> Task {
    let mut task = Detail::with_history(history_length).trim(task);
    task.history.take_if(|history| history.is_empty());
    task
}

fn respell_files(json: &mut Value, spelling: fn(&str) -> Option<String>) -> Option<()> {
    match json {
        Value::Array(items) => items.iter_mut().try_for_each(|item| respell_files(item, spelling)),
        Value::Object(fields) => {
            fields.iter_mut().try_for_each(|(name, value)| match (name.as_str(), value) {
                ("data" | "metadata", _) => Some(()),
                ("fileWithBytes", Value::String(text)) => spelling(text).map(|new| *text = new),
                (_, value) => respell_files(value, spelling),
            })
        }
        _ => Some(()),
    }
}
