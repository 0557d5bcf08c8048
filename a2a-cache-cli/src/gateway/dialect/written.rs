//! What an agent's reply says, read from its JSON as it was written. The SDK's types need not hold it.

use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::event::{self, Kind, Style};
use a2a_cache::exchange::recording::{Dialect, fold};

/// The result in a reply or an event, or else the error in it, if any.
pub(crate) fn result_in(body: &[u8]) -> Result<Json, Option<Json>> {
    let mut json = str::from_utf8(body).ok().and_then(Json::parse).ok_or(None)?;
    if let Some(error) = json.take("error") {
        return Err(Some(error));
    }
    // An error of HTTP+JSON 0.3 is only a code and a text.
    if json.get("message").is_some_and(|message| message.text().is_some()) {
        return Err(Some(json));
    }
    if json.has("jsonrpc") || json.has("result") {
        json.take("result").ok_or(None)
    } else {
        Ok(json)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Working,
    /// The task waits for its caller.
    Interrupted,
    Ended,
}

/// The state of an event or a task, as in `input_required`. It is empty if there is none.
fn state_of(object: &mut Json) -> String {
    let state =
        object.get("status").and_then(|status| status.get("state")?.text()).unwrap_or_default();
    state.to_ascii_lowercase().replace('-', "_").trim_start_matches("task_state_").into()
}

pub(crate) fn has_failed(result: &mut Json) -> bool {
    event::open(result)
        .is_some_and(|(_, object)| matches!(&*state_of(object), "failed" | "rejected"))
}

/// `None` unless `result` is a task, a message or an update.
pub(crate) fn stage_of(result: &mut Json) -> Option<Stage> {
    let (kind, object) = event::open(result)?;
    Some(match &*state_of(object) {
        _ if kind == Kind::Message => Stage::Ended,
        "completed" | "failed" | "canceled" | "cancelled" | "rejected" => Stage::Ended,
        "input_required" | "auth_required" => Stage::Interrupted,
        _ => Stage::Working,
    })
}

/// `None` for a direct message.
pub(crate) fn task_id_of(result: &mut Json) -> Option<String> {
    let (kind, object) = event::open(result).filter(|(kind, _)| *kind != Kind::Message)?;
    object.get(if kind == Kind::Task { "id" } else { "taskId" })?.text()
}

/// The task or message that `results` add up to.
pub(crate) fn as_one(mut results: Vec<Json>, dialect: Dialect) -> Option<Json> {
    let first = results.first_mut()?;
    let (style, (kind, object)) = (Style::of(first), event::open(first)?);
    if !matches!(kind, Kind::Task | Kind::Message) {
        // The stream of a follow-up need not begin with its task.
        let task = Json::object([
            ("id", object.get("taskId")?.clone()),
            ("contextId", object.get("contextId")?.clone()),
            ("status", Json::object([("state", style.word("TASK_STATE_", "working"))])),
        ]);
        results.insert(0, style.event(Kind::Task, task));
    }
    if results.len() == 1 { results.pop() } else { fold(results.into_iter(), dialect) }
}

/// `None` if it names none.
pub(crate) fn context_id_of(result: &mut Json) -> Option<String> {
    event::open(result)?.1.get("contextId")?.text().filter(|id| !id.is_empty())
}
