//! A request handler whose replicas act as one agent.
//!
//! The SDK's handler keeps each run's events and its lock in its own process, so runs are driven
//! here, through the ledger. The SDK's handler still checks every request.

mod admit;
mod feed;
mod gate;
mod handler;
mod reaper;
mod router;
mod turn;

use std::fmt;
use std::sync::{Arc, Mutex};

use a2a::{A2AError, StreamResponse};
use a2a_server::{AgentExecutor, DefaultRequestHandler, HttpPushSender};
use tokio::task::JoinHandle;

use self::feed::Bells;
use self::gate::Gate;
use super::callers::Caller;
use super::ledger::{Ledger, Record, Result};
use super::memory::MemoryLedger;
use super::{Callers, RedisPushConfigStore, RedisTaskStore};

/// A `RequestHandler` for the SDK's routers that adds ownership, safe retries and one turn at a time.
/// On a [`RedisTaskStore`], any replica can get, continue, subscribe to and cancel any task.
///
/// ```no_run
/// # use a2a_cache::server::{Callers, RedisTaskStore, Replica};
/// # fn serve(executor: impl a2a_server::AgentExecutor) -> Result<(), a2a_cache::Error> {
/// let store = RedisTaskStore::new("redis://localhost:6379")?;
/// let handler = Replica::builder(executor, Callers::by_bearer_token()).store(store).build();
/// let router = a2a_server::jsonrpc::jsonrpc_router(std::sync::Arc::new(handler));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Replica(Arc<Node>);

struct Node {
    executor: Box<dyn AgentExecutor>,
    callers: Callers,
    ledger: Arc<dyn Ledger>,
    gate: Gate,
    push: Option<HttpPushSender>,
    adopts: bool,
    bells: Bells,
    reaper: Mutex<Option<JoinHandle<()>>>,
}

/// The settings of a [`Replica`].
#[must_use]
pub struct ReplicaBuilder(Node);

impl Replica {
    /// Starts from tasks in memory, which last 24 hours, or until 10,000 more have ended.
    pub fn builder(executor: impl AgentExecutor, callers: Callers) -> ReplicaBuilder {
        ReplicaBuilder(Node {
            executor: Box::new(executor),
            callers,
            ledger: Arc::new(MemoryLedger::default()),
            gate: Gate::new(),
            push: None,
            adopts: false,
            bells: Bells::default(),
            reaper: Mutex::default(),
        })
    }
}

impl ReplicaBuilder {
    /// Keeps tasks in Redis.
    pub fn store(mut self, store: RedisTaskStore) -> Self {
        self.0.ledger = Arc::new(store.0);
        self
    }

    /// Turns on push notifications, whose configs are kept with the tasks.
    pub fn push_notifications(mut self, sender: HttpPushSender) -> Self {
        self.0.push = Some(sender);
        self
    }

    /// Sets what the SDK's handler checks and serves: capabilities, input modes, an authorizer, an
    /// extended card. For push notifications, use [`push_notifications`](Self::push_notifications).
    pub fn configure(
        mut self,
        configure: impl FnOnce(DefaultRequestHandler) -> DefaultRequestHandler,
    ) -> Self {
        self.0.gate.sdk = configure(self.0.gate.sdk);
        self
    }

    /// Lets any caller who knows its id use a task that has no owner, such as one left by a Node agent
    /// or a bare store. The first to continue it becomes its owner.
    pub fn adopt_unowned_tasks(mut self) -> Self {
        self.0.adopts = true;
        self
    }

    /// Makes the handler.
    #[must_use]
    pub fn build(mut self) -> Replica {
        if self.0.push.is_some() {
            self.0.gate.sdk =
                self.0.gate.sdk.with_push_config_store(RedisPushConfigStore(self.0.ledger.clone()));
        }
        let node = Arc::new(self.0);
        if tokio::runtime::Handle::try_current().is_ok() {
            node.start_reaper();
        }
        Replica(node)
    }
}

impl Node {
    /// To anyone but its owner, a task does not exist.
    async fn owned(&self, caller: &Caller, id: &str) -> Result<Record> {
        let is_theirs = |record: &Record| {
            record.owner == caller.owner || (self.adopts && record.owner.is_empty())
        };
        self.ledger.load(id).await?.filter(is_theirs).ok_or_else(|| A2AError::task_not_found(id))
    }

    /// Tells this replica's subscribers, and the task's webhooks, of events that have been stored.
    async fn announce(&self, id: &str, events: impl Iterator<Item = &StreamResponse>) {
        self.bells.ring(id);
        let Some(sender) = &self.push else { return };
        let configs = self.ledger.push_configs(id).await.unwrap_or_default();
        for event in events {
            let sends = configs.iter().map(|config| sender.send_push(config, event.clone()));
            for error in
                futures_util::future::join_all(sends).await.into_iter().filter_map(Result::err)
            {
                tracing::warn!(task_id = id, code = error.code, "a push notification failed");
            }
        }
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").field("callers", &self.0.callers).finish_non_exhaustive()
    }
}

impl fmt::Debug for ReplicaBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplicaBuilder").field("callers", &self.0.callers).finish_non_exhaustive()
    }
}
