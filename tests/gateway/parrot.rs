//! An agent that remembers, on the bare SDK. Its answer is all that its conversation has held, its own answers too.
//!
//! It knows `ask`, `fail` and `slow` as the last part of a message.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use a2a::{Part, StreamResponse, TaskState};
use a2a_cache_tests::Runs;
use a2a_cache_tests::echo::{Events, chunk, status};
use a2a_server::{AgentExecutor, ExecutorContext};
use futures::stream::{self, StreamExt};

#[derive(Clone, Default)]
pub(crate) struct Parrot {
    pub runs: Runs,
    /// Whether each answer has the number of its run.
    pub samples: bool,
    /// By the id of a context, or of a task that has ended.
    pub memory: Arc<Mutex<HashMap<String, String>>>,
}

impl AgentExecutor for Parrot {
    fn execute(&self, context: ExecutorContext) -> Events {
        let (run, message) = (self.runs.tick(), context.message.as_ref().unwrap());
        let texts: Vec<_> = message.parts.iter().filter_map(Part::as_text).collect();
        let mut memory = self.memory.lock().unwrap();
        let referenced: String = message
            .reference_task_ids
            .iter()
            .flatten()
            .filter_map(|id| memory.get(id).cloned())
            .collect();
        let held = memory.entry(context.context_id.clone()).or_default();
        held.extend(["[", &referenced, &texts.concat(), "]"]);
        held.extend(self.samples.then(|| format!("#{run}#")));
        let answer = held.clone();
        memory.insert(context.task_id.clone(), answer.clone());
        let task = context
            .stored_task
            .clone()
            .filter(|_| message.task_id.is_none())
            .map(StreamResponse::Task);
        let start =
            stream::iter(task).chain(stream::iter([status(&context, TaskState::Working, "")]));
        let rest = match *texts.last().unwrap() {
            "slow" => return start.chain(stream::pending()).map(Ok).boxed(),
            "ask" => vec![status(&context, TaskState::InputRequired, "Which?")],
            "fail" => vec![status(&context, TaskState::Failed, "No.")],
            _ => vec![
                chunk(&context, &a2a::new_task_id(), vec![Part::text(answer)], false),
                status(&context, TaskState::Completed, ""),
            ],
        };
        start.chain(stream::iter(rest)).map(Ok).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        stream::iter([Ok(status(&context, TaskState::Canceled, ""))]).boxed()
    }
}
