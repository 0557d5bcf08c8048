//! Tells a blocking run's answer as a stream, which folds back to the same task.

use super::event::{Kind, Style};
use super::{Dialect, Event, Recording, event};
use crate::exchange::json::Json;

impl Recording {
    /// The events of a stream that would have given its reply. `None` if the recording is damaged.
    pub fn unfolded(&self) -> Option<Vec<Event>> {
        let events = unfold(self.reply()?, self.dialect)?.into_iter();
        Some(events.map(|json| Event { name: None, data: json.into_raw() }).collect())
    }
}

/// The task with the caller's message, a status for each message of the agent's, each artifact, and the last status.
pub fn unfold(mut reply: Json, dialect: Dialect) -> Option<Vec<Json>> {
    let style = Style::of(&mut reply);
    let (kind, mut task) = event::unwrap(reply)?;
    if kind == Kind::Message {
        return Some(vec![style.event(kind, task)]);
    }
    let mut address = Json::object([("taskId", task.get("id")?.clone())]);
    task.get("contextId").into_iter().for_each(|id| address.set("contextId", id.clone()));
    let update = |kind, fields: Vec<(&str, Json)>| {
        let mut update = address.clone();
        for (name, value) in fields {
            update.set(name, value);
        }
        style.event(kind, update)
    };
    let status_update = |status, metadata: Option<Json>, is_final: bool| {
        let has_final = style.is_tagged || (dialect == Dialect::HttpJson03 && is_final);
        let mut fields = vec![("status", status)];
        fields.extend(has_final.then(|| ("final", Json::of(&is_final))));
        fields.extend(metadata.map(|metadata| ("metadata", metadata)));
        update(Kind::StatusUpdate, fields)
    };
    let status = |state| Json::object([("state", style.word("TASK_STATE_", state))]);

    let mut end = task.get("status").map(|end| std::mem::replace(end, status("submitted")))?;
    let mut asked = task.take("history").map(Json::into_items).unwrap_or_default();
    let first_said = asked.iter_mut().position(|it| !event::is_from_user(it));
    let mut said = asked.split_off(first_said.unwrap_or(asked.len()));
    // The JavaScript SDK has the last status's message in the history as well.
    let last = end.get("message").map(|it| it.to_string());
    said.pop_if(|it| Some(it.to_string()) == last);
    if !asked.is_empty() {
        task.set("history", Json::List(asked));
    }
    let artifacts = task.take("artifacts").map(Json::into_items).unwrap_or_default();
    let metadata = task.get("metadata").cloned();

    let mut events = vec![style.event(Kind::Task, task)];
    events.extend(said.into_iter().map(|message| {
        let mut working = status("working");
        working.set("message", message);
        end.get("timestamp").into_iter().for_each(|time| working.set("timestamp", time.clone()));
        status_update(working, None, false)
    }));
    events.extend(artifacts.into_iter().map(|artifact| {
        update(Kind::ArtifactUpdate, vec![("artifact", artifact), ("lastChunk", Json::of(&true))])
    }));
    events.push(status_update(end, metadata, true));
    Some(events)
}
