//! What is kept of a hit, and the task that it makes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use a2a::{Message, Part, Role, Task, TaskState, TaskStatus};
use a2a_cache::command::util::{hex_digest, millis, unix_millis};
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::{Filling, event, unfold};
use a2a_cache_client::non_empty;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::LIFE;
use super::answer::Answer;
use crate::gateway::dialect::{self, A2aRequest, Operation};

pub(super) const MAX_PER_OWNER: usize = 10_000;

pub(super) const ID_PREFIX: &str = "hit-";

/// A hit's context is a UUID, as some agents want, that starts with these bytes.
const CONTEXT_PREFIX: [u8; 6] = [0xa2, 0xac, 0xac, 0x4e, 0xc0, 0x17];

#[derive(Clone)]
pub(in crate::gateway) struct HitTask {
    pub record: Record,
    /// `None` unless it has been answered from the cache.
    pub answer: Option<Arc<Answer>>,
}

/// What is one task's own. This is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::gateway) struct Record {
    pub id: Arc<str>,
    pub context_id: String,
    pub(super) message_id: String,
    pub(super) created_ms: u64,
    /// The age of the answer at the hit.
    pub(super) age_ms: u64,
    /// The digest of its [`Answer`], or empty.
    pub(super) answer: Arc<str>,
    #[serde(default)]
    pub state: State,
    /// The request ids that its answer repeats.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) values: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(in crate::gateway) enum State {
    #[default]
    AnsweredInFormat1,
    Answered,
    /// Its send asked to return at once, and waits for an identical one's run.
    Waiting {
        until_ms: u64,
    },
    /// It waited, and then ran as this task of the agent's.
    AtAgent {
        task_id: String,
        context_id: String,
    },
    /// It waited, and then ended with no task to show.
    Ended(Box<TaskStatus>),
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

fn now_ms() -> u64 {
    unix_millis(SystemTime::now())
}

/// The time at which the oldest task that is still alive was made.
pub(super) fn oldest_ms() -> u64 {
    now_ms().saturating_sub(millis(LIFE))
}

pub(super) fn is_alive(created_ms: u64) -> bool {
    created_ms >= oldest_ms()
}

pub(in crate::gateway) fn is_ours(task_id: &str) -> bool {
    task_id.strip_prefix(ID_PREFIX).is_some_and(|rest| Uuid::try_parse(rest).is_ok())
}

/// Whether one of our ids was made within this time, by the time that it holds.
pub(super) fn is_newer_than(task_id: &str, age: Duration) -> bool {
    let uuid = task_id.strip_prefix(ID_PREFIX).and_then(|rest| Uuid::try_parse(rest).ok());
    let made = uuid.and_then(|uuid| u64::try_from(uuid.as_u128() >> 80).ok());
    made.is_some_and(|made| now_ms().abs_diff(made) < millis(age))
}

pub(in crate::gateway) fn is_our_context(context_id: &str) -> bool {
    Uuid::try_parse(context_id).is_ok_and(|uuid| uuid.as_bytes().starts_with(&CONTEXT_PREFIX))
}

/// The SDK's ids take a system call each.
fn id_text(prefix: &str, uuid: uuid::Builder) -> String {
    [prefix, uuid.into_uuid().hyphenated().encode_lower(&mut Uuid::encode_buffer())].concat()
}

fn new_context_id() -> String {
    let mut bytes: [u8; 16] = rand::random();
    bytes[..CONTEXT_PREFIX.len()].copy_from_slice(&CONTEXT_PREFIX);
    id_text("", uuid::Builder::from_random_bytes(bytes))
}

impl State {
    pub(in crate::gateway) fn ended(state: TaskState, message: Option<Message>) -> Self {
        Self::Ended(TaskStatus { state, message, timestamp: Some(chrono::Utc::now()) }.into())
    }
}

impl Record {
    /// Its state and its answer are still to be set.
    pub(in crate::gateway) fn new(message: &Message) -> Self {
        let created_ms = now_ms();
        let uuid = uuid::Builder::from_unix_timestamp_millis(created_ms, &rand::random());
        Self {
            id: id_text(ID_PREFIX, uuid).into(),
            context_id: non_empty(message.context_id.as_ref())
                .map_or_else(new_context_id, str::to_owned),
            message_id: message.message_id.clone(),
            created_ms,
            age_ms: 0,
            answer: Arc::default(),
            state: State::Answered,
            values: BTreeMap::new(),
        }
    }

    pub(in crate::gateway) fn waiting_for(self, limit: Duration) -> Self {
        Self {
            state: State::Waiting { until_ms: self.created_ms.saturating_add(millis(limit)) },
            ..self
        }
    }

    pub(in crate::gateway) fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting { until_ms } if now_ms() < until_ms)
    }

    /// The length of what its request or its agent chose.
    pub(super) fn bytes(&self) -> usize {
        let state = if let State::Ended(status) = &self.state {
            Json::of(status).to_string().len()
        } else {
            0
        };
        self.context_id.len()
            + self.message_id.len()
            + state
            + self.values.values().map(String::len).sum::<usize>()
    }

    pub(super) fn summary(&self) -> Summary {
        let position = Position { created_ms: self.created_ms, id: self.id.to_string() };
        Summary { position, context_digest: context_digest(&self.context_id) }
    }

    fn time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.created_ms)
    }

    /// The task of a send that waited, and has no answer from the cache.
    fn unanswered(&self) -> Task {
        let status =
            |state, message| TaskStatus { state, message, timestamp: Some(self.time().into()) };
        let mut status = match &self.state {
            State::Ended(status) => TaskStatus::clone(status),
            _ if self.is_waiting() => status(TaskState::Working, None),
            _ => {
                let text = Part::text(
                    "the gateway that had this task has stopped; send the message again",
                );
                let message = Message {
                    message_id: format!("{}-0", self.id),
                    ..Message::new(Role::Agent, vec![text])
                };
                status(TaskState::Failed, Some(message))
            }
        };
        let (id, context_id) = (self.id.to_string(), self.context_id.clone());
        if let Some(message) = &mut status.message {
            (message.task_id, message.context_id) = (Some(id.clone()), Some(context_id.clone()));
        }
        Task { id, context_id, status, artifacts: None, history: None, metadata: None }
    }
}

/// Leaves a task's last `length` messages, and no `history` field if that is none.
pub(in crate::gateway) fn trim_history(result: &mut Json, length: usize) {
    let Some((event::Kind::Task, task)) = event::open(result) else { return };
    let held = task.list("history").len();
    match task.get("history") {
        Some(Json::List(history)) if length > 0 => _ = history.drain(..held.saturating_sub(length)),
        _ => _ = task.take("history"),
    }
}

impl HitTask {
    pub(super) fn is_valid(&self) -> bool {
        self.answer.as_ref().is_none_or(|answer| answer.is_valid())
    }

    /// The agent's ids for the task and its context, if the agent has it.
    pub(in crate::gateway) fn at_agent(&self) -> Option<(&str, &str)> {
        let State::AtAgent { task_id, context_id } = &self.record.state else { return None };
        Some((task_id, context_id))
    }

    /// A hit has the same ids and times whenever it is read.
    pub(super) fn filling<'a>(&'a self, answer: &'a Answer) -> Filling<'a> {
        let record = &self.record;
        Filling {
            task: &record.id,
            context: &record.context_id,
            message: &record.message_id,
            content: &answer.exchange.content,
            id_prefix: &record.id,
            others: &record.values,
            time: record.time(),
            age: Duration::from_millis(record.age_ms),
        }
    }

    /// `json` with its blanks filled, in the dialect of `request`.
    pub(super) fn filled(
        &self,
        answer: &Answer,
        json: &str,
        request: &A2aRequest,
    ) -> Option<String> {
        let (json, dialect) = (self.filling(answer).fill(json), answer.recording().dialect);
        if dialect == request.binding.into() {
            Some(json)
        } else {
            dialect::translate(&json, dialect, request.binding)
        }
    }

    /// The whole task as the result of `request`. `None` if it is damaged, or the dialect can't express it.
    pub(in crate::gateway) fn result(
        &self,
        request: &A2aRequest,
        history_length: Option<i32>,
    ) -> Option<String> {
        let mut result = match &self.answer {
            Some(answer) => Json::parse(&self.filled(answer, answer.reply()?, request)?)?,
            None => request.task_json(self.record.unanswered())?,
        };
        if let Some(length) = history_length {
            trim_history(&mut result, length.try_into().ok()?);
        }
        let is_bare = matches!(
            request.operation,
            Operation::Get { .. } | Operation::List(_) | Operation::Cancel { .. }
        );
        Some(if is_bare { event::unwrap(result)?.1 } else { result }.to_string())
    }

    /// The events that tell a subscriber, who has had the task itself, how it ended.
    pub(in crate::gateway) fn updates(&self, request: &A2aRequest) -> Option<Vec<u8>> {
        let events = unfold(Json::parse(&self.result(request, None)?)?, request.binding.into())?;
        Some(
            events.iter().skip(1).flat_map(|event| request.body_with(&event.to_string())).collect(),
        )
    }
}
