//! What is kept of a hit, and the task that it makes.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use a2a::{Message, SendMessageResponse, StreamResponse, Task};
use a2a_cache_client::non_empty;
use a2a_server::ExecutorContext;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::template::Template;
use super::{ID_PREFIX, LIFE};
use crate::gateway::dialect::with_last_messages;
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
    pub id: Arc<str>,
    pub context_id: String,
    pub message_id: String,
    pub created_ms: u64,
    /// The age of the answer at the hit.
    pub age_ms: u64,
    /// The digest of its [`Answer`].
    pub answer: Arc<str>,
}

/// A request's message and the run that answered it, as the JSON of an [`Exchange`]. This is stored.
pub(super) struct Answer {
    pub digest: Arc<str>,
    pub json: Box<str>,
    /// For the form of reply that the first hit asked for. It is not stored.
    pub template: OnceLock<Option<Template>>,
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

/// A version 7 UUID. The SDK's take a system call each.
fn new_id(prefix: &str, now_ms: u64) -> String {
    let uuid = uuid::Builder::from_unix_timestamp_millis(now_ms, &rand::random()).into_uuid();
    [prefix, uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())].concat()
}

impl Answer {
    /// It leaves out the ids of `message`, which differ between hits.
    pub(super) fn new(message: &Message, run: &Recording) -> Self {
        let (message_id, context_id, task_id) = Default::default();
        let message = sorted_json(&Message { message_id, context_id, task_id, ..message.clone() });
        let json = format!(r#"{{"message":{message},"run":{}}}"#, sorted_json(run));
        Self::stored(hex_digest(&[&json]).into(), json)
    }

    pub(super) fn stored(digest: Arc<str>, json: String) -> Self {
        Self { digest, json: json.into(), template: OnceLock::new() }
    }
}

impl Record {
    /// Its `answer` is still to be set.
    pub(super) fn new(message: &Message, age: Duration) -> Self {
        let created_ms = unix_millis(SystemTime::now());
        let context_id = non_empty(message.context_id.as_ref());
        Self {
            id: new_id(ID_PREFIX, created_ms).into(),
            context_id: context_id.map_or_else(|| new_id("", created_ms), str::to_owned),
            message_id: message.message_id.clone(),
            created_ms,
            age_ms: millis(age),
            answer: Arc::default(),
        }
    }

    pub(super) fn time(&self) -> DateTime<Utc> {
        DateTime::from_timestamp_millis(self.created_ms.cast_signed()).unwrap_or_default()
    }

    pub(super) fn summary(&self) -> Summary {
        let position = Position { created_ms: self.created_ms, id: self.id.to_string() };
        Summary { position, context_digest: context_digest(&self.context_id) }
    }

    pub(super) fn context(&self, message: Message) -> ExecutorContext {
        let (task_id, context_id) = (self.id.to_string(), self.context_id.clone());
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
        let time = Some(self.time());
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
        let SendMessageResponse::Task(task) = recording::outcome(&context, &events) else {
            return None;
        };
        Some(with_last_messages(task, history_length))
    }
}
