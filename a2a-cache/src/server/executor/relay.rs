//! One request's way through the cache: a live run that is recorded, or a wait and a replay.
//!
//! It has a task of its own, so that the run and its storing don't depend on who reads the events.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use a2a::{A2AError, StreamResponse, TaskState};
use futures_util::stream::Fuse;
use futures_util::{FutureExt, StreamExt, stream};

use super::control::{Cancellation, InnerAnswers, Listed, RECORDED, RecordedRun};
use super::outbox::{Item, Outbox};
use super::recorder::Recorder;
use super::recording::{self, MAX_EVENTS_AT_ONCE, Recording, own_task, status_event};
use super::request::Request;
use super::{Events, Exchange, is_stream, metering};
use crate::call::{CachedRun, Lookup, NotRecorded, Resolved, RunGuard};
use crate::policy::{Mode, NotStorable, Ttl};
use crate::server::events::{copy_context, ends_stream};
use crate::util::clock::millis;
use crate::util::sync::Unpoison;

/// A request that has neither an answer nor a run after this long is told that work is under way.
const WORKING_AFTER: Duration = Duration::from_millis(50);
/// The pause between the events of a replay that has too many to give at once.
const PACE: Duration = Duration::from_millis(2);

/// What a request is answered from.
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Found {
    /// Another request's run, and its age.
    Recording(Recording, Duration),
    /// A run of its own.
    Run(RunGuard<Option<Recording>>),
}

struct Relay {
    request: Request,
    cancellation: Listed<Cancellation>,
    outbox: Outbox,
    /// Whether the caller was told of its task while it waited. No direct message may follow that,
    /// and on a stream no other `Task`.
    has_task: AtomicBool,
    has_ended: AtomicBool,
}

pub(super) fn start(request: Request) -> Events {
    let lookup = request.look_up(request.directive.max_age());
    let lookup = match lookup {
        Lookup::Hit(hit) if request.settings.remember.is_none() => match request.accept(&hit) {
            Ok((recording, age)) => {
                return stream::iter(recording.replay(&request.context, age)).map(Ok).boxed();
            }
            Err(lookup) => lookup,
        },
        lookup => lookup,
    };
    let (outbox, events) = Outbox::new();
    let mut around = request.call_context();
    let cancellation = Cancellation::within(around.run.clone());
    let cancellation = request.settings.requests.insert(&request.context.task_id, cancellation);
    let (has_task, has_ended) = Default::default();
    let relay = Relay { request, cancellation, outbox, has_task, has_ended };
    tokio::spawn(async move {
        let served = async {
            if AssertUnwindSafe(relay.serve(lookup)).catch_unwind().await.is_err() {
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
    });
    events
}

impl Relay {
    /// Returns when the caller cancels, or leaves before the last event. A waiting request then takes over the run.
    async fn abandoned(&self) {
        tokio::select! {
            () = self.cancellation.value.canceled() => return,
            () = self.outbox.closed() => {}
        }
        if self.has_ended.load(SeqCst) {
            std::future::pending::<()>().await;
        }
    }

    async fn serve(&self, lookup: Lookup<Option<Recording>>) {
        match self.report_working_if_slow(self.find_answer(lookup)).await {
            Ok(Found::Recording(recording, age)) => self.replay(recording, age).await,
            Ok(Found::Run(guard)) => self.run(guard).await,
            Err(failure) => self.send(Err(A2AError::internal(failure.to_string()))),
        }
    }

    async fn report_working_if_slow<F: Future>(&self, answering: F) -> F::Output {
        let mut answering = pin!(answering);
        if let Ok(answered) = tokio::time::timeout(WORKING_AFTER, &mut answering).await {
            return answered;
        }
        let context = &self.request.context;
        // A unary call's task is stored already. Its one `Task` event is kept for the answer, as
        // the SDK's handler takes metadata and history from no other.
        self.send(Ok(if is_stream(context) {
            StreamResponse::Task(own_task(context, TaskState::Working))
        } else {
            status_event(context, TaskState::Working, None, None)
        }));
        self.has_task.store(true, SeqCst);
        answering.await
    }

    async fn find_answer(
        &self,
        mut lookup: Lookup<Option<Recording>>,
    ) -> Result<Found, Box<NotRecorded>> {
        loop {
            let hit = match lookup {
                Lookup::Hit(hit) => hit,
                Lookup::Miss(mut miss) => {
                    miss.tag(&self.request.settings.tags);
                    miss.expect_late_tags();
                    miss.compare_only(recording::parts);
                    match miss.resolve().await? {
                        Resolved::Hit(hit) => hit,
                        Resolved::Run(guard) => return Ok(Found::Run(guard)),
                    }
                }
            };
            match self.request.accept(&hit) {
                Ok((recording, age)) => return Ok(Found::Recording(recording, age)),
                Err(next) => lookup = next,
            }
        }
    }

    /// Runs the executor, and records it for as long as it may be stored.
    async fn run(&self, guard: RunGuard<Option<Recording>>) {
        let Request { settings, cache, context, directive, .. } = &self.request;
        self.cancellation.value.is_running.store(true, SeqCst);
        let run = RecordedRun {
            run: guard.control().clone(),
            directive: *directive,
            inner_answers: Mutex::default(),
            outer: self.request.outer.clone(),
        };
        let run = RECORDED.insert(&context.task_id, run);
        let agent = cache.components.in_this_process().agents.get(&settings.agent);
        let (shown, control) = (self.request.context_for_run(), guard.control().clone());
        let mut events =
            guard.enter(|| metering::execute(&*settings.inner, shown, control, agent)).fuse();
        // An enclosing run ends with the last event, and must first get this one's TTL and tags.
        // A test may end with it too, and must first have its recording.
        let holds_back_last =
            CachedRun::current().is_active() || self.request.cache.mode() == Mode::Record;
        let (recording, last) =
            guard.drive(self.record(&mut events, &run.value, holds_back_last)).await;
        guard.store(recording.map(Some)).await;

        // Nobody else waits for this run any more, so it can go at its consumer's pace.
        let mut rest = stream::iter(last).chain(events);
        while !self.has_ended.load(SeqCst)
            && let Some(item) = rest.next().await
        {
            self.send(item);
            self.outbox.flush().await;
            tokio::task::consume_budget().await;
        }
    }

    /// Stops recording as soon as the run can't be stored, so that waiting requests can start their own.
    /// Returns the last item too, if it is held back.
    async fn record(
        &self,
        events: &mut Fuse<Events>,
        run: &RecordedRun,
        holds_back_last: bool,
    ) -> (Result<Recording, NotStorable>, Option<Item>) {
        let mut recorder = Recorder::new(&self.request.context, self.request.cache.limits().bytes);
        // An executor may react to a cancel by completing early, and that partial answer must not be stored.
        let is_wanted = || !(run.run.is_unwanted() || self.cancellation.value.is_canceled());
        let (mut has_ended, mut held_back) = (false, None);
        while is_wanted() {
            if has_ended {
                return (self.finish(recorder, run), held_back);
            }
            let Some(item) = events.next().await else {
                self.has_ended.store(true, SeqCst);
                return (Err(NotStorable::Unfinished), None);
            };
            let noted = item.as_ref().map_or(Err(NotStorable::IsErr), |event| recorder.note(event));
            has_ended = is_last(&item);
            // An enclosing run may make its answer from this event, and not wait for the rest.
            run.run.pass_on_tags();
            if has_ended && holds_back_last {
                held_back = Some(item);
            } else {
                self.send(item);
            }
            if let Err(reason) = noted {
                return (Err(reason), held_back);
            }
            tokio::task::consume_budget().await;
        }
        (Err(NotStorable::DoNotCache), held_back)
    }

    fn finish(&self, recorder: Recorder, run: &RecordedRun) -> Result<Recording, NotStorable> {
        let Request { settings, cache, context, content, outer, .. } = &self.request;
        let InnerAnswers { time_left, age } = *run.inner_answers.lock().unpoison();
        let own_ttl = run.run.own_ttl();
        let usual = own_ttl.or(settings.ttl).unwrap_or(cache.components.settings.ttl);
        let ttl = time_left.filter(|left| *left < usual.duration()).map_or(usual, Ttl::After);
        let is_set_by_run = own_ttl.is_some() || time_left.is_some();
        run.run.ttl(ttl);
        if let Some(outer) = outer {
            outer.uses_answer(
                age,
                (is_set_by_run || settings.ttl.is_some()).then(|| ttl.duration()),
            );
        }

        let asked = content.clone().canonical();
        let recording = recorder.finish(context, &asked)?;
        settings.varying.missed(&settings.agent, &asked, &self.request.audience());
        if cache.mode() == Mode::Record {
            return Ok(recording);
        }
        Ok(Recording {
            ttl_ms: is_set_by_run.then(|| millis(ttl.duration())),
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
