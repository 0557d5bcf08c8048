//! Brings the agent to where a conversation is, when a new turn follows some that were replayed.
//!
//! The earlier turns are sent again. If the agent answers one otherwise, as a model that samples does, the new turn
//! would not belong to the answers that are replayed. It then opens a context of its own, with those answers as leading parts.

use std::sync::Arc;

use a2a::{Part, StreamResponse};
use a2a_cache::exchange::json::Json;
use a2a_cache_client::Binding;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::ask::{Failure, ask, failure};
use super::conversation::Progress;
use super::names::{Names, kind_of, name_in};
use super::request::{Method, Reference, Request, Step};
use crate::gateway::conversations::leading;
use crate::gateway::{Gateway, dialect};

/// The agent's ids, and the parameters to send for `next`. `agents` is `None` unless the agent has seen all the `steps`.
/// An id that is new to the agent is the one in `callers`, if that has it. A context is always
/// new, as the agent may remember the caller's from an earlier test.
pub(crate) fn prepare<'a>(
    gateway: &'a Gateway,
    steps: &'a [Arc<Step>],
    agents: Option<Names>,
    next: &'a Request,
    callers: &'a Names,
) -> BoxFuture<'a, Result<(Names, Json), Failure>> {
    let work = async move {
        let agents = match (agents, steps.split_last()) {
            (None, Some((last, before))) if next.method == Method::Cancel => {
                let (mut agents, params) =
                    prepare(gateway, before, None, &last.request, &Names::default()).await?;
                repeat(gateway, last, &params, &mut agents, true).await?;
                Some(agents)
            }
            (None, _) => repeat_all(gateway, steps).await?,
            (agents, _) => agents,
        };
        if let Some(mut agents) = agents
            && let Some(params) = params_for(gateway, next, &mut agents, callers).await?
        {
            return Ok((agents, params));
        }
        retell(steps, next, callers)
            .ok_or_else(|| failure(next, "the earlier turns can't be told to the agent"))
    };
    work.boxed()
}

fn filled(request: &Request, params: &str, agents: &mut Names, callers: &Names) -> Option<Json> {
    for (name, secret) in &request.secrets {
        agents.bind(name, secret);
    }
    Json::parse(&agents.fill(params, |name| {
        callers.id(name).filter(|_| kind_of(name) != "context").map(Into::into)
    }))
}

/// `None` if the agent does not come to a task that the request refers to.
async fn params_for(
    gateway: &Gateway,
    request: &Request,
    agents: &mut Names,
    callers: &Names,
) -> Result<Option<Json>, Failure> {
    for Reference { name, other_name, steps, agents: known } in &request.references {
        let others =
            if known.is_some() { known.clone() } else { repeat_all(gateway, steps).await? };
        let Some(id) = others.as_ref().and_then(|it| it.id(other_name)) else { return Ok(None) };
        agents.bind(name, id);
    }
    Ok(filled(request, &request.params, agents, callers))
}

/// `None` as soon as the agent answers a step otherwise.
fn repeat_all<'a>(
    gateway: &'a Gateway,
    steps: &'a [Arc<Step>],
) -> BoxFuture<'a, Result<Option<Names>, Failure>> {
    let work = async move {
        let mut agents = Names::default();
        for (at, step) in steps.iter().enumerate() {
            let Some(params) =
                params_for(gateway, &step.request, &mut agents, &Names::default()).await?
            else {
                return Ok(None);
            };
            let is_canceled =
                steps.get(at + 1).is_some_and(|next| next.request.method == Method::Cancel);
            if !repeat(gateway, step, &params, &mut agents, is_canceled).await? {
                return Ok(None);
            }
        }
        Ok(Some(agents))
    };
    work.boxed()
}

/// Returns whether the agent has answered as it did before. A task that is to be canceled is not waited for.
async fn repeat(
    gateway: &Gateway,
    step: &Step,
    params: &Json,
    agents: &mut Names,
    is_canceled: bool,
) -> Result<bool, Failure> {
    let (progress, mut watched) = watch::channel(Progress::default());
    let is_cut = is_canceled || step.answer.is_unfinished;
    tokio::select! {
        answer = ask(gateway, &step.request, params, agents, &progress) => Ok(answer?.digest() == step.answer.digest()),
        () = watched.wait_for(|it| it.answer.has_begun()).map(drop), if is_cut => Ok(true),
    }
}

/// `next` as the first message of a new context. The agent's new task and context take the names of the old.
fn retell(steps: &[Arc<Step>], next: &Request, callers: &Names) -> Option<(Names, Json)> {
    let (mut agents, mut earlier) = (Names::default(), Vec::new());
    transcript(steps, &mut earlier);
    next.references.iter().for_each(|it| transcript(&it.steps, &mut earlier));
    let mut named = Json::parse(&next.params)?;
    let message = named.get("message")?;
    message.take("referenceTaskIds");
    let ids = ["taskId", "contextId"].map(|field| message.take(field).and_then(|id| id.text()));
    let mut awaited: Vec<_> =
        ids.iter().flatten().filter_map(|id| name_in(id)).map(str::to_owned).collect();
    // A follow-up need not name its task's context.
    let context = steps.last().and_then(|last| {
        dialect::context_id_of(&mut last.answer.state(last.request.call.binding.into())?)
    });
    awaited.extend(
        context.as_deref().filter(|_| ids[1].is_none()).and_then(name_in).map(str::to_owned),
    );
    let mut params = filled(next, &named.to_string(), &mut agents, callers)?;
    agents.awaited = awaited;
    leading::add(params.get("message")?, earlier, next.call.binding)?;
    Some((agents, params))
}

fn transcript(steps: &[Arc<Step>], parts: &mut Vec<Part>) {
    let mut names = Names::default();
    for Step { request, answer, .. } in steps.iter().map(AsRef::as_ref) {
        request.references.iter().for_each(|it| transcript(&it.steps, parts));
        let dialect = request.call.binding.into();
        let mut typed =
            |json: Option<Json>| dialect::typed(&names.fill(&json?.to_string(), |_| None), dialect);
        let message = Json::parse(&request.params).and_then(|mut params| params.take("message"));
        let message = message.map(|it| {
            if request.call.binding == Binding::JsonRpc03 {
                it
            } else {
                Json::object([("message", it)])
            }
        });
        if let Some(StreamResponse::Message(asked)) = typed(message) {
            parts.extend(leading::exchange(&asked.parts, typed(answer.state(dialect)).as_ref()));
        }
    }
}
