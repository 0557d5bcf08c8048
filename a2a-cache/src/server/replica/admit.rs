//! What becomes of a message: a new task, the next turn of one, a repeat, or a refusal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a::{A2AError, Message, SendMessageRequest, Task, TaskState, error_code};
use a2a_cache_client::{given, is_settled};
use a2a_server::{ExecutorContext, PushConfigStore, ServiceParams};

use super::Node;
use super::turn::{Rejection, Turn};
use crate::protocol::content::Content;
use crate::server::RedisPushConfigStore;
use crate::server::callers::{Caller, digest};
use crate::server::events::{new_status, new_task};
use crate::server::ledger::{
    Begin, Condition, Entry, Receipt, Record, Result, TURN_TERM, Write, Written,
};
use crate::unique::unique_id;

/// A caller may answer a question a moment before the turn that asked it has ended.
const TURN_END_PATIENCE: Duration = Duration::from_secs(2);
const MAX_CONFLICTS: u32 = 32;

/// The task that a message belongs to, as it is now.
pub(super) struct Admitted {
    pub record: Record,
    pub rejection: Rejection,
}

/// Its task's id is left blank.
fn receipt(caller: &Caller, request: &SendMessageRequest) -> Result<Receipt> {
    let Message { message_id, task_id, context_id, reference_task_ids, .. } = &request.message;
    if message_id.is_empty() {
        return Err(A2AError::invalid_params("a message needs a messageId"));
    }
    let mut parts = vec![
        given(task_id.as_ref()).unwrap_or_default(),
        given(context_id.as_ref()).unwrap_or_default(),
    ];
    let content = Content::of_request(request).canonical();
    parts.extend(reference_task_ids.iter().flatten().chain([&content]).map(String::as_str));
    Ok(Receipt {
        key: digest(&[&caller.owner, message_id]),
        content: digest(&parts),
        task_id: String::new(),
    })
}

fn started_by(message: &Message) -> Task {
    let context_id =
        given(message.context_id.as_ref()).map_or_else(a2a::new_context_id, Into::into);
    new_task((a2a::new_task_id(), context_id), TaskState::Submitted, Some(message.clone()))
}

/// `task` with the agent's question and the caller's answer in its history.
fn continued(mut task: Task, message: &Message) -> Result<Task> {
    if task.status.state.is_terminal() {
        return Err(A2AError::unsupported_operation(format!("task {} has already ended", task.id)));
    }
    if given(message.context_id.as_ref()).is_some_and(|context_id| context_id != task.context_id) {
        return Err(A2AError::invalid_params(format!(
            "task {} belongs to another context",
            task.id
        )));
    }
    let history = task.history.get_or_insert_default();
    let question = task
        .status
        .message
        .clone()
        .filter(|asked| history.iter().all(|seen| seen.message_id != asked.message_id));
    history.extend(question.into_iter().chain([message.clone()]));
    Ok(task)
}

impl Node {
    /// Once begun, this must run to its end, or a turn could be stored and never run.
    pub(super) async fn admit(
        self: Arc<Self>,
        caller: Caller,
        headers: ServiceParams,
        request: SendMessageRequest,
        streams: bool,
    ) -> Result<Admitted> {
        let (mut receipt, start) = (receipt(&caller, &request)?, Instant::now());
        let push_config =
            request.configuration.as_ref().and_then(|c| c.task_push_notification_config.clone());
        if let Some(config) = &push_config {
            if self.push.is_none() {
                return Err(A2AError::push_notification_not_supported());
            }
            self.gate.require_push_notifications(&headers).await?;
            if config.url.is_empty() {
                return Err(A2AError::invalid_params("a push config needs a URL"));
            }
        }
        let (holder, message) = (unique_id(), &request.message);
        let mut conflicts = 0;
        let (before, submitted, version) = loop {
            // The task is read first: a repeat that has changed it has then left its receipt too.
            let existing = match given(message.task_id.as_ref()) {
                Some(id) => Some(self.owned(&caller, id).await?),
                None => None,
            };
            if let Some(earlier) = self.ledger.receipt(&receipt.key).await? {
                return self.repeat(&caller, &earlier, &receipt).await;
            }
            for id in message.reference_task_ids.iter().flatten() {
                self.owned(&caller, id).await?;
            }
            let (task, condition) = match existing {
                None => (started_by(message), Condition::Absent),
                Some(Record { task, turn_since: None, version, .. }) => {
                    (continued(task, message)?, Condition::Idle(version))
                }
                Some(Record { task, .. })
                    if is_settled(&task.status.state) && start.elapsed() < TURN_END_PATIENCE =>
                {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    continue;
                }
                Some(Record { task, .. }) => {
                    return Err(A2AError::invalid_request(format!(
                        "task {} is busy with another message; this one was not taken",
                        task.id
                    )));
                }
            };
            receipt.task_id.clone_from(&task.id);
            let submitted =
                Task { status: new_status(&task, TaskState::Submitted, None), ..task.clone() };
            let begin = Some(Begin { owner: &caller.owner, holder: &holder, receipt: &receipt });
            let write =
                Write { begin, ..Write::snapshot(&submitted, condition, &[Entry::TurnBegan]) };
            if let Written::At(version) = self.insist(&write).await? {
                break (task, submitted, version);
            }
            // Each conflict is another's progress, unless the stored task is damaged.
            conflicts += 1;
            if conflicts == MAX_CONFLICTS {
                return Err(A2AError::internal("the task store keeps refusing this message"));
            }
        };

        let rejection = Rejection::default();
        let mut fault = None;
        if let Some(mut config) = push_config {
            (config.task_id, config.tenant) =
                (before.id.clone(), config.tenant.or_else(|| request.tenant.clone()));
            fault = RedisPushConfigStore(self.ledger.clone()).save(config).await.err();
        }
        // As the SDK has it, the executor of a new stream finds no stored task.
        let has_stored_task = !streams || request.message.task_id.is_some();
        let context = ExecutorContext {
            message: Some(request.message),
            task_id: before.id.clone(),
            context_id: before.context_id.clone(),
            stored_task: has_stored_task.then_some(before),
            metadata: request.metadata,
            user: caller.user,
            service_params: headers,
            tenant: request.tenant,
        };
        tokio::spawn(
            Turn::new(self, submitted.clone(), holder, rejection.clone()).run(context, fault),
        );
        let record = Record {
            task: submitted,
            version,
            owner: caller.owner,
            turn_since: Some(version),
            is_direct: false,
        };
        Ok(Admitted { record, rejection })
    }

    /// A write whose reply was lost may have begun a turn, so it is repeated until there is an answer.
    async fn insist(&self, write: &Write<'_>) -> Result<Written> {
        let start = Instant::now();
        loop {
            match self.ledger.write(write).await {
                Err(error)
                    if error.code == error_code::INTERNAL_ERROR
                        && start.elapsed() < TURN_TERM / 2 =>
                {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn repeat(&self, caller: &Caller, earlier: &Receipt, now: &Receipt) -> Result<Admitted> {
        if earlier.content != now.content {
            return Err(A2AError::invalid_params(
                "this messageId was already used for a message with other content",
            ));
        }
        Ok(Admitted {
            record: self.owned(caller, &earlier.task_id).await?,
            rejection: Rejection::default(),
        })
    }
}
