//! In the record and replay modes, finds a request's conversation and its turn, and has a new turn recorded.

use std::sync::Arc;
use std::time::Duration;

use a2a::A2AError;
use a2a_cache::command::util::hex_digest;
use a2a_cache::exchange::directive::Directive;
use a2a_cache::exchange::shelf::{Place, Vacancy};
use a2a_cache::{MissCause, Mode, Report, Source, aobserve, arefresh};
use axum::body::Body;
use futures_util::FutureExt;
use http::header::AGE;
use http::{Response, StatusCode};
use serde_json::value::RawValue;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;

use super::{dispatch, send};
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::dialect::{self, Operation};
use crate::gateway::http::request_headers;
use crate::gateway::recordings::ask::{Failure, ask, failure};
use crate::gateway::recordings::reply::Reader;
use crate::gateway::recordings::{
    Answer, Conversation, History, Method, Playing, Progress, Recordings, Reference, Request, Step,
    Turn, catch_up,
};
use crate::gateway::report::outcome::{Details, Outcome, with_outcome};
use crate::gateway::{Gateway, tasks};

fn failed(incoming: &Incoming, message: impl Into<String>) -> Response<Body> {
    let error = A2AError::internal(message.into());
    with_outcome(incoming.a2a.error(StatusCode::INTERNAL_SERVER_ERROR, &error), Outcome::Failed)
}

pub(crate) async fn answer(
    gateway: &Arc<Gateway>,
    recordings: &Arc<Recordings>,
    incoming: Incoming,
) -> Response<Body> {
    let (a2a, caller) = (&incoming.a2a, &incoming.caller.id);
    let known = a2a.task_id().and_then(|id| {
        let conversation = recordings.find(caller, id)?;
        Some(Reader { turn: conversation.last_turn(id)?, conversation })
    });
    let method = match (&a2a.operation, &known) {
        // A recording of a single send, in the format before turns, leaves the task of a hit.
        _ if a2a.task_id().is_some_and(tasks::is_ours) => {
            return dispatch::answer(gateway, incoming).await;
        }
        (Operation::Send(send), _) if !send::has_webhook(&incoming) => {
            if send.is_stream {
                Method::Stream
            } else {
                Method::Send
            }
        }
        (Operation::Cancel { .. }, Some(_)) => Method::Cancel,
        (Operation::Get { .. } | Operation::Subscribe { .. }, Some(reader)) => {
            let response = reader.respond(a2a).map(|it| with_outcome(it, Outcome::Task));
            return response
                .unwrap_or_else(|| failed(&incoming, "this task's recording is damaged"));
        }
        (
            Operation::Get { id, .. } | Operation::Subscribe { id } | Operation::Cancel { id },
            None,
        ) => {
            return with_outcome(a2a.refusal(&A2AError::task_not_found(id)), Outcome::Task);
        }
        _ => return dispatch::answer(gateway, incoming).await,
    };
    if let Err(error) =
        gateway.cards.recorded.check(gateway, request_headers::as_anyone(&incoming)).await
    {
        return with_outcome(
            dialect::bad_gateway(&incoming.parts, Some(a2a), &error.to_string()),
            Outcome::Failed,
        );
    }
    known.as_ref().inspect(|it| it.turn.cut.cancel());
    let conversation =
        known.map_or_else(|| recordings.open(a2a.context_id()), |it| it.conversation);
    let shown = incoming.without_ignored(&gateway.caching);
    match Taking::begin(
        gateway,
        recordings,
        conversation,
        shown.as_ref().unwrap_or(&incoming),
        method,
    )
    .await
    {
        Some(taking) => taking.take(incoming).await,
        None => failed(&incoming, "this request can't be recorded"),
    }
}

/// A turn that has its conversation to itself.
struct Taking {
    gateway: Arc<Gateway>,
    recordings: Arc<Recordings>,
    conversation: Arc<Conversation>,
    history: OwnedMutexGuard<History>,
    request: Arc<Request>,
    after: Vec<String>,
    digest: String,
}

impl Taking {
    async fn begin(
        gateway: &Arc<Gateway>,
        recordings: &Arc<Recordings>,
        conversation: Arc<Conversation>,
        incoming: &Incoming,
        method: Method,
    ) -> Option<Self> {
        // They are read first, so that two conversations that refer to each other don't wait for each other.
        let mut others = Vec::new();
        for id in incoming
            .a2a
            .send()
            .iter()
            .flat_map(|it| it.request.message.reference_task_ids.iter().flatten())
        {
            let Some(other) = recordings.find(&incoming.caller.id, id) else { continue };
            let name = other.callers().task(id).map(str::to_owned);
            if let Some(name) = name.filter(|_| conversation.callers().task(id).is_none()) {
                others.push((id, name, other.history.lock().await.clone()));
            }
        }
        let history = conversation.history.clone().lock_owned().await;
        let (number, mut callers) = (history.steps.len() + 1, conversation.callers());
        callers.forget(number);
        let reference = |(id, other_name, History { steps, agents }): (&String, _, _)| Reference {
            name: callers.name("task", number, id),
            other_name,
            steps,
            agents,
        };
        let references = others.into_iter().map(reference).collect();
        let request = Arc::new(Request::new(
            &gateway.caching,
            incoming,
            (number, method),
            &mut callers,
            references,
        )?);
        drop(callers);
        let before =
            [&history.steps].into_iter().chain(request.references.iter().map(|it| &it.steps));
        let after: Vec<_> =
            before.filter_map(|steps| Some(steps.last()?.digest_for(method))).collect();
        let digest = hex_digest(&[&gateway.caching.version, &after.concat(), &request.shown]);
        Some(Self {
            gateway: gateway.clone(),
            recordings: recordings.clone(),
            conversation,
            history,
            request,
            after,
            digest,
        })
    }

    async fn place(&self, incoming: &Incoming) -> (Place<Turn>, Option<Report>) {
        let place = || {
            aobserve(self.recordings.shelf.place::<Turn>(&self.digest, &self.gateway.caching.tags))
        };
        let is_refresh = incoming.a2a.send().is_some()
            && send::directive(&self.gateway, incoming) == Directive::Refresh;
        if !is_refresh {
            match place().await {
                // This time, the test may wait for its end.
                (Place::Taken(turn), _)
                    if self.gateway.cache.mode() == Mode::Record
                        && turn.value().answer.is_unfinished => {}
                found => return found,
            }
        }
        arefresh(place()).await
    }

    async fn take(mut self, incoming: Incoming) -> Response<Body> {
        let (place, report) = self.place(&incoming).await;
        let (progress, watched) = watch::channel(Progress::default());
        let turn = Arc::new(Playing {
            caller: incoming.caller.id.clone(),
            dialect: incoming.a2a.binding.into(),
            progress: watched.clone(),
            cut: CancellationToken::new(),
        });
        let (reader, recordings) =
            (Reader { conversation: self.conversation.clone(), turn }, self.recordings.clone());
        let outcome = match place {
            Place::Taken(recorded) if recorded.value().format != Turn::FORMAT => {
                return failed(&incoming, "this turn's recording is in a newer format");
            }
            Place::Taken(recorded) => {
                self.history.agents = None;
                self.end(recorded.value().answer, &progress, &reader.turn);
                Outcome::Hit(report.as_ref().map_or(Source::Shared, |it| it.source))
            }
            Place::Vacant(vacancy) => {
                let is_early =
                    incoming.a2a.send().is_some_and(|it| it.is_stream || it.returns_at_once());
                let recording = self.gateway.runs.clone().spawn(self.record(
                    vacancy,
                    progress,
                    reader.turn.clone(),
                ));
                let is_ready = |it: &Progress| it.is_over || (is_early && it.answer.has_begun());
                if { watched }.wait_for(is_ready).map(|it| it.is_err()).await {
                    return recording
                        .await
                        .ok()
                        .and_then(Result::err)
                        .map_or_else(|| failed(&incoming, "the run was lost"), |it| *it.0);
                }
                if !reader.turn.progress.borrow().is_over {
                    recordings.note(&reader.conversation, &reader.turn);
                }
                Outcome::Miss(report.as_ref().and_then(|it| it.cause).unwrap_or(MissCause::NewKey))
            }
            Place::NotRecorded => return self.not_recorded(incoming, report).await,
        };
        let Some(mut response) = reader.respond(&incoming.a2a) else {
            return failed(&incoming, "this turn's recording is damaged");
        };
        if matches!(outcome, Outcome::Hit(_)) {
            response.headers_mut().insert(AGE, 0.into());
        }
        response
            .extensions_mut()
            .insert(Details { key: report.and_then(|it| it.key), ..Details::default() });
        with_outcome(response, outcome)
    }

    async fn record(
        mut self,
        vacancy: Vacancy<Turn>,
        progress: watch::Sender<Progress>,
        turn: Arc<Playing>,
    ) -> Result<(), Failure> {
        let (gateway, request, callers) =
            (&*self.gateway, &*self.request, self.conversation.callers().clone());
        let agents = self.history.agents.take();
        let (mut agents, params) =
            catch_up::prepare(gateway, &self.history.steps, agents, request, &callers).await?;
        let has_lost_its_task = request.is_follow_up() && !agents.awaited.is_empty();
        let is_stopping = async {
            while !(gateway.runs.is_closed() && progress.borrow().answer.has_begun()) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let unfinished = || Answer { is_unfinished: true, ..progress.borrow().answer.clone() };
        let answer = tokio::select! {
            biased;
            answer = ask(gateway, request, &params, &mut agents, &progress) => answer?,
            () = turn.cut.cancelled() => unfinished(),
            () = is_stopping => unfinished(),
        };
        if has_lost_its_task
            && answer.state(turn.dialect).is_some_and(|mut it| dialect::has_failed(&mut it))
        {
            return Err(failure(
                request,
                "the agent failed this follow-up without its own task. Give this test another opening",
            ));
        }
        let request = RawValue::from_string(request.shown.clone()).unwrap_or_default();
        vacancy
            .fill(Turn {
                format: Turn::FORMAT,
                after: self.after.clone(),
                request,
                answer: answer.clone(),
            })
            .await;
        self.history.agents = Some(agents);
        self.end(answer, &progress, &turn);
        Ok(())
    }

    fn end(mut self, answer: Answer, progress: &watch::Sender<Progress>, turn: &Arc<Playing>) {
        progress.send_modify(|it| it.answer = answer.clone());
        self.recordings.note(&self.conversation, turn);
        self.history.steps.push(Step { request: self.request, digest: self.digest, answer }.into());
        progress.send_modify(|it| it.is_over = true);
    }

    async fn not_recorded(self, incoming: Incoming, report: Option<Report>) -> Response<Body> {
        let Self { gateway, recordings, history, request, after, .. } = self;
        let (call, number) = (incoming.a2a.subscription(""), request.number);
        // Recordings in the format before turns are of single sends.
        if history.steps.is_empty() {
            let response = dispatch::answer(&gateway, incoming).await;
            if Outcome::of(&response) != Outcome::Failed {
                return response;
            }
        }
        let why = match report.and_then(|it| it.cause) {
            Some(MissCause::Unreadable) => Some("Its recording is damaged.".to_owned()),
            Some(MissCause::BackendDown) => Some("The backend is down or too slow.".to_owned()),
            _ => {
                let nearest = move || {
                    recordings.nearest(
                        (gateway.cache.namespace(), &gateway.agent),
                        &after,
                        &request.shown,
                    )
                };
                tokio::task::spawn_blocking(nearest).await.ok().flatten()
            }
        };
        let why = why.unwrap_or_else(|| "The agent has no recorded turn.".to_owned());
        let message = format!(
            "a2a-cache can't replay turn {number} of this conversation. {why} To record it, run once with A2A_CACHE_MODE=record"
        );
        with_outcome(
            call.error(StatusCode::INTERNAL_SERVER_ERROR, &A2AError::internal(message)),
            Outcome::Failed,
        )
    }
}
