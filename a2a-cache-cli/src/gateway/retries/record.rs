//! The fact that a send was made, and how far it got. It holds nothing that the send or its answer said.

use std::sync::Arc;

use a2a::A2AError;
use a2a_cache::command::util::{hex_digest, unique_id};
use a2a_cache::exchange::headers::IDEMPOTENCY_KEY;
use a2a_cache::exchange::json::has_inexact_number;
use a2a_cache::exchange::retry::{digest_of_message, idempotency_key};
use http::HeaderValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::gateway::auth::incoming::Incoming;

const UNIQUE_ID_BYTES: usize = 16;

/// A digest of the tenant, and of the credentials that a client keeps from one try to the next.
fn credential(Incoming { headers, a2a, .. }: &Incoming) -> String {
    let [authorization, api_key] = ["authorization", "x-api-key"]
        .map(|name| headers.get(name).map(|it| it.join(", ")).unwrap_or_default());
    hex_digest(&[&authorization, &api_key, a2a.tenant.as_deref().unwrap_or_default()])
}

/// What all the tries of one send have in common.
pub(crate) struct SendId {
    /// A digest of the agent, the caller, and either the `Idempotency-Key` or the `messageId` and the content.
    pub key: Arc<str>,
    pub content: Box<str>,
    /// A digest of all its caller's headers, unless that is in `key`.
    pub caller: Option<Box<str>>,
}

impl SendId {
    /// `None` unless `incoming` is a send with an id.
    pub(crate) fn of(agent: &str, incoming: &Incoming) -> Result<Option<Self>, A2AError> {
        let Some(send) = incoming.a2a.send() else { return Ok(None) };
        let keys =
            incoming.parts.headers.get_all(IDEMPOTENCY_KEY).iter().map(HeaderValue::as_bytes);
        let (key, message_id) = (idempotency_key(keys)?, &send.request.message.message_id);
        // One dialect may write an empty field where another has none.
        let mut unknown = send.unknown.as_object().cloned().unwrap_or_default();
        unknown.retain(|_, value| !matches!(&*value.to_string(), "null" | "\"\"" | "[]" | "{}"));
        let mut unknown = Value::Object(unknown);
        unknown.sort_all_objects();
        let digits = send.as_written.as_deref().filter(|_| has_inexact_number(&incoming.body));
        let content = hex_digest(&[
            &digest_of_message(&send.request),
            &unknown.to_string(),
            digits.unwrap_or_default(),
        ]);
        // A new cookie or a counter of tries must not make a retry run. Any caller may pick a short id, though.
        let is_unique = key.unwrap_or(message_id).len() >= UNIQUE_ID_BYTES;
        let caller = if is_unique { &credential(incoming) } else { &*incoming.caller.id };
        let key = match key {
            Some(key) => hex_digest(&[agent, caller, key]),
            None if message_id.is_empty() => return Ok(None),
            None => hex_digest(&[agent, caller, message_id, &content]),
        };
        let caller = is_unique.then(|| hex_digest(&[&key, &incoming.caller.id])[..32].into());
        // With the key in it, the digest can't be matched against guesses of the content alone.
        Ok(Some(Self {
            content: hex_digest(&[&key, &content])[..32].into(),
            key: key.into(),
            caller,
        }))
    }
}

/// This is stored. `docs/reference/format.md` describes it, and a golden test pins it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    /// Tells this try from others of the same send.
    pub r#try: Box<str>,
    /// Rises with each change.
    pub version: u32,
    pub content: Box<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Box<str>>,
    pub state: State,
    /// The agent's id for its task, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Box<str>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum State {
    Running,
    /// Its outcome was seen.
    Ended,
    /// It may have reached the agent, and its outcome was not seen.
    Lost,
    /// It surely did nothing, so another try may take its place.
    NotRun,
}

impl Record {
    pub(crate) fn new(id: &SendId, state: State) -> Self {
        Self {
            r#try: unique_id().into(),
            version: 0,
            content: id.content.clone(),
            caller: id.caller.clone(),
            state,
            task_id: None,
        }
    }
}
