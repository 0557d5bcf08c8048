//! The tasks that hits make, which the agent knows nothing of.
//!
//! A task is a small [`Record`] of ids and times, and an [`Answer`] that all hits on one run share.
//! Reading a task replays the two again. They are kept in memory, and in Redis for other replicas.

mod list;
mod memory;
mod redis;
mod task;
mod template;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::A2AError;
use axum::body::Body;
use axum::http::Response;

use self::memory::Memory;
use self::redis::SharedTasks;
use self::task::{Answer, HitTask, Record, Summary};
use self::template::Template;
use super::dialect::{A2aRequest, Operation, ReplyForm};
use crate::backend::BackendUrl;
use crate::call::Hit;
use crate::protocol::content::HIT_MARKER;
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

    /// The reply to a send that hit. Unless that is a direct message, its task is kept. `None` if the
    /// caller's dialect can't express the answer.
    pub(crate) async fn create(
        &self,
        owner: &Arc<str>,
        request: &A2aRequest,
        hit: &Hit<Option<Recording>>,
        age: Duration,
    ) -> Option<Response<Body>> {
        let Operation::Send(send) = &request.operation else { unreachable!("only a send hits") };
        let (message, form) = (&send.request.message, ReplyForm::of(request.binding, send));
        let (mut record, run) =
            (Record::new(message, age), hit.peek::<Option<Recording>>()?.as_ref()?);
        if run.is_direct {
            let context = record.context(message.clone());
            let results = form.results(&context, run.clone().replay(&context, age))?;
            return Some(request.respond_with_json(results));
        }
        // The key leaves out a hit marker, so a message that has one differs from others with that key.
        let is_marked = message.metadata.as_ref().is_some_and(|it| it.contains_key(HIT_MARKER));
        let entry = (!is_marked).then(|| hit.identity());
        let known = entry.as_ref().and_then(|entry| self.memory.lock().unpoison().answer_of(entry));
        let is_new = known.is_none();
        let answer = known.unwrap_or_else(|| Arc::new(Answer::new(message, run)));
        record.answer = answer.digest.clone();

        let new_template = || Template::new(form, message, run.clone());
        let response = match answer.template.get_or_init(new_template) {
            Some(template) if template.form == form => request.respond(template.fill(&record)),
            _ => request.respond(new_template()?.fill(&record)),
        };
        let task = HitTask { record, answer };
        if let Some(shared) = &self.shared {
            Box::pin(shared.insert(owner, &task, is_new)).await;
        }
        self.memory.lock().unpoison().insert(owner, task, entry.filter(|_| is_new));
        Some(response)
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
                return request.task(task.open(None)?);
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
