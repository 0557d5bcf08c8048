//! Ends the turns of replicas that have died. Every replica does this for all the others.

use std::sync::{Arc, Weak};
use std::time::Duration;

use a2a::TaskState;
use a2a_cache_client::needs_caller;
use tokio::task::JoinHandle;

use super::Node;
use crate::server::events::{new_status, status_event};
use crate::server::ledger::{Condition, Entry, Record, Result, Write, Written};
use crate::sync::Unpoison;

const ROUND: Duration = Duration::from_secs(2);

impl Node {
    /// A reaper ends with its runtime, which need not be the one that serves the next request.
    pub(super) fn start_reaper(self: &Arc<Self>) {
        let mut reaper = self.reaper.lock().unpoison();
        if reaper.as_ref().is_none_or(JoinHandle::is_finished) {
            *reaper = Some(tokio::spawn(Self::keep_reaping(Arc::downgrade(self))));
        }
    }

    async fn keep_reaping(node: Weak<Self>) {
        // After an outage of the store, live replicas get one round to renew their turns.
        let mut is_in_touch = true;
        while let Some(node) = node.upgrade() {
            let lapsed = node.ledger.lapsed().await;
            for id in lapsed.iter().flatten().filter(|_| is_in_touch) {
                _ = node.reap(id).await;
            }
            is_in_touch = lapsed.is_ok();
            drop(node);
            tokio::time::sleep(ROUND).await;
        }
    }

    async fn reap(self: &Arc<Self>, id: &str) -> Result<()> {
        let Some(Record { mut task, version, .. }) = self.ledger.load(id).await? else {
            return self.ledger.forget_turn(id).await;
        };
        // A task that had asked its question needs no replica until the answer comes.
        let event = (!needs_caller(&task.status.state)).then(|| {
            task.status = new_status(
                &task,
                TaskState::Failed,
                Some("the replica that was running this task stopped"),
            );
            status_event(&task)
        });
        let entries = [event.clone().map_or(Entry::TurnEnded, Entry::Event)];
        if let Written::At(_) =
            self.ledger.write(&Write::snapshot(&task, Condition::Lapsed(version), &entries)).await?
        {
            tracing::warn!(task_id = id, "ended the turn of a replica that stopped");
            let node = self.clone();
            tokio::spawn(async move { node.announce(&task.id, event.iter()).await });
        }
        Ok(())
    }
}
