//! Earlier exchanges as the leading parts of a message. The agent reads them, and its caller does not see them.

use a2a::{Part, Role, StreamResponse};
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::event::{self, Object};
use a2a_cache_client::{Binding, answer_runs};

use crate::gateway::dialect;

/// The field of a message's metadata that counts its leading parts. So any replica can take them out of a task's history.
pub(crate) const COUNT: &str = "a2a-cache-leading-parts";

/// One exchange. `answer` is a task or a direct message.
pub(crate) fn exchange(asked: &[Part], answer: Option<&StreamResponse>) -> Vec<Part> {
    let mut parts = vec![Part::text("For context, earlier in this conversation the user said:\n")];
    parts.extend_from_slice(asked);
    let said = answer.map(said).unwrap_or_default();
    if !said.is_empty() {
        parts.push(Part::text("\nAnd you answered:\n"));
        parts.extend(said);
    }
    parts.push(Part::text("\n\n"));
    parts
}

/// The artifacts and the last status, or else what the agent has said since the user last spoke.
fn said(answer: &StreamResponse) -> Vec<Part> {
    let joined = |parts: &[Part]| -> Vec<_> {
        let one = |run: &[Part]| match run[0].as_text() {
            Some(_) => Part::text(run.iter().filter_map(Part::as_text).collect::<String>()),
            None => Part { metadata: None, ..run[0].clone() },
        };
        answer_runs(parts).map(one).filter(|part| part.as_text() != Some("")).collect()
    };
    let task = match answer {
        StreamResponse::Task(task) => task,
        StreamResponse::Message(message) => return joined(&message.parts),
        _ => return Vec::new(),
    };
    let artifacts = task.artifacts.iter().flatten().map(|artifact| &artifact.parts);
    let last = task.status.message.iter().map(|message| &message.parts);
    let mut parts: Vec<_> = artifacts.chain(last).flat_map(|parts| joined(parts)).collect();
    parts.dedup();
    if parts.is_empty() {
        let history = task.history.as_deref().unwrap_or_default();
        let turn = history.rsplit(|message| message.role == Role::User).next().unwrap_or_default();
        parts = joined(&turn.iter().flat_map(|message| message.parts.clone()).collect::<Vec<_>>());
    }
    parts
}

/// Puts `earlier` before the parts of `message`. `None` if the dialect can't express it.
pub(crate) fn add(message: &mut Json, mut earlier: Vec<Part>, binding: Binding) -> Option<()> {
    earlier.push(Part::text("The user now says:\n"));
    let (mut parts, name) = (dialect::parts_json(binding, earlier)?, event::parts_field(message));
    let mut metadata = message.take("metadata").unwrap_or(Json::object([]));
    metadata.set(COUNT, Json::of(&parts.len()));
    message.set("metadata", metadata);
    parts.extend_from_slice(message.list(name));
    message.set(name, Json::List(parts));
    Some(())
}

/// Takes the leading parts out of the messages in an event, a task or a list. Returns whether there were any.
pub(crate) fn remove(result: &mut Json) -> bool {
    let mut has_changed =
        result.list("tasks").iter_mut().map(remove).filter(|had_any| *had_any).count() > 0;
    event::visit(result, &mut |object, json| {
        has_changed |= object == Object::Message && remove_from_message(json).is_some();
    });
    has_changed
}

fn remove_from_message(message: &mut Json) -> Option<()> {
    let metadata = message.get("metadata")?;
    // The Python SDK writes 3 as 3.0.
    let count: usize = metadata.take(COUNT)?.to_string().trim_end_matches(".0").parse().ok()?;
    if metadata.fields()?.is_empty() {
        message.take("metadata");
    }
    let name = event::parts_field(message);
    let own = message.list(name).get(count..)?.to_vec();
    message.set(name, Json::List(own));
    Some(())
}
