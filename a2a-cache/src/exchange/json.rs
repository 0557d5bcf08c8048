//! JSON that keeps an agent's own digits and order of fields, which `serde_json::Value` does not.
//!
//! A value stays as its text until something asks for its fields or items.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde::ser::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::members::Members;
use crate::util::whitespace;

#[derive(Clone)]
pub enum Json {
    Raw(Box<RawValue>),
    List(Vec<Json>),
    Object(Fields),
}

type Fields = Vec<(String, Json)>;

/// Protobuf's JSON may spell `contextId` as `context_id`.
pub fn is_named(written: &str, name: &str) -> bool {
    written == name
        || (written.contains('_') && written.replace('_', "").eq_ignore_ascii_case(name))
}

impl Json {
    /// Leaves out the white space between tokens.
    pub fn parse(text: &str) -> Option<Self> {
        let valid: &RawValue = serde_json::from_str(text).ok()?;
        RawValue::from_string(whitespace::compact(valid.get())).ok().map(Self::Raw)
    }

    /// Null if `value` fails to serialize.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self::Raw(to_raw_value(value).unwrap_or_default())
    }

    pub fn object<const N: usize>(fields: [(&str, Self); N]) -> Self {
        Self::Object(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    pub fn into_raw(self) -> Box<RawValue> {
        if let Self::Raw(raw) = self { raw } else { to_raw_value(&self).unwrap_or_default() }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        match self {
            Self::Raw(raw) => serde_json::from_str(raw.get()).ok(),
            opened => serde_json::from_str(&opened.to_string()).ok(),
        }
    }

    fn starts_with(&self, first: char) -> bool {
        matches!(self, Self::Raw(raw) if raw.get().starts_with(first))
    }

    pub fn text(&self) -> Option<String> {
        self.starts_with('"').then(|| self.read())?
    }

    /// `None` unless it is an object.
    pub fn fields(&mut self) -> Option<&mut Fields> {
        if self.starts_with('{') {
            *self = self.read().map(|Members(fields)| Self::Object(fields))?;
        }
        if let Self::Object(fields) = self { Some(fields) } else { None }
    }

    /// None unless it is a list.
    pub fn items(&mut self) -> &mut [Self] {
        if self.starts_with('[')
            && let Some(items) = self.read()
        {
            *self = Self::List(items);
        }
        if let Self::List(items) = self { items } else { &mut [] }
    }

    pub fn into_items(mut self) -> Vec<Self> {
        self.items();
        if let Self::List(items) = self { items } else { Vec::new() }
    }

    /// A field, unless it is null.
    pub fn get(&mut self, name: &str) -> Option<&mut Self> {
        let (_, value) = self.fields()?.iter_mut().find(|(written, _)| is_named(written, name))?;
        (!value.starts_with('n')).then_some(value)
    }

    /// The items of a field.
    pub fn list(&mut self, name: &str) -> &mut [Self] {
        self.get(name).map_or(&mut [], Self::items)
    }

    pub fn has(&mut self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Removes a field. Returns it unless it is null.
    pub fn take(&mut self, name: &str) -> Option<Self> {
        let fields = self.fields()?;
        let (_, value) =
            fields.remove(fields.iter().position(|(written, _)| is_named(written, name))?);
        (!value.starts_with('n')).then_some(value)
    }

    /// Replaces a field where it stands, or adds it at the end.
    pub fn set(&mut self, name: &str, value: Self) {
        let Some(fields) = self.fields() else { return };
        match fields.iter_mut().find(|(written, _)| written == name) {
            Some((_, old)) => *old = value,
            None => fields.push((name.to_owned(), value)),
        }
    }

    /// Adds the fields of `more` to the object at `name`, which is made if it is absent. A name may then repeat.
    pub fn append_to(&mut self, name: &str, mut more: Self) {
        match (self.get(name).and_then(Self::fields), more.fields()) {
            (Some(held), Some(added)) => held.append(added),
            _ => self.set(name, more),
        }
    }

    /// Leaves each field once, in its first place and with its last value.
    pub fn drop_repeats(&mut self) {
        let Self::Object(fields) = self else { return };
        let mut places = HashMap::new();
        for (name, value) in std::mem::take(fields) {
            let place = *places.entry(name.clone()).or_insert(fields.len());
            match fields.get_mut(place) {
                Some((_, held)) => *held = value,
                None => fields.push((name, value)),
            }
        }
    }

    /// Puts the fields of every object in order of name.
    pub fn sort(&mut self) {
        if let Some(fields) = self.fields() {
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            for (_, value) in fields {
                value.sort();
            }
        }
        self.items().iter_mut().for_each(Self::sort);
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).or(Err(fmt::Error))?)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Raw(raw) => raw.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Object(fields) => serializer.collect_map(fields.iter().map(|it| (&it.0, &it.1))),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Self::Raw)
    }
}

/// Whether `json` has a number with more digits than a float keeps.
pub fn has_inexact_number(json: &[u8]) -> bool {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let is_inexact = |number: &str| {
        let is_whole = number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
        !is_whole
            && number.parse().is_ok_and(|it: f64| digits(&format!("{it:e}")) != digits(number))
    };
    let mut number = String::new();
    whitespace::significant(json).chain([(b',', true)]).any(|(byte, is_outside)| {
        if is_outside && matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E') {
            number.push(byte.into());
            return false;
        }
        !number.is_empty() && is_inexact(number.drain(..).as_str())
    })
}
