//! Reads the agent's answer to a send, from its stream, its reply or its task, and makes the recording.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use a2a::{StreamResponse, TaskState};
use a2a_cache::command::TASK_TAG;
use a2a_cache::command::util::{Unpoison, hex_digest};
use a2a_cache::exchange::headers::Treatment;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::lifetime::Lifetime;
use a2a_cache::exchange::recording::event::{self, Kind, Style};
use a2a_cache::exchange::recording::{Recorder, Recording};
use a2a_cache::exchange::reply_headers::ReplyRules;
use a2a_cache::exchange::reports::Reports;
use a2a_cache::exchange::send::{SendRun, Sender};
use a2a_cache::exchange::terms::Terms;
use a2a_cache::{Mode, NotStorable, Ttl};
use axum::body::Body;
use futures_util::StreamExt;
use http::header::SET_COOKIE;
use http::{HeaderMap, Response, StatusCode};
use sse_stream::Sse;
use tokio::time::{sleep, timeout, timeout_at};

use super::call::Call;
use super::writes::{self, Asked};
use crate::gateway::auth::incoming::cookie_name;
use crate::gateway::dialect::{AnswerReader, Unread, context_id_of};
use crate::gateway::http::tee::Tee;
use crate::gateway::http::{request_headers, response_headers};

/// How long a stream that has given its answer may stay open for more events.
const LAST_EVENTS: Duration = Duration::from_millis(500);
/// How long the agent has to give its task after its stream has ended.
const FINAL_TASK: Duration = Duration::from_secs(1);
const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
/// How long a task that was returned before its end waits for its caller to send the same headers again.
const CALLERS_RETURN: Duration = Duration::from_secs(10);
const MAX_FAILED_POLLS: usize = 3;
const MAX_WARNINGS: usize = 32;

/// What has been seen of a run.
pub(crate) struct Follower<'a> {
    call: &'a Call,
    asked: Instant,
    reader: AnswerReader,
    reports: Reports,
    recorder: Recorder,
    /// What the replies' headers allow.
    allowed: Result<Lifetime, NotStorable>,
    headers: HeaderMap,
    status: StatusCode,
    /// How the agent wrote its first result.
    style: Option<Style>,
    /// Its task's tag, once that is known.
    tag: Arc<OnceLock<String>>,
}

pub(crate) fn task_tag(task_id: &str) -> String {
    format!("{TASK_TAG}{}", hex_digest(&[task_id]))
}

/// Warns of each thing once.
pub(crate) fn advise(advice: String) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut given = GIVEN.lock().unpoison();
    if given.len() < MAX_WARNINGS && !given.contains(&advice) {
        tracing::warn!("{advice}");
        given.insert(advice);
    }
}

/// What the headers of a reply to `call` allow. A test's recording is kept whatever they say.
fn allowed_by(call: &Call, headers: &HeaderMap) -> Result<Lifetime, NotStorable> {
    let caching = &call.gateway.caching;
    let Some(deploy) = &call.deploy else { return Ok(Lifetime::default()) };
    // A cookie may start a session that the answer belongs to, and a hit could not set it.
    for cookie in headers.get_all(SET_COOKIE) {
        let cookie = cookie.as_bytes().escape_ascii().to_string();
        let name = if cookie.contains('=') { cookie_name(&cookie) } else { "" };
        if !caching.ignored_cookies.iter().any(|ignored| ignored == name) {
            advise(format!(
                "answers that set a cookie are not stored. If this one says nothing about the caller, \
                 as with a load balancer's, add --ignore-cookies {name}"
            ));
            _ = call.obstacle.set(format!("--ignore-cookies {name}"));
            return Err(NotStorable::SetsCookie);
        }
    }
    let is_in_key = |name: &str| {
        let is_in_key = call.header_rules().treatment(name, &[], None) == Treatment::Keyed
            || name == request_headers::FORWARDED_PROTO;
        if !is_in_key {
            advise(format!(
                "answers that vary by a header are stored only if it is in the key; add --key-headers {name:?}"
            ));
            _ = call.obstacle.set(format!("--key-headers {}", name.escape_default()));
        }
        is_in_key
    };
    let rules = ReplyRules {
        ignores_no_store: caching.ignores_no_store,
        is_public: call.is_public,
        is_in_key: &is_in_key,
    };
    let mut lifetime = rules.lifetime(headers).inspect_err(|reason| {
        if *reason == NotStorable::NoStore {
            advise(
                "if the agent says `Cache-Control: no-store` on every reply, add --ignore-no-store"
                    .into(),
            );
            _ = call.obstacle.set("--ignore-no-store".into());
        }
    })?;
    lifetime.restrict(deploy.lifetime());
    Ok(lifetime)
}

fn state_in(event: &StreamResponse) -> Option<&TaskState> {
    match event {
        StreamResponse::Task(task) => Some(&task.status.state),
        StreamResponse::StatusUpdate(update) => Some(&update.status.state),
        StreamResponse::Message(_) => Some(&TaskState::Completed),
        StreamResponse::ArtifactUpdate(_) => None,
    }
}

impl From<Unread> for NotStorable {
    fn from(unread: Unread) -> Self {
        match unread {
            Unread::Error(_) => Self::IsErr,
            Unread::Lossy | Unread::Malformed => Self::UnknownFields,
        }
    }
}

impl<'a> Follower<'a> {
    pub(crate) fn new(
        call: &'a Call,
        run: &SendRun,
        response: &Response<Body>,
        asked: Instant,
        tag: Arc<OnceLock<String>>,
    ) -> Self {
        let binding = call.incoming.a2a.binding;
        Self {
            call,
            asked,
            reader: AnswerReader::new(binding),
            allowed: if run.is_cached() {
                allowed_by(call, response.headers())
            } else {
                Ok(Lifetime::default())
            },
            reports: Reports::new(run.control().clone()),
            recorder: Recorder::new(binding.into(), call.gateway.size_limit),
            headers: response.headers().clone(),
            status: response.status(),
            style: None,
            tag,
        }
    }

    /// How long the answer will be kept, as far as is known before its body. `None` for ever.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        match self.allowed.and_then(|it| it.ttl(self.call.gateway.caching.ttl)) {
            Ok(Ttl::After(left)) => Some(left),
            Ok(Ttl::Never) => None,
            Err(_) => Some(Duration::ZERO),
        }
    }

    /// Lets identical streams join the run as it goes.
    pub(crate) fn offer(&mut self, run: &SendRun) {
        let Call { gateway, incoming, .. } = self.call;
        if self.allowed.is_ok()
            && !self.call.is_public
            && !gateway.obeyed.agent_may_write()
            && let Some(message) = incoming.message_content()
        {
            let headers = response_headers::lasting(&self.headers);
            run.offer(
                &gateway.caching.joinable,
                &mut self.recorder,
                self.call.unkeyed(),
                message,
                headers,
            );
        }
    }

    /// What the run has spent.
    pub(crate) fn totals(&self) -> &BTreeMap<String, f64> {
        &self.reports.totals
    }

    fn max_bytes(&self) -> usize {
        self.call.gateway.size_limit
    }

    pub(crate) async fn read_events(&mut self, tee: &mut Tee) -> Result<(), NotStorable> {
        let (mut events, mut deadline) = (tee.events(self.max_bytes()), None);
        loop {
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, events.next()).await.unwrap_or(None),
                None => events.next().await,
            };
            let Some(event) = next else { return Ok(()) };
            self.note_event(event?)?;
            let last = || tokio::time::Instant::now() + LAST_EVENTS;
            deadline = self.recorder.is_answered().then(|| deadline.unwrap_or_else(last));
        }
    }

    fn note_event(&mut self, Sse { event: name, data, .. }: Sse) -> Result<(), NotStorable> {
        let Some(data) = data.filter(|data| !data.trim().is_empty()) else { return Ok(()) };
        match (self.reader.read(data.as_bytes()), name) {
            (Ok((event, mut json)), name) => {
                self.observe(&event, &mut json);
                self.recorder.note_event(&event, name, json)?;
                self.watch_task();
                Ok(())
            }
            (Err(Unread::Malformed | Unread::Error(None)), Some(name))
                if name != "message" && name != "error" =>
            {
                self.recorder.note_other(name, &data)
            }
            (Err(unread), _) => Err(unread.into()),
        }
    }

    pub(crate) async fn read_reply(&mut self, tee: &mut Tee) -> Result<(), NotStorable> {
        let reply = tee.whole(self.max_bytes()).await?;
        let (result, mut json) = self.reader.read(&reply)?;
        self.observe(&result, &mut json);
        self.recorder.note_reply(&result, json)?;
        self.watch_task();
        if self.recorder.is_answered() { Ok(()) } else { Box::pin(self.poll()).await }
    }

    /// Follows a task that the agent has returned before its end.
    async fn poll(&mut self) -> Result<(), NotStorable> {
        let (gateway, caller) = (&self.call.gateway, &self.call.incoming.caller);
        let (mut pause, mut has_callers, began) =
            (FIRST_POLL, gateway.activity.has_callers(), Instant::now());
        let mut failures = 0;
        self.status = StatusCode::OK;
        while !self.recorder.is_answered() {
            self.allowed?;
            sleep(pause).await;
            // With a backend, callers may be waiting on another replica.
            let is_wanted = gateway.has_backend || has_callers();
            let is_late = !caller.repeats_its_headers() && began.elapsed() > CALLERS_RETURN;
            if !self.reports.is_under_way() || is_late || (gateway.runs.is_closed() && !is_wanted) {
                return Err(NotStorable::Unfinished);
            }
            if is_wanted && caller.repeats_its_headers() {
                pause = SLOWEST_POLL.min(pause * 3 / 2);
                let (task, json, headers) = match self.get_task().await {
                    Err(_) if failures < MAX_FAILED_POLLS => {
                        failures += 1;
                        continue;
                    }
                    polled => polled?,
                };
                self.allowed.as_mut().map_err(|it| *it)?.restrict(allowed_by(self.call, &headers)?);
                self.recorder.note_reply(&task, json)?;
            }
        }
        Ok(())
    }

    /// The task as the agent has it now, written as the reply to a send.
    async fn get_task(&mut self) -> Result<(StreamResponse, Json, HeaderMap), NotStorable> {
        let Call { gateway, incoming, .. } = self.call;
        let get = incoming.a2a.get_task(
            request_headers::as_caller(&gateway.caching, incoming),
            self.recorder.task_id(),
        );
        let response = gateway.upstream.send(get).await.or(Err(NotStorable::Unfinished))?;
        let (head, body) =
            writes::watch(gateway, Some(&incoming.caller), Asked::ForTasks, response)
                .await
                .into_parts();
        let reply =
            axum::body::to_bytes(body, self.max_bytes()).await.or(Err(NotStorable::TooLarge))?;
        let (task, mut json) = self.reader.read(&reply)?;
        self.observe(&task, &mut json);
        match (self.style, event::unwrap(json)) {
            (Some(style), Some((Kind::Task, bare))) => {
                Ok((task, style.event(Kind::Task, bare), head.headers))
            }
            _ => Err(NotStorable::UnknownFields),
        }
    }

    /// Takes in what a result shows of the run's spending, and of whether the agent accepts the caller.
    fn observe(&mut self, result: &StreamResponse, json: &mut Json) {
        let caller = &self.call.incoming.caller;
        self.reports.note(result);
        if self.style.is_none() {
            self.style = Some(Style::of(json));
            if self.call.gateway.cache.mode() == Mode::DryRun {
                context_id_of(json).inspect(|id| _ = self.call.gateway.findings.see(id));
            }
        }
        match state_in(result) {
            Some(TaskState::Rejected | TaskState::AuthRequired) if !caller.is_anonymous => {
                caller.note_refusal();
            }
            state => caller.note_taken(self.asked, state == Some(&TaskState::Completed)),
        }
    }

    fn watch_task(&self) {
        let task_id = self.recorder.task_id();
        if self.tag.get().is_none() && !task_id.is_empty() && self.call.deploy.is_some() {
            self.reports.watch(self.tag.get_or_init(|| task_tag(task_id)).clone());
        }
    }

    /// With `wants_task`, it first gets the task, which may hold more than the stream's events add up to.
    pub(crate) async fn finish(mut self, wants_task: bool) -> Result<Recording, NotStorable> {
        let Call { gateway, incoming, deploy, is_public, .. } = self.call;
        let mut lifetime = self.allowed?;
        let has_task = self.recorder.is_answered() && !self.recorder.task_id().is_empty();
        if wants_task
            && has_task
            && incoming.caller.repeats_its_headers()
            && let Ok(Ok((task, json, headers))) = timeout(FINAL_TASK, self.get_task()).await
            && let Ok(allowed) = allowed_by(self.call, &headers)
            && allowed.left != Some(Duration::ZERO)
        {
            lifetime.restrict(allowed);
            self.recorder.note_final_task(&task, json)?;
        }
        let Self { call, recorder, reports, headers, status, .. } = self;
        let (task_id, context_id) =
            (recorder.task_id().to_owned(), recorder.context_id().to_owned());
        let mut unkeyed = call.unkeyed();
        let terms = Terms {
            unkeyed: &unkeyed,
            message: &incoming.message_content().ok_or(NotStorable::UnknownFields)?,
            says_hit: true,
            allowed: lifetime,
            usual_ttl: gateway.caching.ttl,
            own_ttl: recorder.ttl,
            knows_expiry: false,
        };
        let (mut recording, _) = terms.apply(recorder, &reports.run, &gateway.cache)?;

        unkeyed.add("the agent's task", &task_id);
        unkeyed.add("the agent's context", &context_id);
        recording.headers = response_headers::record(&headers, &unkeyed, *is_public);
        recording.http_status = (status != StatusCode::OK).then(|| status.as_u16());
        recording.agent_task_id = Some(task_id).filter(|id| !id.is_empty() && deploy.is_some());
        Ok(recording)
    }
}
