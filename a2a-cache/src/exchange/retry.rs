//! What makes a send a retry of an earlier one, for a `Replica` and for the gateway.
//!
//! It has the same caller, the same id and the same content. The id is its `Idempotency-Key` if it has
//! one, and otherwise its `messageId`.

use a2a::{A2AError, Message, SendMessageRequest};
use a2a_cache_client::non_empty;

use super::content::Content;
use crate::policy::Limits;
use crate::util::digest::hex_digest;

const MAX_KEY_BYTES: usize = 255;
const UNLIMITED: Limits = Limits { bytes: usize::MAX, depth: usize::MAX };

/// The key in the values of a request's `Idempotency-Key` headers, with or without quotes around it.
pub fn idempotency_key<'a>(
    mut values: impl Iterator<Item = &'a [u8]>,
) -> Result<Option<&'a str>, A2AError> {
    let Some(value) = values.next() else { return Ok(None) };
    let text = str::from_utf8(value).unwrap_or_default().trim();
    let key = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
    if (1..=MAX_KEY_BYTES).contains(&key.len()) && key.is_ascii() && values.next().is_none() {
        return Ok(Some(key));
    }
    Err(A2AError::invalid_params(format!(
        "give one Idempotency-Key, of 1 to {MAX_KEY_BYTES} ASCII characters"
    )))
}

pub fn key_was_used() -> A2AError {
    A2AError::invalid_params(
        "this Idempotency-Key was used for a message with other content; give this one a new key",
    )
}

/// A digest of `content`, and of the task, context and references of its `message`. This is stored.
pub(crate) fn digest(message: &Message, content: Content) -> String {
    let Message { task_id, context_id, reference_task_ids, .. } = message;
    let mut parts =
        [task_id, context_id].map(|id| non_empty(id.as_ref()).unwrap_or_default()).to_vec();
    let content = content.canonical();
    parts.extend(reference_task_ids.iter().flatten().chain([&content]).map(String::as_str));
    hex_digest(&parts)
}

/// A digest of what a send says, and not of how it wants to be answered. This is stored.
pub fn digest_of_message(
    SendMessageRequest { message, metadata, tenant, .. }: &SendMessageRequest,
) -> String {
    let content = Content::of_within(message, metadata, tenant.as_deref(), UNLIMITED);
    digest(message, content.expect("it is within any limit"))
}

/// Whether two messages have the same parts, metadata and extensions.
pub(crate) fn say_the_same(one: &Message, other: &Message) -> bool {
    let content = |message| Content::of_within(message, &None, None, UNLIMITED).ok();
    content(one) == content(other)
}
