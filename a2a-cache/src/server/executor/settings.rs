//! What a `CachedExecutor` was told.

use std::fmt;
use std::sync::Arc;

use a2a::{A2AError, SendMessageResponse};
use a2a_server::{AgentExecutor, ExecutorContext};
use futures_util::future::BoxFuture;

use super::by_task::ByTask;
use super::control::Cancellation;
use crate::exchange::audience::HeaderRules;
use crate::exchange::varying::VaryingHeaders;
use crate::manager::CacheManager;
use crate::policy::Ttl;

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
    pub varying: Arc<VaryingHeaders>,
    /// The requests that are waiting or running.
    pub requests: ByTask<Cancellation>,
    pub wanted: Option<Arc<Predicate>>,
    pub obeys_cache_control: bool,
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
