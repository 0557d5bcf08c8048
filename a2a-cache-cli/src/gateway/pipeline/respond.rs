//! Turns what a send has found into its response: a hit is replayed, and a miss goes to `run`.

use std::sync::Arc;

use a2a::A2AError;
use a2a_cache::exchange::send::{Found, Replay, Sender};
use a2a_cache::{MissCause, Source};
use axum::body::Body;
use http::{Response, StatusCode};

use super::call::{Call, Finding};
use super::forward::forward_a2a;
use super::run;
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::http::response_headers::{self, tell_time_left};
use crate::gateway::report::log::{Outcome, with_outcome};
use crate::gateway::tasks::Record;

pub(crate) fn not_stored(send: &Incoming) -> Response<Body> {
    let error = A2AError::internal("no answer is stored, and the request says `only-if-cached`");
    with_outcome(send.a2a.error(StatusCode::GATEWAY_TIMEOUT, &error), Outcome::Failed)
}

impl Call {
    pub(crate) async fn respond(self: Arc<Self>, (found, report): Finding) -> Response<Body> {
        let Incoming { parts, body, a2a, caller, .. } = &self.incoming;
        match found {
            Found::Hit(replay) => {
                let record = Record::new(&self.send().request.message);
                match self.replay(record, replay).await {
                    Some(response) => with_outcome(
                        response,
                        Outcome::Hit(report.map_or(Source::Memory, |it| it.source)),
                    ),
                    None => {
                        forward_a2a(&self.gateway, parts.clone(), body.clone(), a2a, caller).await
                    }
                }
            }
            Found::Run(_) if self.wants_only_a_hit => not_stored(&self.incoming),
            Found::Run(guard) => {
                let key = report.as_ref().and_then(|it| it.key.clone());
                let outcome = match report {
                    Some(report) if report.would_hit() => Outcome::WouldHit,
                    report => {
                        Outcome::Miss(report.and_then(|it| it.cause).unwrap_or(MissCause::NewKey))
                    }
                };
                let mut response = run::start(self, guard).await;
                response.extensions_mut().get_or_insert(outcome);
                response.extensions_mut().insert(key);
                response
            }
            Found::NotRecorded(failure) => {
                let error = A2AError::internal(failure.to_string());
                with_outcome(a2a.error(StatusCode::INTERNAL_SERVER_ERROR, &error), Outcome::Failed)
            }
        }
    }

    /// The reply of a hit whose task is `record`. `None` if the caller's dialect can't express the answer.
    pub(crate) async fn replay(&self, record: Record, replay: Replay) -> Option<Response<Body>> {
        let Gateway { cache, tasks, caching, .. } = &*self.gateway;
        caching.varying.hit(&self.incoming.headers);
        let (recording, age) = (replay.recording.clone(), replay.age);
        let left = replay.time_left(cache);
        let mut response = tasks.create(&self.incoming, record, replay).await?;
        let is_stream = self.send().is_stream;
        response_headers::repeat(&recording, is_stream, || self.unkeyed(), response.headers_mut());
        if let Some(status) = recording.http_status.filter(|_| !is_stream) {
            *response.status_mut() = StatusCode::from_u16(status).ok()?;
        }
        if !cache.mode().uses_recordings() {
            response.headers_mut().insert(http::header::AGE, age.as_secs().into());
            tell_time_left(response.headers_mut(), left);
        }
        Some(response)
    }
}
