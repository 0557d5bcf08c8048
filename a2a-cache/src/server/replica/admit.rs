//! What becomes of a message: a new task, the next turn of one, a retry, or a refusal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a::{A2AError, Message, Role, SendMessageRequest, Task, TaskState, TaskStatus};
use a2a_cache_client::{is_settled, non_empty};
use a2a_server::{ExecutorContext, PushConfigStore, ServiceParams};

use super::contexts::{self, Origin};
use super::turn::{Rejection, Start, Turn};
use super::{Node, Result};
use crate::exchange::content::Content;
use crate::exchange::headers::{IDEMPOTENCY_KEY, values};
use crate::exchange::retry;
use crate::server::RedisPushConfigStore;
use crate::server::callers::Caller;
use crate::server::events::{new_status, new_task};
use crate::server::tasks::change::TaskEditor;
use crate::server::tasks::error::with_retries;
use crate::server::tasks::ledger::{Begin, Condition, Receipt, TURN_TERM, Write, Written};
use crate::server::tasks::log::LogEntry;
use crate::server::tasks::rows::{Detail, Record};
use crate::util::digest::hex_digest;
use crate::util::ids::unique_id;

/// A caller may answer a question a moment before the turn that asked it has ended.
const TURN_END_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CONFLICTS: u32 = 32;

/// The task that a message belongs to, as it is now.
pub(super) struct Admitted {
    pub record: Record,
    pub rejection: Rejection,
}

/// A task with a message added, ready for the write that begins its turn.
struct Prepared {
    editor: TaskEditor,
    condition: Condition<'static>,
    checks_context: bool,
    /// `None` for a new task.
    status_before: Option<TaskStatus>,
}

fn receipt(caller: &Caller, request: &SendMessageRequest, key: Option<&str>) -> Result<Receipt> {
    let (message_id, owner) = (&request.message.message_id, caller.owner.label());
    if message_id.is_empty() {
        return Err(A2AError::invalid_params("a message needs a messageId"));
    }
    let content = retry::digest(&request.message, Content::of_request(request));
    Ok(match key.map(|key| hex_digest(&[&owner, key, IDEMPOTENCY_KEY])) {
        // It is found whatever the content, so that other content can be refused.
        Some(key) => Receipt { format_1_key: key.clone(), content: key.clone(), key },
        None => Receipt {
            key: hex_digest(&[&owner, message_id, &content]),
            format_1_key: hex_digest(&[&caller.owner.caller, message_id]),
            content,
        },
    })
}

/// Whether `task` has taken a message that says what `message` does.
fn has_taken(task: &Task, message: &Message) -> bool {
    let is_in = |id: &Option<String>, own: &str| non_empty(id.as_ref()).is_none_or(|id| id == own);
    is_in(&message.task_id, &task.id)
        && is_in(&message.context_id, &task.context_id)
        && task.history.iter().flatten().any(|taken| retry::say_the_same(taken, message))
}

/// Whether a task has been continued or canceled since its first message.
fn was_continued(task: &Task) -> bool {
    let mut later = task.history.iter().flatten().skip(1);
    task.status.state == TaskState::Canceled || later.any(|message| message.role == Role::User)
}

/// Whether `message` is from the sender of the identical one that `task` accepted, and so a retry.
/// Two unidentified callers may both number their messages from 1, and must not get each other's tasks.
fn is_same_sender(caller: &Caller, message: &Message, task: &Task) -> bool {
    let origin =
        non_empty(message.context_id.as_ref()).map(|id| contexts::origin(id, &caller.owner));
    let shows_a_secret_id =
        non_empty(message.task_id.as_ref()).is_some() || origin == Some(Origin::MintedForCaller);
    caller.user.is_some() || shows_a_secret_id || !(caller.is_guest || was_continued(task))
}

fn context_taken() -> A2AError {
    A2AError::invalid_params(
        "this context is another caller's; leave out contextId to start a new one",
    )
}

/// Adds the agent's question and the caller's answer to the history.
fn follow_up(record: Record, message: &Message) -> Result<Prepared> {
    let (task, condition) = (&record.task, Condition::Idle(record.version));
    if task.status.state.is_terminal() {
        return Err(A2AError::unsupported_operation(format!("task {} has already ended", task.id)));
    }
    if non_empty(message.context_id.as_ref())
        .is_some_and(|context_id| context_id != task.context_id)
    {
        return Err(A2AError::invalid_params(format!(
            "task {} belongs to another context",
            task.id
        )));
    }
    let status = task.status.clone();
    let is_new = |asked: &Message| {
        task.history.iter().flatten().all(|old| old.message_id != asked.message_id)
    };
    let messages =
        status.message.clone().filter(is_new).into_iter().chain([message.clone()]).collect();
    let mut editor = TaskEditor::open(record)?;
    editor.apply(&LogEntry::Messages(messages))?;
    editor.set_status(new_status(editor.task(), TaskState::Submitted, None))?;
    Ok(Prepared { editor, condition, checks_context: false, status_before: Some(status) })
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
        let key = retry::idempotency_key(values(&headers, IDEMPOTENCY_KEY).map(str::as_bytes))?;
        let (receipt, holder, start) =
            (receipt(&caller, &request, key)?, unique_id(), Instant::now());
        self.check_push_config(&headers, &request).await?;
        let mut conflicts = 0;
        let (Prepared { editor, status_before, .. }, permit, version) = loop {
            // Read the task before the receipt. If another copy of this message has changed the task,
            // its receipt is then certain to be found.
            let existing = match non_empty(request.message.task_id.as_ref()) {
                Some(id) => Some(self.owned(&caller, id, Detail::WHOLE).await?),
                None => None,
            };
            let earlier = with_retries(Duration::ZERO, || self.ledger.task_for(&receipt)).await?;
            if let Some(id) = &earlier
                && let Some(record) = self.retried_task(&caller, &request.message, id).await?
            {
                if key.is_some() && !has_taken(&record.task, &request.message) {
                    return Err(retry::key_was_used());
                }
                return Ok(Admitted { record, rejection: Rejection::default() });
            }
            self.check_references(&caller, &request.message).await?;
            let mut prepared = match existing {
                None => self.first_turn(&caller, &request.message)?,
                Some(record) if record.turn_since.is_none() => follow_up(record, &request.message)?,
                Some(Record { task, .. })
                    if is_settled(&task.status.state) && start.elapsed() < TURN_END_TIMEOUT =>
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
            let permit = self.lifecycle.permit().ok_or_else(|| {
                A2AError::internal("this replica is shutting down; send the message again")
            })?;
            let Prepared { editor, condition, checks_context, .. } = &mut prepared;
            editor.log(&LogEntry::TurnBegan)?;
            let (owner, change, checks_context) =
                (&caller.owner, editor.take_change(), *checks_context);
            let supersedes = earlier.as_deref();
            let begin = Some(Begin {
                owner,
                holder: &holder,
                receipt: &receipt,
                supersedes,
                checks_context,
            });
            let write = Write { begin, ..Write::new(editor.task(), *condition, &change) };
            // A write whose reply was lost may have begun a turn, so it is repeated until there is an answer.
            match with_retries(TURN_TERM / 2, || self.ledger.write(&write)).await? {
                Written::At(version) => break (prepared, permit, version),
                Written::ContextTaken => return Err(context_taken()),
                // A conflict means that another request wrote first, so read again. The limit is for a
                // damaged task, which would conflict for ever.
                _ if conflicts < MAX_CONFLICTS => conflicts += 1,
                _ => return Err(A2AError::internal("the task store keeps refusing this message")),
            }
        };

        let task = editor.task().clone();
        let fault = self.save_push_config(&task.id, &request).await.err();
        // As with the SDK's handler, the executor gets no stored task when a stream starts a new one.
        let stored_task = (!streams || request.message.task_id.is_some()).then(|| Task {
            status: status_before.clone().unwrap_or_else(|| task.status.clone()),
            ..task.clone()
        });
        let context = ExecutorContext {
            message: Some(request.message),
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
            stored_task,
            metadata: request.metadata,
            user: caller.user,
            service_params: headers,
            tenant: request.tenant,
        };
        let rejection = Turn::spawn(
            self,
            Start { editor, holder, version, status_before, permit, context, fault },
        );
        let (owner, turn_since) = (caller.owner.label(), Some(version));
        let record = Record { task, version, owner, turn_since, is_direct: false, row_sizes: None };
        Ok(Admitted { record, rejection })
    }

    fn first_turn(&self, caller: &Caller, message: &Message) -> Result<Prepared> {
        let owner = &caller.owner;
        let context_id = non_empty(message.context_id.as_ref())
            .map_or_else(|| contexts::mint(owner), Into::into);
        let checks_context = match contexts::origin(&context_id, owner) {
            _ if self.shares_contexts => false,
            Origin::MintedForCaller => false,
            Origin::MintedForAnother => return Err(context_taken()),
            Origin::Elsewhere => true,
        };
        let task =
            new_task((a2a::new_task_id(), context_id), TaskState::Submitted, Some(message.clone()));
        let (editor, condition) = (TaskEditor::new(task)?, Condition::Absent);
        Ok(Prepared { editor, condition, checks_context, status_before: None })
    }

    /// The task `id`, which accepted an identical message, if `message` is a retry of that one.
    async fn retried_task(
        &self,
        caller: &Caller,
        message: &Message,
        id: &str,
    ) -> Result<Option<Record>> {
        let record = self.ledger.load(id, Detail::WHOLE).await?;
        Ok(record.filter(|record| {
            self.is_owned_by(caller, record) && is_same_sender(caller, message, &record.task)
        }))
    }

    /// A message may refer to a task that has expired or is another agent's, but not to another caller's.
    async fn check_references(&self, caller: &Caller, message: &Message) -> Result<()> {
        for id in message.reference_task_ids.iter().flatten() {
            if let Some(record) = self.ledger.load(id, Detail::STATUS).await?
                && self.agent.covers(&record.owner)
                && !self.is_owned_by(caller, &record)
            {
                return Err(A2AError::task_not_found(id));
            }
        }
        Ok(())
    }

    async fn check_push_config(
        &self,
        headers: &ServiceParams,
        request: &SendMessageRequest,
    ) -> Result<()> {
        let Some(config) = push_config(request) else { return Ok(()) };
        self.require_webhooks()?;
        self.checks.require_push_notifications(headers).await?;
        if config.url.is_empty() {
            return Err(A2AError::invalid_params("a push config needs a URL"));
        }
        Ok(())
    }

    pub(super) fn require_webhooks(&self) -> Result<()> {
        self.webhooks.as_ref().map(drop).ok_or_else(A2AError::push_notification_not_supported)
    }

    async fn save_push_config(&self, task_id: &str, request: &SendMessageRequest) -> Result<()> {
        let Some(mut config) = push_config(request).cloned() else { return Ok(()) };
        (config.task_id, config.tenant) =
            (task_id.to_owned(), config.tenant.or_else(|| request.tenant.clone()));
        RedisPushConfigStore(self.ledger.clone()).save(config).await?;
        self.drop_push_configs_if_deleted(task_id).await
    }
}

fn push_config(request: &SendMessageRequest) -> Option<&a2a::TaskPushNotificationConfig> {
    request.configuration.as_ref()?.task_push_notification_config.as_ref()
}
