//! Reading a part in any dialect.

use a2a::{Part, PartContent};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde_json::Value;

use super::fields::{Fields, Read, Unreadable};
use crate::Binding;

pub(crate) fn read(value: Value, binding: Binding) -> Read<Part> {
    if let Value::String(text) = value {
        return Ok(Part::text(text));
    }
    let mut fields = Fields::of(value)?;
    let metadata = fields.metadata().filter(|metadata| !metadata.is_empty());
    let mut part = if fields.has("file") {
        fields.read("file", |file| content(&mut Fields::of(file)?, binding))?
    } else {
        content(&mut fields, binding)?
    };
    part.metadata = metadata;
    Ok(part)
}

/// The content of a part, or of the `file` in a part of 0.3.
fn content(fields: &mut Fields, binding: Binding) -> Read<Part> {
    let is_tagged = fields.has("kind");
    // Some serializers write every field, and leave those that are not in use empty.
    let names = ["text", "raw", "bytes", "fileWithBytes", "url", "uri", "fileWithUri"];
    let filled = names.into_iter().find(|name| fields.is_filled(name));
    let empty = names.into_iter().find(|name| fields.has(name) && !fields.has("data"));
    let name = filled.or(empty);
    let content = match name {
        Some("text") => PartContent::Text(fields.read("text", text)?),
        // The SDKs of 0.3 put base64 text into this field of bytes, and protobuf encodes it again.
        Some(name @ "fileWithBytes") => {
            let once = fields.read(name, bytes)?;
            PartContent::Raw(STANDARD.decode(&once).unwrap_or(once))
        }
        Some(name @ ("raw" | "bytes")) => PartContent::Raw(fields.read(name, bytes)?),
        Some(name) => PartContent::Url(fields.read(name, text)?),
        None => match fields.take_even_null("data") {
            // Only the binding tells protobuf's wrapper from data that has a field named `data`.
            Some(Value::Object(mut wrapper))
                if binding == Binding::HttpJson03
                    && !is_tagged
                    && wrapper.len() == 1
                    && wrapper.get("data").is_some_and(Value::is_object) =>
            {
                PartContent::Data(wrapper.remove("data").unwrap_or_default())
            }
            Some(data) => PartContent::Data(data),
            None => return Err(Unreadable::new("text, data or a file")),
        },
    };
    let is_file = matches!(content, PartContent::Raw(_) | PartContent::Url(_));
    let filename =
        fields.optional("filename").or_else(|| fields.optional("name").filter(|_| is_file));
    let media_type = fields.optional("mediaType").or_else(|| fields.optional("mimeType"));
    Ok(Part { content, filename, media_type, metadata: None })
}

fn text(value: Value) -> Read<String> {
    if let Value::String(text) = value { Ok(text) } else { Err(Unreadable::new("a string")) }
}

/// Protobuf's JSON allows either alphabet, with or without padding.
fn bytes(value: Value) -> Read<Vec<u8>> {
    let text = text(value)?;
    let lenient = |_| {
        let text = text.replace('-', "+").replace('_', "/").replace(['\r', '\n'], "");
        STANDARD_NO_PAD.decode(text.trim_end_matches('='))
    };
    STANDARD.decode(&text).or_else(lenient).map_err(|_| Unreadable::new("base64"))
}
