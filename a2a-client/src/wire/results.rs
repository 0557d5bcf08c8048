//! From the JSON of a result, in any mix of dialects, to the types of 1.0.
//!
//! | A field that | Is |
//! |---|---|
//! | may hold the answer, or the task's state | read, or else an error that names it |
//! | is an id | filled in if it is missing |
//! | is anything else | left out if it can't be read |

use a2a::{
    Artifact, ListTasksResponse, Message, Part, Role, SendMessageResponse, StreamResponse, Task,
    TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent,
};
use serde_json::Value;

use super::fields::{Fields, Read, Unreadable, items};
use super::{answer, part};
use crate::{Binding, is_settled};

#[derive(Clone, Copy)]
enum Kind {
    Task,
    Message,
    StatusUpdate,
    ArtifactUpdate,
}

/// Each kind, the field that wraps it in 1.0, and its tag in 0.3.
const KINDS: [(Kind, &str, &str); 4] = [
    (Kind::Task, "task", "task"),
    (Kind::StatusUpdate, "statusUpdate", "status-update"),
    (Kind::ArtifactUpdate, "artifactUpdate", "artifact-update"),
    (Kind::Message, "message", "message"),
];

/// Reads the results of one request. It does no I/O, and remembers only the ids that a later event
/// of the same stream may leave out.
#[derive(Clone, Debug)]
pub struct ResultReader {
    binding: Binding,
    task_id: Option<String>,
    context_id: String,
    last_artifact_id: Option<String>,
    unnamed_artifacts: usize,
}

impl ResultReader {
    /// `task_id` is the task that the request named, if any.
    #[must_use]
    pub fn new(binding: Binding, task_id: Option<String>) -> Self {
        let (context_id, last_artifact_id, unnamed_artifacts) = Default::default();
        Self { binding, task_id, context_id, last_artifact_id, unnamed_artifacts }
    }

    /// The result of a send.
    pub fn send(&mut self, result: Value) -> Result<SendMessageResponse, Unreadable> {
        match self.event(result)? {
            StreamResponse::Task(mut task) => {
                answer::take_from_history(&mut task);
                Ok(SendMessageResponse::Task(task))
            }
            StreamResponse::Message(message) if message.role == Role::User => {
                Err(Unreadable::new("the agent's").at("role"))
            }
            StreamResponse::Message(message) => Ok(SendMessageResponse::Message(message)),
            _ => Err(Unreadable::new("a task or a message")),
        }
    }

    /// The result of a get or a cancel.
    pub fn task(&mut self, result: Value) -> Result<Task, Unreadable> {
        match self.send(result)? {
            SendMessageResponse::Task(task) => Ok(task),
            SendMessageResponse::Message(_) => Err(Unreadable::new("a task")),
        }
    }

    /// A page of tasks.
    pub fn list(&self, result: Value) -> Result<ListTasksResponse, Unreadable> {
        let mut fields = Fields::of(result)?;
        let next_page_token = fields.id("nextPageToken").unwrap_or_default();
        let [page_size, total_size] =
            ["pageSize", "totalSize"].map(|name| fields.optional(name).unwrap_or_default());
        let read = |task| Self::new(self.binding, None).read_task(Fields::of(task)?);
        let tasks = or_empty(fields.list("tasks", read)?, &fields, "tasks")?;
        Ok(ListTasksResponse { tasks, next_page_token, page_size, total_size })
    }

    /// An event of a stream: wrapped in a field of its kind, tagged with it, or neither.
    pub fn event(&mut self, result: Value) -> Result<StreamResponse, Unreadable> {
        let mut fields = Fields::of(result)?;
        let tag: Option<String> = fields.optional("kind");
        let tagged = KINDS.iter().find(|(.., name)| tag.as_deref() == Some(name));
        let bare = if fields.has("status") && fields.has("id") {
            Some(Kind::Task)
        } else if fields.has("status") && fields.has("taskId") {
            Some(Kind::StatusUpdate)
        } else if fields.has("artifact") {
            Some(Kind::ArtifactUpdate)
        } else if fields.has("parts") || (fields.has("content") && fields.has("role")) {
            Some(Kind::Message)
        } else {
            None
        };
        let wrapped = KINDS.iter().find(|(_, name, _)| fields.has(name));
        let is_bare = bare.is_some() || fields.has("status");
        match (wrapped.filter(|_| !is_bare), tagged.map(|(kind, ..)| *kind).or(bare)) {
            (Some((kind, name, _)), _) => {
                fields.read(name, |inner| self.read_kind(*kind, Fields::of(inner)?))
            }
            (None, Some(kind)) => self.read_kind(kind, fields),
            (None, None) => Err(Unreadable::new("a task, a message or an update")),
        }
    }

    fn read_kind(&mut self, kind: Kind, mut fields: Fields) -> Read<StreamResponse> {
        Ok(match kind {
            Kind::Task => StreamResponse::Task(self.read_task(fields)?),
            Kind::Message => match self.message_from(fields)? {
                empty if empty.parts.is_empty() => {
                    return Err(Unreadable::new("a list of parts").at("parts"));
                }
                message => StreamResponse::Message(message),
            },
            Kind::StatusUpdate => {
                let (status, unread) = fields.read("status", |status| self.status(status))?;
                if let Some(error) = unread.filter(|_| is_settled(&status.state)) {
                    return Err(error.at("status"));
                }
                let (task_id, context_id) =
                    self.ids(&mut fields, "taskId", status.state.is_terminal())?;
                let metadata = fields.metadata();
                StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
                    task_id,
                    context_id,
                    status,
                    metadata,
                })
            }
            Kind::ArtifactUpdate => {
                // Taking an unreadable `append` for false would drop the chunks before this one.
                let append = fields.read("append", |append| {
                    serde_json::from_value(append).map_err(|_| Unreadable::new("true or false"))
                })?;
                let (task_id, context_id) = self.ids(&mut fields, "taskId", false)?;
                StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
                    task_id,
                    context_id,
                    artifact: fields
                        .read("artifact", |it| self.artifact(it, append == Some(true)))?,
                    append,
                    last_chunk: fields.optional("lastChunk"),
                    metadata: fields.metadata(),
                })
            }
        })
    }

    /// The task's id and its context's. Only a task that has ended can do without an id.
    fn ids(&mut self, fields: &mut Fields, name: &str, has_ended: bool) -> Read<(String, String)> {
        self.task_id = fields.id(name).or(self.task_id.take());
        if let Some(context_id) = fields.id("contextId") {
            self.context_id = context_id;
        }
        let task_id = self.task_id.clone().or_else(|| has_ended.then(String::new));
        Ok((task_id.ok_or_else(|| Unreadable::new("an id").at(name))?, self.context_id.clone()))
    }

    fn read_task(&mut self, mut fields: Fields) -> Read<Task> {
        let (status, unread_status) = fields.read("status", |status| self.status(status))?;
        let (id, context_id) = self.ids(&mut fields, "id", status.state.is_terminal())?;
        let artifacts = fields.list("artifacts", |artifact| self.artifact(artifact, false))?;
        let (history, unread_history) = fields.take("history").map(|it| self.history(it)).unzip();
        let task = Task { id, context_id, status, artifacts, history, metadata: fields.metadata() };

        let is_answered =
            task.status.state == TaskState::Completed && answer::has_answer_in_artifacts(&task);
        match (unread_status, unread_history.flatten()) {
            (Some(error), _) if is_settled(&task.status.state) && !is_answered => {
                Err(error.at("status"))
            }
            (_, Some(error)) if answer::lacks_answer(&task) => Err(error.at("history")),
            _ => Ok(task),
        }
    }

    /// The messages that can be read, and the error of one that can't and might be the answer.
    fn history(&self, history: Value) -> (Vec<Message>, Option<Unreadable>) {
        let (mut messages, mut unread) = (Vec::new(), None);
        for (at, item) in items(history).into_iter().enumerate() {
            let is_users = role(&item["role"]) == Role::User;
            match Fields::of(item).and_then(|fields| self.message_from(fields)) {
                Ok(message)
                    if message.role == Role::Unspecified
                        && answer::says_something(&message.parts) =>
                {
                    unread = Some(Unreadable::new("a role").at("role").at_index(at));
                    messages.push(message);
                }
                Ok(message) => {
                    unread = unread.filter(|_| !is_users && !answer::is_answer(&message));
                    messages.push(message);
                }
                // It stays without its parts, since it marks where a turn begins.
                Err(_) if is_users => {
                    unread = None;
                    messages.push(Message::new(Role::User, Vec::new()));
                }
                Err(error) => unread = Some(error.at_index(at)),
            }
        }
        (messages, unread)
    }

    /// The status, and the error of its message if that can't be read.
    fn status(&self, status: Value) -> Read<(TaskStatus, Option<Unreadable>)> {
        if status.is_string() {
            return Ok((
                TaskStatus { state: state(&status)?, message: None, timestamp: None },
                None,
            ));
        }
        let mut fields = Fields::of(status)?;
        let state = fields.read("state", |value| state(&value))?;
        // A time without a zone is UTC.
        let timestamp = fields
            .optional::<String>("timestamp")
            .and_then(|time| time.parse().or_else(|_| format!("{time}Z").parse()).ok());
        let name = if fields.has("message") { "message" } else { "update" };
        let message = fields.read(name, |message| match message {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(Message::new(Role::Agent, vec![Part::text(text)]))),
            message => self.message_from(Fields::of(message)?).map(Some),
        });
        let unread = message.as_ref().err().cloned();
        Ok((TaskStatus { state, message: message.unwrap_or_default(), timestamp }, unread))
    }

    fn message_from(&self, mut fields: Fields) -> Read<Message> {
        Ok(Message {
            message_id: fields.id("messageId").unwrap_or_else(a2a::new_message_id),
            context_id: fields.id("contextId"),
            task_id: fields.id("taskId"),
            role: role(&fields.take("role").unwrap_or_default()),
            metadata: fields.metadata(),
            extensions: fields.optional("extensions"),
            reference_task_ids: fields.optional("referenceTaskIds"),
            parts: self.parts(fields)?,
        })
    }

    fn artifact(&mut self, artifact: Value, appends: bool) -> Read<Artifact> {
        let mut fields = Fields::of(artifact)?;
        let named = fields.id("artifactId").or(self.last_artifact_id.take().filter(|_| appends));
        let artifact_id = named.unwrap_or_else(|| {
            self.unnamed_artifacts += 1;
            format!("unnamed-{}", self.unnamed_artifacts)
        });
        self.last_artifact_id = Some(artifact_id.clone());
        Ok(Artifact {
            artifact_id,
            name: fields.optional("name"),
            description: fields.optional("description"),
            metadata: fields.metadata(),
            extensions: fields.optional("extensions"),
            parts: self.parts(fields)?,
        })
    }

    /// The parts of a message or artifact whose other fields have been taken.
    fn parts(&self, mut fields: Fields) -> Read<Vec<Part>> {
        let name = if fields.has("parts") { "parts" } else { "content" };
        or_empty(fields.list(name, |value| part::read(value, self.binding))?, &fields, "parts")
    }
}

/// Protobuf leaves out an empty list. But if unknown fields are left, the content may be in those.
fn or_empty<T>(list: Option<Vec<T>>, rest: &Fields, name: &str) -> Read<Vec<T>> {
    let empty = || (!rest.has_more()).then(Vec::new);
    list.or_else(empty).ok_or_else(|| Unreadable::new("a list").at(name))
}

/// An enum's value in lower case and without its prefix, or its number.
fn enum_name(value: &Value, prefix: &str) -> String {
    let name = value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase);
    name.trim_start_matches(prefix).replace('-', "_")
}

fn role(value: &Value) -> Role {
    match enum_name(value, "role_").as_str() {
        "user" | "human" | "1" => Role::User,
        "agent" | "assistant" | "model" | "2" => Role::Agent,
        _ => Role::Unspecified,
    }
}

fn state(value: &Value) -> Read<TaskState> {
    Ok(match enum_name(value, "task_state_").as_str() {
        "unspecified" | "unknown" | "null" | "" | "0" => TaskState::Unspecified,
        "submitted" | "1" => TaskState::Submitted,
        "working" | "2" => TaskState::Working,
        "completed" | "3" => TaskState::Completed,
        "failed" | "4" => TaskState::Failed,
        "canceled" | "cancelled" | "5" => TaskState::Canceled,
        "input_required" | "6" => TaskState::InputRequired,
        "rejected" | "7" => TaskState::Rejected,
        "auth_required" | "8" => TaskState::AuthRequired,
        _ => return Err(Unreadable::new("a task state")),
    })
}
