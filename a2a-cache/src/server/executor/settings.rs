//! What a `CachedExecutor` was told.

use std::fmt;
use std::sync::Arc;

use a2a::{A2AError, SendMessageResponse};
use a2a_server::{AgentExecutor, ExecutorContext};
use futures_util::future::BoxFuture;

use super::by_task::ByTask;
use super::control::Cancellation;
use crate::exchange::audience::{HeaderRules, Sharing};
use crate::exchange::ignored::IgnoredMetadata;
use crate::exchange::joining::Joinable;
use crate::exchange::varying::Varying;
use crate::exchange::writes::Reach;
use crate::manager::CacheManager;
use crate::policy::Ttl;
use crate::server::events::copy_context;
use crate::util::digest::hex_digest;

pub(super) type Remember =
    dyn Fn(Exchange) -> BoxFuture<'static, Result<(), A2AError>> + Send + Sync;

pub(super) type Predicate = dyn Fn(&ExecutorContext) -> bool + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings {
    pub inner: Arc<dyn AgentExecutor>,
    pub inner_type: &'static str,
    pub agent: String,
    pub version: String,
    /// `None` for a stateless agent.
    pub remember: Option<Arc<Remember>>,
    pub cache: Option<CacheManager>,
    pub ttl: Option<Ttl>,
    pub tags: Vec<String>,
    pub headers: HeaderRules,
    pub ignored_metadata: IgnoredMetadata,
    pub joinable: Joinable,
    pub varying: Arc<Varying<()>>,
    /// The requests that are waiting or running.
    pub requests: ByTask<Cancellation>,
    pub wanted: Option<Arc<Predicate>>,
    pub obeys_cache_control: bool,
}

impl Settings {
    /// A digest of who sent the request, unless callers share their answers.
    pub(super) fn caller(&self, context: &ExecutorContext) -> Option<String> {
        let (user, tenant) = (context.user.as_ref().map(|it| &*it.name), context.tenant.as_deref());
        let audience =
            || self.headers.of_callers().audience(&context.service_params, user).digest();
        (self.headers.sharing != Sharing::Public)
            .then(|| hex_digest(&[&audience(), tenant.unwrap_or_default()]))
    }

    /// A copy of `context` without the metadata that is ignored.
    pub(super) fn without_ignored(&self, context: &ExecutorContext) -> ExecutorContext {
        let mut context = copy_context(context);
        let history =
            context.stored_task.iter_mut().flat_map(|task| task.history.iter_mut().flatten());
        let messages = history.chain(&mut context.message).map(|message| &mut message.metadata);
        messages.chain([&mut context.metadata]).for_each(|it| self.ignored_metadata.remove_in(it));
        context
    }

    pub(super) fn reach(&self, context: &ExecutorContext) -> Reach {
        Reach::of_caller(&self.agent, self.caller(context).as_deref())
    }
}

/// A request that was answered from the cache, and its answer.
#[non_exhaustive]
pub struct Exchange {
    /// The request with all its headers, and the new conversation's `context_id`.
    pub context: ExecutorContext,
    /// The completed task, or the direct message.
    pub answer: SendMessageResponse,
}

/// Leaves out the context, whose headers hold credentials.
impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("answer", &self.answer).finish_non_exhaustive()
    }
}
