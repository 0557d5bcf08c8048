//! A send's way through the cache: a hit, a wait for an identical send, or a run on the agent.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a::{A2AError, SendMessageConfiguration};
use axum::body::{Body, Bytes};
use futures_util::{FutureExt, StreamExt, stream};
use http::{Response, StatusCode};
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::caching::Owner;
use super::credentials::{self, Standing};
use super::dialect::{self, Operation, Send};
use super::log::Outcome;
use super::route::{Incoming, forward, with_outcome};
use super::{Gateway, run};
use crate::call::{Context, Handler, Hit, Lookup, NotRecorded, Resolved, RunGuard, aobserve};
use crate::key::KeyWriter;
use crate::manager;
use crate::policy::{ExpiryPolicy, MissCause, Mode};
use crate::protocol::content::{Content, involves_a_task};
use crate::server::executor::{Directive, Headers, Recording, Sharing, recording};
use crate::stats::{Counter, Report, Source};
use crate::value::Plain;

/// How often a stream that waits for another's run is sent a comment, so that no proxy closes it.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// How long a send that asked to return at once waits for an identical one's run.
const SHORT_WAIT: Duration = Duration::from_secs(5);

/// A send that starts a task.
pub(super) struct Call {
    pub gateway: Arc<Gateway>,
    pub incoming: Incoming,
    pub headers: Headers,
    pub owner: Owner,
    pub content: Content,
    directive: Directive,
    /// Whether the agent has to answer a send of this caller's before the caller gets others' answers.
    pub needs_own_run: bool,
    /// The version of the agent's card.
    version: Arc<str>,
}

enum Found {
    Hit(Hit<Option<Recording>>),
    Run(RunGuard<Option<Recording>>),
    NotRecorded(Box<NotRecorded>),
}

fn send_of(incoming: &Incoming) -> &Send {
    let Operation::Send(send) = &incoming.a2a.operation else {
        unreachable!("only sends come here")
    };
    send
}

fn directive(gateway: &Gateway, send: &Send, headers: &Headers) -> Directive {
    let configuration = send.request.configuration.as_ref();
    let has_webhook =
        configuration.is_some_and(|asked| asked.task_push_notification_config.is_some());
    if has_webhook || involves_a_task(&send.request.message) {
        Directive::Bypass
    } else if gateway.caching.obeys_cache_control {
        Directive::of(headers, send.is_stream)
    } else {
        Directive::Normal
    }
}

pub(super) async fn answer(gateway: &Arc<Gateway>, incoming: Incoming) -> Response<Body> {
    let headers = incoming.headers();
    let directive = directive(gateway, send_of(&incoming), &headers);
    if directive == Directive::Bypass && !gateway.cache.mode().uses_recordings() {
        gateway.cache.components.agents.get(&gateway.agent).count(Counter::Bypassed);
        let mut response = pass_through(gateway, incoming, &headers).await;
        response.extensions_mut().get_or_insert(Outcome::Miss(MissCause::Bypassed));
        return response;
    }
    let call = Arc::new(Call::new(gateway, incoming, headers, directive).await);
    let lookup = call.clone();
    let mut finding = Box::pin(async move { aobserve(lookup.find()).await });
    if !call.send().is_stream {
        return call.respond(finding.await).await;
    }
    if let Ok(found) = timeout(KEEP_ALIVE, &mut finding).await {
        return call.respond(found).await;
    }
    let body = async move {
        let response = call.clone().respond(finding.await).await;
        if response.status().is_success() && run::is_event_stream(response.headers()) {
            return response.into_body();
        }
        let status = response.status().as_u16();
        let body =
            axum::body::to_bytes(response.into_body(), call.gateway.cache.limits().bytes).await;
        // The status has been sent, so the agent's reply or error can only be an event.
        let json = body.ok().and_then(|body| serde_json::from_slice::<Box<RawValue>>(&body).ok());
        if let Some(json) = json {
            return format!("data: {}\n\n", json.get().replace(['\r', '\n'], " ")).into();
        }
        let failure = format!("the agent answered with HTTP {status} and no stream");
        call.incoming.a2a.error_event(&A2AError::internal(failure)).into()
    };
    with_outcome(dialect::event_stream(kept_alive(body.boxed())), Outcome::Waiting)
}

/// Forwards a send that is never cached. A refusal of it still counts against its caller.
pub(super) async fn pass_through(
    gateway: &Gateway,
    incoming: Incoming,
    headers: &Headers,
) -> Response<Body> {
    let (Incoming { parts, body, a2a }, asked) = (incoming, Instant::now());
    let response = forward(gateway, parts, body.into(), Some(&a2a)).await;
    if response.status().is_client_error() {
        let owner = gateway.caching.owner(&a2a, headers);
        gateway.caching.credentials.note_failure(&owner, asked, response.status());
    }
    response
}

/// Comments until `body` is ready, and then `body`.
fn kept_alive(body: futures_util::future::BoxFuture<'static, Body>) -> Body {
    let comment = || Body::from(Bytes::from_static(b": waiting\n\n"));
    let later = stream::unfold(Some(body), move |body| async move {
        let mut body = body?;
        Some(match timeout(KEEP_ALIVE, &mut body).await {
            Ok(ready) => (ready, None),
            Err(_) => (comment(), Some(body)),
        })
    });
    Body::from_stream(stream::iter([comment()]).chain(later).flat_map(Body::into_data_stream))
}

impl Call {
    async fn new(
        gateway: &Arc<Gateway>,
        incoming: Incoming,
        headers: Headers,
        asked: Directive,
    ) -> Self {
        let (caching, send) = (&gateway.caching, send_of(&incoming));
        let owner = caching.owner(&incoming.a2a, &headers);
        let version = gateway.cards.facts.version(gateway, &incoming.parts).await;
        // Without the version, a stored answer may be of an earlier deploy.
        let standing = match version {
            Some(_) => caching.credentials.standing(gateway, &incoming, &owner).await,
            None => Standing::Refused,
        };
        let is_public = caching.headers.sharing == Sharing::Public;
        let directive = match standing {
            Standing::Refused => Directive::Bypass,
            // The credential is in the key, so a recent answer shows that the agent accepted it.
            Standing::Unproven | Standing::Unknown if !is_public => {
                asked.no_older_than(credentials::VALIDITY)
            }
            _ => asked,
        };
        Self {
            gateway: gateway.clone(),
            content: Content::of_request_within(&send.request, gateway.cache.limits()),
            directive,
            needs_own_run: is_public && standing != Standing::Accepted,
            version: version.unwrap_or_default(),
            incoming,
            headers,
            owner,
        }
    }

    pub(super) fn send(&self) -> &Send {
        send_of(&self.incoming)
    }

    fn configuration(&self) -> Option<&SendMessageConfiguration> {
        self.send().request.configuration.as_ref()
    }

    /// Whether its answer may be given to others, so that it must depend on nothing but the key.
    pub(super) fn may_be_served(&self) -> bool {
        self.directive != Directive::Bypass && self.gateway.cache.mode() != Mode::DryRun
    }

    fn look_up(&self, directive: Directive) -> Lookup<Option<Recording>> {
        let Gateway { cache, agent, upstream, caching, .. } = &*self.gateway;
        // Recordings are replayed where the agent has another address, or none.
        let upstream = if cache.mode().uses_recordings() { "" } else { upstream.url().as_str() };
        let (audience, a2a) =
            (caching.headers.audience(&self.headers, None).digest(), &self.incoming.a2a);
        let write_key = |key: &mut KeyWriter| {
            let agent = (agent, upstream, &*self.version, &caching.version);
            let endpoint = (a2a.binding.version(), &a2a.endpoint, &a2a.tenant);
            key.push(&(agent, endpoint, &audience, &self.content, &self.send().unknown));
        };
        let handler = Handler {
            id: TypeId::of::<Self>(),
            path: "gateway",
            name: "gateway",
            agent,
            version: "",
            policy: &ExpiryPolicy::default(),
            max_age: directive.max_age().unwrap_or(Duration::MAX),
        };
        let shape = Plain.shape(PhantomData).with_type_name(|| "Recording");
        let mut context = Context::current();
        (context.refresh, context.bypass) =
            (directive == Directive::Refresh, directive == Directive::Bypass);
        context.enter(|| manager::lookup(&handler, Some(cache), shape, &write_key))
    }

    async fn find(&self) -> Found {
        let Gateway { cache, caching, .. } = &*self.gateway;
        // Such a caller neither gets nor drops what is stored, yet its run is stored and can be joined.
        let directive = match self.directive {
            Directive::Bypass => Directive::Bypass,
            _ if self.needs_own_run => Directive::MaxAge(Duration::ZERO),
            asked => asked,
        };
        let found = self.resolve(self.look_up(directive)).await;
        if self.needs_own_run
            && matches!(found, Found::Hit(_))
            && caching.credentials.standing(&self.gateway, &self.incoming, &self.owner).await
                != Standing::Accepted
        {
            return self.resolve(self.look_up(Directive::Bypass)).await;
        }
        let max_age = self.directive.max_age().filter(|_| !cache.mode().uses_recordings());
        match found {
            // Another caller's lookup found it, and that caller may accept an older answer.
            Found::Hit(hit) if max_age.is_some_and(|max| hit.age(&cache.components) > max) => {
                self.resolve(self.look_up(Directive::Refresh)).await
            }
            found => found,
        }
    }

    async fn resolve(&self, lookup: Lookup<Option<Recording>>) -> Found {
        let mut miss = match lookup {
            Lookup::Hit(hit) => return Found::Hit(hit),
            Lookup::Miss(miss) => miss,
        };
        miss.tag(&self.gateway.caching.tags);
        miss.expect_late_tags();
        miss.compare_only(recording::parts);
        if self.configuration().is_some_and(|asked| asked.return_immediately == Some(true)) {
            miss.wait_at_most(SHORT_WAIT);
        }
        match miss.resolve().await {
            Ok(Resolved::Hit(hit)) => Found::Hit(hit),
            Ok(Resolved::Run(guard)) => {
                guard.report();
                Found::Run(guard)
            }
            Err(failure) => Found::NotRecorded(failure),
        }
    }

    async fn respond(self: Arc<Self>, (found, report): (Found, Option<Report>)) -> Response<Body> {
        let Incoming { parts, body, a2a } = &self.incoming;
        match found {
            Found::Hit(hit) => match self.replay(&hit).await {
                Some(response) => with_outcome(
                    response,
                    Outcome::Hit(report.map_or(Source::Memory, |it| it.source)),
                ),
                None => forward(&self.gateway, parts.clone(), body.clone().into(), Some(a2a)).await,
            },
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

    /// `None` if the caller's dialect can't express the answer.
    async fn replay(&self, hit: &Hit<Option<Recording>>) -> Option<Response<Body>> {
        let (Gateway { cache, tasks, caching, .. }, a2a) = (&*self.gateway, &self.incoming.a2a);
        caching.varying.hit(&self.headers);
        let mut response =
            tasks.create(&self.owner.id, a2a, hit, hit.age(&cache.components)).await?;
        let headers = hit.peek::<Option<Recording>>()?.as_ref()?.response_headers.iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        response
            .headers_mut()
            .extend::<Vec<(http::HeaderName, http::HeaderValue)>>(headers.collect());
        Some(response)
    }
}
