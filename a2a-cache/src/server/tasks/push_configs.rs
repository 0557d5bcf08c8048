//! Push notification configs, kept beside their tasks.

use std::fmt;
use std::sync::Arc;

use a2a::{A2AError, TaskPushNotificationConfig, error_code};
use a2a_server::PushConfigStore;
use async_trait::async_trait;

use super::ledger::{Ledger, MAX_PUSH_CONFIGS};

type Result<T> = std::result::Result<T, A2AError>;

/// Push notification configs in Redis, which expire with their tasks.
/// [`RedisTaskStore::push_configs`](super::RedisTaskStore::push_configs) makes one.
#[derive(Clone)]
pub struct RedisPushConfigStore(pub(in crate::server) Arc<dyn Ledger>);

#[async_trait]
impl PushConfigStore for RedisPushConfigStore {
    async fn save(
        &self,
        mut config: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig> {
        if config.url.is_empty() || config.task_id.is_empty() {
            return Err(A2AError::invalid_params("a push config needs a URL and a task id"));
        }
        let id = config.id.take().filter(|id| !id.is_empty()).unwrap_or_else(a2a::new_message_id);
        config.id = Some(id.clone());
        if !self.0.save_push_config(&id, &config).await? {
            return Err(A2AError::invalid_params(format!(
                "a task may have {MAX_PUSH_CONFIGS} push configs"
            )));
        }
        Ok(config)
    }

    async fn get(&self, task_id: &str, config_id: &str) -> Result<TaskPushNotificationConfig> {
        let found = self
            .list(task_id)
            .await?
            .into_iter()
            .find(|config| config.id.as_deref() == Some(config_id));
        found.ok_or_else(|| {
            A2AError::new(error_code::TASK_NOT_FOUND, format!("push config not found: {config_id}"))
        })
    }

    async fn list(&self, task_id: &str) -> Result<Vec<TaskPushNotificationConfig>> {
        Ok(self.0.push_configs(task_id).await?)
    }

    async fn delete(&self, task_id: &str, config_id: &str) -> Result<()> {
        Ok(self.0.delete_push_configs(task_id, Some(config_id)).await?)
    }

    async fn delete_all(&self, task_id: &str) -> Result<()> {
        Ok(self.0.delete_push_configs(task_id, None).await?)
    }
}

impl fmt::Debug for RedisPushConfigStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisPushConfigStore").finish_non_exhaustive()
    }
}
