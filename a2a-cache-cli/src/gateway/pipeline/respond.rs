//! Turns what a send has found into its response: a hit is replayed, and a miss goes to `run`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use a2a::A2AError;
use a2a_cache::exchange::recording::Filling;
use a2a_cache::exchange::send::{Found, Replay, Sender};
use a2a_cache::{MissCause, Source};
use axum::body::Body;
use http::{Response, StatusCode};

use super::call::{Call, Finding};
use super::forward::forward_a2a;
use super::run;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::conversations::leading;
use crate::gateway::http::response_headers::{self, tell_time_left};
use crate::gateway::report::outcome::{Details, Pass};
use crate::gateway::report::outcome::{Outcome, with_outcome};
use crate::gateway::tasks::{HitTask, Record};
use crate::gateway::{Gateway, dialect};

/// What a waiting task is allowed beyond `--max-wait`, before it is taken to be lost with its replica.
const SLACK: Duration = Duration::from_mins(5);

pub(crate) fn not_stored(send: &Incoming) -> Response<Body> {
    let error = A2AError::internal("no answer is stored, and the request says `only-if-cached`");
    with_outcome(send.a2a.error(StatusCode::GATEWAY_TIMEOUT, &error), Outcome::Failed)
}

impl Call {
    pub(crate) async fn respond(self: Arc<Self>, (found, report): Finding) -> Response<Body> {
        let Incoming { a2a, caller, .. } = &self.incoming;
        let mut details =
            Details { key: report.as_ref().and_then(|it| it.key.clone()), ..Details::default() };
        let mut response = match found {
            Found::Hit(replay) => {
                let record = Record::new(&self.send().request.message);
                if let Some(response) = self.replay(record, replay).await {
                    with_outcome(
                        response,
                        Outcome::Hit(report.map_or(Source::Memory, |it| it.source)),
                    )
                } else {
                    let (parts, body) = self.as_sent();
                    let mut response = forward_a2a(&self.gateway, parts, body, a2a, caller).await;
                    response.extensions_mut().get_or_insert(Outcome::Passed(Pass::NotReplayable));
                    response
                }
            }
            Found::Run(_) if self.wants_only_a_hit => not_stored(&self.incoming),
            Found::Run(guard) => {
                let cause = report.and_then(|it| it.cause).unwrap_or(MissCause::NewKey);
                if cause == MissCause::NewKey {
                    let nearest = self.gateway.caching.varying.nearest(&self.outline());
                    details.differs_in = nearest.map(|(parts, _)| parts).unwrap_or_default();
                }
                let would_hit = cause == MissCause::WouldHit;
                let mut response = run::start(self, guard, would_hit).await;
                response.extensions_mut().get_or_insert(if would_hit {
                    Outcome::WouldHit
                } else {
                    Outcome::Miss(cause)
                });
                response
            }
            Found::NotRecorded(failure) => {
                let error = A2AError::internal(failure.to_string());
                with_outcome(a2a.error(StatusCode::INTERNAL_SERVER_ERROR, &error), Outcome::Failed)
            }
        };
        response.extensions_mut().insert(details);
        response
    }

    /// The reply of a hit whose task is `record`. `None` if the caller's dialect can't express the answer, or its conversation has gone on without it.
    pub(crate) async fn replay(&self, record: Record, replay: Replay) -> Option<Response<Body>> {
        let Gateway { cache, tasks, caching, .. } = &*self.gateway;
        caching.varying.hit(&self.incoming.headers);
        if let Some(conversations) = &self.gateway.conversations {
            let (parts, caller) =
                (self.as_leading_parts(&record, &replay)?, &self.incoming.caller.id);
            Box::pin(conversations.begin_with_hit(&record.context_id, caller, parts, &replay))
                .await
                .then_some(())?;
        }
        let (recording, age) = (replay.recording.clone(), replay.age);
        let (left, had) = (replay.time_left(cache), self.joiner.place_in(&recording)?);
        let mut response = tasks.create(&self.incoming, record, replay, had).await?;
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

    /// A task of its own, for a send that waits for an identical one's run.
    pub(crate) fn waiting_task(&self) -> HitTask {
        let limit = self.gateway.caching.max_wait.saturating_add(SLACK);
        HitTask {
            record: Record::new(&self.send().request.message).waiting_for(limit),
            answer: None,
        }
    }

    fn as_leading_parts(&self, record: &Record, replay: &Replay) -> Option<Vec<a2a::Part>> {
        let message = &self.send().request.message;
        let filling = Filling {
            task: &record.id,
            context: &record.context_id,
            message: &message.message_id,
            content: &self.incoming.message_content()?,
            id_prefix: &record.id,
            others: &replay.values,
            time: SystemTime::now(),
            age: replay.age,
        };
        let answer = filling.fill(&replay.recording.reply()?.to_string());
        Some(leading::exchange(
            &message.parts,
            Some(&dialect::typed(&answer, replay.recording.dialect)?),
        ))
    }
}
