//! Under `--safe-retries`, tells the first try of a send from its retries, and has a retry wait for the first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_cache::Mode;
use a2a_cache::exchange::retry::key_was_used;
use axum::body::Body;
use futures_util::FutureExt;
use http::{Response, StatusCode};
use tokio::time::{sleep, timeout};

use super::call::send_of;
use super::follow::advise;
use super::waiting::{KEEP_ALIVE, stream_until};
use super::{attach, dispatch, first_try};
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::report::outcome::{Outcome, with_outcome};
use crate::gateway::retries::{Claim, Record, Retries, SendId, State, TERM};

const OTHER_HEADERS: &str = "this message was sent before with other headers or cookies, so it is neither run again nor answered. \
                             If they don't say who is asking, name them in the gateway's --ignore-headers or --ignore-cookies";
const FIRST_LOOK: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_millis(100);

/// A retry may have new values in the metadata that is ignored.
fn send_id(gateway: &Gateway, incoming: &Incoming) -> Result<Option<SendId>, a2a::A2AError> {
    SendId::of(
        &gateway.agent,
        incoming.without_ignored(&gateway.caching).as_ref().unwrap_or(incoming),
    )
}

pub(crate) async fn answer(gateway: &Arc<Gateway>, mut incoming: Incoming) -> Response<Body> {
    let Some(retries) = gateway.retries.clone() else {
        if gateway.cache.mode() == Mode::DryRun
            && let Ok(Some(id)) = send_id(gateway, &incoming)
        {
            incoming.is_retry = gateway.repeats.note(&id);
        }
        return dispatch::answer(gateway, incoming).await;
    };
    let id = match send_id(gateway, &incoming) {
        Ok(Some(id)) => id,
        Ok(None) => return Box::pin(dispatch::answer(gateway, incoming)).await,
        Err(error) => {
            return with_outcome(
                incoming.a2a.error(StatusCode::BAD_REQUEST, &error),
                Outcome::Failed,
            );
        }
    };
    let claim = retries.claim(&id, false).await;
    let may_wait_in_a_stream = incoming.a2a.is_stream() && !matches!(claim, Claim::First(_));
    let request = may_wait_in_a_stream.then(|| incoming.a2a.subscription(""));
    let mut response = run_or_join(gateway.clone(), retries, incoming, id, claim).boxed();
    let Some(request) = request else { return response.await };
    match timeout(KEEP_ALIVE, &mut response).await {
        Ok(response) => response,
        Err(_) => stream_until(response, request, gateway.size_limit),
    }
}

async fn run_or_join(
    gateway: Arc<Gateway>,
    retries: Arc<Retries>,
    incoming: Incoming,
    id: SendId,
    mut claim: Claim,
) -> Response<Body> {
    // The try that was last seen running on another replica, and when.
    let (mut elsewhere, mut pause) = (None::<(Record, Instant)>, FIRST_LOOK);
    let record = loop {
        let record = match claim {
            Claim::First(first) => return first_try::start(gateway, incoming, first).await,
            Claim::Known(record) => Some(record),
            Claim::RunningElsewhere(record) => {
                Some(elsewhere.insert((record, Instant::now())).0.clone())
            }
            Claim::Unclear => elsewhere
                .take_if(|(_, seen)| seen.elapsed() > 2 * TERM)
                .map(|(record, _)| Record { state: State::Lost, ..record }),
        };
        match record {
            Some(record) if record.caller != id.caller => {
                advise(OTHER_HEADERS.into());
                return with_outcome(
                    incoming
                        .a2a
                        .error(StatusCode::CONFLICT, &a2a::A2AError::invalid_params(OTHER_HEADERS)),
                    Outcome::Failed,
                );
            }
            Some(record) if record.content != id.content => {
                let refusal = incoming.a2a.error(StatusCode::UNPROCESSABLE_ENTITY, &key_was_used());
                return with_outcome(refusal, Outcome::Failed);
            }
            Some(record) if record.state != State::Running => break record,
            Some(record) if record.task_id.is_some() && send_of(&incoming).returns_at_once() => {
                break record;
            }
            _ => {}
        }
        sleep(pause).await;
        pause = SLOWEST_LOOK.min(pause * 2);
        claim = retries.claim(&id, elsewhere.is_some()).await;
    };
    with_outcome(attach::answer(&gateway, &retries, &incoming, &id, &record).await, Outcome::Retry)
}
