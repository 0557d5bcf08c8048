//! A request that may be answered from the cache: its key, and what a stored run must meet.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use a2a_server::{ExecutorContext, User};

use super::directive::Directive;
use super::headers::{Audience, Sharing};
use super::recording::Recording;
use super::{CachedRun, Settings};
use crate::context::{Context, Observer};
use crate::handler::{Handler, Lookup, Policy};
use crate::key::KeyWriter;
use crate::protocol::content::Content;
use crate::server::events::copy_context;
use crate::value::Plain;
use crate::{CacheManager, Ttl};

pub(super) struct Request {
    pub settings: Arc<Settings>,
    pub cache: CacheManager,
    pub context: ExecutorContext,
    pub content: Content,
    pub directive: Directive,
    /// The runs that record this one, where one `CachedExecutor` is inside another.
    pub outer: CachedRun,
}

/// One try at getting an answer.
pub(super) struct Attempt {
    pub lookup: Lookup<Option<Recording>>,
    pub observer: Arc<Observer>,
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

    /// What a run that may be stored is given, which tells it no more of the caller than its key does.
    pub(super) fn context_for_run(&self) -> ExecutorContext {
        let rules = &self.settings.headers;
        ExecutorContext {
            service_params: rules.shown(&self.context.service_params, self.caller()),
            user: self.shown_user().cloned(),
            ..copy_context(&self.context)
        }
    }

    /// Passes over a run that was stored more than `max_age` ago.
    pub(super) fn look_up(&self, max_age: Option<Duration>) -> Attempt {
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
        };
        // This TTL only limits what is read. Each run sets the one that it is stored with.
        let policy =
            &Policy { ttl: Some(max_age.map_or(Ttl::Never, Ttl::After)), ..Policy::default() };
        let handler = Handler {
            id: TypeId::of::<Self>(),
            path: "CachedExecutor",
            agent: &settings.agent,
            version: "",
            policy,
        };
        let shape = Plain.shape(PhantomData).with_type_name(|| "Recording");
        let (mut around, observer) = Context::observed();
        around.refresh = self.directive == Directive::Refresh;
        let lookup = around.enter(|| handler.lookup(Some(&self.cache), shape, &write_key));
        Attempt { lookup, observer }
    }

    /// Takes `recording` as the answer and returns its age, unless it is too old for the caller. It
    /// can be, if another caller's lookup found it or it was made from an inner cache's answer.
    pub(super) fn accept(&self, recording: &Recording, observer: &Observer) -> Option<Duration> {
        let stored_for = observer.take().map(|report| report.age).unwrap_or_default();
        let age = stored_for.saturating_add(recording.age_when_stored());
        if self.directive.max_age().is_some_and(|max_age| age > max_age) {
            return None;
        }
        let ttl = recording.ttl_ms.map(Duration::from_millis);
        let ttl = ttl.or(self.settings.ttl.map(Ttl::duration));
        self.outer.builds_on(age, ttl.map(|ttl| ttl.saturating_sub(stored_for)));
        self.settings.varying.hit(&self.audience());
        Some(age)
    }
}
