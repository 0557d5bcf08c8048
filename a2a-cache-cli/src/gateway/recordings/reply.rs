//! Serves a turn, or the task that it left, under the caller's ids.

use std::convert::Infallible;
use std::sync::Arc;

use a2a::A2AError;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::{event, unfold};
use axum::body::Body;
use futures_util::{FutureExt, StreamExt, stream};
use http::{Response, StatusCode};

use super::conversation::{Conversation, Playing, Progress};
use super::turn::Error;
use crate::gateway::dialect::{self, A2aRequest, Operation, Stage, stage_of, task_id_of};
use crate::gateway::http::response_headers::repeat_lasting;
use crate::gateway::tasks::trim_history;

#[derive(Clone)]
pub(crate) struct Reader {
    pub conversation: Arc<Conversation>,
    pub turn: Arc<Playing>,
}

impl Reader {
    /// The task or the direct message as it is now, in the dialect of `request`.
    fn state(&self, request: &A2aRequest) -> Option<Json> {
        let dialect = self.turn.dialect;
        let state = self.turn.progress.borrow().answer.state(dialect)?;
        let state = self.conversation.fill(&state.to_string());
        let is_same = dialect == request.binding.into();
        Json::parse(&if is_same {
            state
        } else {
            dialect::translate(&state, dialect, request.binding)?
        })
    }

    fn error_json(&self, request: &A2aRequest, error: &Error) -> String {
        let mut body =
            Json::parse(&self.conversation.fill(error.body.get())).unwrap_or(Json::object([]));
        if request.binding.is_json_rpc() {
            body.set("id", Json::of(&request.rpc_id));
        }
        body.to_string()
    }

    /// The reply to the turn's own request, or to a get or a subscription. `None` if the recording is damaged.
    pub(crate) fn respond(&self, request: &A2aRequest) -> Option<Response<Body>> {
        let (error, has_events) = {
            let answer = &self.turn.progress.borrow().answer;
            (answer.error.clone(), !answer.events.is_empty())
        };
        let one = |json: Json| request.respond(request.body_with(&json.to_string()));
        let mut response = match (&request.operation, error) {
            (Operation::Get { history_length, .. }, _) => {
                let mut task = self.state(request)?;
                history_length
                    .and_then(|it| it.try_into().ok())
                    .inspect(|it| trim_history(&mut task, *it));
                one(event::unwrap(task)?.1)
            }
            (Operation::Subscribe { .. }, _) => self.subscription(request)?,
            _ if has_events => self.events(request),
            (_, Some(error)) => {
                let mut response = request
                    .error(StatusCode::from_u16(error.status).ok()?, &A2AError::internal(""));
                *response.body_mut() = self.error_json(request, &error).into();
                response
            }
            // However far the task had got, so that a test polls for it both when it records and when it replays.
            (Operation::Send(send), None) if send.returns_at_once() => {
                one(unfold(self.state(request)?, request.binding.into())?.into_iter().next()?)
            }
            (_, None) => one(self.state(request)?),
        };
        repeat_lasting(&self.turn.progress.borrow().answer.headers, response.headers_mut());
        Some(response)
    }

    fn events(&self, request: &A2aRequest) -> Response<Body> {
        let start = (self.clone(), Arc::new(request.subscription("")), Some(0));
        let events = stream::unfold(
            start,
            async |(this, request, sent): (Self, Arc<A2aRequest>, Option<usize>)| {
                let (mut progress, sent) = (this.turn.progress.clone(), sent?);
                let is_news = |it: &Progress| it.is_over || it.answer.events.len() > sent;
                let next = progress.wait_for(is_news).await.ok()?.answer.events.get(sent).cloned();
                Some(match next {
                    Some(event) => (
                        request.body_with(&this.conversation.fill(event.get())),
                        (this, request, Some(sent + 1)),
                    ),
                    None => (this.end(&request).await?, (this, request, None)),
                })
            },
        );
        request.respond(Body::from_stream(events.map(Ok::<_, Infallible>)))
    }

    /// What follows the events of a turn that is over: its error, or how a later turn ended its task.
    async fn end(&self, request: &A2aRequest) -> Option<Vec<u8>> {
        let (error, is_unfinished) = {
            let answer = &self.turn.progress.borrow().answer;
            (answer.error.clone(), answer.is_unfinished)
        };
        if let Some(error) = error {
            return Some(request.error_event_of(&self.error_json(request, &error)).into());
        }
        let id = task_id_of(&mut self.state(request).filter(|_| is_unfinished)?)?;
        let mut tasks = self.conversation.tasks.subscribe();
        let later = tasks
            .wait_for(|it| it.get(&id).is_some_and(|it| !Arc::ptr_eq(it, &self.turn)))
            .await
            .ok()?[&id]
            .clone();
        let last = Self { turn: later, ..self.clone() }.updates(request).await?.pop()?;
        Some(request.body_with(&last.to_string()))
    }

    /// The events that tell its task, once the turn is over.
    async fn updates(&self, request: &A2aRequest) -> Option<Vec<Json>> {
        self.turn.progress.clone().wait_for(|it| it.is_over).await.ok()?;
        unfold(self.state(request)?, request.binding.into())
    }

    /// A replayed task has settled before anyone subscribes, so every subscription gets it from its start.
    fn subscription(&self, request: &A2aRequest) -> Option<Response<Body>> {
        let first = unfold(self.state(request)?, request.binding.into())?.into_iter().next()?;
        let (this, own) = (self.clone(), request.subscription(""));
        let rest = async move {
            let updates = this.updates(&own).await?;
            if stage_of(&mut this.state(&own)?) == Some(Stage::Working) {
                return this.end(&own).await;
            }
            Some(updates.iter().skip(1).flat_map(|it| own.body_with(&it.to_string())).collect())
        };
        let events = stream::iter([request.body_with(&first.to_string())])
            .chain(rest.map(Option::unwrap_or_default).into_stream());
        Some(request.respond(Body::from_stream(events.map(Ok::<_, Infallible>))))
    }
}
