//! Decides whether a send that starts a task goes through the cache, and who may share its answer.

use std::sync::{Arc, Once};

use a2a_cache::exchange::content::{self, involves_a_task};
use a2a_cache::exchange::deploy::Deploy;
use a2a_cache::exchange::directive::{Directive, wants_only_a_hit};
use a2a_cache::exchange::headers::is_credential;
use a2a_cache::exchange::send::count_bypass;
use a2a_cache::{MissCause, Mode, aobserve};
use axum::body::Body;
use http::Response;

use super::call::{Call, send_of};
use super::forward::pass_on;
use super::respond::not_stored;
use super::waiting;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::http::request_headers;
use crate::gateway::report::log::{Outcome, with_outcome};
use crate::gateway::{Gateway, dialect};

fn directive(gateway: &Gateway, incoming: &Incoming) -> Directive {
    let send = send_of(incoming);
    let configuration = send.request.configuration.as_ref();
    let has_webhook =
        configuration.is_some_and(|asked| asked.task_push_notification_config.is_some());
    if has_webhook || involves_a_task(&send.request.message) {
        Directive::Bypass
    } else if gateway.caching.obeys_cache_control {
        Directive::of(&incoming.headers, send.is_stream)
    } else {
        Directive::Normal
    }
}

/// `None` unless the agent's card is known, and names the endpoint of `send`.
async fn deploy(gateway: &Arc<Gateway>, send: &Incoming) -> Option<Deploy> {
    static WARNING: Once = Once::new();
    let deploy = gateway.cards.facts.deploy(gateway, send).await?;
    if !gateway.cards.facts.endpoints.has(&send.a2a) {
        WARNING.call_once(|| {
            tracing::warn!(
                "sends to an endpoint that the agent's card does not name are not cached"
            );
        });
        return None;
    }
    Some(deploy)
}

/// A caller with no credential may be told to log in, and so may one whose credential the agent would
/// refuse. Neither shares an answer. A test's recording is for anyone.
async fn is_public(gateway: &Gateway, send: &Incoming) -> bool {
    gateway.caching.public.is_some()
        && (gateway.cache.mode().uses_recordings()
            || (send.headers.keys().any(|name| is_credential(name))
                && gateway.caching.credentials.is_member(gateway, send).await))
}

pub(crate) async fn answer(gateway: &Arc<Gateway>, incoming: Incoming) -> Response<Body> {
    let (directive, mode) = (directive(gateway, &incoming), gateway.cache.mode());
    let wants_only_a_hit = gateway.caching.obeys_cache_control
        && mode != Mode::DryRun
        && wants_only_a_hit(&incoming.headers);
    let mut known = None;
    if mode.uses_recordings() {
        if let Err(error) =
            gateway.cards.recorded.check(gateway, request_headers::as_anyone(&incoming)).await
        {
            let response =
                dialect::bad_gateway(&incoming.parts, Some(&incoming.a2a), &error.to_string());
            return with_outcome(response, Outcome::Failed);
        }
    } else {
        if directive != Directive::Bypass {
            known = deploy(gateway, &incoming).await;
        }
        if known.is_none() && wants_only_a_hit {
            return not_stored(&incoming);
        } else if known.is_none() {
            count_bypass(&gateway.cache, &gateway.agent);
            let mut response = pass_on(gateway, incoming).await;
            response.extensions_mut().get_or_insert(Outcome::Miss(MissCause::Bypassed));
            return response;
        }
    }
    let call = Arc::new(Call {
        gateway: gateway.clone(),
        content: content::of_send(&send_of(&incoming).request, &gateway.cache),
        deploy: known,
        is_public: is_public(gateway, &incoming).await,
        directive,
        wants_only_a_hit,
        incoming,
    });
    let lookup = call.clone();
    waiting::answer(call, Box::pin(async move { aobserve(lookup.find()).await })).await
}
