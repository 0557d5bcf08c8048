//! `a2a_send`, `a2a_get_task` and `a2a_cancel`. The fields' comments are what the model reads.

#![expect(clippy::doc_markdown, reason = "a model reads these as plain text")]

use std::time::Duration;

use a2a::{Message, Part, Role, SendMessageResponse};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{InvalidArguments, ToolError, output};
use crate::client::{A2aHttpClient, Outgoing, Peer};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SendArguments {
    /// The peer's name, from a2a_discover.
    peer: String,
    /// Which of the peer's agents, if a2a_discover lists several.
    agent: Option<String>,
    /// What to say. The peer sees nothing else of your conversation, so include all that it needs.
    message: String,
    /// Structured data to send along with the message.
    data: Option<Map<String, Value>>,
    /// The task to continue, when answering a peer's question.
    task_id: Option<String>,
    /// The context_id of an earlier answer, to start a new task in the same conversation.
    context_id: Option<String>,
    /// Set to false to get a task_id at once, without waiting for the answer.
    wait: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GetArguments {
    /// The name of the peer that has the task.
    peer: String,
    /// Which of the peer's agents, if it has several.
    agent: Option<String>,
    /// The task_id that a2a_send returned.
    task_id: String,
    /// Wait up to this many seconds for the task to end.
    wait_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CancelArguments {
    /// The name of the peer that has the task.
    peer: String,
    /// Which of the peer's agents, if it has several.
    agent: Option<String>,
    /// The task_id that a2a_send returned.
    task_id: String,
}

/// Models write `""` for an argument that they mean to leave out.
fn non_blank(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

fn required<'a>(name: &str, text: &'a str) -> Result<&'a str, InvalidArguments> {
    if text.trim().is_empty() {
        Err(InvalidArguments::new(format!("`{name}` must not be empty")))
    } else {
        Ok(text)
    }
}

fn peer(client: &A2aHttpClient, name: &str, agent: Option<String>) -> Peer {
    non_blank(agent).into_iter().fold(client.peer(name), Peer::agent)
}

pub(super) async fn send(
    client: &A2aHttpClient,
    arguments: SendArguments,
    max_bytes: usize,
) -> Result<Value, ToolError> {
    let SendArguments { peer: name, agent, message, data, task_id, context_id, wait } = arguments;
    let data = data.filter(|data| !data.is_empty()).map(|data| Part::data(data.into()));
    if data.is_none() {
        required("message", &message)?;
    }
    let parts = non_blank(Some(message)).map(Part::text).into_iter().chain(data).collect();
    let message = Message {
        task_id: non_blank(task_id),
        context_id: non_blank(context_id),
        ..Message::new(Role::User, parts)
    };
    let message = if wait == Some(false) {
        Outgoing::from(message).return_immediately()
    } else {
        message.into()
    };
    let reply = peer(client, &name, agent).send(message).await?;
    let mut output = output::response(client, &name, &reply.response, max_bytes);
    if let Some(age) = reply.cached {
        output["cached"] = true.into();
        output["age_seconds"] = age.as_secs().into();
    }
    Ok(output)
}

pub(super) async fn get(
    client: &A2aHttpClient,
    arguments: GetArguments,
    max_bytes: usize,
) -> Result<Value, ToolError> {
    let peer = peer(client, &arguments.peer, arguments.agent);
    let task = peer.get_task(required("task_id", &arguments.task_id)?).await?;
    let max_wait = Duration::from_secs(arguments.wait_seconds.unwrap_or(0).into());
    let task = peer
        .settle(
            (task, http::HeaderMap::new()),
            max_wait.min(client.snapshot().settings.limits.request_timeout),
        )
        .await?
        .0;
    Ok(output::response(client, &arguments.peer, &SendMessageResponse::Task(task), max_bytes))
}

pub(super) async fn cancel(
    client: &A2aHttpClient,
    arguments: CancelArguments,
    max_bytes: usize,
) -> Result<Value, ToolError> {
    let peer = peer(client, &arguments.peer, arguments.agent);
    let task = peer.cancel_task(required("task_id", &arguments.task_id)?).await?;
    Ok(output::response(client, &arguments.peer, &SendMessageResponse::Task(task), max_bytes))
}
