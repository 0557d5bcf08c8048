//! The `"a2a-cache"` field of metadata: what an agent asks of the cache there, and how a hit is marked.

use std::collections::BTreeMap;

use a2a::{Artifact, Message, Role, StreamResponse};
use serde::Deserialize;
use serde_json::Value;

use super::Metadata;
use crate::policy::Ttl;

/// The key, in metadata, under which an answer is marked as a hit.
///
/// Needs the `client` or `server` feature.
pub const HIT_MARKER: &str = "a2a-cache";

/// Where ADK and kagent report their tokens.
pub(super) const USAGE_KEYS: [&str; 2] = ["adk_usage_metadata", "kagent_usage_metadata"];

#[derive(Deserialize)]
pub struct Marker {
    pub store: Option<bool>,
    pub ttl: Option<Ttl>,
    #[serde(default)]
    pub tags: Vec<String>,
    /// The run's totals so far.
    #[serde(default)]
    pub spent: BTreeMap<String, f64>,
    /// The age of an inner cache's hit. The Python SDK turns it into a float.
    #[serde(default, rename = "ageMs")]
    pub age_ms: f64,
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
    /// The markers that the agent put in `event`, from the inside out.
    pub fn all_in(event: &StreamResponse) -> impl Iterator<Item = serde_json::Result<Self>> {
        let own: &Metadata = match event {
            StreamResponse::Task(task) => &task.metadata,
            StreamResponse::StatusUpdate(update) => &update.metadata,
            StreamResponse::ArtifactUpdate(update) => &update.metadata,
            StreamResponse::Message(_) => &None,
        };
        let said = messages(event).filter(|it| it.role != Role::User).map(|it| &it.metadata);
        let all = said.chain(artifacts(event).iter().map(|it| &it.metadata)).chain([own]);
        all.filter_map(|metadata| metadata.as_ref()?.get(HIT_MARKER)).map(Self::deserialize)
    }
}
