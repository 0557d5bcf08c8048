//! What makes two A2A messages the same request.

use std::collections::HashMap;

use a2a::{Message, SendMessageRequest};
use a2a_cache_client::{decode, given, v0_3};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The key, in metadata, under which an answer is marked as a hit.
///
/// Needs the `client` or `server` feature.
pub const HIT_MARKER: &str = "a2a-cache";

const REQUEST_FIELDS: &[&str] = &["message", "configuration", "metadata", "tenant"];
const MESSAGE_FIELDS: &[&str] = &[
    "kind",
    "messageId",
    "taskId",
    "contextId",
    "referenceTaskIds",
    "role",
    "parts",
    "metadata",
    "extensions",
];
const PART_FIELDS: &[&str] = &["text", "raw", "url", "data", "filename", "mediaType", "metadata"];
const CONFIGURATION_FIELDS: &[&str] =
    &["acceptedOutputModes", "historyLength", "returnImmediately", "blocking"];

/// What an A2A request asks, without the ids that differ each time that it is sent. [`content`] makes one.
///
/// Needs the `client` or `server` feature.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Content(Value);

/// The content of an A2A message, for a handler's `key(…)`.
///
/// Needs the `client` or `server` feature.
///
/// It holds the parts, extensions, metadata, tenant and accepted output modes. A message that is in a
/// task or conversation, refers to a task or asks for push notifications keeps its ids, so that only a
/// true retry is the same. JSON that is not a message is kept whole.
///
/// ```
/// use a2a_cache::a2a::Message;
/// use a2a_cache::{a2a_cached, content};
///
/// #[a2a_cached(skip(message), key(content(message)))]
/// fn answer(message: &Message) -> String {
///     message.text().unwrap_or_default().to_uppercase()
/// }
/// ```
pub fn content(request: &(impl HasContent + ?Sized)) -> Content {
    request.content()
}

/// What [`content`] takes: a `Message`, a `SendMessageRequest`, or the JSON of either in A2A 1.0 or 0.3,
/// as text or a `Value`, in a JSON-RPC envelope or not.
///
/// Needs the `client` or `server` feature.
pub trait HasContent {
    /// See [`content`].
    fn content(&self) -> Content;
}

impl HasContent for SendMessageRequest {
    fn content(&self) -> Content {
        let mut content = Content::of_request(self);
        if !stands_alone(self) {
            let Message { message_id, task_id, context_id, reference_task_ids, .. } = &self.message;
            let ids = json!({"message": message_id, "task": task_id, "context": context_id, "references": reference_task_ids});
            content.0["ids"] = without_empty_fields(ids);
        }
        content
    }
}

impl HasContent for Message {
    fn content(&self) -> Content {
        SendMessageRequest {
            message: self.clone(),
            configuration: None,
            metadata: None,
            tenant: None,
        }
        .content()
    }
}

impl HasContent for Value {
    fn content(&self) -> Content {
        read(self).unwrap_or_else(|| Content(json!({"json": self})))
    }
}

impl HasContent for str {
    fn content(&self) -> Content {
        serde_json::from_str::<Value>(self)
            .map_or_else(|_| Content(json!({"text": self})), |json| json.content())
    }
}

impl HasContent for String {
    fn content(&self) -> Content {
        self.as_str().content()
    }
}

impl<T: HasContent + ?Sized> HasContent for &T {
    fn content(&self) -> Content {
        (**self).content()
    }
}

fn read(json: &Value) -> Option<Content> {
    let params = if json.get("jsonrpc").is_some() { json.get("params")? } else { json };
    let mut send =
        if params.get("parts").is_some() { json!({"message": params}) } else { params.clone() };
    let message = send.get_mut("message")?;
    if matches!(message["role"].as_str(), Some("user" | "agent")) {
        v0_3::upgrade(message);
    }
    let request = decode::<SendMessageRequest>(&send.to_string()).ok()?;
    let mut content = request.content();
    // The handler has the JSON, and may read fields that the SDK's types don't know or don't keep.
    let parts = send["message"]["parts"].as_array()?.iter().zip(&request.message.parts);
    let parts = parts.map(|(part, typed)| {
        let typed = json!(typed);
        let is_kept = |field: &&str| typed.get(field).is_some() || is_empty(&part[field]);
        (part, PART_FIELDS.iter().copied().filter(is_kept).chain(["kind"]).collect())
    });
    let objects = [
        (&send, REQUEST_FIELDS.to_vec()),
        (&send["message"], MESSAGE_FIELDS.to_vec()),
        (&send["configuration"], CONFIGURATION_FIELDS.to_vec()),
    ];
    for (place, (object, kept)) in objects.into_iter().chain(parts).enumerate() {
        let fields = object.as_object().into_iter().flatten();
        for (field, value) in fields.filter(|(field, _)| !kept.contains(&field.as_str())) {
            content.0[format!("{place}.{field}")] = value.clone();
        }
    }
    Some(content)
}

/// Whether `message` continues a task, or refers to one.
pub(crate) fn involves_a_task(message: &Message) -> bool {
    given(message.task_id.as_ref()).is_some()
        || message.reference_task_ids.as_ref().is_some_and(|ids| !ids.is_empty())
}

/// Whether a request has no past, and no effect that it asks for by name.
pub(crate) fn stands_alone(request: &SendMessageRequest) -> bool {
    !involves_a_task(&request.message)
        && given(request.message.context_id.as_ref()).is_none()
        && request
            .configuration
            .as_ref()
            .is_none_or(|asked| asked.task_push_notification_config.is_none())
}

type Metadata = Option<HashMap<String, Value>>;

impl Content {
    /// Without ids, whatever the message is part of.
    pub(crate) fn of_request(request: &SendMessageRequest) -> Self {
        let mut content = Self::of(&request.message, &request.metadata, request.tenant.as_deref());
        if let Some(asked) = &request.configuration {
            let shape = json!({"output_modes": asked.accepted_output_modes, "history_length": asked.history_length});
            for (name, value) in without_empty_fields(shape).as_object().into_iter().flatten() {
                content.0[name] = value.clone();
            }
        }
        content
    }

    pub(crate) fn of(message: &Message, request_metadata: &Metadata, tenant: Option<&str>) -> Self {
        let unmarked = |metadata: &Metadata| -> Map<_, _> {
            let entries = metadata.iter().flatten().filter(|(name, _)| *name != HIT_MARKER);
            entries.map(|(name, value)| (name.clone(), value.clone())).collect()
        };
        let part = |part: &a2a::Part| {
            let mut part = json!(part);
            if let Value::Object(fields) = &mut part {
                fields.retain(|name, value| {
                    !(matches!(name.as_str(), "filename" | "mediaType") && value == "")
                });
            }
            part
        };
        let mut content =
            json!({"role": message.role, "extensions": message.extensions, "tenant": tenant});
        content["parts"] = message.parts.iter().map(part).collect();
        content["message_metadata"] = unmarked(&message.metadata).into();
        content["request_metadata"] = unmarked(request_metadata).into();
        whole_numbers(&mut content);
        Self(without_empty_fields(content))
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

fn without_empty_fields(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !is_empty(value));
    }
    object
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
