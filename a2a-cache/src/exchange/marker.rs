//! The `"a2a-cache"` field of metadata: what an agent asks of the cache there, and how a hit is marked.

use std::collections::BTreeMap;

use a2a::{Artifact, Message, Role, StreamResponse, Task};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Metadata;
use super::json::Json;
use super::recording::event::{self, Object};
use crate::policy::{Ttl, tags};

/// The key, in metadata, under which an answer is marked as a hit.
///
/// Needs the `client` or `server` feature.
pub const HIT_MARKER: &str = "a2a-cache";

/// Where ADK and kagent report their tokens.
pub(super) const USAGE_KEYS: [&str; 2] = ["adk_usage_metadata", "kagent_usage_metadata"];

#[derive(Default)]
pub struct Marker {
    pub store: Option<bool>,
    pub ttl: Option<Ttl>,
    pub tags: Vec<String>,
    /// The tags of the answers that the run has outdated, if it says.
    pub invalidates: Option<Vec<String>>,
    /// The run's totals so far.
    pub spent: BTreeMap<String, f64>,
    /// The age of an inner cache's hit. The Python SDK turns it into a float.
    pub age_ms: f64,
}

/// Its text names the field, and never shows a value.
#[derive(Debug, thiserror::Error)]
pub enum MalformedMarker {
    #[error("it is not an object")]
    NotAnObject,
    #[error("it has the unknown field {0:?}")]
    UnknownField(String),
    #[error("its field `{0}` must be {1}")]
    Field(&'static str, &'static str),
}

/// A malformed marker comes with the tags in its `invalidates`, if those can be read.
pub type ReadMarker = Result<Marker, (MalformedMarker, Vec<String>)>;

fn field<T: DeserializeOwned>(
    value: &Value,
    name: &'static str,
    form: &'static str,
) -> Result<T, MalformedMarker> {
    T::deserialize(value).or(Err(MalformedMarker::Field(name, form)))
}

fn tag_list(value: &Value, name: &'static str) -> Result<Vec<String>, MalformedMarker> {
    const FORM: &str = "a list of up to 1,000 strings, each of up to 1,024 bytes";
    let mut list: Vec<String> = field(value, name, FORM)?;
    let fits = tags::normalize(&mut list) && list.len() <= 1000;
    fits.then_some(list).ok_or(MalformedMarker::Field(name, FORM))
}

/// What a caller has put in its marker besides the cache's own fields. The agent could read that.
pub(super) fn foreign_part(marker: &Value) -> Option<Value> {
    const OWN: [&str; 6] = ["hit", "ageMs", "store", "ttl", "tags", "spent"];
    let mut rest = marker.clone();
    if let Value::Object(fields) = &mut rest {
        fields.retain(|name, _| !OWN.iter().chain(&USAGE_KEYS).any(|own| own == name));
        return (!fields.is_empty()).then_some(rest);
    }
    (rest.is_string() || rest.is_array()).then_some(rest)
}

/// The messages in `event`, whoever sent them.
pub(super) fn messages(event: &StreamResponse) -> impl Iterator<Item = &Message> {
    let (history, last) = match event {
        StreamResponse::Task(task) => (task.history.as_deref(), task.status.message.as_ref()),
        StreamResponse::StatusUpdate(update) => (None, update.status.message.as_ref()),
        StreamResponse::ArtifactUpdate(_) => (None, None),
        StreamResponse::Message(message) => (None, Some(message)),
    };
    history.into_iter().flatten().chain(last)
}

pub(super) fn artifacts(event: &StreamResponse) -> &[Artifact] {
    match event {
        StreamResponse::Task(task) => task.artifacts.as_deref().unwrap_or_default(),
        StreamResponse::ArtifactUpdate(update) => std::slice::from_ref(&update.artifact),
        StreamResponse::StatusUpdate(_) | StreamResponse::Message(_) => &[],
    }
}

impl Marker {
    fn read(marker: &Value) -> ReadMarker {
        Self::parse(marker)
            .map_err(|fault| (fault, tag_list(&marker["invalidates"], "").unwrap_or_default()))
    }

    /// An unknown field is an error, since it may be a misspelled `invalidates`.
    fn parse(marker: &Value) -> Result<Self, MalformedMarker> {
        let mut this = Self::default();
        let fields = marker.as_object().ok_or(MalformedMarker::NotAnObject)?;
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match name.as_str() {
                "store" => this.store = field(value, "store", "true or false")?,
                "ttl" => this.ttl = field(value, "ttl", r#"a time with a unit, such as "10m""#)?,
                "tags" => this.tags = tag_list(value, "tags")?,
                "invalidates" => this.invalidates = Some(tag_list(value, "invalidates")?),
                "spent" => this.spent = field(value, "spent", "an object of numbers")?,
                "ageMs" => this.age_ms = field(value, "ageMs", "a number")?,
                name if name == "hit" || USAGE_KEYS.contains(&name) => {}
                name => return Err(MalformedMarker::UnknownField(name.chars().take(64).collect())),
            }
        }
        Ok(this)
    }

    /// Whether it keeps its run out of the cache.
    pub fn forbids_storing(&self) -> bool {
        self.store == Some(false) || self.invalidates.as_ref().is_some_and(|tags| !tags.is_empty())
    }

    /// The markers that the agent put in `event`, from the inside out.
    pub fn all_in(event: &StreamResponse) -> impl Iterator<Item = ReadMarker> {
        let own: &Metadata = match event {
            StreamResponse::Task(task) => &task.metadata,
            StreamResponse::StatusUpdate(update) => &update.metadata,
            StreamResponse::ArtifactUpdate(update) => &update.metadata,
            StreamResponse::Message(_) => &None,
        };
        Self::all_of(messages(event), artifacts(event), own)
    }

    pub fn all_in_task(task: &Task) -> impl Iterator<Item = ReadMarker> {
        let messages = task.history.iter().flatten().chain(&task.status.message);
        Self::all_of(messages, task.artifacts.as_deref().unwrap_or_default(), &task.metadata)
    }

    pub fn all_in_message(message: &Message) -> impl Iterator<Item = ReadMarker> {
        Self::all_of(std::iter::once(message), &[], &None)
    }

    fn all_of<'a>(
        messages: impl Iterator<Item = &'a Message>,
        artifacts: &'a [Artifact],
        own: &'a Metadata,
    ) -> impl Iterator<Item = ReadMarker> {
        let said = messages.filter(|it| it.role != Role::User).map(|it| &it.metadata);
        let all = said.chain(artifacts.iter().map(|it| &it.metadata)).chain([own]);
        all.filter_map(|metadata| metadata.as_ref()?.get(HIT_MARKER)).map(Self::read)
    }

    /// [`all_in`](Self::all_in) for an event as it was written, which the SDK's types may not hold.
    pub fn all_in_json(event: &mut Json) -> Vec<ReadMarker> {
        let mut all = Vec::new();
        event::visit(event, &mut |object, json| {
            let is_callers = object == Object::Message && event::is_from_user(json);
            if !is_callers && object != Object::Part {
                let marker = json.get("metadata").and_then(|metadata| metadata.get(HIT_MARKER));
                all.extend(marker.map(|marker| Self::read(&marker.read().unwrap_or_default())));
            }
        });
        all
    }
}
