//! Sends that go through the [`CacheManager`], for peers with a `cache_ttl`.

use std::any::type_name;
use std::time::{Duration, SystemTime};

use a2a::{Message, SendMessageRequest, SendMessageResponse, StreamResponse};
use a2a_cache_client::{Error, ErrorKind, Session};
use http::HeaderMap;
use serde_json::json;

use super::{Reply, identity};
use crate::adapter::A2aCacheAdapter;
use crate::call::{Context, Hit, Lookup, NotRecorded, Resolved, RunGuard};
use crate::manager::CacheManager;
use crate::policy::{MissCause, Mode, NotStorable, Ttl};
use crate::protocol::content::Content;
use crate::protocol::deploy::Deploy;
use crate::protocol::headers::Treatment;
use crate::protocol::json::Json;
use crate::protocol::recording::{Dialect, Filling, MessageContent, Recorder, Stored, Unkeyed};
use crate::protocol::reply_headers::ReplyRules;
use crate::util::clock::millis;

/// An answer is only for a peer that has the same card. Keys are older than that rule, so it is in the answer.
const CARD: &str = "card";

pub(super) struct CachedSend<'a> {
    pub cache: CacheManager,
    pub ttl: Ttl,
    pub ignores_no_store: bool,
    pub tags: Vec<String>,
    pub session: &'a Session<'a>,
    pub deploy: &'a Deploy,
    /// How long it waits for an identical send.
    pub max_wait: Duration,
}

impl CachedSend<'_> {
    /// Answers from the cache, or else by `deliver`.
    pub(super) async fn answer<F>(
        &self,
        mut request: SendMessageRequest,
        deliver: impl FnOnce(SendMessageRequest) -> F,
    ) -> Result<Reply, Error>
    where
        F: Future<Output = Result<(SendMessageResponse, HeaderMap), Error>>,
    {
        let Session { access, endpoint, .. } = self.session;
        request.tenant.clone_from(&endpoint.tenant);
        let content = Content::of_request_within(&request, self.cache.limits());
        let named = request.message.extensions.as_deref().unwrap_or_default();
        // No URL has a space, so this is unambiguous. Without extensions it is the URL alone.
        let target =
            [vec![endpoint.url.to_string()], endpoint.extensions.besides(named)].concat().join(" ");
        let key = (&content, target.as_str(), identity::of(access, &endpoint.url));
        let agent = format!("peer:{}", access.peer);
        let not_recorded = |failure: Box<NotRecorded>| {
            Error::new(&access.peer, ErrorKind::NotRecorded(failure.to_string()))
        };
        let adapter = A2aCacheAdapter::new(&self.cache, &agent);
        let adapter = adapter
            .named("send")
            .ttl(self.ttl)
            .tags(&self.tags)
            .max_wait(self.max_wait)
            .gaining_tags();
        let shape = Stored::shape(type_name::<Option<SendMessageResponse>>);

        let mut scope = Context::current();
        loop {
            let hit = match scope.enter(|| adapter.lookup_as::<(), _, _>(&key, shape)) {
                Lookup::Hit(hit) => hit,
                Lookup::Miss(mut miss) => {
                    miss.compare_only(Stored::compared);
                    match miss.resolve().await.map_err(not_recorded)? {
                        Resolved::Hit(hit) => hit,
                        Resolved::Run(guard) => return self.run(guard, request, deliver).await,
                    }
                }
            };
            if let Some(reply) = self.replay(&hit, &request.message, &content) {
                if hit.add_tags(&self.tags, &self.cache.components).await {
                    return Ok(reply);
                }
                scope.bypass = true;
                continue;
            }
            if self.cache.mode() == Mode::Replay {
                return Err(not_recorded(
                    NotRecorded::new("send", &agent, MissCause::NewKey).into(),
                ));
            }
            scope.refresh = true;
        }
    }

    async fn run<F>(
        &self,
        guard: RunGuard<Option<Stored>>,
        request: SendMessageRequest,
        deliver: impl FnOnce(SendMessageRequest) -> F,
    ) -> Result<Reply, Error>
    where
        F: Future<Output = Result<(SendMessageResponse, HeaderMap), Error>>,
    {
        let (unkeyed, content) =
            (self.unkeyed(&request.message), MessageContent::of(Json::of(&request.message)));
        let delivered = guard.drive(deliver(request)).await;
        let recorded = delivered.as_ref().or(Err(NotStorable::Unfinished));
        let stored = recorded.and_then(|reply| self.record(reply, &unkeyed, &content, &guard));
        guard.store(stored.map(Some)).await;
        delivered.map(|(response, _)| Reply { response, cached: None })
    }

    fn unkeyed(&self, message: &Message) -> Unkeyed {
        let mut unkeyed = Unkeyed::of(message);
        for (name, value) in &self.session.access.headers {
            let value = value.to_str().unwrap_or_default();
            if Treatment::of(name.as_str(), &[value]) == Treatment::ShownOnly {
                unkeyed.add_header(name.as_str(), value);
            }
        }
        unkeyed.add(CARD, &self.deploy.identity);
        unkeyed
    }

    fn record(
        &self,
        (response, headers): &(SendMessageResponse, HeaderMap),
        unkeyed: &Unkeyed,
        content: &MessageContent,
        guard: &RunGuard<Option<Stored>>,
    ) -> Result<Stored, NotStorable> {
        let mut recorder = Recorder::new(Dialect::Current, self.cache.limits().bytes);
        recorder.note_result(&match response.clone() {
            SendMessageResponse::Task(task) => StreamResponse::Task(task),
            SendMessageResponse::Message(message) => StreamResponse::Message(message),
        })?;
        let age = self.limit_life(&mut recorder, headers, guard)?;
        let mut recording = recorder.finish(unkeyed, content, false)?;
        // Later, or in another process, nothing may know to mask it.
        let json = recording.reply().map(|reply| reply.to_string()).unwrap_or_default();
        if self.session.access.redact(&json) != json {
            return Err(NotStorable::ShowsIds);
        }
        if let Some(age) = age {
            recording.age_ms = Some(millis(age)).filter(|age| *age > 0);
            recording.restrict_to(CARD, &self.deploy.identity);
        }
        Ok(recording.into())
    }

    /// Shortens the run's TTL as the peer asks, and returns the answer's age. A recording for tests has neither.
    fn limit_life(
        &self,
        recorder: &mut Recorder,
        headers: &HeaderMap,
        guard: &RunGuard<Option<Stored>>,
    ) -> Result<Option<Duration>, NotStorable> {
        if self.cache.mode().uses_recordings() || !recorder.is_answered() {
            return Ok(None);
        }
        if recorder.needs_a_ttl() {
            return Err(NotStorable::ExpiringLink);
        }
        let is_in_key = |name: &str| Treatment::of(name, &[""; 0]) != Treatment::ShownOnly;
        let rules = ReplyRules {
            ignores_no_store: self.ignores_no_store,
            is_public: false,
            is_in_key: &is_in_key,
        };
        let mut lifetime = rules.lifetime(headers).inspect_err(|reason| {
            static ADVICE: std::sync::Once = std::sync::Once::new();
            if *reason == NotStorable::NoStore {
                ADVICE.call_once(|| {
                    tracing::warn!(
                        "if a peer says `no-store` on every reply, set its `ignore_no_store`"
                    );
                });
            }
        })?;
        lifetime.restrict(recorder.lifetime);
        lifetime.restrict(self.deploy.lifetime());
        let asked = recorder.ttl.filter(|asked| asked.duration() < self.ttl.duration());
        let ttl = lifetime.ttl(asked.unwrap_or(self.ttl))?;
        if ttl != self.ttl {
            guard.control().ttl(ttl);
        }
        Ok(Some(lifetime.age))
    }

    /// `None` if the answer is not for this send.
    fn replay(
        &self,
        hit: &Hit<Option<Stored>>,
        message: &Message,
        content: &Content,
    ) -> Option<Reply> {
        let stored = hit.value()?;
        if let Stored::SendInFormat1(response) = &stored
            && !was_checked_for_ids(response)
            && may_show_ids(response, content)
        {
            return None;
        }
        let recording = stored.open()?;
        let age = hit.age(&self.cache.components).saturating_add(recording.age_when_stored());
        let filling = Filling {
            task: "",
            context: "",
            message: &message.message_id,
            content: &MessageContent::of(Json::of(message)),
            id_prefix: &a2a::new_message_id(),
            others: &recording.values_for(|| self.unkeyed(message))?,
            time: SystemTime::now(),
            age,
        };
        let json = filling.fill(recording.reply()?.into_raw().get());
        Some(Reply {
            response: without_empty_ids(serde_json::from_str(&json).ok()?),
            cached: Some(age),
        })
    }
}

/// A hit has no task or context to continue.
fn without_empty_ids(mut response: SendMessageResponse) -> SendMessageResponse {
    let messages: Vec<_> = match &mut response {
        SendMessageResponse::Message(message) => vec![message],
        SendMessageResponse::Task(task) => {
            task.history.take_if(|history| history.is_empty());
            task.history.iter_mut().flatten().chain(&mut task.status.message).collect()
        }
    };
    for message in messages {
        message.task_id.take_if(|id| id.is_empty());
        message.context_id.take_if(|id| id.is_empty());
        message.reference_task_ids.take_if(|ids| ids.iter().all(String::is_empty));
    }
    response
}

/// In format 1, an empty history or list of references says so.
fn was_checked_for_ids(response: &SendMessageResponse) -> bool {
    match response {
        SendMessageResponse::Message(message) => message.reference_task_ids.is_some(),
        SendMessageResponse::Task(task) => task.history.is_some(),
    }
}

/// Whether an answer that an earlier release stored may hold its first caller's ids. Those ids are no
/// longer known, so this looks for a field that is named like an id, or a UUID that is not in the request.
fn may_show_ids(response: &SendMessageResponse, request: &Content) -> bool {
    const UUID_BYTES: usize = 36;
    let said = |message: &Message| json!([message.parts, message.metadata]);
    let shown = match response {
        SendMessageResponse::Message(message) => said(message),
        SendMessageResponse::Task(task) => {
            let artifacts = task.artifacts.iter().flatten();
            let artifacts = artifacts.map(|a| json!([a.name, a.description, a.parts, a.metadata]));
            let artifacts: Vec<_> = artifacts.collect();
            json!([task.metadata, task.status.message.as_ref().map(said), artifacts])
        }
    };
    let (shown, request) = (shown.to_string(), request.clone().canonical());
    let is_uuid = |text: &&[u8]| {
        let is_dash = |at| matches!(at, 8 | 13 | 18 | 23);
        (0..).zip(*text).all(|(at, c)| if is_dash(at) { *c == b'-' } else { c.is_ascii_hexdigit() })
    };
    let mut uuids = shown.as_bytes().windows(UUID_BYTES).filter(is_uuid);
    let names = shown.to_ascii_lowercase().replace(['_', '-'], "");
    ["taskid\":", "contextid\":", "sessionid\":"].iter().any(|name| names.contains(name))
        || uuids.any(|uuid| !request.contains(&*String::from_utf8_lossy(uuid)))
}
