//! A send as the cache takes it: its key, and which stored answers its caller may get.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use a2a_cache::Report;
use a2a_cache::exchange::audience::HeaderRules;
use a2a_cache::exchange::content::Content;
use a2a_cache::exchange::deploy::Deploy;
use a2a_cache::exchange::directive::Directive;
use a2a_cache::exchange::joining::Joiner;
use a2a_cache::exchange::recording::Unkeyed;
use a2a_cache::exchange::send::{self, Found, KeyWriter, Replay, SendCall, Sender, WayIn};
use a2a_cache::exchange::varying::Outline;
use a2a_cache::exchange::writes::callers_tag;
use axum::body::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;

use crate::gateway::Gateway;
use crate::gateway::auth::credentials::Standing;
use crate::gateway::auth::incoming::{Incoming, cookie_name};
use crate::gateway::dialect::Send;
use crate::gateway::http::request_headers;

/// How many stored answers a send passes over before it leaves the cache alone.
const MAX_LOOKUPS: usize = 3;

/// A send that starts a task.
pub(crate) struct Call {
    pub gateway: Arc<Gateway>,
    /// Without the metadata that is ignored.
    pub incoming: Incoming,
    /// Its body with that metadata. It is empty if there was none.
    pub whole_body: Bytes,
    pub content: Content,
    /// The deploy that answers it. Recordings have none.
    pub deploy: Option<Deploy>,
    /// Whether callers with other credentials share its answer.
    pub is_public: bool,
    /// What the caller asked for.
    pub directive: Directive,
    pub wants_only_a_hit: bool,
    /// The flag without which the headers of its reply keep it from being stored.
    pub obstacle: OnceLock<String>,
    pub joiner: Joiner,
}

pub(crate) type Finding = (Found<Replay>, Option<Report>);

pub(crate) fn send_of(incoming: &Incoming) -> &Send {
    incoming.a2a.send().expect("only sends come here")
}

impl Call {
    pub(crate) fn send(&self) -> &Send {
        send_of(&self.incoming)
    }

    pub(crate) fn header_rules(&self) -> &HeaderRules {
        let caching = &self.gateway.caching;
        caching.public.as_ref().filter(|_| self.is_public).unwrap_or(&caching.own)
    }

    /// The request as its caller sent it, for a run that is not stored.
    pub(crate) fn as_sent(&self) -> (Parts, Bytes) {
        let (mut parts, mut body) = (self.incoming.parts.clone(), &self.incoming.body);
        if !self.whole_body.is_empty() {
            body = &self.whole_body;
            parts.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        (parts, body.clone())
    }

    pub(crate) fn outline(&self) -> Outline {
        let Incoming { a2a, headers, .. } = &self.incoming;
        let rest = (
            self.deploy.as_ref().map(|it| &it.identity),
            a2a.binding,
            &a2a.endpoint,
            &self.send().unknown,
        );
        Outline::new(&self.content, &self.header_rules().audience(headers, None), rest)
    }

    pub(crate) async fn find(&self) -> Found<Replay> {
        let gateway = &self.gateway;
        let directive = match gateway.caching.credentials.standing(gateway, &self.incoming) {
            Standing::Accepted => self.directive,
            Standing::Refused => Directive::Bypass,
            // Only a caller that is known to be accepted may drop what others share.
            _ if self.is_public && self.directive == Directive::Refresh => {
                Directive::MaxAge(Duration::ZERO)
            }
            Standing::NeedsASend => {
                self.directive.no_older_than(gateway.caching.credentials.validity)
            }
            Standing::Unknown => self.directive,
        };
        let _waiting = gateway.activity.note_waiting();
        let found = send::find(self, send::look_up_after_writes(self, directive).await).await;
        if let Found::Run(run) = &found {
            run.report();
        }
        found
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
            _ if self.is_public || stored_for < credentials.validity => true,
            Standing::NeedsASend => false,
            // The headers in the key have been sent before, as the answer shows.
            Standing::Unknown => Box::pin(credentials.confirm(gateway, incoming)).await,
        }
    }
}

impl Sender for Call {
    type Reply = Replay;

    fn call(&self) -> SendCall<'_> {
        // In a conversation, no task is handed out before it is known who will answer it.
        let may_wait = !(self.wants_only_a_hit
            || (self.gateway.conversations.is_some() && self.send().returns_at_once()));
        SendCall {
            cache: &self.gateway.cache,
            way_in: WayIn::Gateway,
            agent: &self.gateway.agent,
            tags: &self.gateway.caching.tags,
            directive: self.directive,
            max_wait: if may_wait { Duration::MAX } else { Duration::ZERO },
            max_lookups: if self.wants_only_a_hit { 1 } else { MAX_LOOKUPS },
        }
    }

    fn write_key(&self, key: &mut KeyWriter) {
        let Gateway { agent, upstream, caching, .. } = &*self.gateway;
        // Recordings are replayed where the agent has another address, or none.
        let (upstream, identity) = match &self.deploy {
            Some(deploy) => (upstream.url().as_str(), &*deploy.identity),
            None => ("", "recorded"),
        };
        let Incoming { parts, a2a, headers, .. } = &self.incoming;
        let (audience, send) = (self.header_rules().audience(headers, None).digest(), self.send());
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
        if self.gateway.conversations.is_some() {
            key.push("first turn");
        }
    }

    fn unkeyed(&self) -> Unkeyed {
        let Incoming { parts, a2a, headers, .. } = &self.incoming;
        let mut unkeyed = self.header_rules().unkeyed(&self.send().request.message, headers, None);
        unkeyed.add_call_id(a2a.rpc_id.as_str().unwrap_or_default());
        let ignored = &self.gateway.caching.ignored_cookies;
        let cookies = parts.headers.get_all("cookie").iter().filter_map(|it| it.to_str().ok());
        for cookie in cookies.flat_map(|it| it.split(';')) {
            if ignored.iter().any(|name| name == cookie_name(cookie)) {
                unkeyed.add_header("cookie", cookie);
            }
        }
        unkeyed
    }

    /// In a conversation, no task is handed out before it is known who will answer it.
    fn joiner(&self) -> Option<&Joiner> {
        (self.send().is_stream && self.gateway.conversations.is_none()).then_some(&self.joiner)
    }

    fn callers_tag(&self) -> Option<String> {
        let Gateway { agent, caching, .. } = &*self.gateway;
        Some(callers_tag(agent, caching.whose_answers(&self.incoming.caller)))
    }

    async fn admit(&self, stored_for: Duration) -> Result<(), Directive> {
        if self.is_admitted(stored_for).await {
            return Ok(());
        }
        let may_run_and_store = !self.is_public && !self.incoming.caller.is_anonymous;
        Err(if may_run_and_store {
            self.directive.no_older_than(self.gateway.caching.credentials.validity)
        } else {
            Directive::Bypass
        })
    }

    fn reply(&self, replay: Replay) -> Option<Replay> {
        Some(replay)
    }
}
