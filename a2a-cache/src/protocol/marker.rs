//! The marker of a hit in metadata, and the usage that moves under it.

use serde_json::{Map, Value};

use super::content::HIT_MARKER;
use super::ids::Metadata;

/// Where ADK and kagent report their tokens.
pub(super) const USAGE_KEYS: [&str; 2] = ["adk_usage_metadata", "kagent_usage_metadata"];

/// Moves the usage in `metadata` under its hit marker, where no meter takes it for new spending.
pub(crate) fn move_under_marker(metadata: &mut Metadata) {
    for key in USAGE_KEYS {
        if let Some(usage) = metadata.as_mut().and_then(|fields| fields.remove(key)) {
            mark(metadata, [(key.to_owned(), usage)]);
        }
    }
}

/// Gives `metadata` a hit marker with these fields, besides the usage that its marker has already.
pub(crate) fn mark(metadata: &mut Metadata, fields: impl IntoIterator<Item = (String, Value)>) {
    let mut marker = moved_usage(metadata);
    marker.insert("hit".to_owned(), true.into());
    marker.extend(fields);
    metadata.get_or_insert_default().insert(HIT_MARKER.to_owned(), marker.into());
}

/// The usage under the hit marker of `metadata`.
pub(crate) fn moved_usage(metadata: &Metadata) -> Map<String, Value> {
    let marker = metadata.as_ref().and_then(|fields| fields.get(HIT_MARKER));
    let moved = |key: &str| Some((key.to_owned(), marker?.get(key)?.clone()));
    USAGE_KEYS.into_iter().filter_map(moved).collect()
}
