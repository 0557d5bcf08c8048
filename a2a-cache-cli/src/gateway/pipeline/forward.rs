//! Passes a request to the agent, and its response back.

use a2a_cache::Mode;
use axum::body::{Body, Bytes};
use http::header::ACCEPT_ENCODING;
use http::request::Parts;
use http::{Request, Response, StatusCode};

use super::writes::{self, Asked};
use crate::gateway::Gateway;
use crate::gateway::auth::callers::Caller;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::dialect::{self, A2aRequest, Operation};
use crate::gateway::http::stall::TooSlow;
use crate::gateway::http::upstream::{UpstreamError, is_refusal};
use crate::gateway::report::outcome::{Outcome, Pass, Unanswered, with_outcome};

/// Forwards a request that is not cached. The agent's refusal of a send or a credential still counts against its caller.
pub(crate) async fn pass_on(gateway: &Gateway, incoming: Incoming, reason: Pass) -> Response<Body> {
    let Incoming { parts, body, a2a, caller, .. } = incoming;
    let mut response = forward_a2a(gateway, parts, body, &a2a, &caller).await;
    response.extensions_mut().get_or_insert(Outcome::Passed(reason));
    let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED && !caller.is_anonymous;
    if is_unauthorized || (a2a.send().is_some() && is_refusal(response.status())) {
        caller.note_refusal();
    }
    response
}

/// [`forward`] for a request whose response may say that the agent has changed something.
pub(crate) async fn forward_a2a(
    gateway: &Gateway,
    mut parts: Parts,
    body: Bytes,
    a2a: &A2aRequest,
    caller: &Caller,
) -> Response<Body> {
    let asked = match a2a.operation {
        Operation::Get { .. } | Operation::List(_) => Asked::ForTasks,
        Operation::Send(_) | Operation::Cancel { .. } | Operation::Subscribe { .. } => {
            Asked::ForWork
        }
        Operation::PushConfig { .. } | Operation::ExtendedCard => {
            return forward(gateway, parts, body.into(), Some(a2a)).await;
        }
    };
    // A compressed response could not be read.
    parts.headers.remove(ACCEPT_ENCODING);
    let response = forward(gateway, parts, body.into(), Some(a2a)).await;
    writes::watch(gateway, Some(caller), asked, response).await
}

/// The agent's own response, or a 502.
pub(crate) async fn forward(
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
        if TooSlow::caused(&error) {
            let mut response =
                dialect::bad_gateway(&head, a2a, "the request's body came too slowly");
            *response.status_mut() = StatusCode::REQUEST_TIMEOUT;
            return with_outcome(response, Outcome::Failed);
        }
        let mut response = dialect::bad_gateway(&head, a2a, &error.to_string());
        if matches!(error, UpstreamError::Broken(_)) {
            response.extensions_mut().insert(Unanswered);
        }
        with_outcome(response, Outcome::Failed)
    })
}
