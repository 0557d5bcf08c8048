//! Decides who answers a request: the cache, the tasks of hits, or the agent.

use std::sync::Arc;

use axum::body::{Body, BodyDataStream, Bytes};
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{Request, Response};
use hyper::body::Body as _;

use super::card::Cards;
use super::dialect::{self, A2aRequest, Operation};
use super::log::Outcome;
use super::tasks::HitTasks;
use super::{Gateway, run, send};
use crate::policy::Mode;
use crate::server::executor::Headers;

const MAX_CARD_REQUEST_BYTES: u64 = 1024;

/// An A2A request that has been read whole.
pub(super) struct Incoming {
    pub parts: Parts,
    pub body: Bytes,
    pub a2a: A2aRequest,
}

impl Incoming {
    /// The headers as the executor's rules take them. Bytes that are not ASCII stay distinct.
    pub(super) fn headers(&self) -> Headers {
        let mut headers = Headers::with_capacity(self.parts.headers.keys_len());
        for (name, value) in &self.parts.headers {
            let text = value.as_bytes().escape_ascii().to_string();
            headers.entry(name.as_str().to_owned()).or_default().push(text);
        }
        headers
    }
}

pub(super) fn with_outcome(mut response: Response<Body>, outcome: Outcome) -> Response<Body> {
    response.extensions_mut().insert(outcome);
    response
}

pub(super) async fn answer(gateway: &Arc<Gateway>, request: Request<Body>) -> Response<Body> {
    let (parts, body) = request.into_parts();
    if gateway.cards.is_card(&parts) {
        return gateway.cards.serve(gateway, Request::from_parts(parts, body)).await;
    }
    let is_short = body.size_hint().upper().is_some_and(|bytes| bytes <= MAX_CARD_REQUEST_BYTES);
    if !dialect::needs_body(&parts) && !is_short {
        return forward(gateway, parts, body, None).await;
    }
    let body = match read_within(body, gateway.cache.limits().bytes).await {
        Ok(body) => body,
        Err(unread) => return forward(gateway, parts, unread, None).await,
    };
    match dialect::read(&parts, &body) {
        Some(a2a) => answer_a2a(gateway, Incoming { parts, body, a2a }).await,
        // The agent may answer a request that we don't read, and no card may keep its address.
        None if is_short && names_the_extended_card(&body) => {
            extended_card(gateway, parts, body, None).await
        }
        None => forward(gateway, parts, body.into(), None).await,
    }
}

fn names_the_extended_card(body: &[u8]) -> bool {
    ["ExtendedAgentCard", "ExtendedCard"]
        .iter()
        .any(|name| memchr::memmem::find(body, name.as_bytes()).is_some())
}

async fn extended_card(
    gateway: &Gateway,
    parts: Parts,
    body: Bytes,
    a2a: Option<&A2aRequest>,
) -> Response<Body> {
    let mut asked = parts.clone();
    Cards::ask_for_whole(&mut asked.headers);
    let response = forward(gateway, asked, body.into(), a2a).await;
    gateway.cards.rewrite(gateway, &parts, response).await
}

async fn answer_a2a(gateway: &Arc<Gateway>, incoming: Incoming) -> Response<Body> {
    let has_hits = gateway.cache.mode() != Mode::DryRun;
    let task_id = incoming.a2a.task_id();
    match (&incoming.a2a.operation, task_id) {
        (_, Some(id)) if has_hits && HitTasks::is_ours(id) => {
            if let Some(owner) = gateway.caching.accepted_owner(gateway, &incoming).await
                && let Some(response) = gateway.tasks.answer(&owner, &incoming.a2a).await
            {
                return with_outcome(response, Outcome::Task);
            }
        }
        (Operation::Cancel { .. } | Operation::Send(_), Some(id)) => {
            let is_accepted = gateway.caching.accepted_owner(gateway, &incoming).await.is_some();
            if is_accepted {
                run::keep_out_of_cache(gateway, id).await;
            }
            if matches!(incoming.a2a.operation, Operation::Send(_)) {
                let headers = incoming.headers();
                return send::pass_through(gateway, incoming, &headers).await;
            }
        }
        (Operation::Send(_), None) => return send::answer(gateway, incoming).await,
        (Operation::List(_), _) if has_hits => {
            if let Some(owner) = gateway.caching.accepted_owner(gateway, &incoming).await {
                let Incoming { parts, body, a2a } = incoming;
                return gateway.tasks.list(gateway, &owner, &a2a, parts, body).await;
            }
        }
        (Operation::ExtendedCard, _) => {
            let Incoming { parts, body, a2a } = incoming;
            return extended_card(gateway, parts, body, Some(&a2a)).await;
        }
        _ => {}
    }
    let Incoming { parts, body, a2a } = incoming;
    forward(gateway, parts, body.into(), Some(&a2a)).await
}

/// The agent's own response, or a 502.
pub(super) async fn forward(
    gateway: &Gateway,
    parts: Parts,
    body: Body,
    a2a: Option<&A2aRequest>,
) -> Response<Body> {
    if gateway.cache.mode() == Mode::Replay {
        let refusal =
            dialect::bad_gateway(&parts, a2a, "in replay mode, no request goes to the agent");
        return with_outcome(refusal, Outcome::Failed);
    }
    // Only a request that was not read needs its head to tell its protocol.
    let (mut head, ()) = Request::new(()).into_parts();
    if a2a.is_none() {
        head = parts.clone();
    }
    gateway.upstream.send(Request::from_parts(parts, body)).await.unwrap_or_else(|error| {
        with_outcome(dialect::bad_gateway(&head, a2a, &error.to_string()), Outcome::Failed)
    })
}

/// The whole body or, if it passes `limit` or breaks off, a body that gives the same as the original.
async fn read_within(body: Body, limit: usize) -> Result<Bytes, Body> {
    if body.size_hint().lower() > limit as u64 {
        return Err(body);
    }
    let (mut rest, mut read, mut bytes): (BodyDataStream, Vec<Bytes>, _) =
        (body.into_data_stream(), Vec::new(), 0);
    let failure = loop {
        match rest.next().await {
            Some(Ok(chunk)) => {
                bytes += chunk.len();
                read.push(chunk);
                if bytes > limit {
                    break None;
                }
            }
            Some(Err(error)) => break Some(Err(error)),
            None if read.len() == 1 => return Ok(read.remove(0)),
            None => return Ok(read.concat().into()),
        }
    };
    Err(Body::from_stream(stream::iter(read.into_iter().map(Ok).chain(failure)).chain(rest)))
}
