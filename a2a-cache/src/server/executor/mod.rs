//! Caching whole runs of an `AgentExecutor`.

mod by_task;
mod control;
mod metering;
mod outbox;
mod relay;
mod replay;
mod request;
mod settings;

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use a2a::{A2AError, TaskState};
use a2a_cache_client::non_empty;
use a2a_server::{AgentExecutor, ExecutorContext};
use futures_util::stream::{self, StreamExt};

use self::by_task::ByTask;
use self::control::RecordedRun;
use self::request::{Request, is_stream};
pub use self::settings::Exchange;
use self::settings::{Remember, Settings};
use super::events::Events;
use crate::call::{CachedRun, Context, NotRecorded, warn_not_recorded};
use crate::exchange::audience::{HeaderRules, Sharing};
use crate::exchange::content::{Content, involves_a_task};
use crate::exchange::directive::Directive;
pub use crate::exchange::headers::IGNORED_HEADERS;
use crate::exchange::ignored::IgnoredMetadata;
use crate::exchange::joining::{Joinable, Joiner};
use crate::exchange::send::count_bypass;
use crate::exchange::varying::Varying;
use crate::manager::CacheManager;
use crate::policy::{MissCause, Tags, Ttl};

/// An `AgentExecutor` that runs the same request once, and replays the run for the others.
///
/// A hit skips the executor, so leave out with [`cache_if`](Self::cache_if) whatever has effects.
///
/// ```
/// # use a2a_cache::a2a_server::{AgentExecutor, DefaultRequestHandler, InMemoryTaskStore};
/// # use a2a_cache::server::CachedExecutor;
/// # fn serve(executor: impl AgentExecutor) {
/// let cached = CachedExecutor::stateless("translator", executor);
/// let handler = DefaultRequestHandler::new(cached, InMemoryTaskStore::new());
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct CachedExecutor(Arc<Settings>);

impl CachedExecutor {
    /// For an agent whose answer depends on the request alone, and never on its conversation.
    pub fn stateless<E: AgentExecutor>(agent_id: impl Into<String>, executor: E) -> Self {
        Self(Arc::new(Settings {
            inner: Arc::new(executor),
            inner_type: type_name::<E>(),
            agent: agent_id.into(),
            version: String::new(),
            remember: None,
            cache: None,
            ttl: None,
            tags: Vec::new(),
            headers: HeaderRules::default(),
            ignored_metadata: IgnoredMetadata::default(),
            joinable: Joinable::default(),
            varying: Varying::new(["`ignore_headers`", "`ignore_metadata`"]).into(),
            requests: ByTask::default(),
            wanted: None,
            obeys_cache_control: true,
        }))
    }

    /// For an agent that remembers conversations. Only a message that opens one is cached, and
    /// `remember` must add each replayed exchange to the agent's memory. The caller gets its answer
    /// after that, or else `remember`'s error.
    pub fn conversational<F>(
        agent_id: impl Into<String>,
        executor: impl AgentExecutor,
        remember: impl Fn(Exchange) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), A2AError>> + Send + 'static,
    {
        let remember: Arc<Remember> = Arc::new(move |exchange| Box::pin(remember(exchange)));
        Self::stateless(agent_id, executor).with(|settings| settings.remember = Some(remember))
    }

    /// Keeps runs in `cache`, in place of the [current](CacheManager::current) manager.
    pub fn cache(self, cache: &CacheManager) -> Self {
        self.with(|settings| settings.cache = Some(cache.clone()))
    }

    /// Sets how long a run is replayed. The default is the manager's TTL.
    pub fn ttl(self, ttl: impl Into<Ttl>) -> Self {
        self.with(|settings| settings.ttl = Some(ttl.into()))
    }

    /// Gives every run these tags.
    pub fn tags(self, tags: impl Tags) -> Self {
        self.with(|settings| tags.append_to(&mut settings.tags))
    }

    /// Shares no runs with other versions. Change it with the agent's code, prompts or model.
    pub fn version(self, version: impl Into<String>) -> Self {
        self.with(|settings| settings.version = version.into())
    }

    /// Caches only the requests that `wanted` accepts. The others always run. Both `wanted` and
    /// those runs see every header.
    pub fn cache_if(
        self,
        wanted: impl Fn(&ExecutorContext) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.wanted = Some(Arc::new(wanted)))
    }

    /// Leaves more headers out of the key, besides the [`IGNORED_HEADERS`]. A run that may be stored
    /// does not see them.
    pub fn ignore_headers(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| name.as_ref().to_ascii_lowercase());
        self.with(|settings| settings.headers.ignored.extend(names))
    }

    /// Leaves fields of the message's and the request's metadata out of the key, by paths such as
    /// `trace.sentAt`. A run that may be stored does not see them.
    pub fn ignore_metadata(self, paths: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|settings| settings.ignored_metadata.0.extend(paths.into_iter().map(Into::into)))
    }

    /// Keys on the caller that a [`Replica`](super::Replica) identified, in place of its credential, so
    /// that a new token still hits. Where no caller is identified, the credential stays in the key.
    pub fn per_caller(self) -> Self {
        self.with(|settings| settings.headers.sharing = Sharing::PerCaller)
    }

    /// Shares answers among all the callers of a tenant that have a credential, whatever it is. Callers
    /// with none share only among themselves. The executor does not run for a hit, so check credentials
    /// before it. A run that may be stored has no `user`.
    pub fn public(self) -> Self {
        self.with(|settings| settings.headers.sharing = Sharing::Public)
    }

    /// Takes no notice of callers' `A2A-Cache-Control` and `Cache-Control`.
    pub fn ignore_cache_control(self) -> Self {
        self.with(|settings| settings.obeys_cache_control = false)
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl Settings {
    fn directive(&self, context: &ExecutorContext, outer: Option<&RecordedRun>) -> Directive {
        let depends_on_history = |message: &a2a::Message| {
            involves_a_task(message)
                || (self.remember.is_some() && non_empty(message.context_id.as_ref()).is_some())
        };
        if context.message.as_ref().is_none_or(depends_on_history)
            || self.wanted.as_ref().is_some_and(|wanted| !wanted(context))
        {
            // An enclosing `CachedExecutor` must not store a request that this one may not store.
            outer.inspect(|outer| outer.run.do_not_cache());
            Directive::Bypass
        } else if self.obeys_cache_control {
            // An enclosing `CachedExecutor` hides these headers, so its directive is used.
            let asked = || Directive::of(&context.service_params, is_stream(context));
            outer.map_or_else(asked, |outer| outer.directive)
        } else {
            Directive::Normal
        }
    }

    fn run_uncached(
        &self,
        context: ExecutorContext,
        cache: &CacheManager,
        outer: Option<&RecordedRun>,
    ) -> Events {
        if cache.components.settings.disabled {
            return self.inner.execute(context);
        }
        let (owner, reach) =
            (cache.components.in_this_process().owner(&self.agent), self.reach(&context));
        let around =
            outer.map_or_else(CachedRun::current, |outer| CachedRun::current().or(&outer.run));
        let run = CachedRun::uncached_within(&around, owner);
        metering::execute(&*self.inner, context, run, reach)
    }

    /// What the request asks, or why it runs without the cache.
    fn content(
        &self,
        context: &ExecutorContext,
        cache: &CacheManager,
        directive: Directive,
    ) -> Result<Content, MissCause> {
        if cache.components.settings.disabled {
            return Err(MissCause::Disabled);
        }
        let shown = (!self.ignored_metadata.0.is_empty()).then(|| self.without_ignored(context));
        let context = shown.as_ref().unwrap_or(context);
        let stats = || cache.components.agents.get(&self.agent);
        let is_bypassed = directive == Directive::Bypass || Context::current().bypass;
        let Some(message) = context.message.as_ref().filter(|_| !is_bypassed) else {
            count_bypass(cache, &self.agent);
            return Err(MissCause::Bypassed);
        };
        Content::of_within(message, &context.metadata, context.tenant.as_deref(), cache.limits())
            .inspect_err(|error| stats().record_error("a call has no key", error))
            .map_err(|error| MissCause::NoKey(error.into()))
    }
}

impl AgentExecutor for CachedExecutor {
    fn execute(&self, context: ExecutorContext) -> Events {
        let (settings, outer) = (self.0.clone(), RecordedRun::of(&context));
        let cache = settings.cache.clone().unwrap_or_else(CacheManager::current);
        let directive = settings.directive(&context, outer.as_deref());
        match settings.content(&context, &cache, directive) {
            Ok(asked) => relay::start(Request {
                settings,
                cache,
                context,
                content: asked,
                directive,
                outer,
                joiner: Joiner::default(),
            }),
            Err(cause) if cache.mode().only_reads() => {
                let failure = NotRecorded::new(settings.inner_type, &settings.agent, cause);
                stream::iter([Err(A2AError::internal(failure.to_string()))]).boxed()
            }
            Err(cause) => {
                if cache.mode().must_store() {
                    warn_not_recorded(settings.inner_type, &settings.agent, cause);
                }
                tracing::debug!(agent = settings.agent, ?cause, "cache miss");
                settings.run_uncached(context, &cache, outer.as_deref())
            }
        }
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        if self.0.requests.all(&context.task_id).pop().is_some_and(|request| request.cancel()) {
            // A request that was only waiting never reached the executor, so the executor is not told.
            return stream::iter([Ok(replay::status_event(
                &context,
                TaskState::Canceled,
                None,
                None,
            ))])
            .boxed();
        }
        self.0.inner.cancel(context)
    }
}

impl fmt::Debug for CachedExecutor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedExecutor").field("agent", &self.0.agent).finish_non_exhaustive()
    }
}
