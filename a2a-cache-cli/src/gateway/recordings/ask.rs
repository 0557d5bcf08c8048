//! Gives one turn to the agent, and follows its task until that ends or asks for input.

use std::time::Duration;

use a2a_cache::MissCause;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::event::{self, Kind, Style};
use a2a_cache::exchange::recording::unfold;
use a2a_cache::exchange::reply_headers::is_event_stream;
use axum::body::{Body, Bytes, to_bytes};
use futures_util::StreamExt;
use http::{Response, StatusCode};
use tokio::sync::watch;

use super::conversation::Progress;
use super::names::Names;
use super::request::{Method, Request};
use super::turn::{Answer, Error};
use crate::gateway::Gateway;
use crate::gateway::conversations::leading;
use crate::gateway::dialect::{Stage, result_in, stage_of, task_id_of};
use crate::gateway::http::response_headers::lasting;
use crate::gateway::http::tee::Tee;
use crate::gateway::report::outcome::{Outcome, with_outcome};

const POLL: Duration = Duration::from_millis(50);

/// What the caller gets of a turn that is not recorded, as the agent was down, busy or refused it.
pub(crate) struct Failure(pub Box<Response<Body>>);

pub(crate) fn failure(request: &Request, why: impl std::fmt::Display) -> Failure {
    tracing::warn!("a turn was not recorded, so its replay will fail: {why}");
    let error = a2a::A2AError::internal(why.to_string());
    Failure(
        with_outcome(request.call.error(StatusCode::BAD_GATEWAY, &error), Outcome::Failed).into(),
    )
}

struct Asking<'a> {
    gateway: &'a Gateway,
    request: &'a Request,
    agents: &'a mut Names,
    progress: &'a watch::Sender<Progress>,
    /// The agent's id for its task, and how it writes an event.
    task: Option<(String, Style)>,
}

/// Tells `progress` of all but the end, so that the caller gets that only once the turn is stored.
pub(crate) async fn ask(
    gateway: &Gateway,
    request: &Request,
    params: &Json,
    agents: &mut Names,
    progress: &watch::Sender<Progress>,
) -> Result<Answer, Failure> {
    let sent = gateway.upstream.send(request.for_agent(params, agents).map(Body::from)).await;
    let response = sent.map_err(|error| failure(request, error))?;
    let (status, is_stream) = (response.status(), is_event_stream(response.headers()));
    if !(status.is_success() || matches!(status.as_u16(), 400 | 404 | 409 | 415 | 422)) {
        failure(request, format!("the agent answered with HTTP {status}"));
        return Err(Failure(with_outcome(response, Outcome::Miss(MissCause::NewKey)).into()));
    }
    progress.send_modify(|it| it.answer.headers = lasting(response.headers()));

    let mut this = Asking { gateway, request, agents, progress, task: None };
    let last = if is_stream {
        this.read_events(response.into_body()).await?
    } else {
        let reply = this.whole(response).await?;
        Some(this.read(status, &reply).ok_or_else(|| {
            failure(request, format!("the agent answered with HTTP {status} and no result"))
        })?)
    };
    let answer = || progress.borrow().answer.clone();
    let (mut result, end) = match last {
        Some(Err(error)) => return Ok(Answer { error: Some(error), ..answer() }),
        Some(Ok(last)) if is_stream => (None, Some(last)),
        Some(Ok(result)) => (Some(result), None),
        None => (None, None),
    };
    if let Some(end) = &end {
        // The agent's own task may hold more than its events add up to.
        let mut answer = answer();
        answer.events.push(end.clone().into_raw());
        let task = this.get_task().await.filter(|task| !is_working(task));
        answer.result =
            task.or_else(|| answer.state(request.call.binding.into())).map(Json::into_raw);
        return Ok(answer);
    }
    while request.method != Method::Cancel && result.as_ref().is_none_or(is_working) {
        progress.send_modify(|it| it.answer.result = result.map(Json::into_raw));
        tokio::time::sleep(POLL).await;
        result = Some(
            this.get_task()
                .await
                .ok_or_else(|| failure(request, "the agent did not give its task"))?,
        );
    }
    let mut answer = answer();
    let end = result
        .clone()
        .filter(|_| is_stream)
        .and_then(|it| unfold(it, request.call.binding.into())?.pop());
    answer.events.extend(end.map(Json::into_raw));
    Ok(Answer { result: result.map(Json::into_raw), ..answer })
}

fn is_working(result: &Json) -> bool {
    stage_of(&mut result.clone()) == Some(Stage::Working)
}

impl Asking<'_> {
    async fn whole(&self, response: Response<Body>) -> Result<Bytes, Failure> {
        let body = to_bytes(response.into_body(), self.gateway.size_limit).await;
        body.map_err(|_| {
            failure(self.request, "the agent's reply broke off, or is past --size-limit")
        })
    }

    /// The result or the error in a reply or an event, with names for its ids.
    fn read(&mut self, status: StatusCode, body: &[u8]) -> Option<Result<Json, Error>> {
        let turn = self.request.number;
        let mut result = match result_in(body) {
            Ok(result) => result,
            Err(error) => {
                let mut body = error.and(Json::parse(str::from_utf8(body).ok()?))?;
                body.take("id");
                return Some(Err(Error {
                    status: status.as_u16(),
                    body: self.agents.blank(turn, &body).into_raw(),
                }));
            }
        };
        stage_of(&mut result)?;
        if self.task.is_none() {
            self.task = task_id_of(&mut result).map(|id| (id, Style::of(&mut result)));
        }
        leading::remove(&mut result);
        Some(Ok(self.agents.blank(turn, &result)))
    }

    /// The event that ends the turn, or `None` if the stream ends without one.
    async fn read_events(&mut self, body: Body) -> Result<Option<Result<Json, Error>>, Failure> {
        let ((mut tee, _), limit) = (Tee::new(body), self.gateway.size_limit);
        let (mut events, mut bytes) = (tee.events(limit), 0);
        while let Some(event) = events.next().await {
            let data = event
                .map(|event| event.data.unwrap_or_default())
                .ok()
                .filter(|it| bytes + it.len() <= limit);
            let data = data
                .ok_or_else(|| failure(self.request, "the agent's stream is past --size-limit"))?;
            let is_first = self.task.is_none();
            bytes += data.len();
            match self.read(StatusCode::OK, data.as_bytes()) {
                Some(Ok(mut event)) => {
                    // The stream of a follow-up may begin with the task as it was before.
                    let is_old = is_first
                        && self.request.task.is_some()
                        && stage_of(&mut event) == Some(Stage::Interrupted);
                    if !is_old && !is_working(&event) {
                        return Ok(Some(Ok(event)));
                    }
                    self.progress.send_modify(|it| it.answer.events.push(event.into_raw()));
                }
                Some(error) => return Ok(Some(error)),
                None => {}
            }
        }
        Ok(None)
    }

    /// The task, written as the result of a send.
    async fn get_task(&mut self) -> Option<Json> {
        let ((id, style), request) = (self.task.clone()?, self.request);
        let response = self
            .gateway
            .upstream
            .send(request.call.get_task(request.callers_headers.clone(), &id))
            .await
            .ok()?;
        let reply = to_bytes(response.into_body(), self.gateway.size_limit).await.ok()?;
        let (_, task) = event::unwrap(self.read(StatusCode::OK, &reply)?.ok()?)?;
        Some(style.event(Kind::Task, task))
    }
}
