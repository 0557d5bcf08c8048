//! Under `--conversational`, tells a conversation's first turn from its later ones, and tells the agent of a hit that it began with.

use std::sync::Arc;
use std::time::Duration;

use a2a::A2AError;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::shelf::Vacancy;
use axum::body::{Body, to_bytes};
use http::Response;
use serde_json::json;
use tokio::time::timeout;

use super::call::Call;
use super::contexts::Alias;
use super::follow::{advise, task_tag};
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::conversations::{Conversations, Mark, Start, Told, leading};
use crate::gateway::dialect::{Stage, context_id_of, has_failed, params_of, result_in, stage_of};
use crate::gateway::http::body::set_body;
use crate::gateway::http::request_headers;
use crate::gateway::http::results::{self, Editor};
use crate::gateway::report::outcome::Outcome;
use crate::gateway::tasks::is_our_context;

const LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// What is left to do when the agent replies.
pub(crate) struct Turn {
    conversations: Arc<Conversations>,
    /// Whether the reply may name a context that has not been seen.
    may_open_a_context: bool,
    is_stream: bool,
    /// Held until the agent has answered the message that tells it of the hit. Other messages wait for that.
    telling: Option<Vacancy<Told>>,
}

fn lost_start(why: &str) -> A2AError {
    A2AError::invalid_params(format!(
        "this conversation began with an answer from a cache, and {why}. The agent has not seen that start, so begin a new conversation"
    ))
}

impl Turn {
    pub(crate) async fn begin(
        gateway: &Gateway,
        conversations: &Arc<Conversations>,
        incoming: &mut Incoming,
    ) -> Result<Self, A2AError> {
        let is_send = incoming.a2a.send().is_some();
        let mut this = Self {
            conversations: conversations.clone(),
            may_open_a_context: is_send,
            is_stream: incoming.a2a.send().is_some_and(|it| it.is_stream),
            telling: None,
        };
        let Some(context) = incoming.a2a.context_id().filter(|_| is_send).map(str::to_owned) else {
            return Ok(this);
        };
        let is_ours = is_our_context(&context);
        if !is_ours && conversations.see(&context).await {
            return Ok(this);
        }
        incoming.is_later_turn = true;
        let (caller, exchange) = match conversations.mark(&context).await {
            Mark::Known(Start::Hit { caller, exchange }) => (caller, exchange),
            Mark::Absent(_) if is_ours => return Err(lost_start("that is no longer known")),
            Mark::Unknown(_) if is_ours => return Err(lost_start("that can't be found now")),
            Mark::Absent(vacancy) => {
                vacancy.fill(Start::Run).await;
                return Ok(this);
            }
            Mark::Known(Start::Run) | Mark::Unknown(_) => return Ok(this),
        };
        this.telling = match conversations.mark(&context).await {
            Mark::Known(Told { context_id }) => {
                if let Some(agents) = context_id.filter(|id| is_ours && *id != context) {
                    gateway.contexts.link(
                        &context,
                        &Alias { ours: context.as_str().into(), agents: agents.into() },
                    );
                }
                return Ok(this);
            }
            Mark::Absent(vacancy) => Some(vacancy),
            Mark::Unknown(vacancy) => vacancy,
        };
        if caller != *incoming.caller.id {
            return Err(lost_start(
                "that went to a caller with another credential or other headers (see --ignore-headers)",
            ));
        }
        let earlier = conversations.exchange(&exchange).await;
        earlier
            .and_then(|parts| lead(incoming, parts))
            .ok_or_else(|| lost_start("that is no longer known"))?;
        Ok(this)
    }

    pub(crate) async fn watch(self, response: Response<Body>, limit: usize) -> Response<Body> {
        if matches!(response.extensions().get(), Some(Outcome::Hit(_))) {
            return response;
        }
        results::edit(response, limit, self).await
    }
}

fn lead(Incoming { parts, body, a2a, .. }: &mut Incoming, earlier: Vec<a2a::Part>) -> Option<()> {
    let mut call = Json::parse(str::from_utf8(body).ok()?)?;
    leading::add(params_of(a2a.binding, &mut call)?.get("message")?, earlier, a2a.binding)?;
    set_body(parts, body, &call);
    Some(())
}

/// Whether a run may have been a later turn. A context that the gateway has not seen may be older than the gateway,
/// so the agent has to list the run's own task there, and no other.
pub(super) async fn may_have_begun(call: &Call, own_tag: Option<&String>) -> bool {
    let is_in_doubt =
        call.gateway.conversations.is_some() && !call.gateway.caching.trusts_new_contexts;
    let Some(context) = call.incoming.a2a.context_id().filter(|_| is_in_doubt) else {
        return false;
    };
    let tags = timeout(LIST_TIMEOUT, tags_of_tasks(call, context))
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    if tags.is_empty() {
        advise(
            "a first turn in a context that its caller chose was not stored, as the agent lists no task there. If every \
             conversation that can go on began behind this gateway, add --trust-new-contexts"
                .into(),
        );
    }
    !matches!(&tags[..], [only] if Some(only) == own_tag)
}

/// Of two tasks at most. `None` if the agent gives no list.
async fn tags_of_tasks(
    Call { gateway, incoming, .. }: &Call,
    context: &str,
) -> Option<Vec<String>> {
    let a2a = Some(&incoming.a2a).filter(|it| !it.binding.is_0_3())?;
    let list =
        serde_json::from_value(json!({"contextId": context, "pageSize": 2, "historyLength": 0}))
            .ok()?;
    let request = a2a.list_tasks(request_headers::as_caller(&gateway.caching, incoming), &list);
    let reply =
        to_bytes(gateway.upstream.send(request).await.ok()?.into_body(), gateway.size_limit)
            .await
            .ok()?;
    let tasks = result_in(&reply).ok()?.take("tasks")?.into_items();
    tasks.into_iter().map(|mut task| Some(task_tag(&task.take("id")?.text()?))).collect()
}

impl Editor for Turn {
    fn wants(&self, json: &[u8]) -> bool {
        self.may_open_a_context
            || self.telling.is_some()
            || memchr::memmem::find(json, leading::COUNT.as_bytes()).is_some()
    }

    async fn edit(&mut self, result: &mut Json) -> bool {
        if let Some(stage) = stage_of(result) {
            let context_id = context_id_of(result);
            if let Some(context) = context_id.as_ref().filter(|_| self.may_open_a_context) {
                self.may_open_a_context = false;
                self.conversations.see(context).await;
            }
            // An agent that fails may have kept nothing, so the next message tells it again.
            let is_last = !self.is_stream || stage != Stage::Working;
            if let Some(telling) = self.telling.take_if(|_| is_last).filter(|_| !has_failed(result))
            {
                telling.fill(Told { context_id }).await;
            }
        }
        leading::remove(result)
    }
}
