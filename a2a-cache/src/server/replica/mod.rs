//! A request handler whose replicas act as one agent.
//!
//! The SDK's handler keeps each run's events and its lock in its own process, so runs are driven
//! here, through the ledger. A message goes through `router`, `handler`, `checks`, `admit` and `turn`,
//! and its events come back through `subscription` and `webhooks`.

mod admit;
mod builder;
mod cancel;
mod checks;
mod contexts;
mod handler;
mod local_cancels;
mod notifier;
mod reaper;
mod router;
mod shutdown;
mod subscription;
mod turn;
mod webhooks;

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::{A2AError, StreamResponse};
use a2a_server::{AgentExecutor, DefaultRequestHandler};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

pub use self::builder::ReplicaBuilder;
use self::checks::{Result, SdkChecks};
use self::local_cancels::LocalCancels;
use self::notifier::TaskNotifier;
use self::shutdown::{LAST_PUSHES, LAST_WRITES, Lifecycle, Phase};
use self::webhooks::Webhooks;
use super::callers::Caller;
use super::tasks::deletion;
use super::tasks::ledger::Ledger;
use super::tasks::owner::AgentLabel;
use super::tasks::rows::{Detail, Record};
use super::{Callers, TaskOwner, TaskStoreError};

/// A `RequestHandler` that adds ownership, safe retries and one turn at a time. On a
/// [`RedisTaskStore`](super::RedisTaskStore), any replica can get, continue, subscribe to and cancel
/// any task. [`router`](Self::router) serves it over HTTP.
///
/// ```no_run
/// # use a2a_cache::server::{Callers, RedisTaskStore, Replica};
/// # fn serve(executor: impl a2a_server::AgentExecutor) -> Result<(), a2a_cache::Error> {
/// let store = RedisTaskStore::new("redis://localhost:6379")?;
/// let replica = Replica::builder(executor, Callers::by_bearer_token()).store("planner", store).build();
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Replica(Arc<Node>);

struct Node {
    executor: Box<dyn AgentExecutor>,
    callers: Callers,
    agent: AgentLabel,
    ledger: Arc<dyn Ledger>,
    checks: SdkChecks,
    /// Serves the operations on push configs, once they have passed every check.
    push_configs: DefaultRequestHandler,
    /// `None` if push notifications are off.
    webhooks: Option<Arc<Webhooks>>,
    adopts: bool,
    shares_contexts: bool,
    notifier: TaskNotifier,
    local_cancels: LocalCancels,
    lifecycle: Lifecycle,
    reaper: Mutex<Option<JoinHandle<()>>>,
}

impl Replica {
    /// Deletes every task that `owner` has at this agent, with its history, events and push configs.
    /// Returns how many there were. A run under way is dropped, on whichever replica it is.
    ///
    /// # Errors
    ///
    /// If Redis did not acknowledge it. Some tasks may be gone; call it again for the rest.
    pub async fn delete_tasks(
        &self,
        owner: &TaskOwner,
    ) -> std::result::Result<usize, TaskStoreError> {
        deletion::delete_tasks(&*self.0.ledger, &self.0.agent, owner).await.map_err(TaskStoreError)
    }
}

impl Node {
    fn is_owned_by(&self, caller: &Caller, record: &Record) -> bool {
        caller.owner.has_label(&record.owner) || (self.adopts && record.owner.is_empty())
    }

    /// To anyone but its owner, a task does not exist.
    async fn owned(&self, caller: &Caller, id: &str, detail: Detail) -> Result<Record> {
        let record = self.ledger.load(id, detail).await?;
        record
            .filter(|record| self.is_owned_by(caller, record))
            .ok_or_else(|| A2AError::task_not_found(id))
    }

    /// Follows the saving of a push config, which would outlive a task that was deleted just before.
    async fn drop_push_configs_if_deleted(&self, id: &str) -> Result<()> {
        if self.ledger.load(id, Detail::STATUS).await?.is_none() {
            self.ledger.delete_push_configs(id, None).await?;
            return Err(A2AError::task_not_found(id));
        }
        Ok(())
    }

    /// Tells this replica's subscribers, and the task's webhooks, of the write that made `version`.
    fn announce(&self, id: &str, version: u64, events: &[StreamResponse]) {
        self.notifier.notify(id);
        if let Some(webhooks) = self.webhooks.as_ref().filter(|_| !events.is_empty()) {
            webhooks.enqueue(id, version, events);
        }
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").field("callers", &self.0.callers).finish_non_exhaustive()
    }
}

impl Replica {
    /// Refuses messages that would start a turn, and waits for the running turns to finish. Those that
    /// are still running after `grace` are dropped, and their tasks fail with a reason.
    ///
    /// Keep serving HTTP until this returns, so that callers get their answers. Streams that are still
    /// open then end with an error, and their callers can subscribe on another replica.
    pub async fn shutdown(&self, grace: Duration) {
        let (lifecycle, start) = (&self.0.lifecycle, Instant::now());
        lifecycle.enter(Phase::Draining, grace).await;
        lifecycle.enter(Phase::Stopping, LAST_WRITES).await;
        if let Some(webhooks) = &self.0.webhooks {
            _ = timeout(grace.saturating_sub(start.elapsed()).max(LAST_PUSHES), webhooks.idle())
                .await;
        }
        lifecycle.has_stopped.store(true, SeqCst);
    }
}
