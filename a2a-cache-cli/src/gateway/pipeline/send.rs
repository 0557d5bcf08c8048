//! Decides whether a send that starts a task goes through the cache, and who may share its answer.

use std::sync::{Arc, Once, OnceLock};

use a2a_cache::exchange::content::{self, involves_a_task};
use a2a_cache::exchange::deploy::Deploy;
use a2a_cache::exchange::directive::{Directive, wants_only_a_hit};
use a2a_cache::exchange::headers::is_credential;
use a2a_cache::exchange::joining::Joiner;
use a2a_cache::exchange::send::count_bypass;
use a2a_cache::{Mode, aobserve};
use axum::body::{Body, Bytes};
use http::Response;

use super::call::{Call, send_of};
use super::respond::not_stored;
use super::{uncached, waiting};
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::report::outcome::Pass;

pub(super) fn has_webhook(send: &Incoming) -> bool {
    let configuration = send_of(send).request.configuration.as_ref();
    configuration.is_some_and(|asked| asked.task_push_notification_config.is_some())
}

pub(super) fn directive(gateway: &Gateway, send: &Incoming) -> Directive {
    let asked = || Directive::of(&send.headers, send_of(send).is_stream);
    gateway.caching.obeys_cache_control.then(asked).unwrap_or_default()
}

/// The deploy that would answer `send`, or why it does not go through the cache. Recordings have no deploy.
async fn deploy(
    gateway: &Arc<Gateway>,
    send: &Incoming,
    directive: Directive,
) -> Result<Option<Deploy>, Pass> {
    static WARNING: Once = Once::new();
    if has_webhook(send) {
        return Err(Pass::Webhook);
    } else if involves_a_task(&send_of(send).request.message) {
        return Err(Pass::RefersToATask);
    } else if send.is_later_turn && gateway.conversations.is_some() {
        return Err(Pass::LaterTurn);
    } else if directive == Directive::Bypass {
        return Err(Pass::NoStore);
    } else if gateway.cache.mode().uses_recordings() {
        return Ok(None);
    }
    let deploy = gateway.cards.facts.deploy(gateway, send).await.ok_or(Pass::NoCard)?;
    if !gateway.cards.facts.endpoints.has(&send.a2a) {
        WARNING.call_once(|| {
            tracing::warn!(
                "sends to an endpoint that the agent's card does not name are not cached"
            );
        });
        return Err(Pass::NotInTheCard);
    }
    Ok(Some(deploy))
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
    let deploy = match deploy(gateway, &incoming, directive).await {
        Ok(deploy) => deploy,
        Err(_) if wants_only_a_hit => return not_stored(&incoming),
        Err(reason) => {
            count_bypass(&gateway.cache, &gateway.agent);
            return uncached::answer(gateway, incoming, reason).await;
        }
    };
    let (incoming, whole_body) = match incoming.without_ignored(&gateway.caching) {
        Some(shown) => (shown, incoming.body),
        None => (incoming, Bytes::new()),
    };
    let call = Arc::new(Call {
        gateway: gateway.clone(),
        content: content::of_send(&send_of(&incoming).request, &gateway.cache),
        deploy,
        is_public: is_public(gateway, &incoming).await,
        directive,
        wants_only_a_hit,
        incoming,
        whole_body,
        obstacle: OnceLock::new(),
        joiner: Joiner::default(),
    });
    let lookup = call.clone();
    waiting::answer(call, Box::pin(async move { aobserve(lookup.find()).await })).await
}
