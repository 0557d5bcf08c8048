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
use super::follow::task_tag;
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

/// Whether the agent lists another task than the run's own in a context that the gateway took for new.
/// That conversation began before the gateway did, and the answer may rest on it.
pub(super) async fn had_begun(
    Call { gateway, incoming, .. }: &Call,
    own_tag: Option<&String>,
) -> bool {
    let can_list = gateway.conversations.is_some() && !incoming.a2a.binding.is_0_3();
    let Some(context) = incoming.a2a.context_id().filter(|_| can_list) else { return false };
    let list = json!({"contextId": context, "pageSize": 2, "historyLength": 0});
    let Ok(list) = serde_json::from_value(list) else { return true };
    let request =
        incoming.a2a.list_tasks(request_headers::as_caller(&gateway.caching, incoming), &list);
    let reply = async {
        let response = gateway.upstream.send(request).await.ok()?;
        to_bytes(response.into_body(), gateway.size_limit).await.ok()
    };
    let Ok(Some(reply)) = timeout(LIST_TIMEOUT, reply).await else { return true };
    let tasks = result_in(&reply).ok().and_then(|mut result| result.take("tasks"));
    tasks.into_iter().flat_map(Json::into_items).any(|mut task| {
        let [id, its_context] =
            ["id", "contextId"].map(|field| task.take(field).and_then(|it| it.text()));
        its_context.as_deref() == Some(context) && id.map(|id| task_tag(&id)).as_ref() != own_tag
    })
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
