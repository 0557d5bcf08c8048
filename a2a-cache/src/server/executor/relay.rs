//! One request's way through the cache: a live run that is recorded, or a wait and a replay.
//!
//! It has a task of its own, so that the run and its storing don't depend on who reads the events.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use a2a::{A2AError, StreamResponse, TaskState};
use futures_util::stream::{self, Fuse};
use futures_util::{FutureExt, StreamExt};

use super::by_task::Listed;
use super::control::{Cancellation, RECORDED, RecordedRun};
use super::outbox::{Item, Outbox};
use super::replay::{self, own_task, paced, status_event};
use super::request::Request;
use super::{Events, Exchange, is_stream, metering};
use crate::call::CachedRun;
use crate::exchange::joining::News;
use crate::exchange::json::Json;
use crate::exchange::lifetime::Lifetime;
use crate::exchange::recording::{Dialect, MessageContent, Recorder, Recording};
use crate::exchange::send::{self, Found, SendLookup, SendRun, Sender};
use crate::exchange::terms::Terms;
use crate::exchange::varying::Outline;
use crate::policy::NotStorable;
use crate::server::events::{copy_context, ends_stream};
use crate::util::clock::millis;
use crate::util::sync::Unpoison;

/// A request that has neither an answer nor a run after this long is told that work is under way.
const WORKING_AFTER: Duration = Duration::from_millis(50);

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
    let mut around = request.call_context();
    // With a backend, the lookup has to wait for news of writes.
    let is_alone = !request.cache.components.has_backend();
    let mut lookup = is_alone.then(|| around.enter(|| send::look_up(&request, request.directive)));
    if let Some(found) = lookup.take_if(|_| request.settings.remember.is_none()) {
        match found.reply_at_once(&request) {
            Ok(events) => return paced(events).map(Ok).boxed(),
            Err(unanswered) => lookup = Some(unanswered),
        }
    }
    let (outbox, events) = Outbox::new();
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

    async fn serve(&self, lookup: Option<SendLookup>) {
        let request = &self.request;
        let found = async {
            let lookup = match lookup {
                Some(lookup) => lookup,
                None => send::look_up_after_writes(request, request.directive).await,
            };
            send::find(request, lookup).await
        };
        let found = tokio::select! {
            biased;
            found = self.report_working_if_slow(found) => Some(found),
            () = self.join(), if request.joiner().is_some() => None,
        };
        match found {
            Some(Found::Hit(events)) => self.replay(events).await,
            Some(Found::Run(run)) if !request.joiner.has_joined() => self.run(run).await,
            Some(Found::NotRecorded(failure)) => {
                self.send(Err(A2AError::internal(failure.to_string())));
            }
            Some(Found::Run(_)) | None => self.post(Ok(request.broke_off())),
        }
    }

    /// Passes on the events of an identical request's run, and returns if that breaks off.
    async fn join(&self) {
        let request = &self.request;
        while let Some(News { recording, had, values }) =
            request.joiner.next(|| request.unkeyed()).await
        {
            let Some(events) = replay::events(
                &recording.after(had),
                &request.context,
                request.message(),
                &values,
                Duration::ZERO,
            ) else {
                return;
            };
            // All at once, as this may be dropped at any wait.
            for event in events {
                self.send(Ok(event));
            }
            self.has_task.store(true, SeqCst);
            self.outbox.flush().await;
        }
    }

    async fn report_working_if_slow<F: Future>(&self, answering: F) -> F::Output {
        let mut answering = pin!(answering);
        if let Ok(answered) = tokio::time::timeout(WORKING_AFTER, &mut answering).await {
            return answered;
        }
        if self.has_task.load(SeqCst) {
            return answering.await;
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

    /// Runs the executor, and records it for as long as it may be stored.
    async fn run(&self, guard: SendRun) {
        let Request { settings, context, directive, .. } = &self.request;
        self.cancellation.value.is_running.store(true, SeqCst);
        let run = RecordedRun {
            run: guard.control().clone(),
            directive: *directive,
            inner_answers: Mutex::default(),
            outer: self.request.outer.clone(),
        };
        let run = RECORDED.insert(&context.task_id, run);
        let reach = settings.reach(context);
        let (shown, control) = (self.request.context_for_run(), guard.control().clone());
        let mut events =
            guard.0.enter(|| metering::execute(&*settings.inner, shown, control, reach)).fuse();
        // An enclosing run ends with the last event, and must first get this one's TTL and tags.
        // A test may end with it too, and must first have its recording.
        let holds_back_last =
            CachedRun::current().is_active() || self.request.cache.mode().must_store();
        let (recording, last) =
            guard.0.drive(self.record(&guard, &mut events, &run.value, holds_back_last)).await;
        guard.store(recording).await;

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
        guard: &SendRun,
        events: &mut Fuse<Events>,
        run: &RecordedRun,
        holds_back_last: bool,
    ) -> (Result<Recording, NotStorable>, Option<Item>) {
        let mut recorder = Recorder::new(Dialect::Current, self.request.cache.limits().bytes);
        let Request { settings, .. } = &self.request;
        if settings.caller(&self.request.context).is_some() {
            guard.offer(
                &settings.joinable,
                &mut recorder,
                self.request.unkeyed(),
                self.shown_message(),
                Vec::new(),
            );
        }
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
            if run.run.is_unwanted() {
                recorder.keep_private();
            }
            let noted =
                item.as_ref().map_or(Err(NotStorable::IsErr), |it| self.note(&mut recorder, it));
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

    fn shown_message(&self) -> MessageContent {
        MessageContent::of(Json::of(
            &self.request.settings.without_ignored(&self.request.context).message,
        ))
    }

    fn note(&self, recorder: &mut Recorder, event: &StreamResponse) -> Result<(), NotStorable> {
        // The SDK's handler keeps the metadata of `Task` events alone, so a hit's marker needs one.
        if !recorder.has_begun()
            && !matches!(event, StreamResponse::Task(_) | StreamResponse::Message(_))
        {
            recorder
                .note(&StreamResponse::Task(own_task(&self.request.context, TaskState::Working)))?;
        }
        recorder.note(event)
    }

    fn finish(&self, mut recorder: Recorder, run: &RecordedRun) -> Result<Recording, NotStorable> {
        let Request { settings, cache, context, content, outer, .. } = &self.request;
        let (mut inner, own_ttl) = (recorder.lifetime, run.run.own_ttl().or(recorder.ttl));
        inner.restrict(*run.inner_answers.lock().unpoison());
        let (stated, is_set_by_run) =
            (own_ttl.or(settings.ttl), own_ttl.is_some() || inner.left.is_some());
        let left = run.run.time_left_of_used(&cache.components).filter(|_| stated.is_none());
        let (mut allowed, usual_ttl) = (Lifetime { left, ..inner }, cache.components.settings.ttl);
        allowed.restrict(inner);
        recorder.assume_ids(&context.task_id, &context.context_id)?;
        let terms = Terms {
            unkeyed: &self.request.unkeyed(),
            message: &self.shown_message(),
            says_hit: true,
            allowed,
            usual_ttl,
            own_ttl: stated.or(Some(usual_ttl)),
            knows_expiry: is_set_by_run,
        };
        let (mut recording, ttl) = terms.apply(recorder, &run.run, cache)?;
        settings.varying.ran(
            &settings.agent,
            Outline::new(content, &self.request.audience(), ()),
            (),
        );
        if !cache.mode().must_store() {
            if let Some(outer) = outer {
                let left = (is_set_by_run || settings.ttl.is_some()).then(|| ttl.duration());
                outer.uses_answer(Lifetime { left, ..inner });
            }
            recording.ttl_ms = is_set_by_run.then(|| millis(ttl.duration()));
        }
        Ok(recording)
    }

    async fn replay(&self, events: Vec<StreamResponse>) {
        let Request { settings, context, .. } = &self.request;
        if let Some(remember) = &settings.remember {
            let answer = replay::outcome(context, &events);
            if let Err(error) = remember(Exchange { context: copy_context(context), answer }).await
            {
                return self.send(Err(error));
            }
        }
        let mut events = paced(events.into_iter().flat_map(|event| self.fitted(event)).collect());
        while let Some(event) = events.next().await {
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
                    replay::as_updates(context, task)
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
