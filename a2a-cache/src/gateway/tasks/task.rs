//! What is kept of a hit, and the task that it makes.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use a2a::{Message, SendMessageResponse, StreamResponse, Task};
use a2a_cache_client::non_empty;
use a2a_server::ExecutorContext;
use chrono::DateTime;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ID_PREFIX, LIFE};
use crate::server::executor::{Recording, recording};
use crate::util::clock::{millis, unix_millis};
use crate::util::digest::hex_digest;

#[derive(Clone)]
pub(super) struct HitTask {
    pub record: Record,
    pub answer: Arc<Answer>,
}

/// What is one task's own. This is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub id: String,
    pub context_id: String,
    pub message_id: String,
    pub created_ms: u64,
    /// The age of the answer at the hit.
    pub age_ms: u64,
    /// The digest of its [`Answer`].
    pub answer: String,
}

/// A request's message and the run that answered it, as the JSON of an [`Exchange`]. This is stored.
pub(super) struct Answer {
    pub digest: String,
    pub json: String,
}

#[derive(Deserialize)]
struct Exchange {
    message: Message,
    run: Recording,
}

/// A task's place in a list, which runs from the greatest to the least.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Position {
    pub created_ms: u64,
    pub id: String,
}

/// What a list needs to know to choose its tasks.
pub(super) struct Summary {
    pub position: Position,
    pub context_digest: String,
}

pub(super) fn context_digest(context_id: &str) -> String {
    hex_digest(&[context_id])[..32].to_owned()
}

/// The time at which the oldest task that is still alive was made.
pub(super) fn oldest_ms() -> u64 {
    unix_millis(SystemTime::now()).saturating_sub(millis(LIFE))
}

pub(super) fn is_alive(created_ms: u64) -> bool {
    created_ms >= oldest_ms()
}

fn sorted_json(value: &impl Serialize) -> String {
    let mut json: Value = serde_json::to_value(value).unwrap_or_default();
    json.sort_all_objects();
    json.to_string()
}

/// The JSON of a request's message, without what differs between hits.
pub(super) fn without_ids(message: &Message) -> String {
    let message_id = String::new();
    sorted_json(&Message { message_id, context_id: None, task_id: None, ..message.clone() })
}

impl Answer {
    const START: &str = r#"{"message":"#;

    pub(super) fn new(message: &str, run: &Recording) -> Self {
        let json = format!(r#"{}{message},"run":{}}}"#, Self::START, sorted_json(run));
        Self { digest: hex_digest(&[&json]), json }
    }

    /// Requests with one key may still spell their message differently.
    pub(super) fn is_to(&self, message: &str) -> bool {
        self.json.strip_prefix(Self::START).is_some_and(|rest| rest.starts_with(message))
    }
}

impl Record {
    /// Its `answer` is still to be set.
    pub(super) fn new(message: &Message, age: Duration) -> Self {
        let context_id = non_empty(message.context_id.as_ref());
        Self {
            id: [ID_PREFIX, &a2a::new_task_id()].concat(),
            context_id: context_id.map_or_else(a2a::new_context_id, str::to_owned),
            message_id: message.message_id.clone(),
            created_ms: unix_millis(SystemTime::now()),
            age_ms: millis(age),
            answer: String::new(),
        }
    }

    pub(super) fn summary(&self) -> Summary {
        let position = Position { created_ms: self.created_ms, id: self.id.clone() };
        Summary { position, context_digest: context_digest(&self.context_id) }
    }

    pub(super) fn context(&self, message: Message) -> ExecutorContext {
        let (task_id, context_id) = (self.id.clone(), self.context_id.clone());
        let message = Message {
            message_id: self.message_id.clone(),
            task_id: Some(task_id.clone()),
            context_id: Some(context_id.clone()),
            ..message
        };
        ExecutorContext {
            message: Some(message),
            task_id,
            context_id,
            stored_task: None,
            metadata: None,
            user: None,
            service_params: a2a_server::ServiceParams::default(),
            tenant: None,
        }
    }

    /// The hit's events, which have the same ids and times whenever they are made.
    pub(super) fn replay(&self, run: Recording, context: &ExecutorContext) -> Vec<StreamResponse> {
        let count = Cell::new(0_usize);
        let new_id = || format!("{}-{}", self.id, count.replace(count.get() + 1));
        let mut events = run.replay_with_ids(context, Duration::from_millis(self.age_ms), new_id);
        let time = DateTime::from_timestamp_millis(self.created_ms.cast_signed());
        for event in &mut events {
            match event {
                StreamResponse::Task(task) => task.status.timestamp = time,
                StreamResponse::StatusUpdate(update) => update.status.timestamp = time,
                StreamResponse::Message(_) | StreamResponse::ArtifactUpdate(_) => {}
            }
        }
        events
    }
}

impl HitTask {
    /// The completed task, with its last `history_length` messages. `None` if it is damaged.
    pub(super) fn open(&self, history_length: Option<i32>) -> Option<Task> {
        let Exchange { message, run } = serde_json::from_str(&self.answer.json).ok()?;
        let context = self.record.context(message);
        let events = self.record.replay(run, &context);
        let SendMessageResponse::Task(mut task) = recording::outcome(&context, &events) else {
            return None;
        };
        if let (Some(history), Some(length)) = (&mut task.history, history_length) {
            history.drain(..history.len().saturating_sub(length.try_into().unwrap_or(0)));
        }
        task.history.take_if(|history| history.is_empty());
        Some(task)
    }
}
