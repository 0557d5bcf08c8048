//! A request that may be answered from the cache: its key, and what a stored run must meet.

use std::sync::Arc;
use std::time::Duration;

use a2a::{Message, Part, Role, StreamResponse, TaskState};
use a2a_server::{ExecutorContext, User};

use super::control::RecordedRun;
use super::{Settings, replay};
use crate::call::Context;
use crate::exchange::audience::{Audience, Sharing};
use crate::exchange::content::Content;
use crate::exchange::directive::{Directive, accepts_only_streams};
use crate::exchange::headers::is_credential;
use crate::exchange::joining::{BROKE_OFF, Joiner};
use crate::exchange::lifetime::Lifetime;
use crate::exchange::recording::Unkeyed;
use crate::exchange::send::{KeyWriter, Replay, SendCall, Sender, WayIn};
use crate::exchange::writes::callers_tag;
use crate::manager::CacheManager;
use crate::policy::Ttl;

pub(super) struct Request {
    pub settings: Arc<Settings>,
    pub cache: CacheManager,
    pub context: ExecutorContext,
    pub content: Content,
    pub directive: Directive,
    /// The run that records this one, where one `CachedExecutor` is inside another.
    pub outer: Option<Arc<RecordedRun>>,
    pub joiner: Joiner,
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
            ..self.settings.without_ignored(&self.context)
        }
    }

    /// The end of a stream that has had the events of a run that gave no answer.
    pub(super) fn broke_off(&self) -> StreamResponse {
        let message = Message::new(Role::Agent, vec![Part::text(BROKE_OFF)]);
        replay::status_event(&self.context, TaskState::Failed, Some(message), None)
    }

    /// The current call context, with the enclosing run that inherits this request's tags. Only the
    /// request itself can ask for a refresh.
    pub(super) fn call_context(&self) -> Context {
        let mut context = Context::current();
        context.refresh = false;
        if let Some(outer) = &self.outer {
            context.run = context.run.or(&outer.run);
        }
        context
    }
}

impl Sender for Request {
    type Reply = Vec<StreamResponse>;

    fn call(&self) -> SendCall<'_> {
        SendCall {
            cache: &self.cache,
            way_in: WayIn::Executor { type_name: self.settings.inner_type },
            agent: &self.settings.agent,
            tags: &self.settings.tags,
            directive: self.directive,
            max_wait: Duration::MAX,
            max_lookups: usize::MAX,
        }
    }

    fn write_key(&self, key: &mut KeyWriter) {
        let Settings { agent, inner_type, version, remember, .. } = &*self.settings;
        let audience = self.audience().digest();
        key.push(&(agent, inner_type, version, remember.is_some(), audience, &self.content));
        if let Some(user) = self.shown_user().filter(|user| !user.attributes.is_empty()) {
            key.push(&user.attributes);
        }
        if self.is_a_guest_among_the_public() {
            key.push("guest");
        }
    }

    fn unkeyed(&self) -> Unkeyed {
        self.settings.headers.unkeyed(self.message(), &self.context.service_params, self.caller())
    }

    /// An enclosing cache, and an agent's memory, take only whole answers.
    fn joiner(&self) -> Option<&Joiner> {
        (is_stream(&self.context) && self.outer.is_none() && self.settings.remember.is_none())
            .then_some(&self.joiner)
    }

    fn callers_tag(&self) -> Option<String> {
        Some(callers_tag(&self.settings.agent, self.settings.caller(&self.context).as_deref()))
    }

    fn reply(
        &self,
        Replay { recording, values, stored_for, age, .. }: Replay,
    ) -> Option<Self::Reply> {
        let replay =
            |recording| replay::events(recording, &self.context, self.message(), &values, age);
        let events = match self.joiner.place_in(&recording) {
            Some(0) => replay(&recording)?,
            Some(count) => replay(&recording.after(count))?,
            None => vec![self.broke_off()],
        };
        let ttl =
            recording.ttl_ms.map(Duration::from_millis).or(self.settings.ttl.map(Ttl::duration));
        if let Some(outer) = &self.outer {
            outer
                .uses_answer(Lifetime { age, left: ttl.map(|ttl| ttl.saturating_sub(stored_for)) });
        }
        self.settings.varying.hit(&self.context.service_params);
        Some(events)
    }
}

/// Whether a task's first turn is streamed. The SDK's handler and `Replica` give only a unary one a
/// stored task, and the official clients ask for a stream in `accept`.
pub(super) fn is_stream(context: &ExecutorContext) -> bool {
    context.stored_task.is_none() || accepts_only_streams(&context.service_params)
}
