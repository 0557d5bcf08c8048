//! The settings of a replica.

use std::fmt;
use std::sync::{Arc, Mutex};

use a2a_server::{AgentExecutor, DefaultRequestHandler, HttpPushSender};

use super::checks::{SdkChecks, bare_handler};
use super::local_cancels::LocalCancels;
use super::notifier::TaskNotifier;
use super::shutdown::Lifecycle;
use super::webhooks::Webhooks;
use super::{Node, Replica};
use crate::server::tasks::memory::{DEFAULT_MAX_BYTES, MemoryLedger};
use crate::server::tasks::owner::AgentLabel;
use crate::server::{Callers, RedisPushConfigStore, RedisTaskStore};

/// The settings of a [`Replica`].
#[must_use]
pub struct ReplicaBuilder {
    executor: Box<dyn AgentExecutor>,
    callers: Callers,
    agent: AgentLabel,
    store: Option<RedisTaskStore>,
    max_bytes: usize,
    sdk: DefaultRequestHandler,
    push: Option<HttpPushSender>,
    adopts: bool,
    shares_contexts: bool,
}

impl Replica {
    /// Starts from tasks in memory, which last 24 hours, or until 10,000 more have ended.
    pub fn builder(executor: impl AgentExecutor, callers: Callers) -> ReplicaBuilder {
        ReplicaBuilder {
            executor: Box::new(executor),
            callers,
            agent: AgentLabel::default(),
            store: None,
            max_bytes: DEFAULT_MAX_BYTES,
            sdk: bare_handler(),
            push: None,
            adopts: false,
            shares_contexts: false,
        }
    }
}

impl ReplicaBuilder {
    /// Keeps tasks in Redis. Replicas with the same `agent_name` are one agent, and agents with
    /// different names share no task, list or retry.
    pub fn store(mut self, agent_name: impl AsRef<str>, store: RedisTaskStore) -> Self {
        self.store = Some(store);
        self.name(agent_name)
    }

    /// Names an agent that has no [`store`](Self::store). Agents without a name can't tell their own
    /// context ids from each other's, and so refuse one that another minted for a different caller.
    pub fn name(mut self, agent_name: impl AsRef<str>) -> Self {
        self.agent = AgentLabel::named(agent_name.as_ref());
        self
    }

    /// Bounds the memory that tasks take when there is no [`store`](Self::store). The default is
    /// 256 MiB. Ended tasks are dropped first, and when only open ones are left, new ones are refused.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Turns on push notifications, whose configs are kept with the tasks.
    pub fn push_notifications(mut self, sender: HttpPushSender) -> Self {
        self.push = Some(sender);
        self
    }

    /// Sets what the SDK's handler checks and serves: capabilities, input modes, an authorizer, an
    /// extended card. For push notifications, use [`push_notifications`](Self::push_notifications).
    pub fn configure(
        mut self,
        configure: impl FnOnce(DefaultRequestHandler) -> DefaultRequestHandler,
    ) -> Self {
        self.sdk = configure(self.sdk);
        self
    }

    /// Lets any caller who knows its id use a task that has no owner, such as one left by a Node agent
    /// or a bare store. The first to continue it becomes its owner.
    pub fn adopt_unowned_tasks(mut self) -> Self {
        self.adopts = true;
        self
    }

    /// Lets any caller who knows a context's id start tasks in it, as in a group conversation. That
    /// caller then reaches whatever the executor remembers of the context. Tasks stay private.
    pub fn share_contexts(mut self) -> Self {
        self.shares_contexts = true;
        self
    }

    /// Makes the handler.
    #[must_use]
    pub fn build(self) -> Replica {
        let ledger = match self.store {
            Some(store) => store.ledger(),
            None => Arc::new(MemoryLedger::new(self.max_bytes)),
        };
        let node = Arc::new(Node {
            executor: self.executor,
            callers: self.callers,
            agent: self.agent,
            checks: SdkChecks::new(self.sdk, self.push.is_some()),
            push_configs: bare_handler()
                .with_push_config_store(RedisPushConfigStore(ledger.clone())),
            webhooks: self.push.map(|sender| Webhooks::new(sender, ledger.clone())),
            ledger,
            adopts: self.adopts,
            shares_contexts: self.shares_contexts,
            notifier: TaskNotifier::default(),
            local_cancels: LocalCancels::default(),
            lifecycle: Lifecycle::default(),
            reaper: Mutex::default(),
        });
        if tokio::runtime::Handle::try_current().is_ok() {
            node.start_reaper();
        }
        Replica(node)
    }
}

impl fmt::Debug for ReplicaBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplicaBuilder").field("callers", &self.callers).finish_non_exhaustive()
    }
}
