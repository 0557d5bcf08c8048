//! The fields of a request's metadata that are left out of its key, and hidden from a run that may be stored.

use super::Metadata;
use super::json::Json;

/// Paths such as `trace.sentAt`. A field's own name may have dots too.
#[derive(Clone, Default)]
pub struct IgnoredMetadata(pub Vec<String>);

impl IgnoredMetadata {
    /// Takes them out of the `metadata` of a message or a request. Returns whether it had any.
    pub fn remove_from(&self, holder: &mut Json) -> bool {
        self.0.iter().filter(|path| remove(holder, &format!("metadata.{path}"))).count() > 0
    }

    pub(crate) fn remove_in(&self, metadata: &mut Metadata) {
        if metadata.is_some() && !self.0.is_empty() {
            let mut holder = Json::object([("metadata", Json::of(metadata))]);
            if self.remove_from(&mut holder) {
                *metadata = holder.get("metadata").and_then(|rest| rest.read());
            }
        }
    }
}

/// An object that this leaves empty goes too, so that a request without the field is the same.
fn remove(object: &mut Json, path: &str) -> bool {
    let (Some(fields), mut has_removed) = (object.fields(), false) else { return false };
    fields.retain_mut(|(name, value)| {
        let Some(rest) = path.strip_prefix(&**name) else { return true };
        let is_within = rest.strip_prefix('.').is_some_and(|rest| remove(value, rest));
        has_removed |= is_within || rest.is_empty();
        !(rest.is_empty() || (is_within && value.fields().is_some_and(|left| left.is_empty())))
    });
    has_removed
}
