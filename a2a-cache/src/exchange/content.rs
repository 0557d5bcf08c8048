//! What makes two A2A messages the same request.

use a2a::{Message, SendMessageConfiguration, SendMessageRequest};
use a2a_cache_client::{decode, non_empty, v0_3};
use serde::ser::{Error, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::Metadata;
use super::json::has_inexact_number;
use super::marker::{self, HIT_MARKER};
use super::size::Room;
use crate::key::{BySerde, EncodeError, Encoded, KeyEncoder, KeyPart};
use crate::manager::CacheManager;
use crate::policy::Limits;

/// A manager's default limits. A handler may have another manager than the current one, so [`content`]
/// never refuses less.
const LEAST_LIMITS: Limits = Limits { bytes: 16 << 20, depth: 128 };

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
///
/// The content of a request that is past the limits fails to serialize, and equals no other content.
#[derive(Clone, Debug)]
pub struct Content(Result<Value, EncodeError>);

impl KeyPart for Content {
    fn encode_key(&self, encoder: KeyEncoder<'_>) -> Encoded {
        BySerde(self).encode_key(encoder)
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = self.0.as_ref().map_err(|refusal| S::Error::custom(*refusal))?;
        serializer.serialize_newtype_struct("Content", json)
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_ok() && self.0 == other.0
    }
}

/// The content of an A2A message, for a handler's `key(…)`.
///
/// Needs the `client` or `server` feature.
///
/// It holds the parts, extensions, metadata, tenant and accepted output modes. A message that is in a
/// task or conversation, refers to a task or asks for push notifications keeps its ids, so that only a
/// true retry is the same. JSON that is not a message is kept whole.
///
/// A request past the size or depth limit is not copied, and its call runs uncached. The limits are the
/// [current](CacheManager::current) manager's, or the default ones where those are higher.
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
        let asked = Asked::from(self);
        measured(|room| asked.measure(room), || asked.json_with_ids())
    }
}

impl HasContent for Message {
    fn content(&self) -> Content {
        let asked = Asked { message: self, configuration: None, metadata: &None, tenant: None };
        measured(|room| asked.measure(room), || asked.json_with_ids())
    }
}

impl HasContent for Value {
    fn content(&self) -> Content {
        measured(|room| room.json(self), || of_json(self))
    }
}

impl HasContent for str {
    fn content(&self) -> Content {
        // The handler has the text, and may read digits that a `Value` would lose.
        let parse = || match serde_json::from_str(self) {
            Ok(json) if !has_inexact_number(self.as_bytes()) => of_json(&json),
            _ => json!({"text": self}),
        };
        measured(|room| room.take(self.len()), parse)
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

/// Calls `make` only if `measure` finds room.
fn measured(
    measure: impl Fn(&mut Room) -> Result<(), EncodeError>,
    make: impl FnOnce() -> Value,
) -> Content {
    let fits = measure(&mut Room(LEAST_LIMITS)).or_else(|_| {
        let Limits { bytes, depth } = CacheManager::current().limits();
        let (bytes, depth) = (bytes.max(LEAST_LIMITS.bytes), depth.max(LEAST_LIMITS.depth));
        measure(&mut Room(Limits { bytes, depth }))
    });
    Content(fits.map(|()| make()))
}

fn of_json(json: &Value) -> Value {
    read(json).unwrap_or_else(|| json!({"json": json}))
}

fn read(json: &Value) -> Option<Value> {
    let params = if json.get("jsonrpc").is_some() { json.get("params")? } else { json };
    let mut send =
        if params.get("parts").is_some() { json!({"message": params}) } else { params.clone() };
    let message = send.get_mut("message")?;
    if matches!(message["role"].as_str(), Some("user" | "agent")) {
        v0_3::upgrade(message);
    }
    let request = decode::<SendMessageRequest>(&send.to_string()).ok()?;
    let mut content = Asked::from(&request).json_with_ids();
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
            content[format!("{place}.{field}")] = value.clone();
        }
    }
    Some(content)
}

/// Whether `message` continues a task, or refers to one.
pub fn involves_a_task(message: &Message) -> bool {
    non_empty(message.task_id.as_ref()).is_some()
        || message.reference_task_ids.as_ref().is_some_and(|ids| !ids.is_empty())
}

/// Whether a request names no task or context, and asks for no push notifications.
#[cfg(feature = "client")]
pub fn stands_alone(request: &SendMessageRequest) -> bool {
    Asked::from(request).stands_alone()
}

/// The content of a send without its ids, even for a message in a task or conversation.
pub fn of_send(request: &SendMessageRequest, cache: &CacheManager) -> Content {
    Content(Asked::from(request).json_within(cache.limits()))
}

/// These constructors always leave out the ids too.
#[cfg(feature = "server")]
impl Content {
    /// Applies no size limit.
    pub(crate) fn of_request(request: &SendMessageRequest) -> Self {
        Self(Ok(Asked::from(request).json()))
    }

    pub(crate) fn of_within(
        message: &Message,
        metadata: &Metadata,
        tenant: Option<&str>,
        limits: Limits,
    ) -> Result<Self, EncodeError> {
        let asked = Asked { message, configuration: None, metadata, tenant };
        asked.json_within(limits).map(|json| Self(Ok(json)))
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter().filter_map(Value::as_object).flatten()
    }

    /// JSON that is the same for the same content. It is empty past the limits.
    pub(crate) fn canonical(self) -> String {
        let Ok(mut json) = self.0 else { return String::new() };
        json.sort_all_objects();
        json.to_string()
    }
}

/// The pieces of a request, wherever they are held.
struct Asked<'a> {
    message: &'a Message,
    configuration: Option<&'a SendMessageConfiguration>,
    metadata: &'a Metadata,
    tenant: Option<&'a str>,
}

impl<'a> From<&'a SendMessageRequest> for Asked<'a> {
    fn from(request: &'a SendMessageRequest) -> Self {
        let SendMessageRequest { message, configuration, metadata, tenant } = request;
        Self { message, configuration: configuration.as_ref(), metadata, tenant: tenant.as_deref() }
    }
}

impl Asked<'_> {
    fn stands_alone(&self) -> bool {
        !involves_a_task(self.message)
            && non_empty(self.message.context_id.as_ref()).is_none()
            && self.configuration.is_none_or(|asked| asked.task_push_notification_config.is_none())
    }

    fn measure(&self, room: &mut Room) -> Result<(), EncodeError> {
        let Message { message_id, task_id, context_id, reference_task_ids, .. } = self.message;
        room.texts([message_id].into_iter().chain(task_id).chain(context_id))?;
        room.texts(reference_task_ids.iter().flatten())?;
        let modes = self.configuration.and_then(|asked| asked.accepted_output_modes.as_ref());
        room.texts(modes.into_iter().flatten())?;
        room.message(self.message, self.metadata, self.tenant)
    }

    fn json_within(&self, limits: Limits) -> Result<Value, EncodeError> {
        self.measure(&mut Room(limits)).map(|()| self.json())
    }

    /// Keeps the ids of a request that does not stand alone.
    fn json_with_ids(&self) -> Value {
        let mut content = self.json();
        if !self.stands_alone() {
            let Message { message_id, task_id, context_id, reference_task_ids, .. } = self.message;
            let ids = json!({"message": message_id, "task": task_id, "context": context_id, "references": reference_task_ids});
            content["ids"] = without_empty_fields(ids);
        }
        content
    }

    fn json(&self) -> Value {
        let Self { message, configuration, metadata: request_metadata, tenant } = *self;
        let unmarked = |metadata: &Metadata| -> Map<_, _> {
            let entries = metadata.iter().flatten().filter_map(|(name, value)| {
                let value =
                    if name == HIT_MARKER { marker::foreign_part(value)? } else { value.clone() };
                Some((name.clone(), value))
            });
            entries.collect()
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
        let fields = [
            ("extensions", json!(message.extensions)),
            ("history_length", json!(configuration.map(|asked| asked.history_length))),
            ("message_metadata", unmarked(&message.metadata).into()),
            ("output_modes", json!(configuration.map(|asked| &asked.accepted_output_modes))),
            ("parts", message.parts.iter().map(part).collect()),
            ("request_metadata", unmarked(request_metadata).into()),
            ("role", json!(message.role)),
            ("tenant", json!(tenant)),
        ];
        let mut content = fields.into_iter().filter(|(_, value)| !is_empty(value)).collect();
        whole_numbers(&mut content);
        content
    }
}

/// The protocol does not tell an empty field from an absent one.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(_) | Value::Number(_) => false,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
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
