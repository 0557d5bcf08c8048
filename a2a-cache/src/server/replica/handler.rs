//! The operations of A2A. Each passes the SDK's checks and ours of ownership, and then goes to the ledger.

use std::time::Duration;

use a2a::{
    A2AError, AgentCard, CancelTaskRequest, DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest, GetTaskPushNotificationConfigRequest, GetTaskRequest,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse,
    ListTasksRequest, ListTasksResponse, SendMessageRequest, SendMessageResponse, StreamResponse,
    SubscribeToTaskRequest, Task, TaskPushNotificationConfig, TaskState, error_code,
};
use a2a_server::{ExecutorContext, RequestHandler, ServiceParams};
use async_trait::async_trait;
use futures_util::future::OptionFuture;
use futures_util::stream::{self};
use futures_util::{StreamExt, TryStreamExt};

use super::Replica;
use super::admit::Admitted;
use super::feed::Feed;
use super::gate::verdict;
use crate::server::callers::Caller;
use crate::server::events::{Events, status_event};
use crate::server::ledger::{self, Record, Result};
use crate::server::page::{self, with_history};

/// How long a send that is to return at once waits to see whether the answer is a direct message.
const GLANCE: Duration = Duration::from_millis(100);

fn as_it_stands(record: Record) -> SendMessageResponse {
    match record.task.status.message {
        Some(message) if record.is_direct => SendMessageResponse::Message(message),
        _ => SendMessageResponse::Task(record.task),
    }
}

impl Replica {
    fn caller(&self, headers: &ServiceParams, tenant: Option<&String>) -> Result<Caller> {
        self.0.start_reaper();
        self.0.callers.identify(headers, tenant.map(String::as_str))
    }

    async fn owned(
        &self,
        headers: &ServiceParams,
        tenant: Option<&String>,
        id: &str,
    ) -> Result<Record> {
        self.0.owned(&self.caller(headers, tenant)?, id).await
    }

    async fn admit(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
        streams: bool,
    ) -> Result<Admitted> {
        let caller = self.caller(headers, request.tenant.as_ref())?;
        let admitting =
            tokio::spawn(self.0.clone().admit(caller, headers.clone(), request, streams));
        admitting.await.map_err(|_| A2AError::internal("the agent is shutting down"))?
    }

    /// The task as it is, and what follows.
    fn watch(&self, record: Record) -> Events {
        let later = Feed::after(&self.0, &record);
        stream::iter([Ok(StreamResponse::Task(record.task))]).chain(later).boxed()
    }

    /// The stream of a send: the direct message, or the task and then its events.
    fn answer(&self, Admitted { record, rejection }: Admitted) -> Events {
        let events = match record.turn_since {
            // The executor has yet to say which it will be.
            Some(since) if since == record.version => {
                let (feed, mut task) = (Feed::after(&self.0, &record), Some(record.task));
                let opened = feed.map_ok(move |event| {
                    let opens =
                        matches!(event, StreamResponse::Task(_) | StreamResponse::Message(_));
                    stream::iter(
                        task.take()
                            .filter(|_| !opens)
                            .map(StreamResponse::Task)
                            .into_iter()
                            .chain([event])
                            .map(Ok),
                    )
                });
                opened.try_flatten().boxed()
            }
            Some(_) => self.watch(record),
            None => match as_it_stands(record) {
                SendMessageResponse::Task(task) => {
                    stream::iter([Ok(StreamResponse::Task(task))]).boxed()
                }
                SendMessageResponse::Message(message) => {
                    stream::iter([Ok(StreamResponse::Message(message))]).boxed()
                }
            },
        };
        let rejected = move |event| match (&event, rejection.get()) {
            (Ok(StreamResponse::StatusUpdate(update)), Some(error))
                if update.status.state == TaskState::Failed =>
            {
                Err(error.clone())
            }
            _ => event,
        };
        events.map(rejected).boxed()
    }
}

#[async_trait]
impl RequestHandler for Replica {
    async fn send_message(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse> {
        verdict(self.0.gate.sdk.send_message(headers, request.clone()).await)?;
        let (history_length, at_once) = request
            .configuration
            .as_ref()
            .map_or((None, false), |c| (c.history_length, c.return_immediately == Some(true)));
        let admitted = self.admit(headers, request, false).await?;
        let id = admitted.record.task.id.clone();
        let mut events = self.answer(admitted);
        let direct = async {
            while let Some(event) = events.try_next().await? {
                match event {
                    StreamResponse::Message(message) => return Ok(Some(message)),
                    StreamResponse::Task(Task { status, .. })
                    | StreamResponse::StatusUpdate(a2a::TaskStatusUpdateEvent { status, .. })
                        if at_once || status.state == TaskState::AuthRequired =>
                    {
                        break;
                    }
                    _ => {}
                }
            }
            Ok::<_, A2AError>(None)
        };
        let direct = if at_once {
            tokio::time::timeout(GLANCE, direct).await.unwrap_or(Ok(None))
        } else {
            direct.await
        };
        if let Some(message) = direct? {
            return Ok(SendMessageResponse::Message(message));
        }
        let mut record =
            self.0.ledger.load(&id).await?.ok_or_else(|| A2AError::task_not_found(&id))?;
        record.task = with_history(record.task, history_length);
        Ok(as_it_stands(record))
    }

    async fn send_streaming_message(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
    ) -> Result<Events> {
        verdict(self.0.gate.sdk.send_streaming_message(headers, request.clone()).await)?;
        let history_length =
            request.configuration.as_ref().and_then(|configuration| configuration.history_length);
        let events =
            self.answer(self.admit(headers, request, true).await?).map_ok(
                move |event| match event {
                    StreamResponse::Task(task) => {
                        StreamResponse::Task(with_history(task, history_length))
                    }
                    other => other,
                },
            );
        Ok(events.boxed())
    }

    async fn get_task(&self, headers: &ServiceParams, request: GetTaskRequest) -> Result<Task> {
        verdict(self.0.gate.sdk.get_task(headers, request.clone()).await)?;
        let record = self.owned(headers, request.tenant.as_ref(), &request.id).await?;
        Ok(with_history(record.task, request.history_length))
    }

    async fn list_tasks(
        &self,
        headers: &ServiceParams,
        request: ListTasksRequest,
    ) -> Result<ListTasksResponse> {
        verdict(self.0.gate.sdk.list_tasks(headers, request.clone()).await)?;
        page::list(&*self.0.ledger, &self.caller(headers, request.tenant.as_ref())?.owner, &request)
            .await
    }

    async fn cancel_task(
        &self,
        headers: &ServiceParams,
        request: CancelTaskRequest,
    ) -> Result<Task> {
        verdict(self.0.gate.sdk.cancel_task(headers, request.clone()).await)?;
        let caller = self.caller(headers, request.tenant.as_ref())?;
        let Record { task, turn_since, .. } = self.0.owned(&caller, &request.id).await?;
        let task = match ledger::cancel(&*self.0.ledger, task).await {
            Err(error) if error.code == error_code::TASK_NOT_CANCELABLE => {
                let task = self.0.owned(&caller, &request.id).await?.task;
                return Some(task)
                    .filter(|task| task.status.state == TaskState::Canceled)
                    .ok_or(error);
            }
            outcome => outcome?,
        };
        let (node, event) = (self.0.clone(), status_event(&task));
        let context = ExecutorContext {
            message: None,
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
            stored_task: Some(task.clone()),
            metadata: request.metadata,
            user: caller.user,
            service_params: headers.clone(),
            tenant: request.tenant,
        };
        tokio::spawn(async move {
            // During a turn, the replica that runs it tells its own executor.
            let told =
                OptionFuture::from(turn_since.is_none().then(|| node.tell_canceled(context)));
            tokio::join!(node.announce(&request.id, [&event].into_iter()), told)
        });
        Ok(task)
    }

    async fn subscribe_to_task(
        &self,
        headers: &ServiceParams,
        request: SubscribeToTaskRequest,
    ) -> Result<Events> {
        verdict(self.0.gate.sdk.subscribe_to_task(headers, request.clone()).await)?;
        let record = self.owned(headers, request.tenant.as_ref(), &request.id).await?;
        if record.task.status.state.is_terminal() {
            return Err(A2AError::unsupported_operation(format!(
                "task {} has already ended",
                request.id
            )));
        }
        Ok(self.watch(record))
    }

    async fn create_push_config(
        &self,
        headers: &ServiceParams,
        request: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig> {
        self.owned(headers, request.tenant.as_ref(), &request.task_id).await?;
        self.0.gate.sdk.create_push_config(headers, request).await
    }

    async fn get_push_config(
        &self,
        headers: &ServiceParams,
        request: GetTaskPushNotificationConfigRequest,
    ) -> Result<TaskPushNotificationConfig> {
        self.owned(headers, request.tenant.as_ref(), &request.task_id).await?;
        self.0.gate.sdk.get_push_config(headers, request).await
    }

    async fn list_push_configs(
        &self,
        headers: &ServiceParams,
        request: ListTaskPushNotificationConfigsRequest,
    ) -> Result<ListTaskPushNotificationConfigsResponse> {
        self.owned(headers, request.tenant.as_ref(), &request.task_id).await?;
        self.0.gate.sdk.list_push_configs(headers, request).await
    }

    async fn delete_push_config(
        &self,
        headers: &ServiceParams,
        request: DeleteTaskPushNotificationConfigRequest,
    ) -> Result<()> {
        self.owned(headers, request.tenant.as_ref(), &request.task_id).await?;
        self.0.gate.sdk.delete_push_config(headers, request).await
    }

    async fn get_extended_agent_card(
        &self,
        headers: &ServiceParams,
        request: GetExtendedAgentCardRequest,
    ) -> Result<AgentCard> {
        self.caller(headers, request.tenant.as_ref())?;
        self.0.gate.sdk.get_extended_agent_card(headers, request).await
    }
}
