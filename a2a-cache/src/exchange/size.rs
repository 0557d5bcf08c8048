//! Measures a request in place, so that one past the limits of a key is never copied.
//!
//! This is an underestimate. The key's encoder checks the exact size later.

use a2a::{Message, PartContent};
use serde_json::Value;

use super::Metadata;
use super::marker::HIT_MARKER;
use crate::key::EncodeError;
use crate::policy::Limits;

/// The levels of a JSON-RPC envelope, which are not in the content.
const ENVELOPE_LEVELS: usize = 2;

/// What is left of the limits.
pub(super) struct Room(pub Limits);

impl Room {
    pub(super) fn take(&mut self, bytes: usize) -> Result<(), EncodeError> {
        self.0.bytes = self.0.bytes.checked_sub(bytes).ok_or(EncodeError::TooLarge)?;
        Ok(())
    }

    pub(super) fn texts<'a>(
        &mut self,
        texts: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), EncodeError> {
        texts.into_iter().try_for_each(|text| self.take(text.len() + 1))
    }

    pub(super) fn json(&mut self, json: &Value) -> Result<(), EncodeError> {
        self.nested(json, self.0.depth.saturating_add(ENVELOPE_LEVELS))
    }

    fn nested(&mut self, json: &Value, levels: usize) -> Result<(), EncodeError> {
        let below = levels.checked_sub(1).ok_or(EncodeError::TooDeep)?;
        self.take(1 + json.as_str().map_or(0, str::len))?;
        match json {
            Value::Array(items) => items.iter().try_for_each(|item| self.nested(item, below)),
            Value::Object(fields) => {
                self.texts(fields.keys())?;
                fields.values().try_for_each(|field| self.nested(field, below))
            }
            _ => Ok(()),
        }
    }

    fn fields<'a>(
        &mut self,
        mut fields: impl Iterator<Item = (&'a String, &'a Value)>,
    ) -> Result<(), EncodeError> {
        fields.try_for_each(|(name, value)| self.texts([name]).and_then(|()| self.json(value)))
    }

    pub(super) fn message(
        &mut self,
        message: &Message,
        request_metadata: &Metadata,
        tenant: Option<&str>,
    ) -> Result<(), EncodeError> {
        self.take(tenant.map_or(0, str::len))?;
        self.texts(message.extensions.iter().flatten())?;
        let metadata = message.metadata.iter().chain(request_metadata).flatten();
        self.fields(metadata.filter(|(name, _)| *name != HIT_MARKER))?;
        for part in &message.parts {
            match &part.content {
                PartContent::Text(text) | PartContent::Url(text) => self.texts([text])?,
                PartContent::Raw(bytes) => self.take(1 + bytes.len() / 3 * 4)?,
                PartContent::Data(data) => self.json(data)?,
            }
            self.texts(part.filename.iter().chain(&part.media_type))?;
            self.fields(part.metadata.iter().flatten())?;
        }
        Ok(())
    }
}
