//! One request's way through the cache: a live run that is recorded, or a wait and a replay.
//!
//! It has a task of its own, since the SDK stops polling at the final event, before a run is stored.

use std::any::TypeId;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use a2a::{A2AError, StreamResponse, TaskState};
use a2a_server::ExecutorContext;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;

use super::recorder::Recorder;
use super::recording::{self, Recording, own_task, status_event};
use super::{CachedRun, Events, Exchange, Settings, headers};
use crate::context::{Context, Observer};
use crate::handler::{Handler, Lookup, Policy};
use crate::key::{KeyWriter, Refusal};
use crate::protocol::content::Content;
use crate::server::events::{copy_context, ends_stream};
use crate::sync::Unpoison;
use crate::value::Plain;
use crate::{CacheManager, Ttl};

/// A request that has neither an answer nor a run after this long is told that work is under way.
const PATIENCE: Duration = Duration::from_millis(50);
const BUFFER: usize = 32;

struct Relay {
    settings: Arc<Settings>,
    cache: CacheManager,
    context: ExecutorContext,
    run: CachedRun,
    caller: mpsc::Sender<Result<StreamResponse, A2AError>>,
    /// Whether the caller has been given a task, after which no direct message may come.
    has_task: AtomicBool,
    has_ended: AtomicBool,
}

fn age(observer: &Observer) -> Duration {
    observer.take().map(|report| report.age).unwrap_or_default()
}

fn look_up(
    settings: &Settings,
    cache: &CacheManager,
    context: &ExecutorContext,
    asked: &Content,
) -> Lookup<Option<Recording>> {
    let audience = headers::audience(settings, context);
    let write_key = |key: &mut KeyWriter| {
        key.push(&(
            &settings.agent,
            settings.inner_type,
            &settings.version,
            settings.remember.is_some(),
            &audience,
            asked,
        ));
    };
    // Each entry has its own TTL, which the executor may have set.
    let policy = &Policy { ttl: Some(Ttl::Never), ..Policy::default() };
    let handler = Handler {
        id: TypeId::of::<Relay>(),
        path: "CachedExecutor",
        agent: &settings.agent,
        version: "",
        policy,
    };
    handler.lookup(Some(cache), Plain.shape(PhantomData).with_type_name(|| "Recording"), &write_key)
}

pub(super) fn start(settings: Arc<Settings>, context: ExecutorContext, refreshes: bool) -> Events {
    let Some(message) = &context.message else { return settings.inner.execute(context) };
    let asked = Content::of(message, &context.metadata, context.tenant.as_deref());
    let cache = settings.cache.clone().unwrap_or_else(CacheManager::current);
    let (mut around, observer) = Context::observed();
    around.refresh = refreshes;
    let lookup = match around.enter(|| look_up(&settings, &cache, &context, &asked)) {
        Lookup::Hit(Some(recording)) if settings.remember.is_none() => {
            return stream::iter(recording.replay(&context, age(&observer))).map(Ok).boxed();
        }
        lookup => lookup,
    };
    let (caller, mut events) = mpsc::channel(BUFFER);
    let (run, has_task, has_ended) = Default::default();
    let relay = Relay { settings, cache, context, run, caller, has_task, has_ended };
    let registration = relay.run.register(&relay.context.task_id);
    tokio::spawn(async move {
        let served = AssertUnwindSafe(relay.serve(lookup, asked, &observer)).catch_unwind();
        tokio::select! {
            biased;
            () = relay.abandoned() => {}
            served = served => if served.is_err() {
                relay.send(Err(A2AError::internal("the executor panicked"))).await;
            },
        }
        drop(registration);
    });
    stream::poll_fn(move |cx| events.poll_recv(cx)).boxed()
}

impl Relay {
    /// Returns when the caller has canceled, or gone before the end. One of those waiting then takes over.
    async fn abandoned(&self) {
        tokio::select! {
            () = self.run.0.canceled.notified() => return,
            () = self.caller.closed() => {}
        }
        if self.has_ended.load(SeqCst) {
            std::future::pending::<()>().await;
        }
    }

    async fn serve(&self, lookup: Lookup<Option<Recording>>, asked: Content, observer: &Observer) {
        let mut live = None;
        let recording = self.meanwhile_working(self.answer(lookup, asked, &mut live)).await;
        match (live, recording) {
            (Some(mut events), _) => {
                while !self.has_ended.load(SeqCst)
                    && let Some(item) = events.next().await
                {
                    self.send(item).await;
                }
            }
            (None, Some(recording)) => self.replay(recording, age(observer)).await,
            (None, None) => {}
        }
    }

    async fn meanwhile_working<F: Future>(&self, answering: F) -> F::Output {
        let mut answering = pin!(answering);
        if let Ok(answered) = tokio::time::timeout(PATIENCE, &mut answering).await {
            return answered;
        }
        if !self.run.0.is_running.load(SeqCst) {
            self.has_task.store(true, SeqCst);
            self.send(Ok(StreamResponse::Task(own_task(&self.context, TaskState::Working)))).await;
        }
        answering.await
    }

    async fn answer(
        &self,
        lookup: Lookup<Option<Recording>>,
        asked: Content,
        live: &mut Option<Events>,
    ) -> Option<Recording> {
        let Self { settings, cache, .. } = self;
        let mut miss = match lookup {
            Lookup::Hit(recording) => return recording,
            Lookup::Miss(miss) => miss,
        };
        miss.tag(&settings.tags);
        self.run.ttl(settings.ttl.unwrap_or(cache.core.ttl));
        miss.revised_by(self.run.0.revision.clone());
        let explain = |refusal| self.run.0.revision.lock().unpoison().refusal = Some(refusal);
        miss.arun(self.record(asked, live).map(|recorded| recorded.map_err(explain).ok())).await
    }

    /// Gives up as soon as the run can't be stored, so that those waiting for it need not wait it out.
    async fn record(
        &self,
        asked: Content,
        live: &mut Option<Events>,
    ) -> Result<Recording, Refusal> {
        self.run.0.is_running.store(true, SeqCst);
        let mut recorder = Recorder::new(&self.context, self.cache.core.limits.bytes);
        let events =
            live.insert(self.settings.inner.execute(headers::without_addresses(&self.context)));
        let mut is_last = false;
        while !self.run.0.is_unwanted.load(SeqCst) {
            if is_last {
                return recorder.finish(&self.context, &asked.canonical());
            }
            let Some(item) = events.next().await else {
                self.has_ended.store(true, SeqCst);
                return Err(Refusal::Unfinished);
            };
            let noted = item.as_ref().map_or(Err(Refusal::IsErr), |event| recorder.note(event));
            is_last = self.send(item).await;
            noted?;
        }
        Err(Refusal::DoNotCache)
    }

    async fn replay(&self, recording: Recording, age: Duration) {
        let events = recording.replay(&self.context, age);
        if let Some(remember) = &self.settings.remember {
            let exchange = Exchange {
                context: copy_context(&self.context),
                answer: recording::outcome(&self.context, &events),
            };
            if let Err(error) = remember(exchange).await {
                self.send(Err(error)).await;
                return;
            }
        }
        for event in events {
            self.send(Ok(event)).await;
        }
    }

    /// Returns whether that was the last item.
    async fn send(&self, item: Result<StreamResponse, A2AError>) -> bool {
        let item = item.map(|event| match event {
            StreamResponse::Message(message) if self.has_task.load(SeqCst) => {
                let metadata = message.metadata.clone();
                status_event(&self.context, TaskState::Completed, Some(message), metadata)
            }
            event => event,
        });
        let is_last = item.as_ref().map_or(true, ends_stream);
        self.has_ended.fetch_or(is_last, SeqCst);
        _ = self.caller.send(item).await;
        is_last
    }
}
