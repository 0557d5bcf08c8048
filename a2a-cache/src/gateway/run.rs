//! A send that goes to the agent. Its response passes to the caller as it comes, and is recorded.
//!
//! It has a task of its own, so a caller who hangs up does not spoil the run for those who wait for it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use a2a::{Role, StreamResponse, TaskState};
use a2a_server::ExecutorContext;
use axum::body::{Body, Bytes};
use futures_util::{FutureExt, StreamExt, stream};
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, SET_COOKIE,
    USER_AGENT,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response};
use sse_stream::SseByteStream;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Gateway;
use super::control::Control;
use super::dialect::{self, AnswerReader, Unread};
use super::route::forward;
use super::send::Call;
use super::tee::{Gone, Tee};
use super::upstream::is_refusal;
use crate::call::RunGuard;
use crate::policy::{NotStorable, Target};
use crate::server::events::ends_stream;
use crate::server::executor::{Recorder, Recording};
use crate::util::digest::hex_digest;

/// How long a run is followed once its caller has gone, or has been told only of its task.
const UNATTENDED: Duration = Duration::from_mins(10);
/// How often a run looks whether it has been kept out of the cache.
const INVALIDATION_CHECK: Duration = Duration::from_secs(1);
const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
/// The longest that a cancel or a follow-up waits for the backend.
const INVALIDATION_TIMEOUT: Duration = Duration::from_millis(500);
/// The agent's response headers that a hit repeats. A final `-` stands for all that start so.
const KEPT_HEADERS: [&str; 5] =
    ["a2a-extensions", "access-control-", "content-language", "vary", "x-a2a-extensions"];

pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    media_type.to_ascii_lowercase().starts_with(b"text/event-stream")
}

fn task_tag(task_id: &str) -> String {
    format!("gateway-task:{}", hex_digest(&[task_id]))
}

/// A cancel or a follow-up can change how a task ends. The run that began it has the task's tag, so
/// this keeps that run out of the cache on every replica.
pub(super) async fn keep_out_of_cache(gateway: &Gateway, task_id: &str) {
    if !gateway.cache.mode().uses_recordings() {
        _ = timeout(
            INVALIDATION_TIMEOUT,
            gateway.cache.ainvalidate(Target::tag(task_tag(task_id))),
        )
        .await;
    }
}

/// Returns as soon as the agent's response begins.
pub(super) async fn start(call: Arc<Call>, guard: RunGuard<Option<Recording>>) -> Response<Body> {
    let (to_caller, response) = oneshot::channel();
    call.gateway.runs.spawn(run(call.clone(), guard, to_caller));
    response.await.unwrap_or_else(|_| {
        dialect::bad_gateway(&call.incoming.parts, Some(&call.incoming.a2a), "the run was lost")
    })
}

async fn run(
    call: Arc<Call>,
    guard: RunGuard<Option<Recording>>,
    mut to_caller: oneshot::Sender<Response<Body>>,
) {
    let (gateway, incoming, asked) = (&*call.gateway, &call.incoming, Instant::now());
    let sent =
        forward(gateway, head_for_agent(&call), incoming.body.clone().into(), Some(&incoming.a2a));
    let Some(response) =
        unless_abandoned(&call, sent, to_caller.closed().map(|()| Gone::HungUp)).await
    else {
        return;
    };
    gateway.caching.credentials.note_failure(&call.owner, asked, response.status());
    if !response.status().is_success() || response.headers().contains_key(CONTENT_ENCODING) {
        // Other callers wait for a public run. If only its own caller was refused, one of them takes over.
        let leaves_to_a_waiter = call.needs_own_run && is_refusal(response.status());
        _ = to_caller.send(response);
        if !leaves_to_a_waiter {
            guard.store(Err(NotStorable::IsErr)).await;
        }
        return;
    }
    let (head, body) = response.into_parts();
    let (mut tee, body) = Tee::new(body);
    let mut run = Run::new(&call, &guard, &head.headers, asked);
    let is_stream = is_event_stream(&head.headers);
    _ = to_caller.send(Response::from_parts(head, body));

    let abandoned = tee.abandoned();
    let (tag, is_invalidated) = (run.tag.clone(), guard.invalidation_check());
    let read = async {
        if is_stream { run.read_events(&mut tee).await } else { run.read_reply(&mut tee).await }
    };
    // Python's 0.3 SDK leaves a canceled task's stream open, and identical sends would wait for it.
    let invalidated = async move {
        sleep(INVALIDATION_CHECK).await;
        while !tag.get().is_some_and(|tag| is_invalidated(std::slice::from_ref(tag))) {
            sleep(INVALIDATION_CHECK).await;
        }
    };
    let followed = async {
        tokio::select! {
            biased;
            read = read => read,
            () = invalidated => Err(NotStorable::DoNotCache),
        }
    };
    let followed = unless_abandoned(&call, followed, abandoned).await;
    let recording = followed.unwrap_or(Err(NotStorable::Unfinished)).and_then(|()| run.finish());
    tokio::join!(guard.store(recording.map(Some)), tee.pass_on_rest());
}

/// The output of `work`, unless it goes on for too long without its caller. A run that nobody else
/// could use ends when its caller hangs up, as it would with no gateway.
async fn unless_abandoned<T>(
    call: &Call,
    work: impl Future<Output = T>,
    gone: impl Future<Output = Gone>,
) -> Option<T> {
    let given_up = async {
        if (gone.await == Gone::Answered || call.may_be_served())
            && let Ok(_room) = call.gateway.caching.unattended.try_acquire()
        {
            sleep(UNATTENDED).await;
        }
    };
    tokio::select! {
        biased;
        output = work => Some(output),
        () = given_up => None,
    }
}

/// A run whose answer others may get shows the agent only the headers that are in its key.
fn head_for_agent(call: &Call) -> Parts {
    let mut head = call.incoming.parts.clone();
    head.headers.remove(ACCEPT_ENCODING);
    if call.may_be_served() {
        let shown = call.gateway.caching.headers.shown(&call.headers, None);
        for name in call.incoming.parts.headers.keys() {
            if !shown.contains_key(name.as_str())
                && ![ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HOST].contains(name)
            {
                head.headers.remove(name);
            }
        }
        head.headers.insert(USER_AGENT, HeaderValue::from_static("a2a-cache-gateway"));
    }
    head
}

/// Messages are told apart by their ids, since ADK puts the first one in the history twice.
fn has_follow_up(task: &a2a::Task) -> bool {
    let mut from_user = task.history.iter().flatten().filter(|it| it.role == Role::User);
    from_user.next().is_some_and(|first| from_user.any(|it| it.message_id != first.message_id))
}

/// Whether `event` answers the caller. A task in any other state may be the agent's way to refuse it.
fn is_answer(event: &StreamResponse) -> bool {
    let state = match event {
        StreamResponse::Task(task) => &task.status.state,
        StreamResponse::StatusUpdate(update) => &update.status.state,
        StreamResponse::Message(_) => return true,
        StreamResponse::ArtifactUpdate(_) => return false,
    };
    *state == TaskState::Completed
}

/// What has been seen of a run.
struct Run<'a> {
    call: &'a Call,
    asked: Instant,
    reader: AnswerReader,
    control: Control,
    response_headers: Vec<(String, String)>,
    /// Its task's tag, once that is known.
    tag: Arc<OnceLock<String>>,
    /// From the first event on, which has the agent's ids.
    recorder: Option<(Recorder, ExecutorContext)>,
}

impl<'a> Run<'a> {
    fn new(
        call: &'a Call,
        guard: &RunGuard<Option<Recording>>,
        headers: &HeaderMap,
        asked: Instant,
    ) -> Self {
        let control = Control::new(guard.control().clone());
        // A cookie may start a session that the answer belongs to, and a hit could not set it.
        if headers.contains_key(SET_COOKIE) {
            control.run.do_not_cache();
        }
        let is_kept = |name: &str| {
            KEPT_HEADERS.iter().any(|kept| crate::protocol::headers::matches(kept, name))
        };
        let kept = headers.iter().filter(|(name, _)| is_kept(name.as_str()));
        let response_headers = kept
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())))
            .collect();
        let reader = AnswerReader::new(call.incoming.a2a.binding);
        Self { call, asked, reader, control, response_headers, tag: Arc::default(), recorder: None }
    }

    fn max_bytes(&self) -> usize {
        self.call.gateway.cache.limits().bytes
    }

    async fn read_events(&mut self, tee: &mut Tee) -> Result<(), NotStorable> {
        let (unfinished, max_bytes) = (&AtomicUsize::new(0), self.max_bytes());
        let chunks = stream::unfold(tee, |tee| async move {
            let chunk = tee.next().await?;
            let bytes = chunk.as_ref().map_or(0, Bytes::len);
            (unfinished.fetch_add(bytes, Relaxed) + bytes <= max_bytes).then_some((chunk, tee))
        });
        let mut events = SseByteStream::new(chunks.boxed());
        while let Some(Ok(event)) = events.next().await {
            unfinished.store(0, Relaxed);
            if let Some(data) = event.data.filter(|data| !data.trim().is_empty())
                && self.note(data.as_bytes())?
            {
                return Ok(());
            }
        }
        Err(if unfinished.load(Relaxed) > max_bytes {
            NotStorable::TooLarge
        } else {
            NotStorable::Unfinished
        })
    }

    async fn read_reply(&mut self, tee: &mut Tee) -> Result<(), NotStorable> {
        let mut reply = Vec::new();
        while let Some(chunk) = tee.next().await {
            reply.extend_from_slice(&chunk.or(Err(NotStorable::Unfinished))?);
            if reply.len() > self.max_bytes() {
                return Err(NotStorable::TooLarge);
            }
        }
        if self.note(&reply)? { Ok(()) } else { Box::pin(self.poll()).await }
    }

    /// Follows a task that the agent has returned before its end.
    async fn poll(&mut self) -> Result<(), NotStorable> {
        let (call, mut pause) = (self.call, FIRST_POLL);
        let task_id = self.recorder.as_ref().map(|(_, context)| context.task_id.clone());
        let task_id =
            task_id.filter(|_| self.control.run.is_under_way()).ok_or(NotStorable::Unfinished)?;
        let head = head_for_agent(call);
        loop {
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 3 / 2);
            let response =
                call.gateway.upstream.send(call.incoming.a2a.get_task(&head, &task_id)).await;
            let body = response.or(Err(NotStorable::Unfinished))?.into_body();
            let reply = axum::body::to_bytes(body, self.max_bytes())
                .await
                .or(Err(NotStorable::TooLarge))?;
            if self.note(&reply)? {
                return Ok(());
            }
        }
    }

    /// Takes in one event, and returns whether it is the last.
    fn note(&mut self, json: &[u8]) -> Result<bool, NotStorable> {
        let event = self.reader.read(json).map_err(|unread| match unread {
            Unread::Error(_) => NotStorable::IsErr,
            Unread::Lossy | Unread::Malformed => NotStorable::UnknownFields,
        })?;
        self.control.note(&event);
        if is_answer(&event) {
            self.call.gateway.caching.credentials.note_answer(&self.call.owner, self.asked);
        }
        if self.recorder.is_none() {
            self.recorder = Some(self.begin(&event));
        }
        let was_continued = matches!(&event, StreamResponse::Task(task) if has_follow_up(task));
        if self.control.run.is_unwanted() || was_continued {
            return Err(NotStorable::DoNotCache);
        }
        self.recorder.iter_mut().try_for_each(|(recorder, _)| recorder.note(&event))?;
        Ok(ends_stream(&event))
    }

    fn begin(&self, first: &StreamResponse) -> (Recorder, ExecutorContext) {
        let gateway = &self.call.gateway;
        let (task_id, context_id) = match first {
            StreamResponse::Task(task) => (task.id.clone(), task.context_id.clone()),
            StreamResponse::StatusUpdate(it) => (it.task_id.clone(), it.context_id.clone()),
            StreamResponse::ArtifactUpdate(it) => (it.task_id.clone(), it.context_id.clone()),
            StreamResponse::Message(it) => {
                (it.task_id.clone().unwrap_or_default(), it.context_id.clone().unwrap_or_default())
            }
        };
        if !task_id.is_empty() && !gateway.cache.mode().uses_recordings() {
            self.control.run.tags(self.tag.get_or_init(|| task_tag(&task_id)).clone());
        }
        let (stored_task, metadata, user, service_params, tenant) = Default::default();
        let message = Some(self.call.send().request.message.clone());
        let context = ExecutorContext {
            message,
            task_id,
            context_id,
            stored_task,
            metadata,
            user,
            service_params,
            tenant,
        };
        (Recorder::new(&context, self.max_bytes()), context)
    }

    fn finish(self) -> Result<Recording, NotStorable> {
        let (Call { gateway, content, headers, .. }, response_headers) =
            (self.call, self.response_headers);
        let (recorder, context) = self.recorder.ok_or(NotStorable::Unfinished)?;
        let asked = content.clone().canonical();
        let recording = recorder.finish(&context, &asked)?;
        gateway.caching.varying.missed(
            &gateway.agent,
            &asked,
            &gateway.caching.headers.audience(headers, None),
        );
        Ok(Recording { response_headers, ..recording })
    }
}
