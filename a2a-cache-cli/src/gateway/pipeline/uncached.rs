//! A send that is not cached. If the agent may write, its run is followed to the end, so that its markers are
//! seen though its caller hangs up, or waits for a webhook.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a_cache::Mode;
use a2a_cache::command::util::Unpoison;
use a2a_cache::exchange::json::Json;
use axum::body::{Body, to_bytes};
use futures_util::FutureExt;
use http::Response;
use tokio::sync::oneshot;

use super::forward::pass_on;
use super::run::unless_abandoned;
use super::writes::{self, Asked};
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::dialect::{self, Stage, result_in, stage_of, task_id_of};
use crate::gateway::http::request_headers;
use crate::gateway::http::results::{self, Editor};
use crate::gateway::http::tee::{Gone, Tee};
use crate::gateway::report::outcome::Pass;

const POLL: Duration = Duration::from_millis(250);

/// The task that the last result showed as working.
#[derive(Clone, Default)]
struct Working(Arc<Mutex<Option<String>>>);

impl Editor for Working {
    async fn edit(&mut self, result: &mut Json) -> bool {
        *self.0.lock().unpoison() =
            task_id_of(result).filter(|_| stage_of(result) == Some(Stage::Working));
        false
    }
}

pub(crate) async fn answer(
    gateway: &Arc<Gateway>,
    incoming: Incoming,
    reason: Pass,
) -> Response<Body> {
    if !gateway.obeyed.agent_may_write()
        || gateway.cache.mode() != Mode::Normal
        || incoming.a2a.send().is_none()
    {
        return pass_on(gateway, incoming, reason).await;
    }
    let (parts, request) = (incoming.parts.clone(), incoming.a2a.subscription(""));
    let (to_caller, response) = oneshot::channel();
    gateway.runs.spawn(follow(gateway.clone(), incoming, reason, to_caller));
    response
        .await
        .unwrap_or_else(|_| dialect::bad_gateway(&parts, Some(&request), "the run was lost"))
}

async fn follow(
    gateway: Arc<Gateway>,
    incoming: Incoming,
    reason: Pass,
    mut to_caller: oneshot::Sender<Response<Body>>,
) -> Option<()> {
    let (caller, request) = (incoming.caller.clone(), incoming.a2a.subscription(""));
    let (headers, working) =
        (request_headers::as_caller(&gateway.caching, &incoming), Working::default());
    let hung_up = to_caller.closed().map(|()| Gone::HungUp);
    let response =
        unless_abandoned(&gateway, true, pass_on(&gateway, incoming, reason), hung_up).await?;
    let (head, body) =
        results::edit(response, gateway.size_limit, working.clone()).await.into_parts();
    let (mut tee, body) = Tee::new(body);
    _ = to_caller.send(Response::from_parts(head, body));
    let abandoned = tee.abandoned();
    let to_the_end = async {
        while tee.next().await.is_some() {}
        let id = working.0.lock().unpoison().take().filter(|_| caller.repeats_its_headers())?;
        while !gateway.runs.is_closed() {
            tokio::time::sleep(POLL).await;
            let response =
                gateway.upstream.send(request.get_task(headers.clone(), &id)).await.ok()?;
            let reply =
                writes::watch(&gateway, Some(&caller), Asked::ForTasks, response).await.into_body();
            let mut task = result_in(&to_bytes(reply, gateway.size_limit).await.ok()?).ok()?;
            (stage_of(&mut task)? == Stage::Working).then_some(())?;
        }
        Some(())
    };
    unless_abandoned(&gateway, true, to_the_end, abandoned).await?
}
