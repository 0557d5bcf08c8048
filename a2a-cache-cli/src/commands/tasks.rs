//! The command's work on tasks: deleting an owner's, and trying the store's scripts on a server.

use std::io;

use a2a::{A2AError, Task, TaskState, TaskStatus};
use a2a_cache::command::store::BackendUrl;
use a2a_cache::command::util::unique_id;
use a2a_cache::server::{RedisTaskStore, TaskOwner};
use a2a_server::TaskStore;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::Failure;
use super::output::{Output, confirm};

#[derive(clap::Args)]
pub(super) struct Deletion {
    /// The agent's name, as given to `ReplicaBuilder::store`
    #[arg(long)]
    agent: String,
    #[command(flatten)]
    who: Who,
    /// The tenant; without it, the caller's tasks outside all tenants
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
    /// The store's prefix, if it is not `a2a:task:`
    #[arg(long)]
    prefix: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Who {
    /// The caller's name
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    caller: Option<String>,
    /// The caller whose bearer token is the first line of the input
    #[arg(long)]
    token_from_stdin: bool,
    /// All the callers who are not identified
    #[arg(long)]
    unidentified: bool,
}

impl Who {
    /// The owner, and what to call it in a question.
    fn read(self) -> Result<(TaskOwner, String), Failure> {
        if let Some(name) = self.caller {
            return Ok((TaskOwner::caller(&name), name));
        }
        if self.unidentified {
            return Ok((TaskOwner::unidentified(), "all unidentified callers".to_owned()));
        }
        let mut token = String::new();
        io::stdin().read_line(&mut token)?;
        if token.trim().is_empty() {
            return Err(Failure::NoToken);
        }
        Ok((TaskOwner::bearer_token(&token), "the token's caller".to_owned()))
    }
}

impl Deletion {
    pub(super) fn run(self, url: &str, output: Output) -> Result<(), Failure> {
        let Self { agent, who, tenant, prefix, yes } = self;
        if !matches!(BackendUrl::parse(url)?, BackendUrl::Redis) {
            return Err(Failure::NotRedis);
        }
        let mut store = RedisTaskStore::new(url)?;
        if let Some(prefix) = prefix {
            store = store.with_prefix(&prefix);
        }
        let (mut owner, mut whose) = who.read()?;
        if let Some(tenant) = tenant {
            whose = format!("{whose} in the tenant {tenant}");
            owner = owner.in_tenant(tenant);
        }
        if !yes {
            confirm(&format!("Delete the tasks of {whose} at the agent {agent}?"))?;
        }
        let deleted = block_on(store.delete_tasks(&agent, &owner))??;
        Ok(output.one(&json!({"deleted": deleted}), [format!("tasks deleted: {deleted}")])?)
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}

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
    Ok(block_on(trial)?.unwrap_or(false))
}
