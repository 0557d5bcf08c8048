//! Why a task could not be read or written.

use std::time::{Duration, Instant};

use a2a::A2AError;

use crate::error::BackendError;

/// The most JSON that one task may hold.
pub(in crate::server) const MAX_TASK_BYTES: usize = 64 << 20;
/// How long to wait for a cluster that is moving the tasks, which takes as long as they are many.
const MOVE_TIMEOUT: Duration = Duration::from_mins(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(in crate::server) type Result<T> = std::result::Result<T, LedgerError>;

/// Why a [`RedisTaskStore`](super::RedisTaskStore), or a deletion of tasks, failed. For a fault of Redis, its
/// `source()` is a [`BackendError`]. It converts into an `A2AError`, which is sent to callers and so leaves
/// the source out.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct TaskStoreError(pub(in crate::server) LedgerError);

/// Callers read these texts, so Redis's own error is only in the source and the log.
#[derive(Clone, Debug, thiserror::Error)]
pub(in crate::server) enum LedgerError {
    #[error("the task store is unavailable")]
    Unavailable(#[source] BackendError),
    #[error("the task store is moving to another node; try again shortly")]
    Moving,
    #[error("the task store is closed")]
    Closed,
    #[error("the task is in format {0}, which this release can't read")]
    NewerFormat(u32),
    #[error("the agent's memory is full of open tasks; try again when some have ended")]
    Full,
    #[error("the task is nested too deeply to store")]
    TooDeep,
    #[error("the task would pass its size limit of {} MiB", MAX_TASK_BYTES >> 20)]
    TooLarge,
}

impl LedgerError {
    /// Whether to repeat a request that has been failing for `waited`, if an outage may last `limit`.
    pub(in crate::server) fn is_worth_retrying(&self, waited: Duration, limit: Duration) -> bool {
        match self {
            Self::Unavailable(_) => waited < limit,
            Self::Moving => waited < MOVE_TIMEOUT,
            _ => false,
        }
    }
}

impl From<LedgerError> for A2AError {
    fn from(error: LedgerError) -> Self {
        match error {
            LedgerError::TooDeep | LedgerError::TooLarge => Self::invalid_params(error.to_string()),
            _ => Self::internal(error.to_string()),
        }
    }
}

impl From<TaskStoreError> for A2AError {
    fn from(error: TaskStoreError) -> Self {
        error.0.into()
    }
}

/// Repeats `request` through a cluster's move, and through an outage of up to `limit`.
pub(in crate::server) async fn with_retries<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    request: impl Fn() -> F,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match request().await {
            Err(error) if error.is_worth_retrying(start.elapsed(), limit) => {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}
