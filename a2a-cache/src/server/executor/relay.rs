//! One request's way through the cache: a live run that is recorded, or a wait and a replay.
//!
//! It has a task of its own, so that the run and its storing don't depend on who reads the events.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use a2a::{A2AError, StreamResponse, TaskState};
use futures_util::{FutureExt, StreamExt, stream};

use super::control::{Control, Lifetime};
use super::outbox::{Item, Outbox};
use super::recorder::Recorder;
use super::recording::{self, MAX_EVENTS_AT_ONCE, Recording, own_task, status_event};
use super::request::{Attempt, Request};
use super::{Events, Exchange, is_stream};
use crate::Ttl;
use crate::clock::millis;
use crate::context::Context;
use crate::handler::Lookup;
use crate::key::Refusal;
use crate::miss::Miss;
use crate::server::events::{copy_context, ends_stream};
use crate::sync::Unpoison;

/// A request that has neither an answer nor a run after this long is told that work is under way.
const PATIENCE: Duration = Duration::from_millis(50);
/// The pause between the events of a replay that has too many to give at once.
const PACE: Duration = Duration::from_millis(2);

struct Relay {
    request: Request,
    control: Arc<Control>,
    outbox: Outbox,
    /// Whether the caller was told of its task while it waited. No direct message may follow that,
    /// and on a stream no other `Task`.
    has_task: AtomicBool,
    has_ended: AtomicBool,
}

pub(super) fn start(request: Request) -> Events {
    request.outer.tags(&request.settings.tags);
    let mut attempt = request.look_up(request.directive.max_age());
    if request.settings.remember.is_none()
        && let Lookup::Hit(Some(recording)) = attempt.lookup
    {
        if let Some(age) = request.accept(&recording, &attempt.observer) {
            return stream::iter(recording.replay(&request.context, age)).map(Ok).boxed();
        }
        attempt = look_past(&request, &recording);
    }
    let (outbox, events) = Outbox::new();
    let control = Control::new(request.settings.clone(), request.directive);
    let registration = control.register(&request.context.task_id);
    let (has_task, has_ended) = Default::default();
    let relay = Relay { request, control, outbox, has_task, has_ended };
    // An outer run learns through its context of the cached calls that are made within it.
    let mut around = Context::current();
    tokio::spawn(async move {
        let served = async {
            if AssertUnwindSafe(relay.serve(attempt)).catch_unwind().await.is_err() {
                relay.send(Err(A2AError::internal("the executor panicked")));
            }
            relay.outbox.flush().await;
        };
        let served = pin!(served);
        tokio::select! {
            biased;
            () = relay.abandoned() => {}
            () = relay.outbox.deliver() => {}
            () = around.drive(served) => {}
        }
        drop(registration);
    });
    events
}

/// Looks again, for something newer than `too_old`.
fn look_past(request: &Request, too_old: &Recording) -> Attempt {
    let max_age = request.directive.max_age();
    request.look_up(max_age.map(|max_age| max_age.saturating_sub(too_old.age_when_stored())))
}

/// What is still to be sent of a request's own run, once its recording has ended.
#[derive(Default)]
struct Live {
    events: Option<Events>,
    held_back: Option<Item>,
}

impl Relay {
    /// Returns when the caller has canceled, or gone before the end. One of those waiting then takes over.
    async fn abandoned(&self) {
        tokio::select! {
            () = self.control.canceled.notified() => return,
            () = self.outbox.closed() => {}
        }
        if self.has_ended.load(SeqCst) {
            std::future::pending::<()>().await;
        }
    }

    async fn serve(&self, attempt: Attempt) {
        let mut live = Live::default();
        if let Some((recording, age)) =
            self.meanwhile_working(self.answer(attempt, &mut live)).await
        {
            return self.replay(recording, age).await;
        }
        let mut rest = stream::iter(live.held_back).chain(stream::iter(live.events).flatten());
        // Nobody else waits for this run any more, so it can go at its consumer's pace.
        while !self.has_ended.load(SeqCst)
            && let Some(item) = rest.next().await
        {
            self.send(item);
            self.outbox.flush().await;
            tokio::task::consume_budget().await;
        }
    }

    async fn meanwhile_working<F: Future>(&self, answering: F) -> F::Output {
        let mut answering = pin!(answering);
        if let Ok(answered) = tokio::time::timeout(PATIENCE, &mut answering).await {
            return answered;
        }
        if !self.control.is_running.load(SeqCst) {
            let context = &self.request.context;
            // A unary call's task is stored already. Its one `Task` event is kept for the answer, as
            // the SDK's handler takes metadata and history from no other.
            self.send(Ok(if is_stream(context) {
                StreamResponse::Task(own_task(context, TaskState::Working))
            } else {
                status_event(context, TaskState::Working, None, None)
            }));
            self.has_task.store(true, SeqCst);
        }
        answering.await
    }

    /// Another request's run and its age, or `None` if this request ran the executor.
    async fn answer(&self, mut attempt: Attempt, live: &mut Live) -> Option<(Recording, Duration)> {
        loop {
            let recording = match attempt.lookup {
                Lookup::Hit(recording) => recording,
                Lookup::Miss(miss) => self.join_or_run(miss, live).await,
            };
            let recording = recording.filter(|_| live.events.is_none())?;
            if let Some(age) = self.request.accept(&recording, &attempt.observer) {
                return Some((recording, age));
            }
            attempt = look_past(&self.request, &recording);
        }
    }

    async fn join_or_run(
        &self,
        mut miss: Miss<Option<Recording>>,
        live: &mut Live,
    ) -> Option<Recording> {
        let revision = &self.control.revision;
        miss.tag(&self.request.settings.tags);
        miss.revised_by(revision.clone());
        let explain = |refusal| revision.lock().unpoison().refusal = Some(refusal);
        miss.arun(self.record(live).map(|recorded| recorded.map_err(explain).ok())).await
    }

    /// Gives up as soon as the run can't be stored, so that those waiting for it need not wait it out.
    async fn record(&self, live: &mut Live) -> Result<Recording, Refusal> {
        let Request { settings, cache, context, outer, .. } = &self.request;
        self.control.is_running.store(true, SeqCst);
        let mut recorder = Recorder::new(context, cache.core.limits.bytes);
        let events = live.events.insert(settings.inner.execute(self.request.context_for_run()));
        let is_nested = outer.directive().is_some();
        let mut has_ended = false;
        while !self.control.is_unwanted.load(SeqCst) {
            if has_ended {
                return self.finish(recorder);
            }
            let Some(item) = events.next().await else {
                self.has_ended.store(true, SeqCst);
                return Err(Refusal::Unfinished);
            };
            let noted = item.as_ref().map_or(Err(Refusal::IsErr), |event| recorder.note(event));
            has_ended = is_last(&item);
            if has_ended && is_nested {
                // The outer run ends with this, and must first learn this one's TTL and tags.
                live.held_back = Some(item);
            } else {
                self.send(item);
            }
            noted?;
            tokio::task::consume_budget().await;
        }
        Err(Refusal::DoNotCache)
    }

    fn finish(&self, recorder: Recorder) -> Result<Recording, Refusal> {
        let Request { settings, cache, context, content, outer, .. } = &self.request;
        let Lifetime { ttl, limit, age } = *self.control.lifetime.lock().unpoison();
        let usual = ttl.or(settings.ttl).unwrap_or(cache.core.ttl);
        let kept = limit.filter(|limit| *limit < usual.duration()).map_or(usual, Ttl::After);
        let is_set_by_run = ttl.is_some() || limit.is_some();
        self.control.revision.lock().unpoison().ttl = Some(kept);
        outer.builds_on(age, (is_set_by_run || settings.ttl.is_some()).then(|| kept.duration()));

        let asked = content.clone().canonical();
        let recording = recorder.finish(context, &asked)?;
        settings.varying.missed(&settings.agent, &asked, &self.request.audience());
        Ok(Recording {
            ttl_ms: is_set_by_run.then(|| millis(kept.duration())),
            age_ms: Some(millis(age)).filter(|age| *age > 0),
            ..recording
        })
    }

    async fn replay(&self, recording: Recording, age: Duration) {
        let Request { settings, context, .. } = &self.request;
        let events = recording.replay(context, age);
        if let Some(remember) = &settings.remember {
            let answer = recording::outcome(context, &events);
            if let Err(error) = remember(Exchange { context: copy_context(context), answer }).await
            {
                return self.send(Err(error));
            }
        }
        let events: Vec<_> = events.into_iter().flat_map(|event| self.fitted(event)).collect();
        for (number, event) in events.into_iter().enumerate() {
            if number >= MAX_EVENTS_AT_ONCE {
                tokio::time::sleep(PACE).await;
            }
            self.post(Ok(event));
            self.outbox.flush().await;
        }
    }

    fn send(&self, item: Item) {
        match item {
            Ok(event) => self.fitted(event).into_iter().for_each(|event| self.post(Ok(event))),
            Err(error) => self.post(Err(error)),
        }
    }

    fn post(&self, item: Item) {
        self.has_ended.fetch_or(is_last(&item), SeqCst);
        self.outbox.add(item);
    }

    /// `event` in a form that can follow what the caller was told while it waited.
    fn fitted(&self, event: StreamResponse) -> Vec<StreamResponse> {
        let context = &self.request.context;
        match event {
            event if !self.has_task.load(SeqCst) => vec![event],
            StreamResponse::Message(message) => {
                let metadata = message.metadata.clone();
                vec![status_event(context, TaskState::Completed, Some(message), metadata)]
            }
            StreamResponse::Task(mut task) => {
                if task.status.state == TaskState::Submitted {
                    task.status.state = TaskState::Working;
                }
                if is_stream(context) {
                    recording::as_updates(context, task)
                } else {
                    vec![StreamResponse::Task(task)]
                }
            }
            event => vec![event],
        }
    }
}

fn is_last(item: &Item) -> bool {
    item.as_ref().map_or(true, ends_stream)
}
