//! Removes the first request's ids from an answer, so that it can be served to other requests.
//!
//! A metadata value that is one of the ids becomes a placeholder, which each hit fills with its own.
//! An answer that shows an id anywhere else can't be shared.

use std::collections::HashMap;

use a2a::{Artifact, Message, Part};
use serde::Serialize;
use serde_json::{Value, json};

/// A shorter id could be in any text by chance.
const DISTINCTIVE_ID_BYTES: usize = 8;
/// These are stored. They are in the order of [`RequestIds::all`].
const PLACEHOLDERS: [&str; 3] = ["\0taskId", "\0contextId", "\0messageId"];
/// ADK names an anonymous user by this and the context's id.
const ADK_USER_PREFIX: &str = "A2A_USER_";

pub(crate) type Metadata = Option<HashMap<String, Value>>;

/// An answer, or a piece of one.
pub(crate) trait HasMetadata {
    /// Its own metadata, and that of everything in it.
    fn all_metadata(&mut self) -> impl Iterator<Item = &mut Metadata>;
}

fn of_parts(parts: &mut [Part]) -> impl Iterator<Item = &mut Metadata> {
    parts.iter_mut().map(|part| &mut part.metadata)
}

impl HasMetadata for Message {
    fn all_metadata(&mut self) -> impl Iterator<Item = &mut Metadata> {
        of_parts(&mut self.parts).chain([&mut self.metadata])
    }
}

impl HasMetadata for Artifact {
    fn all_metadata(&mut self) -> impl Iterator<Item = &mut Metadata> {
        of_parts(&mut self.parts).chain([&mut self.metadata])
    }
}

/// The ids of one request. An empty one is absent.
#[derive(Clone, Copy, Default)]
pub(crate) struct RequestIds<'a> {
    pub task: &'a str,
    pub context: &'a str,
    pub message: &'a str,
}

/// An answer holds an id that no placeholder can stand for.
pub(crate) struct ShowsIds;

impl<'a> RequestIds<'a> {
    fn all(self) -> [&'a str; 3] {
        [self.task, self.context, self.message]
    }

    /// Puts placeholders for these ids in `answer`, whose own id fields must be blank already.
    /// `request` is the JSON of the request's content. Returns the JSON of what is left.
    pub(crate) fn remove_from(
        self,
        answer: &mut (impl HasMetadata + Serialize),
        request: &str,
    ) -> Result<String, ShowsIds> {
        // An id that is part of the request's content may stay: every request that hits holds it too.
        let own = self.all().into_iter().zip(PLACEHOLDERS).filter(|(id, _)| !mentions(request, id));
        let own: Vec<_> = own.collect();
        for text in texts_in_metadata(answer) {
            // A hit would take the agent's own use of a placeholder for one of ours.
            if PLACEHOLDERS.contains(&split_prefix(text).1) {
                return Err(ShowsIds);
            }
            if split_prefix(text).1.len() >= DISTINCTIVE_ID_BYTES {
                swap(text, own.iter().copied());
            }
        }
        let json = serde_json::to_string(answer).or(Err(ShowsIds))?;
        if own.iter().any(|(id, _)| mentions(&json, id)) { Err(ShowsIds) } else { Ok(json) }
    }

    /// Replaces the placeholders in `answer` with these ids.
    pub(crate) fn fill_in(self, answer: &mut impl HasMetadata) {
        for text in texts_in_metadata(answer) {
            swap(text, PLACEHOLDERS.into_iter().zip(self.all()));
        }
    }
}

/// `text` as the prefix that may stand before an id, and the rest.
fn split_prefix(text: &str) -> (&'static str, &str) {
    text.strip_prefix(ADK_USER_PREFIX).map_or(("", text), |rest| (ADK_USER_PREFIX, rest))
}

fn swap<'a>(text: &mut String, mut pairs: impl Iterator<Item = (&'a str, &'a str)>) {
    let (prefix, rest) = split_prefix(text);
    if let Some((_, new)) = pairs.find(|(old, _)| *old == rest) {
        *text = [prefix, new].concat();
    }
}

fn texts_in_metadata(answer: &mut impl HasMetadata) -> Vec<&mut String> {
    let mut values: Vec<_> =
        answer.all_metadata().flatten().flat_map(HashMap::values_mut).collect();
    let mut texts = Vec::new();
    while let Some(value) = values.pop() {
        match value {
            Value::String(text) => texts.push(text),
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => values.extend(fields.values_mut()),
            _ => {}
        }
    }
    texts
}

/// `text` as it stands between the quotes of a JSON string.
pub(crate) fn in_json(text: &str) -> String {
    let quoted = json!(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Whether `json` holds `id`: anywhere if it is distinctive, and otherwise as a word.
fn mentions(json: &str, id: &str) -> bool {
    let escaped = &in_json(id);
    let is_word = |at: usize| {
        let (before, after) = (&json[..at], &json[at + escaped.len()..]);
        let starts = !before.ends_with(char::is_alphanumeric)
            || ["\\n", "\\t"].iter().any(|space| before.ends_with(space));
        starts && !after.starts_with(char::is_alphanumeric)
    };
    let mut places = memchr::memmem::find_iter(json.as_bytes(), escaped);
    !id.is_empty() && places.any(|at| id.len() >= DISTINCTIVE_ID_BYTES || is_word(at))
}
