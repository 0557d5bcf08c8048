//! A send's way through the cache: a hit, a wait for an identical send, or a run on the agent.

use std::any::TypeId;
use std::sync::{Arc, Once};
use std::time::Duration;

use a2a::A2AError;
use axum::body::Body;
use http::{Response, StatusCode};

use super::credentials::{self, Standing};
use super::dialect::{self, Send};
use super::incoming::Incoming;
use super::log::Outcome;
use super::route::{forward, pass_on, with_outcome};
use super::tasks::{Record, Replay};
use super::{Gateway, request_headers, response_headers, run, waiting};
use crate::call::{Context, Handler, Hit, Lookup, Miss, NotRecorded, Resolved, RunGuard, aobserve};
use crate::key::KeyWriter;
use crate::manager;
use crate::policy::{ExpiryPolicy, MissCause, Mode};
use crate::protocol::content::{Content, involves_a_task};
use crate::protocol::deploy::Deploy;
use crate::protocol::headers::is_credential;
use crate::protocol::recording::{Stored, Unkeyed};
use crate::protocol::reply_headers::GATEWAY_CACHE_CONTROL;
use crate::server::executor::{Directive, HeaderRules, wants_only_a_hit};
use crate::stats::{Counter, Report, Source};

/// How many stored answers a send passes over before it leaves the cache alone.
const MAX_LOOKUPS: usize = 3;

/// A send that starts a task.
pub(super) struct Call {
    pub gateway: Arc<Gateway>,
    pub incoming: Incoming,
    pub content: Content,
    /// The deploy that answers it. Recordings have none.
    pub deploy: Option<Deploy>,
    /// Whether callers with other credentials share its answer.
    pub is_public: bool,
    /// What the caller asked for.
    directive: Directive,
    wants_only_a_hit: bool,
}

pub(super) enum Found {
    Hit(Replay),
    Run(RunGuard<Option<Stored>>),
    NotRecorded(Box<NotRecorded>),
}

pub(super) type Finding = (Found, Option<Report>);

fn send_of(incoming: &Incoming) -> &Send {
    incoming.a2a.send().expect("only sends come here")
}

fn directive(gateway: &Gateway, incoming: &Incoming) -> Directive {
    let send = send_of(incoming);
    let configuration = send.request.configuration.as_ref();
    let has_webhook =
        configuration.is_some_and(|asked| asked.task_push_notification_config.is_some());
    if has_webhook || involves_a_task(&send.request.message) {
        Directive::Bypass
    } else if gateway.caching.obeys_cache_control {
        Directive::of(&incoming.headers, send.is_stream)
    } else {
        Directive::Normal
    }
}

/// `None` unless the agent's card is known, and names the endpoint of `send`.
async fn deploy(gateway: &Arc<Gateway>, send: &Incoming) -> Option<Deploy> {
    static WARNING: Once = Once::new();
    let deploy = gateway.cards.facts.deploy(gateway, send).await?;
    if !gateway.cards.facts.endpoints.has(&send.a2a) {
        WARNING.call_once(|| {
            tracing::warn!(
                "sends to an endpoint that the agent's card does not name are not cached"
            );
        });
        return None;
    }
    Some(deploy)
}

/// A caller with no credential may be told to log in, and so may one whose credential the agent would
/// refuse. Neither shares an answer. A test's recording is for anyone.
async fn is_public(gateway: &Gateway, send: &Incoming) -> bool {
    gateway.caching.public.is_some()
        && (gateway.cache.mode().uses_recordings()
            || (send.headers.keys().any(|name| is_credential(name))
                && gateway.caching.credentials.is_member(gateway, send).await))
}

fn not_stored(send: &Incoming) -> Response<Body> {
    let error = A2AError::internal("no answer is stored, and the request says `only-if-cached`");
    with_outcome(send.a2a.error(StatusCode::GATEWAY_TIMEOUT, &error), Outcome::Failed)
}

pub(super) async fn answer(gateway: &Arc<Gateway>, incoming: Incoming) -> Response<Body> {
    let (directive, mode) = (directive(gateway, &incoming), gateway.cache.mode());
    let wants_only_a_hit = gateway.caching.obeys_cache_control
        && mode != Mode::DryRun
        && wants_only_a_hit(&incoming.headers);
    let mut known = None;
    if mode.uses_recordings() {
        if let Err(error) =
            gateway.cards.recorded.check(gateway, request_headers::as_anyone(&incoming)).await
        {
            let response =
                dialect::bad_gateway(&incoming.parts, Some(&incoming.a2a), &error.to_string());
            return with_outcome(response, Outcome::Failed);
        }
    } else {
        if directive != Directive::Bypass {
            known = deploy(gateway, &incoming).await;
        }
        if known.is_none() && wants_only_a_hit {
            return not_stored(&incoming);
        } else if known.is_none() {
            gateway.cache.components.agents.get(&gateway.agent).count(Counter::Bypassed);
            let mut response = pass_on(gateway, incoming).await;
            response.extensions_mut().get_or_insert(Outcome::Miss(MissCause::Bypassed));
            return response;
        }
    }
    let call = Arc::new(Call {
        gateway: gateway.clone(),
        content: Content::of_request_within(&send_of(&incoming).request, gateway.cache.limits()),
        deploy: known,
        is_public: is_public(gateway, &incoming).await,
        directive,
        wants_only_a_hit,
        incoming,
    });
    let lookup = call.clone();
    waiting::answer(call, Box::pin(async move { aobserve(lookup.find()).await })).await
}

impl Call {
    pub(super) fn send(&self) -> &Send {
        send_of(&self.incoming)
    }

    pub(super) fn header_rules(&self) -> &HeaderRules {
        let caching = &self.gateway.caching;
        caching.public.as_ref().filter(|_| self.is_public).unwrap_or(&caching.own)
    }

    /// What the agent sees of the send that is not in its key.
    pub(super) fn unkeyed(&self) -> Unkeyed {
        let Incoming { parts, a2a, headers, .. } = &self.incoming;
        let mut unkeyed = self.header_rules().unkeyed(&self.send().request.message, headers, None);
        unkeyed.add_call_id(a2a.rpc_id.as_str().unwrap_or_default());
        let ignored = &self.gateway.caching.ignored_cookies;
        let cookies = parts.headers.get_all("cookie").iter().filter_map(|it| it.to_str().ok());
        for cookie in cookies.flat_map(|it| it.split(';')) {
            if ignored.iter().any(|name| name == super::incoming::cookie_name(cookie)) {
                unkeyed.add_header("cookie", cookie);
            }
        }
        unkeyed
    }

    fn look_up(&self, directive: Directive) -> Lookup<Option<Stored>> {
        let Gateway { cache, agent, upstream, caching, .. } = &*self.gateway;
        // Recordings are replayed where the agent has another address, or none.
        let (upstream, identity) = match &self.deploy {
            Some(deploy) => (upstream.url().as_str(), &*deploy.identity),
            None => ("", "recorded"),
        };
        let Incoming { parts, a2a, headers, .. } = &self.incoming;
        let (audience, send) = (self.header_rules().audience(headers, None).digest(), self.send());
        let write_key = |key: &mut KeyWriter| {
            let agent = (agent, upstream, identity, &caching.version);
            let endpoint = (a2a.binding.version(), &a2a.endpoint, &a2a.tenant);
            key.push(&(agent, endpoint, &audience, &self.content, &send.unknown));
            if let Some(digest) = &send.as_written {
                key.push(digest);
            }
            if self.deploy.is_some() {
                let schemes =
                    request_headers::schemes(&parts.headers).map(|(_, it)| it.as_bytes().to_vec());
                key.push(&(self.is_public, schemes.collect::<Vec<_>>()));
            }
        };
        let handler = Handler {
            id: TypeId::of::<Self>(),
            path: "gateway",
            name: "gateway",
            agent,
            version: "",
            policy: &ExpiryPolicy::default(),
            max_age: directive.max_age().unwrap_or(Duration::MAX),
            gains_tags: false,
        };
        let mut context = Context::current();
        (context.refresh, context.bypass) =
            (directive == Directive::Refresh, directive == Directive::Bypass);
        context.enter(|| {
            manager::lookup(&handler, Some(cache), Stored::shape(|| "Recording"), &write_key)
        })
    }

    async fn find(&self) -> Found {
        let gateway = &self.gateway;
        let mut directive = match gateway.caching.credentials.standing(gateway, &self.incoming) {
            Standing::Accepted => self.directive,
            Standing::Refused => Directive::Bypass,
            // Only a caller that is known to be accepted may drop what others share.
            _ if self.is_public && self.directive == Directive::Refresh => {
                Directive::MaxAge(Duration::ZERO)
            }
            Standing::NeedsASend => self.directive.no_older_than(credentials::VALIDITY),
            Standing::Unknown => self.directive,
        };
        let mut lookups = 0;
        loop {
            let hit = match self.look_up(directive) {
                Lookup::Hit(hit) => hit,
                Lookup::Miss(miss) => match self.resolve(miss).await {
                    Ok(Resolved::Hit(hit)) => hit,
                    Ok(Resolved::Run(guard)) => {
                        guard.report();
                        return Found::Run(guard);
                    }
                    Err(failure) => return Found::NotRecorded(failure),
                },
            };
            lookups += 1;
            directive = match self.accept(hit).await {
                Ok(replay) => return Found::Hit(replay),
                Err(_) if lookups >= MAX_LOOKUPS || self.wants_only_a_hit => Directive::Bypass,
                Err(instead) => instead,
            };
        }
    }

    async fn resolve(
        &self,
        mut miss: Miss<Option<Stored>>,
    ) -> Result<Resolved<Option<Stored>>, Box<NotRecorded>> {
        miss.tag(&self.gateway.caching.tags);
        miss.expect_late_tags();
        miss.compare_only(Stored::compared);
        if self.wants_only_a_hit {
            miss.wait_at_most(Duration::ZERO);
        }
        let _waiting = self.gateway.activity.note_waiting();
        miss.resolve().await
    }

    /// The answer in `hit` if it is for this send, and otherwise what to look up in its place.
    async fn accept(&self, hit: Hit<Option<Stored>>) -> Result<Replay, Directive> {
        let cache = &self.gateway.cache;
        let stored_for = hit.age(&cache.components);
        if !self.is_admitted(stored_for).await {
            let may_run_and_store = !self.is_public && !self.incoming.caller.is_anonymous;
            return Err(if may_run_and_store {
                self.directive.no_older_than(credentials::VALIDITY)
            } else {
                Directive::Bypass
            });
        }
        let recording = hit.value().and_then(|stored| stored.open()).ok_or(Directive::Refresh)?;
        let age = stored_for.saturating_add(recording.age_when_stored());
        // Another caller's lookup may have found it, or it may have been made from an inner cache's answer.
        let max_age = self.directive.max_age().filter(|_| !cache.mode().uses_recordings());
        if let Some(max_age) = max_age.filter(|max_age| age > *max_age) {
            return Err(Directive::MaxAge(max_age.saturating_sub(recording.age_when_stored())));
        }
        let values = recording.values_for(|| self.unkeyed()).ok_or(Directive::Refresh)?;
        Ok(Replay { hit, recording, values, age })
    }

    /// Whether the caller may get an answer that was stored this long ago.
    async fn is_admitted(&self, stored_for: Duration) -> bool {
        let (gateway, incoming) = (&*self.gateway, &self.incoming);
        let credentials = &gateway.caching.credentials;
        match credentials.standing(gateway, incoming) {
            Standing::Accepted => true,
            Standing::Refused => false,
            // A send is public only once its credential has been checked. Otherwise the credential is in
            // the key, so a recent answer shows that the agent accepted it.
            _ if self.is_public || stored_for < credentials::VALIDITY => true,
            Standing::NeedsASend => false,
            // The headers in the key have been sent before, as the answer shows.
            Standing::Unknown => Box::pin(credentials.confirm(gateway, incoming)).await,
        }
    }

    pub(super) async fn respond(self: Arc<Self>, (found, report): Finding) -> Response<Body> {
        let Incoming { parts, body, a2a, .. } = &self.incoming;
        match found {
            Found::Hit(replay) => {
                let record = Record::new(&self.send().request.message);
                match self.replay(record, replay).await {
                    Some(response) => with_outcome(
                        response,
                        Outcome::Hit(report.map_or(Source::Memory, |it| it.source)),
                    ),
                    None => {
                        forward(&self.gateway, parts.clone(), body.clone().into(), Some(a2a)).await
                    }
                }
            }
            Found::Run(_) if self.wants_only_a_hit => not_stored(&self.incoming),
            Found::Run(guard) => {
                let outcome = match report {
                    Some(report) if report.would_hit() => Outcome::WouldHit,
                    report => {
                        Outcome::Miss(report.and_then(|it| it.cause).unwrap_or(MissCause::NewKey))
                    }
                };
                let mut response = run::start(self, guard).await;
                response.extensions_mut().get_or_insert(outcome);
                response
            }
            Found::NotRecorded(failure) => {
                let error = A2AError::internal(failure.to_string());
                with_outcome(a2a.error(StatusCode::INTERNAL_SERVER_ERROR, &error), Outcome::Failed)
            }
        }
    }

    /// The reply of a hit whose task is `record`. `None` if the caller's dialect can't express the answer.
    pub(super) async fn replay(&self, record: Record, replay: Replay) -> Option<Response<Body>> {
        let Gateway { cache, tasks, caching, .. } = &*self.gateway;
        caching.varying.hit(&self.incoming.headers);
        let (recording, age) = (replay.recording.clone(), replay.age);
        let left =
            replay.hit.time_left(&cache.components, cache.components.settings.ttl.duration());
        let mut response = tasks.create(&self.incoming, record, replay).await?;
        let is_stream = self.send().is_stream;
        response_headers::repeat(&recording, is_stream, || self.unkeyed(), response.headers_mut());
        if let Some(status) = recording.http_status.filter(|_| !is_stream) {
            *response.status_mut() = StatusCode::from_u16(status).ok()?;
        }
        if !cache.mode().uses_recordings() {
            response.headers_mut().insert(http::header::AGE, age.as_secs().into());
            tell_time_left(&mut response, left);
        }
        Some(response)
    }
}

/// So that a cache in front of the gateway keeps the answer no longer than the gateway does.
pub(super) fn tell_time_left(response: &mut Response<Body>, left: Option<Duration>) {
    if let Some(value) = left.and_then(|left| format!("max-age={}", left.as_secs()).parse().ok()) {
        response.headers_mut().insert(GATEWAY_CACHE_CONTROL, value);
    }
}
