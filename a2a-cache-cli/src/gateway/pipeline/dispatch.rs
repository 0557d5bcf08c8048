//! Decides who answers an A2A request: the cache, the tasks of hits, or the agent.

use std::sync::Arc;

use a2a_cache::Mode;
use axum::body::{Body, Bytes};
use http::Response;
use http::request::Parts;

use super::aliases::Aliases;
use super::conversation::Turn;
use super::forward::{forward, pass_on};
use super::{run, send, uncached};
use crate::gateway::Gateway;
use crate::gateway::auth::credentials::Standing;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::card::Cards;
use crate::gateway::dialect::{A2aRequest, Operation};
use crate::gateway::http::upstream::is_refusal;
use crate::gateway::report::outcome::{Outcome, Pass, with_outcome};
use crate::gateway::tasks::{self, HitTask};

pub(super) async fn extended_card(
    gateway: &Gateway,
    parts: Parts,
    body: Bytes,
    a2a: Option<&A2aRequest>,
) -> Response<Body> {
    let is_agents = gateway.address.is_agents(parts.uri.path())
        || a2a.is_some_and(|a2a| gateway.cards.facts.endpoints.has(a2a));
    if !is_agents {
        return forward(gateway, parts, body.into(), a2a).await;
    }
    let mut asked = parts.clone();
    Cards::ask_for_whole(&mut asked.headers);
    let response = forward(gateway, asked, body.into(), a2a).await;
    gateway.cards.rewrite(gateway, &parts, response).await
}

pub(super) async fn answer(gateway: &Arc<Gateway>, mut incoming: Incoming) -> Response<Body> {
    // A dry run hands out no ids of its own.
    if gateway.cache.mode() == Mode::DryRun {
        gateway.findings.note_request(&mut incoming);
        return dispatch(gateway, incoming, &Aliases::default()).await;
    }
    let task = match incoming.a2a.task_id().filter(|id| tasks::is_ours(id)) {
        Some(id) => Box::pin(gateway.tasks.find(&gateway.caching, &incoming, id)).await,
        None => None,
    };
    if let Some(task) = task.as_ref().filter(|task| task.at_agent().is_none())
        && let Some(response) = Box::pin(answer_for_task(gateway, &incoming, task)).await
    {
        return response;
    }
    let mut turn = None;
    let aliases = async {
        if let Some(conversations) = &gateway.conversations {
            turn = Some(Box::pin(Turn::begin(gateway, conversations, &mut incoming)).await?);
        }
        Aliases::of(gateway, &incoming, task.as_ref()).await
    };
    let aliases = match aliases.await {
        Ok(aliases) => aliases,
        Err(error) => return with_outcome(incoming.a2a.refusal(&error), Outcome::Failed),
    };
    if !aliases.is_empty() {
        aliases.translate_request(&mut incoming);
    }
    let mut response = dispatch(gateway, incoming, &aliases).await;
    if let Some(turn) = turn {
        response = Box::pin(turn.watch(response, gateway.size_limit)).await;
    }
    if aliases.is_empty() {
        response
    } else {
        Box::pin(aliases.translate_response(gateway, response)).await
    }
}

async fn answer_for_task(
    gateway: &Arc<Gateway>,
    incoming: &Incoming,
    task: &HitTask,
) -> Option<Response<Body>> {
    gateway.caching.credentials.admits_to_tasks(gateway, incoming).await.then_some(())?;
    Some(with_outcome(tasks::answer(gateway, incoming, task).await?, Outcome::Task))
}

async fn dispatch(gateway: &Arc<Gateway>, incoming: Incoming, aliases: &Aliases) -> Response<Body> {
    match (&incoming.a2a.operation, incoming.a2a.task_id()) {
        (Operation::Send(_), None) => send::answer(gateway, incoming).await,
        (Operation::Cancel { .. } | Operation::Send(_), Some(id)) => {
            let id = aliases.at_agent(id).to_owned();
            Box::pin(change_task(gateway, incoming, &id)).await
        }
        (Operation::List(_), _) if gateway.cache.mode() != Mode::DryRun => {
            Box::pin(gateway.tasks.list(gateway, incoming, aliases)).await
        }
        (Operation::ExtendedCard, _) => {
            let Incoming { parts, body, a2a, .. } = incoming;
            Box::pin(extended_card(gateway, parts, body, Some(&a2a))).await
        }
        _ => pass_on(gateway, incoming, Pass::AgentsTask).await,
    }
}

/// A cancel or a follow-up can change how a task ends, so its run is kept out of the cache if it is still going.
async fn change_task(gateway: &Arc<Gateway>, incoming: Incoming, task_id: &str) -> Response<Body> {
    // That takes a write to the backend, which a caller whom the agent may refuse has to earn first.
    let credentials = &gateway.caching.credentials;
    let is_doubtful = credentials.standing(gateway, &incoming) != Standing::Accepted
        && credentials.was_guarded(&incoming);
    if !is_doubtful {
        run::keep_out_of_cache(gateway, task_id).await;
    }
    let reason = if incoming.a2a.send().is_some() { Pass::FollowUp } else { Pass::AgentsTask };
    let response = uncached::answer(gateway, incoming, reason).await;
    if is_doubtful && !is_refusal(response.status()) {
        run::keep_out_of_cache(gateway, task_id).await;
    }
    response
}
