//! How the JSON that a peer sent differs from what we write after reading it.

use serde_json::Value;

/// Fields that say only what the rest of the object does.
const TAGS: [&str; 2] = ["kind", "final"];

/// The protocol's fields for which an empty value means the same as none.
const OPTIONAL: [&str; 18] = [
    "append",
    "artifacts",
    "content",
    "contextId",
    "description",
    "extensions",
    "filename",
    "history",
    "lastChunk",
    "mediaType",
    "metadata",
    "mimeType",
    "name",
    "parts",
    "referenceTaskIds",
    "role",
    "state",
    "taskId",
];

/// A field that was sent, and that we don't write.
pub(super) struct Dropped<'a> {
    /// The way to its object, from the inside out.
    pub path: Vec<String>,
    pub name: &'a str,
    pub value: &'a Value,
}

#[derive(Default)]
pub(super) struct Difference<'a> {
    pub dropped: Vec<Dropped<'a>>,
    /// Whether we write another value for a field, or make one up.
    pub has_changes: bool,
    pub has_other_kinds: bool,
}

fn is_default(name: &str, value: &Value) -> bool {
    let is_empty = match value {
        Value::Null => return true,
        Value::Bool(value) => !value,
        Value::Number(_) => false,
        Value::String(text) => {
            matches!(text.as_str(), "" | "ROLE_UNSPECIFIED" | "TASK_STATE_UNSPECIFIED")
        }
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    };
    is_empty && OPTIONAL.contains(&name)
}

impl<'a> Difference<'a> {
    pub(super) fn between(sent: &'a Value, written: &Value) -> Self {
        let mut difference = Self::default();
        difference.compare(sent, written);
        difference
    }

    fn compare_at(&mut self, step: &impl ToString, sent: &'a Value, written: &Value) {
        let before = self.dropped.len();
        self.compare(sent, written);
        for dropped in &mut self.dropped[before..] {
            dropped.path.push(step.to_string());
        }
    }

    fn compare(&mut self, sent: &'a Value, written: &Value) {
        match (sent, written) {
            (Value::Object(sent), Value::Object(written)) => {
                self.has_other_kinds |=
                    written.get("kind").is_some_and(|kind| sent.get("kind") != Some(kind));
                for (name, value) in sent {
                    match (name.as_str(), written.get(name)) {
                        (name, None) => {
                            self.dropped.push(Dropped { path: Vec::new(), name, value });
                        }
                        ("kind" | "final" | "timestamp", Some(_)) => {}
                        ("metadata" | "data", Some(ours)) => self.has_changes |= value != ours,
                        (_, Some(ours)) => self.compare_at(name, value, ours),
                    }
                }
                self.has_changes |= written.iter().any(|(name, value)| {
                    !sent.contains_key(name)
                        && !TAGS.contains(&name.as_str())
                        && !is_default(name, value)
                });
            }
            (Value::Array(sent), Value::Array(written)) if sent.len() == written.len() => {
                for (at, (sent, written)) in sent.iter().zip(written).enumerate() {
                    self.compare_at(&at, sent, written);
                }
            }
            _ => self.has_changes |= sent != written,
        }
    }
}
