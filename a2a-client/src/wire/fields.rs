//! Taking fields out of a peer's JSON, and naming the one that can't be read.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// A field of a reply that is needed and can't be read. It never quotes the peer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`result{path}` must be {expected}")]
pub struct Unreadable {
    path: String,
    expected: &'static str,
}

pub(crate) type Read<T> = Result<T, Unreadable>;

impl Unreadable {
    pub(crate) fn new(expected: &'static str) -> Self {
        Self { path: String::new(), expected }
    }

    /// The same error, seen from the object that has `field`.
    pub(crate) fn at(mut self, field: &str) -> Self {
        self.path.insert_str(0, &format!(".{field}"));
        self
    }

    pub(crate) fn at_index(mut self, index: usize) -> Self {
        self.path.insert_str(0, &format!("[{index}]"));
        self
    }
}

/// The fields of one of the protocol's objects that have not been taken yet. Null means absent.
pub(crate) struct Fields(Map<String, Value>);

impl Fields {
    /// Protobuf's JSON may spell `contextId` as `context_id`.
    pub(crate) fn of(value: Value) -> Read<Self> {
        let Value::Object(mut fields) = value else { return Err(Unreadable::new("an object")) };
        let snake_case: Vec<_> = fields.keys().filter(|name| name.contains('_')).cloned().collect();
        for name in snake_case {
            let value = fields.remove(&name).unwrap_or_default();
            fields.entry(camel_case(&name)).or_insert(value);
        }
        Ok(Self(fields))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
    }

    /// As [`has`](Self::has), but empty text counts as absent.
    pub(crate) fn is_filled(&self, name: &str) -> bool {
        self.has(name) && self.0[name] != ""
    }

    /// Whether any field is left that might hold something.
    pub(crate) fn has_more(&self) -> bool {
        self.0.iter().any(|(name, value)| name != "kind" && !value.is_null())
    }

    pub(crate) fn take_even_null(&mut self, name: &str) -> Option<Value> {
        self.0.remove(name)
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<Value> {
        self.0.remove(name).filter(|value| !value.is_null())
    }

    /// A field that we can do without: one of another type counts as absent.
    pub(crate) fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        serde_json::from_value(self.take(name)?).ok()
    }

    pub(crate) fn metadata(&mut self) -> Option<HashMap<String, Value>> {
        let Value::Object(metadata) = self.take("metadata")? else { return None };
        Some(metadata.into_iter().collect())
    }

    pub(crate) fn id(&mut self, name: &str) -> Option<String> {
        match self.take(name)? {
            Value::String(id) if !id.is_empty() => Some(id),
            Value::Number(id) => Some(id.to_string()),
            _ => None,
        }
    }

    /// A field that we need. `read` gets null if it is absent.
    pub(crate) fn read<T>(&mut self, name: &str, read: impl FnOnce(Value) -> Read<T>) -> Read<T> {
        read(self.take(name).unwrap_or_default()).map_err(|error| error.at(name))
    }

    /// A list whose every item we need.
    pub(crate) fn list<T>(
        &mut self,
        name: &str,
        mut read: impl FnMut(Value) -> Read<T>,
    ) -> Read<Option<Vec<T>>> {
        let Some(list) = self.take(name) else { return Ok(None) };
        let items = items(list).into_iter().enumerate();
        let items = items.map(|(at, item)| read(item).map_err(|error| error.at_index(at).at(name)));
        items.collect::<Read<_>>().map(Some)
    }
}

/// The items of a list that are not null. Anything else is a list of one.
pub(crate) fn items(list: Value) -> Vec<Value> {
    let mut items = if let Value::Array(items) = list { items } else { vec![list] };
    items.retain(|item| !item.is_null());
    items
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}
