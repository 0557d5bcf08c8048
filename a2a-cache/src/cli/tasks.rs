//! Trying the task store's scripts on a server.

use a2a::{A2AError, Task, TaskState, TaskStatus};
use a2a_server::TaskStore;

use super::Failure;
use crate::server::RedisTaskStore;
use crate::util::ids::unique_id;

/// Whether a task can be stored, read and deleted. It has a prefix of its own, so no agent sees it.
pub(super) fn can_be_stored(url: &str) -> Result<bool, Failure> {
    let store = RedisTaskStore::new(url)?.with_prefix("a2a:task:check:");
    let store = store.with_ttl(std::time::Duration::from_mins(1));
    let (id, context_id) = (unique_id(), unique_id());
    let status = TaskStatus { state: TaskState::Working, message: None, timestamp: None };
    let task = Task { id, context_id, status, artifacts: None, history: None, metadata: None };
    let trial = async {
        store.create(task.clone()).await?;
        let is_kept = store.begin_cancel(&task.id).await?.id == task.id;
        Ok::<_, A2AError>(store.delete(&task.id).await? && is_kept)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(trial).unwrap_or(false))
}
