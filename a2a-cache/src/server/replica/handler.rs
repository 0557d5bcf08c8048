//! The operations of A2A. Each passes the SDK's checks and ours of ownership, and then goes to the ledger.

use std::time::Duration;

use a2a::{
    A2AError, AgentCard, CancelTaskRequest, DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest, GetTaskPushNotificationConfigRequest, GetTaskRequest,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse,
    ListTasksRequest, ListTasksResponse, SendMessageRequest, SendMessageResponse, StreamResponse,
    SubscribeToTaskRequest, Task, TaskPushNotificationConfig, TaskState,
};
use a2a_cache_client::non_empty;
use a2a_server::{RequestHandler, ServiceParams};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::admit::Admitted;
use super::contexts::{self, Origin};
use super::subscription::{Subscription, response, response_event};
use super::{Replica, Result};
use crate::server::callers::Caller;
use crate::server::events::Events;
use crate::server::tasks::listing;
use crate::server::tasks::rows::{Detail, Record};

/// How long a send that is to return at once waits to see whether the answer is a direct message.
const DIRECT_MESSAGE_WAIT: Duration = Duration::from_millis(100);

/// Runs `work` to its end, even if the caller hangs up.
async fn to_completion<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(|_| A2AError::internal("the agent is shutting down"))?
}

impl Replica {
    fn caller(&self, headers: &ServiceParams, tenant: Option<&String>) -> Result<Caller> {
        self.0.start_reaper();
        let mut caller = self.0.callers.identify(headers, tenant.map(String::as_str))?;
        caller.owner.agent = self.0.agent.clone();
        Ok(caller)
    }

    /// Fails unless push is on, the SDK's `check` passes, and the task is the caller's, in that order.
    async fn allow_push<T>(
        &self,
        headers: &ServiceParams,
        (tenant, task_id): (Option<&String>, &str),
        check: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        self.0.require_webhooks()?;
        let refusal = check.await.err();
        self.0.checks.verdict(refusal).await?;
        self.0.owned(&self.caller(headers, tenant)?, task_id, Detail::STATUS).await.map(drop)
    }

    async fn admit(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
        streams: bool,
    ) -> Result<Admitted> {
        let caller = self.caller(headers, request.tenant.as_ref())?;
        to_completion(self.0.clone().admit(caller, headers.clone(), request, streams)).await
    }

    /// The task as it is, and what follows.
    fn watch(&self, record: Record) -> Events {
        let later = Subscription::after(&self.0, &record);
        stream::iter([Ok(StreamResponse::Task(record.task))]).chain(later).boxed()
    }

    /// The stream of a send: the direct message, or the task and then its events.
    fn answer(&self, Admitted { record, rejection }: Admitted) -> Events {
        let events = match record.turn_since {
            // The executor has sent nothing yet, so the answer may still be a direct message.
            Some(since) if since == record.version => {
                let (later, mut task) = (Subscription::after(&self.0, &record), Some(record.task));
                let opened = later.map_ok(move |event| {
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
            None => stream::iter([Ok(response_event(record))]).boxed(),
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
        let refusal = self.0.checks.sdk.send_message(headers, request.clone()).await.err();
        self.0.checks.verdict(refusal).await?;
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
            tokio::time::timeout(DIRECT_MESSAGE_WAIT, direct).await.unwrap_or(Ok(None))
        } else {
            direct.await
        };
        if let Some(message) = direct? {
            return Ok(SendMessageResponse::Message(message));
        }
        let record = self.0.ledger.load(&id, Detail::with_history(history_length)).await?;
        record.map(response).ok_or_else(|| A2AError::task_not_found(&id))
    }

    async fn send_streaming_message(
        &self,
        headers: &ServiceParams,
        request: SendMessageRequest,
    ) -> Result<Events> {
        let refusal =
            self.0.checks.sdk.send_streaming_message(headers, request.clone()).await.err();
        self.0.checks.verdict(refusal).await?;
        let history_length =
            request.configuration.as_ref().and_then(|configuration| configuration.history_length);
        let events =
            self.answer(self.admit(headers, request, true).await?).map_ok(
                move |event| match event {
                    StreamResponse::Task(task) => {
                        StreamResponse::Task(Detail::with_history(history_length).trim(task))
                    }
                    other => other,
                },
            );
        Ok(events.boxed())
    }

    async fn get_task(&self, headers: &ServiceParams, request: GetTaskRequest) -> Result<Task> {
        let refusal = self.0.checks.sdk.get_task(headers, request.clone()).await.err();
        self.0.checks.verdict(refusal).await?;
        let caller = self.caller(headers, request.tenant.as_ref())?;
        Ok(self
            .0
            .owned(&caller, &request.id, Detail::with_history(request.history_length))
            .await?
            .task)
    }

    async fn list_tasks(
        &self,
        headers: &ServiceParams,
        request: ListTasksRequest,
    ) -> Result<ListTasksResponse> {
        let refusal = self.0.checks.sdk.list_tasks(headers, request.clone()).await.err();
        self.0.checks.verdict(refusal).await?;
        let caller = self.caller(headers, request.tenant.as_ref())?;
        // Guests can't be told apart, so each must show an id that nobody else can guess.
        let origin =
            non_empty(request.context_id.as_ref()).map(|id| contexts::origin(id, &caller.owner));
        if caller.is_guest && origin != Some(Origin::MintedForCaller) {
            return Ok(listing::empty_page(&request));
        }
        listing::list(&*self.0.ledger, &caller.owner, &request).await
    }

    async fn cancel_task(
        &self,
        headers: &ServiceParams,
        request: CancelTaskRequest,
    ) -> Result<Task> {
        let refusal = self.0.checks.sdk.cancel_task(headers, request.clone()).await.err();
        self.0.checks.verdict(refusal).await?;
        let caller = self.caller(headers, request.tenant.as_ref())?;
        to_completion(self.0.clone().cancel(caller, headers.clone(), request)).await
    }

    async fn subscribe_to_task(
        &self,
        headers: &ServiceParams,
        request: SubscribeToTaskRequest,
    ) -> Result<Events> {
        let refusal = self.0.checks.sdk.subscribe_to_task(headers, request.clone()).await.err();
        self.0.checks.verdict(refusal).await?;
        let caller = self.caller(headers, request.tenant.as_ref())?;
        let record = self.0.owned(&caller, &request.id, Detail::WHOLE).await?;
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
        let check = self.0.checks.sdk.create_push_config(headers, request.clone());
        self.allow_push(headers, (request.tenant.as_ref(), &request.task_id), check).await?;
        let config = self.0.push_configs.create_push_config(headers, request).await?;
        self.0.drop_push_configs_if_deleted(&config.task_id).await?;
        Ok(config)
    }

    async fn get_push_config(
        &self,
        headers: &ServiceParams,
        request: GetTaskPushNotificationConfigRequest,
    ) -> Result<TaskPushNotificationConfig> {
        let check = self.0.checks.sdk.get_push_config(headers, request.clone());
        self.allow_push(headers, (request.tenant.as_ref(), &request.task_id), check).await?;
        self.0.push_configs.get_push_config(headers, request).await
    }

    async fn list_push_configs(
        &self,
        headers: &ServiceParams,
        request: ListTaskPushNotificationConfigsRequest,
    ) -> Result<ListTaskPushNotificationConfigsResponse> {
        let check = self.0.checks.sdk.list_push_configs(headers, request.clone());
        self.allow_push(headers, (request.tenant.as_ref(), &request.task_id), check).await?;
        self.0.push_configs.list_push_configs(headers, request).await
    }

    async fn delete_push_config(
        &self,
        headers: &ServiceParams,
        request: DeleteTaskPushNotificationConfigRequest,
    ) -> Result<()> {
        let check = self.0.checks.sdk.delete_push_config(headers, request.clone());
        self.allow_push(headers, (request.tenant.as_ref(), &request.task_id), check).await?;
        self.0.push_configs.delete_push_config(headers, request).await
    }

    async fn get_extended_agent_card(
        &self,
        headers: &ServiceParams,
        request: GetExtendedAgentCardRequest,
    ) -> Result<AgentCard> {
        self.caller(headers, request.tenant.as_ref())?;
        self.0.checks.sdk.get_extended_agent_card(headers, request).await
    }
}
