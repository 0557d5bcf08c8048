//! The SDK's own checks of a request: extensions, authorizer, capabilities, role and media types.
//!
//! The SDK's handler makes all its checks before it first uses a store. So it is given stores that always
//! fail with the code [`PASSED`], and that error means that the request passed. The SDK does not promise
//! this order, so a trial confirms it once. If the trial fails, every request is refused.

use a2a::{
    A2AError, ListTaskPushNotificationConfigsRequest, ListTasksRequest, ListTasksResponse,
    StreamResponse, Task, TaskPushNotificationConfig, error_code,
};
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, PushConfigStore, RequestHandler,
    ServiceParams, TaskStore,
};
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::OnceCell;

pub(super) type Result<T> = std::result::Result<T, A2AError>;

const PASSED: i32 = i32::MIN;
/// What the authorizer of the trial answers.
const DENIED: i32 = i32::MIN + 1;

pub(super) struct SdkChecks {
    pub sdk: DefaultRequestHandler,
    authorizes_first: OnceCell<bool>,
}

/// An SDK handler that has no tasks and runs nothing.
pub(super) fn bare_handler() -> DefaultRequestHandler {
    DefaultRequestHandler::new(Barrier, Barrier)
}

/// Whether every operation of `handler` fails with [`DENIED`], and so never reaches a store.
async fn denies_all(handler: &DefaultRequestHandler) -> serde_json::Result<bool> {
    fn request<T: DeserializeOwned>(task_id: Option<&str>) -> serde_json::Result<T> {
        let message = json!({"messageId": "m", "taskId": task_id, "role": "ROLE_USER", "parts": [{"text": "x"}]});
        serde_json::from_value(json!({"id": "t", "taskId": "t", "url": "u", "message": message}))
    }

    let headers = &ServiceParams::new();
    let errors = [
        handler.send_message(headers, request(None)?).await.err(),
        handler.send_message(headers, request(Some("t"))?).await.err(),
        handler.send_streaming_message(headers, request(None)?).await.err(),
        handler.send_streaming_message(headers, request(Some("t"))?).await.err(),
        handler.get_task(headers, request(None)?).await.err(),
        handler.list_tasks(headers, request(None)?).await.err(),
        handler.cancel_task(headers, request(None)?).await.err(),
        handler.subscribe_to_task(headers, request(None)?).await.err(),
        handler.create_push_config(headers, request(None)?).await.err(),
        handler.get_push_config(headers, request(None)?).await.err(),
        handler.list_push_configs(headers, request(None)?).await.err(),
        handler.delete_push_config(headers, request(None)?).await.err(),
    ];
    Ok(errors.into_iter().all(|error| error.is_some_and(|error| error.code == DENIED)))
}

fn denying_handler() -> DefaultRequestHandler {
    let deny = |_: &ServiceParams, _: Option<&str>| Err(A2AError::new(DENIED, ""));
    bare_handler().with_push_config_store(Barrier).with_authorizer(deny)
}

impl SdkChecks {
    /// `sdk` is a [`bare_handler`] with the user's settings.
    pub(super) fn new(sdk: DefaultRequestHandler, has_push: bool) -> Self {
        let sdk = if has_push { sdk.with_push_config_store(Barrier) } else { sdk };
        Self { sdk, authorizes_first: OnceCell::new() }
    }

    /// Whether a request passed, given what [`sdk`](Self::sdk) made of it.
    pub(super) async fn verdict(&self, refusal: Option<A2AError>) -> Result<()> {
        let trial = async || denies_all(&denying_handler()).await.unwrap_or(false);
        match (refusal, *self.authorizes_first.get_or_init(trial).await) {
            (Some(error), _) if error.code != PASSED => Err(error),
            (Some(_), true) => Ok(()),
            _ => {
                tracing::error!(
                    "this release of a2a-server-lf does not authorize a request before it uses its \
                     store, so `Replica` refuses all; go back to an earlier one, or update a2a-cache"
                );
                Err(A2AError::internal("the request could not be authorized"))
            }
        }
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

#[async_trait]
impl PushConfigStore for Barrier {
    async fn save(&self, _: TaskPushNotificationConfig) -> Result<TaskPushNotificationConfig> {
        passed()
    }

    async fn get(&self, _: &str, _: &str) -> Result<TaskPushNotificationConfig> {
        passed()
    }

    async fn list(&self, _: &str) -> Result<Vec<TaskPushNotificationConfig>> {
        passed()
    }

    async fn delete(&self, _: &str, _: &str) -> Result<()> {
        passed()
    }

    async fn delete_all(&self, _: &str) -> Result<()> {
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

#[cfg(test)]
mod tests {
    use pollster::block_on;

    use super::*;

    #[test]
    fn an_sdk_that_reaches_its_store_before_its_authorizer_fails_the_trial() {
        let asks_nobody_first = bare_handler().with_push_config_store(Barrier);
        assert!(block_on(denies_all(&denying_handler())).unwrap());
        assert!(!block_on(denies_all(&asks_nobody_first)).unwrap());
    }

    #[test]
    fn a_request_passes_only_by_reaching_the_store_of_an_sdk_that_passed_the_trial() {
        for (authorizes_first, refusal, passes) in
            [(true, Some(PASSED), true), (false, Some(PASSED), false), (true, None, false)]
        {
            let checks =
                SdkChecks { sdk: bare_handler(), authorizes_first: authorizes_first.into() };
            let refusal = refusal.map(|code| A2AError::new(code, ""));
            assert_eq!(block_on(checks.verdict(refusal)).is_ok(), passes);
        }
    }
}
