//! A request that may be answered from the cache: its key, and what a stored run must meet.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use a2a::{Message, StreamResponse};
use a2a_server::{ExecutorContext, User};

use super::Settings;
use super::control::RecordedRun;
use super::directive::Directive;
use super::headers::{Audience, Sharing};
use super::replay;
use crate::call::{Context, Handler, Hit, Lookup};
use crate::key::KeyWriter;
use crate::manager::{self, CacheManager};
use crate::policy::{ExpiryPolicy, Ttl};
use crate::protocol::content::Content;
use crate::protocol::headers::is_credential;
use crate::protocol::lifetime::Lifetime;
use crate::protocol::recording::{Stored, Unkeyed};
use crate::server::events::copy_context;

pub(super) struct Request {
    pub settings: Arc<Settings>,
    pub cache: CacheManager,
    pub context: ExecutorContext,
    pub content: Content,
    pub directive: Directive,
    /// The run that records this one, where one `CachedExecutor` is inside another.
    pub outer: Option<Arc<RecordedRun>>,
}

impl Request {
    fn caller(&self) -> Option<&str> {
        self.context.user.as_ref().map(|user| user.name.as_str())
    }

    fn shown_user(&self) -> Option<&User> {
        self.context.user.as_ref().filter(|_| self.settings.headers.sharing != Sharing::Public)
    }

    pub(super) fn audience(&self) -> Audience<'_> {
        self.settings.headers.audience(&self.context.service_params, self.caller())
    }

    pub(super) fn message(&self) -> &Message {
        self.context.message.as_ref().expect("a request without a message bypasses the cache")
    }

    pub(super) fn unkeyed(&self) -> Unkeyed {
        self.settings.headers.unkeyed(self.message(), &self.context.service_params, self.caller())
    }

    /// Such a caller may be told to log in, which must not reach those who have. A test's recording is for anyone.
    fn is_a_guest_among_the_public(&self) -> bool {
        // A browser sends cookies whether or not it is logged in.
        let logs_in = |name: &String| is_credential(name) && !name.eq_ignore_ascii_case("cookie");
        self.settings.headers.sharing == Sharing::Public
            && !self.cache.mode().uses_recordings()
            && self.context.user.is_none()
            && !self.context.service_params.keys().any(logs_in)
    }

    /// The context for a run that may be stored. It shows only what the key holds about the caller, so that
    /// the answer can't depend on anything else.
    pub(super) fn context_for_run(&self) -> ExecutorContext {
        let rules = &self.settings.headers;
        ExecutorContext {
            service_params: rules.shown(&self.context.service_params, self.caller()),
            user: self.shown_user().cloned(),
            ..copy_context(&self.context)
        }
    }

    /// The current call context, with the enclosing run that inherits this request's tags.
    pub(super) fn call_context(&self) -> Context {
        let mut context = Context::current();
        if let Some(outer) = &self.outer {
            context.run = context.run.or(&outer.run);
        }
        context
    }

    pub(super) fn look_up(&self, directive: Directive) -> Lookup<Option<Stored>> {
        let (settings, audience) = (&self.settings, self.audience().digest());
        let write_key = |key: &mut KeyWriter| {
            key.push(&(
                &settings.agent,
                settings.inner_type,
                &settings.version,
                settings.remember.is_some(),
                &audience,
                &self.content,
            ));
            if let Some(user) = self.shown_user().filter(|user| !user.attributes.is_empty()) {
                key.push(&user.attributes);
            }
            if self.is_a_guest_among_the_public() {
                key.push("guest");
            }
        };
        let handler = Handler {
            id: TypeId::of::<Self>(),
            path: "CachedExecutor",
            name: settings.inner_type,
            agent: &settings.agent,
            version: "",
            // Each run sets the TTL that it is stored with.
            policy: &ExpiryPolicy { ttl: Some(Ttl::Never), ..ExpiryPolicy::default() },
            max_age: directive.max_age().unwrap_or(Duration::MAX),
            gains_tags: false,
        };
        let shape = Stored::shape(|| "Recording");
        let mut context = self.call_context();
        context.refresh = directive == Directive::Refresh;
        context.enter(|| manager::lookup(&handler, Some(&self.cache), shape, &write_key))
    }

    /// The events of `hit` for this request, or else what to look up in its place.
    /// A hit can be too old if another caller's lookup found it, or it was made from an inner cache's answer.
    pub(super) fn accept(
        &self,
        hit: &Hit<Option<Stored>>,
    ) -> Result<Vec<StreamResponse>, Directive> {
        let recording = hit.value().and_then(|stored| stored.open()).ok_or(Directive::Refresh)?;
        let stored_for = hit.age(&self.cache.components);
        let age = stored_for.saturating_add(recording.age_when_stored());
        let max_age = self.directive.max_age().filter(|_| !self.cache.mode().uses_recordings());
        if let Some(max_age) = max_age.filter(|max_age| age > *max_age) {
            return Err(Directive::MaxAge(max_age.saturating_sub(recording.age_when_stored())));
        }
        let others = recording.values_for(|| self.unkeyed()).ok_or(Directive::Refresh)?;
        let events = replay::events(&recording, &self.context, self.message(), &others, age);
        let events = events.ok_or(Directive::Refresh)?;
        let ttl =
            recording.ttl_ms.map(Duration::from_millis).or(self.settings.ttl.map(Ttl::duration));
        if let Some(outer) = &self.outer {
            outer
                .uses_answer(Lifetime { age, left: ttl.map(|ttl| ttl.saturating_sub(stored_for)) });
        }
        self.settings.varying.hit(&self.context.service_params);
        Ok(events)
    }
}
