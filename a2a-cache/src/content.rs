//! What makes two A2A messages the same request.

use a2a::SendMessageRequest;
use serde::Serialize;
use serde_json::{Value, json};

/// A request without the ids that differ each time that it is sent.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Content(Value);

/// Whether `message` starts afresh: it is in no task or conversation, and refers to no task.
#[cfg(feature = "client")]
pub(crate) fn stands_alone(message: &a2a::Message) -> bool {
    [&message.task_id, &message.context_id].iter().all(|id| id.as_deref().is_none_or(str::is_empty))
        && message.reference_task_ids.as_ref().is_none_or(Vec::is_empty)
}

impl Content {
    pub(crate) fn of_request(request: &SendMessageRequest) -> Self {
        let SendMessageRequest { message, configuration, metadata, tenant } = request;
        let mut content = json!({
            "role": message.role,
            "parts": message.parts,
            "extensions": message.extensions,
            "message_metadata": message.metadata,
            "request_metadata": metadata,
            "output_modes": configuration.as_ref().map(|configuration| &configuration.accepted_output_modes),
            "tenant": tenant,
        });
        if let Value::Object(fields) = &mut content {
            fields.retain(|_, value| !is_empty(value));
        }
        whole_numbers(&mut content);
        Self(content)
    }

    /// JSON that is the same for the same content.
    #[cfg(feature = "server")]
    pub(crate) fn canonical(mut self) -> String {
        self.0.sort_all_objects();
        self.0.to_string()
    }
}

/// The protocol does not tell an empty field from an absent one.
fn is_empty(value: &Value) -> bool {
    [json!(null), json!(""), json!([]), json!({})].contains(value)
}

/// Writes `3.0` as `3`. The protocol has one kind of number, and SDKs turn either into the other.
fn whole_numbers(value: &mut Value) {
    /// Past this, floats skip whole numbers.
    const EXACT: f64 = 9_007_199_254_740_992.0;
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) =
                number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() <= EXACT)
            {
                #[expect(clippy::cast_possible_truncation, reason = "it is whole and in range")]
                let whole = whole as i64;
                *number = whole.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers),
        _ => {}
    }
}
