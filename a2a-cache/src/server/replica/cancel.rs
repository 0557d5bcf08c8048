//! Getting a cancel request to the executor, on the replica that is running the task.

use std::sync::Arc;
use std::time::Duration;

use a2a::{A2AError, CancelTaskRequest, Task, TaskState, error_code};
use a2a_server::{ExecutorContext, ServiceParams};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::local_cancels::{CancelRequest, TurnId};
use super::{Node, Result};
use crate::exchange::headers::may_be_secret;
use crate::server::callers::Caller;
use crate::server::events::{catching_panics, status_event};
use crate::server::tasks::ledger;
use crate::server::tasks::rows::{Detail, Record, encode};
use crate::util::sync::Unpoison;

const HOOK_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps a turn listed in [`LocalCancels`] until it is dropped.
pub(super) struct CancelInbox {
    node: Arc<Node>,
    turn: TurnId,
}

impl CancelInbox {
    pub(super) fn open(node: Arc<Node>, turn: TurnId) -> Self {
        node.local_cancels.0.lock().unpoison().insert(turn.clone(), None);
        Self { node, turn }
    }

    /// If the task was canceled, tells the executor. `context` is that of the message that began the turn.
    pub(super) async fn deliver(&self, mut context: ExecutorContext) {
        let (node, id) = (&self.node, &self.turn.0);
        let Ok(Some(Record { task, .. })) = node.ledger.load(id, Detail::WHOLE).await else {
            return;
        };
        if task.status.state != TaskState::Canceled {
            return;
        }
        let local = node.local_cancels.0.lock().unpoison().remove(&self.turn).flatten();
        if let Some(request) = local {
            (context.metadata, context.service_params) = (request.metadata, request.headers);
        } else if let Ok(Some(stored)) = node.ledger.take_cancel_request(id).await
            && let Ok(request) = serde_json::from_slice::<CancelRequest>(&stored)
        {
            // Only the task's owner can cancel it, so the message's credentials are the same caller's.
            context.service_params.retain(|name, _| may_be_secret(name));
            context.service_params.extend(request.headers);
            context.metadata = request.metadata;
        }
        node.call_cancel_hook(ExecutorContext { stored_task: Some(task), ..context }).await;
    }
}

impl Drop for CancelInbox {
    fn drop(&mut self) {
        self.node.local_cancels.0.lock().unpoison().remove(&self.turn);
    }
}

impl Node {
    pub(super) async fn cancel(
        self: Arc<Self>,
        caller: Caller,
        headers: ServiceParams,
        CancelTaskRequest { id, metadata, tenant }: CancelTaskRequest,
    ) -> Result<Task> {
        let Record { task, turn_since, .. } = self.owned(&caller, &id, Detail::STATUS).await?;
        let request = CancelRequest { metadata, headers };
        let for_holder =
            turn_since.and_then(|since| self.hand_over(&request, &(id.clone(), since)));
        let for_holder = for_holder.as_ref().map(encode).transpose()?;
        let Record { task, version, .. } =
            match ledger::cancel(&*self.ledger, task, for_holder).await {
                Err(error @ A2AError { code: error_code::TASK_NOT_CANCELABLE, .. }) => {
                    let task = self.owned(&caller, &id, Detail::WHOLE).await?.task;
                    return if task.status.state == TaskState::Canceled {
                        Ok(task)
                    } else {
                        Err(error)
                    };
                }
                outcome => outcome?,
            };
        self.announce(&id, version, &[status_event(&task)]);
        if turn_since.is_none() {
            let context = ExecutorContext {
                message: None,
                task_id: id,
                context_id: task.context_id.clone(),
                stored_task: Some(task.clone()),
                metadata: request.metadata,
                user: caller.user,
                service_params: request.headers,
                tenant,
            };
            tokio::spawn(async move { self.call_cancel_hook(context).await });
        }
        Ok(task)
    }

    /// Gives `request` to a turn that runs here, or else returns what to store for another replica.
    fn hand_over(&self, request: &CancelRequest, turn: &TurnId) -> Option<CancelRequest> {
        let mut request = request.clone();
        if let Some(inbox) = self.local_cancels.0.lock().unpoison().get_mut(turn) {
            inbox.get_or_insert(request);
            return None;
        }
        request.headers.retain(|name, _| !may_be_secret(name));
        Some(request)
    }

    /// Lets the executor clean up after a task that is already stored as canceled.
    async fn call_cancel_hook(&self, context: ExecutorContext) {
        _ = timeout(HOOK_TIMEOUT, catching_panics(|| self.executor.cancel(context)).count()).await;
    }
}
