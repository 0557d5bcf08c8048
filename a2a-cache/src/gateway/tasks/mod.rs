//! The tasks that hits make, which the agent knows nothing of.
//!
//! A task is a small [`Record`] of ids and times, and an [`Answer`] that all hits on one run share.
//! Reading a task replays the two again. They are kept in memory, and in Redis for other replicas.

mod list;
mod memory;
mod redis;
mod task;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::{A2AError, StreamResponse};
use a2a_server::ExecutorContext;
use axum::body::Body;
use axum::http::Response;

use self::memory::Memory;
use self::redis::SharedTasks;
use self::task::{Answer, HitTask, Record, Summary};
use super::dialect::{self, A2aRequest, Operation};
use crate::backend::BackendUrl;
use crate::call::Hit;
use crate::server::executor::Recording;
use crate::util::sync::Unpoison;

/// Short, because a task still shows an answer that has been invalidated or erased.
const LIFE: Duration = Duration::from_hours(1);
const MAX_PER_OWNER: usize = 10_000;
const ID_PREFIX: &str = "hit-";

pub(crate) struct HitTasks {
    memory: Mutex<Memory>,
    shared: Option<SharedTasks>,
}

impl HitTasks {
    pub(crate) fn new(
        cache_url: Option<&str>,
        namespace: &str,
        agent: &str,
    ) -> Result<Self, crate::error::Error> {
        let url = cache_url.filter(|url| matches!(BackendUrl::parse(url), Ok(BackendUrl::Redis)));
        let shared = url.map(|url| SharedTasks::new(url, namespace, agent)).transpose()?;
        Ok(Self { memory: Mutex::default(), shared })
    }

    pub(crate) fn is_ours(id: &str) -> bool {
        id.starts_with(ID_PREFIX)
    }

    /// The events of a hit on a send. Unless they are a direct message, its task is kept.
    pub(crate) async fn create(
        &self,
        owner: &str,
        request: &A2aRequest,
        hit: &Hit<Option<Recording>>,
        age: Duration,
    ) -> (Vec<StreamResponse>, ExecutorContext) {
        let Operation::Send(send) = &request.operation else { unreachable!("only a send hits") };
        let (message, recording) = (&send.request.message, hit.value().unwrap_or_default());
        let mut record = Record::new(message, age);
        let context = record.context(message.clone());
        if recording.is_direct {
            return (recording.replay(&context, age), context);
        }
        let (entry, asked) = (hit.identity(), task::without_ids(message));
        let known = self.memory.lock().unpoison().answer_of(&entry);
        let known = known.filter(|answer| answer.is_to(&asked));
        let is_new = known.is_none();
        let answer = known.unwrap_or_else(|| Arc::new(Answer::new(&asked, &recording)));
        record.answer.clone_from(&answer.digest);
        let events = record.replay(recording, &context);
        let task = HitTask { record, answer };
        if let Some(shared) = &self.shared {
            Box::pin(shared.insert(owner, &task, is_new)).await;
        }
        self.memory.lock().unpoison().insert(owner, task, entry);
        (events, context)
    }

    /// Answers a request about one of `owner`'s tasks. `None` for any other task: the agent then
    /// says that it is not found, or knows it because it is a gateway too.
    pub(crate) async fn answer(&self, owner: &str, request: &A2aRequest) -> Option<Response<Body>> {
        let id = request.task_id()?;
        let task = self.load(owner, &[id]).await.pop()?;
        let error = match request.operation {
            Operation::Get { history_length, .. } => {
                return request.task(task.open(history_length)?);
            }
            // Only 1.0 forbids subscribing to a task that has ended.
            Operation::Subscribe { .. } if request.binding.is_0_3() => {
                let frames = request.events(&[StreamResponse::Task(task.open(None)?)])?;
                return Some(dialect::event_stream(frames.into()));
            }
            Operation::Cancel { .. } => A2AError::task_not_cancelable(id),
            _ => A2AError::unsupported_operation("the task has completed"),
        };
        Some(request.refusal(&error))
    }

    /// Those of the tasks that `owner` has, in any order.
    async fn load(&self, owner: &str, ids: &[&str]) -> Vec<HitTask> {
        let (mut tasks, mut missing) = (Vec::new(), Vec::new());
        for id in ids {
            match self.memory.lock().unpoison().get(owner, id) {
                Some(task) => tasks.push(task),
                None => missing.push(*id),
            }
        }
        if let Some(shared) = self.shared.as_ref().filter(|_| !missing.is_empty()) {
            tasks.extend(shared.load(owner, &missing).await.unwrap_or_default());
        }
        tasks.retain(|task| task::is_alive(task.record.created_ms));
        tasks
    }

    /// All of `owner`'s tasks, newest first.
    async fn summaries(&self, owner: &str) -> Vec<Summary> {
        let records = self.memory.lock().unpoison().tasks_of(owner);
        let mut all: Vec<_> = records.iter().map(|task| task.record.summary()).collect();
        if let Some(shared) = &self.shared {
            all.extend(shared.summaries(owner).await.unwrap_or_default());
        }
        all.retain(|summary| task::is_alive(summary.position.created_ms));
        all.sort_unstable_by(|a, b| b.position.cmp(&a.position));
        all.dedup_by(|a, b| a.position == b.position);
        all
    }
}
