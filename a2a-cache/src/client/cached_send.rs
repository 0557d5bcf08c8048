//! Sends that go through the [`CacheManager`], for peers with a `cache_ttl`.

use std::sync::Once;
use std::time::{Duration, SystemTime};

use a2a::{Message, SendMessageRequest, SendMessageResponse, StreamResponse};
use a2a_cache_client::{Error, ErrorKind, Session};
use http::HeaderMap;

use super::{Reply, identity};
use crate::call::CachedRun;
use crate::exchange::content::{self, Content};
use crate::exchange::deploy::Deploy;
use crate::exchange::directive::Directive;
use crate::exchange::headers::Treatment;
use crate::exchange::json::Json;
use crate::exchange::lifetime::Lifetime;
use crate::exchange::recording::{Dialect, Filling, MessageContent, Recorder, Recording, Unkeyed};
use crate::exchange::reply_headers::ReplyRules;
use crate::exchange::send::{self, Found, KeyWriter, Replay, SendCall, Sender, WayIn};
use crate::exchange::terms::Terms;
use crate::exchange::writes::Reach;
use crate::manager::CacheManager;
use crate::policy::{NotStorable, Ttl};

/// An answer is only for a peer that has the same card. Keys are older than that rule, so it is in the answer.
const CARD: &str = "card";

/// The agent that a peer's answers belong to.
pub(super) fn agent_of(peer: &str) -> String {
    format!("peer:{peer}")
}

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

/// One send, until it is answered or goes to the peer.
struct Pending<'a> {
    send: &'a CachedSend<'a>,
    agent: String,
    message: &'a Message,
    content: Content,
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
        let pending = Pending {
            send: self,
            agent: agent_of(&access.peer),
            message: &request.message,
            content: content::of_send(&request, &self.cache),
        };
        let run = match send::find(&pending, send::look_up(&pending, Directive::Normal)).await {
            Found::Hit(reply) => return Ok(reply),
            Found::Run(run) => run,
            Found::NotRecorded(failure) => {
                return Err(Error::new(&access.peer, ErrorKind::NotRecorded(failure.to_string())));
            }
        };
        let (unkeyed, message) = (pending.unkeyed(), MessageContent::of(Json::of(pending.message)));
        let delivered = run.0.drive(deliver(request)).await;
        let reply = delivered.as_ref().or(Err(NotStorable::Unfinished));
        let recording =
            reply.and_then(|reply| self.record(reply, &unkeyed, &message, run.control()));
        run.store(recording).await;
        delivered.map(|(response, _)| Reply { response, cached: None })
    }

    fn record(
        &self,
        (response, headers): &(SendMessageResponse, HeaderMap),
        unkeyed: &Unkeyed,
        message: &MessageContent,
        run: &CachedRun,
    ) -> Result<Recording, NotStorable> {
        let mut recorder = Recorder::new(Dialect::Current, self.cache.limits().bytes);
        recorder.note_result(&match response.clone() {
            SendMessageResponse::Task(task) => StreamResponse::Task(task),
            SendMessageResponse::Message(message) => StreamResponse::Message(message),
        })?;
        let reach = Reach::of_peer(&agent_of(&self.session.access.peer));
        recorder.tags = recorder.tags.into_iter().map(|tag| reach.tag(tag)).collect();
        let is_live = !self.cache.mode().uses_recordings() && recorder.is_answered();
        let terms = Terms {
            unkeyed,
            message,
            says_hit: false,
            allowed: if is_live { self.allowed_by(headers)? } else { Lifetime::default() },
            usual_ttl: self.ttl,
            own_ttl: recorder.ttl.filter(|asked| asked.duration() < self.ttl.duration()),
            knows_expiry: false,
        };
        let (mut recording, _) = terms.apply(recorder, run, &self.cache)?;
        // Later, or in another process, nothing may know to mask it.
        let json = recording.reply().map(|reply| reply.to_string()).unwrap_or_default();
        if self.session.access.redact(&json) != json {
            return Err(NotStorable::ShowsIds);
        }
        if is_live {
            recording.restrict_to(CARD, &self.deploy.identity);
        }
        Ok(recording)
    }

    fn allowed_by(&self, headers: &HeaderMap) -> Result<Lifetime, NotStorable> {
        static ADVICE: Once = Once::new();
        let rules = ReplyRules {
            ignores_no_store: self.ignores_no_store,
            is_public: false,
            is_in_key: &|name| Treatment::of(name, &[""; 0]) != Treatment::ShownOnly,
        };
        let mut lifetime = rules.lifetime(headers).inspect_err(|reason| {
            if *reason == NotStorable::NoStore {
                ADVICE.call_once(|| {
                    tracing::warn!(
                        "if a peer says `no-store` on every reply, set its `ignore_no_store`"
                    );
                });
            }
        })?;
        lifetime.restrict(self.deploy.lifetime());
        Ok(lifetime)
    }
}

impl Sender for Pending<'_> {
    type Reply = Reply;

    fn call(&self) -> SendCall<'_> {
        SendCall {
            cache: &self.send.cache,
            way_in: WayIn::Client { ttl: self.send.ttl },
            agent: &self.agent,
            tags: &self.send.tags,
            directive: Directive::Normal,
            max_wait: self.send.max_wait,
            max_lookups: usize::MAX,
        }
    }

    fn write_key(&self, key: &mut KeyWriter) {
        let Session { access, endpoint, .. } = self.send.session;
        let named = self.message.extensions.as_deref().unwrap_or_default();
        // No URL has a space, so this is unambiguous. Without extensions it is the URL alone.
        let target =
            [vec![endpoint.url.to_string()], endpoint.extensions.besides(named)].concat().join(" ");
        key.push(&(&self.agent, "", "send"));
        key.push(&(&self.content, target, identity::of(access, &endpoint.url)));
    }

    fn unkeyed(&self) -> Unkeyed {
        let mut unkeyed = Unkeyed::of(self.message);
        for (name, value) in &self.send.session.access.headers {
            let value = value.to_str().unwrap_or_default();
            if Treatment::of(name.as_str(), &[value]) == Treatment::ShownOnly {
                unkeyed.add_header(name.as_str(), value);
            }
        }
        unkeyed.add(CARD, &self.send.deploy.identity);
        unkeyed
    }

    fn reply(&self, Replay { recording, values, age, .. }: Replay) -> Option<Reply> {
        let filling = Filling {
            task: "",
            context: "",
            message: &self.message.message_id,
            content: &MessageContent::of(Json::of(self.message)),
            id_prefix: &a2a::new_message_id(),
            others: &values,
            time: SystemTime::now(),
            age,
        };
        let json = filling.fill(recording.reply()?.into_raw().get());
        let response = without_empty_ids(serde_json::from_str(&json).ok()?);
        Some(Reply { response, cached: Some(age) })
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
