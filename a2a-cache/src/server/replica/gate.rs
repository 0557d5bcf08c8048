//! The SDK's own checks of a request: extensions, authorizer, capabilities, role and media types.
//!
//! Its handler makes them all before it first uses its store. Here the store answers every use with
//! a code of ours, which therefore means that the request has passed.

use a2a::{
    A2AError, ListTaskPushNotificationConfigsRequest, ListTasksRequest, ListTasksResponse,
    StreamResponse, Task, error_code,
};
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, RequestHandler, ServiceParams, TaskStore,
};
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};

use crate::server::ledger::Result;

const PASSED: i32 = i32::MIN;

pub(super) struct Gate {
    pub sdk: DefaultRequestHandler,
}

impl Gate {
    pub(super) fn new() -> Self {
        Self { sdk: DefaultRequestHandler::new(Barrier, Barrier) }
    }

    /// For a config inside a send, the SDK checks this only after it has used its store.
    pub(super) async fn require_push_notifications(&self, headers: &ServiceParams) -> Result<()> {
        let request = ListTaskPushNotificationConfigsRequest {
            task_id: String::new(),
            page_size: None,
            page_token: None,
            tenant: None,
        };
        let refusal = self.sdk.list_push_configs(headers, request).await.err();
        refusal
            .filter(|error| error.code == error_code::PUSH_NOTIFICATION_NOT_SUPPORTED)
            .map_or(Ok(()), Err)
    }
}

/// What the SDK's handler made of a request.
pub(super) fn verdict<T>(outcome: Result<T>) -> Result<()> {
    outcome.err().filter(|error| error.code != PASSED).map_or(Ok(()), Err)
}

struct Barrier;

fn passed<T>() -> Result<T> {
    Err(A2AError::new(PASSED, ""))
}

#[async_trait]
impl TaskStore for Barrier {
    async fn create(&self, _: Task) -> Result<u64> {
        passed()
    }

    async fn update(&self, _: Task) -> Result<u64> {
        passed()
    }

    async fn get(&self, _: &str) -> Result<Option<Task>> {
        passed()
    }

    async fn list(&self, _: &ListTasksRequest) -> Result<ListTasksResponse> {
        passed()
    }

    async fn begin_cancel(&self, _: &str) -> Result<Task> {
        passed()
    }
}

impl AgentExecutor for Barrier {
    fn execute(&self, _: ExecutorContext) -> BoxStream<'static, Result<StreamResponse>> {
        stream::iter([passed()]).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> BoxStream<'static, Result<StreamResponse>> {
        self.execute(context)
    }
}
