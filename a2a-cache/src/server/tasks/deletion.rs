//! Deleting all the tasks of one owner.

use std::fmt;
use std::time::Duration;

use super::error::{Result, with_retries};
use super::ledger::{BATCH, Ledger};
use super::owner::AgentLabel;
use crate::util::digest::hex_digest;

/// Whose tasks to delete: a caller, in one tenant or outside all.
///
/// ```
/// let kim = a2a_cache::server::TaskOwner::caller("kim@example.org").in_tenant("acme");
/// ```
#[derive(Clone)]
#[must_use]
pub struct TaskOwner {
    /// `None` for the callers who are not identified.
    name: Option<String>,
    tenant: String,
}

impl TaskOwner {
    /// The caller with this name, which the executor finds in `context.user`. No caller's name is empty.
    pub fn caller(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), tenant: String::new() }
    }

    /// The caller with this token, under [`Callers::by_bearer_token`](crate::server::Callers::by_bearer_token).
    pub fn bearer_token(token: &str) -> Self {
        Self::caller(crate::server::callers::name_of_token(token))
    }

    /// All the callers who are not identified: guests, and those of
    /// [`Callers::anonymous`](crate::server::Callers::anonymous).
    pub fn unidentified() -> Self {
        Self { name: None, tenant: String::new() }
    }

    /// The same caller in `tenant`. A caller is a different owner in each tenant.
    pub fn in_tenant(mut self, tenant: impl Into<String>) -> Self {
        self.tenant = tenant.into();
        self
    }

    /// The labels of this owner's tasks at `agent`. That of format 1 comes first, since a task that is
    /// continued meanwhile moves from it to the next.
    fn labels(&self, agent: &AgentLabel) -> Vec<String> {
        let caller = match self.name.as_deref() {
            Some("") => return Vec::new(),
            name => hex_digest(&[name.unwrap_or_default(), &self.tenant]),
        };
        let at_agent = [agent.as_str(), &caller].concat();
        let is_anonymous = self.name.is_none() && self.tenant.is_empty();
        let anonymous = is_anonymous.then(|| agent.as_str().to_owned());
        [caller, at_agent].into_iter().chain(anonymous).collect()
    }
}

/// Leaves out the name, which identifies a person.
impl fmt::Debug for TaskOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskOwner").field("tenant", &self.tenant).finish_non_exhaustive()
    }
}

/// Returns how many tasks were deleted. Other requests are served between the batches.
pub(in crate::server) async fn delete_tasks(
    ledger: &dyn Ledger,
    agent: &AgentLabel,
    owner: &TaskOwner,
) -> Result<usize> {
    let mut deleted = 0;
    for label in owner.labels(agent) {
        loop {
            let batch = with_retries(Duration::ZERO, || ledger.delete_batch(&label)).await?;
            deleted += batch.deleted;
            if batch.listed < BATCH {
                break;
            }
            tokio::task::yield_now().await;
        }
    }
    Ok(deleted)
}
