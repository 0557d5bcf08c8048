//! Opens a run that was recorded in format 1, which holds the assembled task in the SDK's types.

use a2a::{
    Artifact, Message, Role, StreamResponse, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use serde::{Deserialize, Serialize};

use super::blanks::{CONTEXT, MESSAGE, PARTS, TASK, TIME, blank};
use super::event::Object;
use super::mark::Marking;
use super::recorder::{has_content, json_of};
use super::{Dialect, Event, blanks, event};
use crate::exchange::Metadata;
use crate::exchange::json::Json;

/// An entry's checksum covers the names of this type and its fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recording {
    /// Whether the answer was a direct message.
    is_direct: bool,
    /// That message, or the final status's.
    message: Option<Message>,
    artifacts: Vec<Artifact>,
    /// The metadata of each artifact's events.
    chunk_metadata: Vec<Metadata>,
    /// The agent's own messages in the history.
    history: Vec<Message>,
    metadata: Metadata,
    status_metadata: Metadata,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    age_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    response_headers: Vec<(String, String)>,
}

/// Its events in the present format. `None` if they have no content.
pub(super) fn upgrade(
    events: &[StreamResponse],
    says_hit: bool,
) -> Option<impl Iterator<Item = Event>> {
    events.iter().any(has_content).then_some(())?;
    let mut marking = Marking::default();
    Some(events.iter().map(move |typed| {
        let mut json = json_of(typed);
        event::visit(&mut json, &mut |object, json| {
            json.get("metadata").into_iter().for_each(close_placeholders);
            if object == Object::Message && event::is_from_user(json) {
                json.set("parts", blank(PARTS));
            } else if object == Object::Status && says_hit {
                json.set("timestamp", blank(TIME));
            }
        });
        marking.mark(&mut json, says_hit && !matches!(typed, StreamResponse::ArtifactUpdate(_)));
        Event { name: None, data: json.into_raw() }
    }))
}

/// A placeholder of format 1 is a blank without its closing U+0000.
fn close_placeholders(value: &mut Json) {
    if let Some(text) = value.text() {
        if [TASK, CONTEXT, MESSAGE].iter().any(|name| text.ends_with(&format!("\0{name}"))) {
            *value = Json::of(&(text + "\0"));
        }
        return;
    }
    value.items().iter_mut().for_each(close_placeholders);
    value.fields().into_iter().flatten().for_each(|(_, field)| close_placeholders(field));
}

/// Whether `value` has a U+0000 of its own, which a hit would take for a blank.
pub(super) fn has_stray_delimiter(value: &impl Serialize) -> bool {
    let json = Json::of(value).to_string();
    let is_placeholder = |rest: &str| {
        [TASK, CONTEXT, MESSAGE]
            .iter()
            .any(|it| rest.strip_prefix(it).is_some_and(|it| it.starts_with('"')))
    };
    !json.split(blanks::DELIMITER).skip(1).all(is_placeholder)
}

impl Recording {
    pub(super) fn upgrade(&self) -> Option<super::Recording> {
        (!has_stray_delimiter(self)).then_some(())?;
        Some(super::Recording {
            events: upgrade(&self.clone().into_events(), true)?.collect(),
            is_message: self.is_direct,
            ttl_ms: self.ttl_ms,
            age_ms: self.age_ms,
            headers: self.response_headers.clone(),
            ..super::Recording::new(Dialect::Current)
        })
    }

    fn into_events(self) -> Vec<StreamResponse> {
        let [task_id, context_id] = [TASK, CONTEXT].map(blanks::text);
        let mut ids = (0..).map(|number| blanks::text(&format!("#{number}")));
        let own = |(message, message_id): (Message, String)| Message {
            message_id,
            task_id: (!self.is_direct).then(|| task_id.clone()),
            context_id: Some(context_id.clone()),
            ..message
        };
        let message = self.message.into_iter().zip(&mut ids).map(own).next();
        if self.is_direct {
            return message.into_iter().map(StreamResponse::Message).collect();
        }
        let question = own((Message::new(Role::User, Vec::new()), blanks::text(MESSAGE)));
        let said = self.history.into_iter().zip(&mut ids).map(own);
        let mut events = vec![StreamResponse::Task(Task {
            id: task_id.clone(),
            context_id: context_id.clone(),
            status: TaskStatus { state: TaskState::Working, message: None, timestamp: None },
            artifacts: None,
            history: Some([question].into_iter().chain(said).collect()),
            metadata: self.metadata,
        })];
        for ((artifact, artifact_id), metadata) in
            self.artifacts.into_iter().zip(ids).zip(self.chunk_metadata)
        {
            events.push(StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
                task_id: task_id.clone(),
                context_id: context_id.clone(),
                artifact: Artifact { artifact_id, ..artifact },
                append: None,
                last_chunk: Some(true),
                metadata,
            }));
        }
        let status = TaskStatus { state: TaskState::Completed, message, timestamp: None };
        let end =
            TaskStatusUpdateEvent { task_id, context_id, status, metadata: self.status_metadata };
        events.push(StreamResponse::StatusUpdate(end));
        events
    }
}
