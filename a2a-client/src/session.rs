//! The operations of A2A, on one endpoint.

use std::sync::Arc;

use a2a::{
    CancelTaskRequest, GetTaskRequest, ListTasksRequest, ListTasksResponse, SendMessageRequest,
    SendMessageResponse, SubscribeToTaskRequest, Task, TaskState, error_code,
};
use reqwest::Response;
use reqwest::header::HeaderMap;

use crate::wire::operation::Operation;
use crate::wire::reply::{Expected, Payload};
use crate::{Access, Endpoint, Error, ErrorKind, Events, Http};

/// Calls to one endpoint. The tenant of each request is the endpoint's.
#[derive(Debug)]
pub struct Session<'a> {
    /// The connections.
    pub http: &'a Http,
    /// The credential and limits.
    pub access: Arc<Access>,
    /// Where they go.
    pub endpoint: Endpoint,
}

impl Session<'_> {
    /// Sends a message, and returns the reply's headers too. It is repeated only if no connection could be made.
    pub async fn send(
        &self,
        request: SendMessageRequest,
    ) -> Result<(SendMessageResponse, HeaderMap), Error> {
        self.with_headers(Operation::Send(request)).await
    }

    /// Sends a message, and streams what follows.
    pub async fn stream(&self, request: SendMessageRequest) -> Result<Events, Error> {
        self.streaming(Operation::Stream(request)).await
    }

    /// Gets a task, and the reply's headers.
    pub async fn get(&self, request: GetTaskRequest) -> Result<(Task, HeaderMap), Error> {
        self.with_headers(Operation::Get(request)).await
    }

    /// Gets a page of tasks.
    pub async fn list(&self, request: ListTasksRequest) -> Result<ListTasksResponse, Error> {
        self.unary(Operation::List(request)).await
    }

    /// Cancels a task. One that is already canceled is returned.
    pub async fn cancel(&self, request: CancelTaskRequest) -> Result<Task, Error> {
        let get = GetTaskRequest { id: request.id.clone(), history_length: None, tenant: None };
        match self.unary(Operation::Cancel(request)).await {
            // Our own retry may be a second cancel, and some servers refuse those.
            Err(error) if error.code() == Some(error_code::TASK_NOT_CANCELABLE) => self
                .get(get)
                .await
                .ok()
                .map(|(task, _)| task)
                .filter(|task| task.status.state == TaskState::Canceled)
                .ok_or(error),
            outcome => outcome,
        }
    }

    /// Streams a task that is under way.
    pub async fn subscribe(&self, request: SubscribeToTaskRequest) -> Result<Events, Error> {
        self.streaming(Operation::Subscribe(request)).await
    }

    async fn unary<T: Payload>(&self, operation: Operation) -> Result<T, Error> {
        self.call(operation, |response, expected| self.access.unary(response, expected)).await
    }

    async fn with_headers<T: Payload>(
        &self,
        operation: Operation,
    ) -> Result<(T, HeaderMap), Error> {
        let read = |response: Response, expected| async move {
            let headers = response.headers().clone();
            Ok((self.access.unary(response, expected).await?, headers))
        };
        self.call(operation, read).await
    }

    async fn streaming(&self, operation: Operation) -> Result<Events, Error> {
        self.call(operation, |response, expected| {
            Events::open(self.access.clone(), response, expected)
        })
        .await
    }

    async fn call<T, F>(
        &self,
        mut operation: Operation,
        read: impl Fn(Response, Expected) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (access, rpc_id) = (&*self.access, fastrand::u32(1..1 << 31));
        let request =
            operation.request(&self.endpoint, rpc_id).map_err(|kind| access.error(kind))?;
        let expected = Expected {
            binding: self.endpoint.binding,
            rpc_id,
            task_id: operation.task_id().map(Into::into),
            is_subscription: matches!(operation, Operation::Subscribe(_)),
        };
        let was_not_sent = |error: &Error| *error.kind() == ErrorKind::Connect;
        let may_repeat = if operation.is_send() { was_not_sent } else { Error::is_transient };
        let attempt =
            || async { read(self.http.send(access, &request).await?, expected.clone()).await };
        access.retrying(access.limits.request_timeout, may_repeat, attempt).await
    }
}
