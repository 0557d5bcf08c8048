//! A task or message as bounded JSON, with all of the peer's text under `untrusted`.

use a2a::{Part, PartContent, SendMessageResponse, TaskState};
use serde_json::{Map, Value, json};

/// What the braces, names and commas around one item take.
const ITEM_BYTES: usize = 64;
const MAX_ID_BYTES: usize = 128;

/// The bytes of JSON that an output may still take.
pub(super) struct Budget {
    left: usize,
    pub was_cut: bool,
}

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        Self { left: bytes, was_cut: false }
    }

    fn take(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes);
        self.left = left.unwrap_or(self.left);
        left.is_some()
    }

    /// As much of `text` as fits, ending in `…` if that is not all.
    pub(super) fn text(&mut self, text: &str) -> String {
        let escaped = |c: char| match c {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            c if c < ' ' => 6,
            c => c.len_utf8(),
        };
        let end = text.char_indices().find(|(_, c)| !self.take(escaped(*c))).map(|(end, _)| end);
        self.was_cut |= end.is_some();
        end.map_or_else(|| text.to_owned(), |end| format!("{}…", &text[..end]))
    }

    /// As [`text`](Self::text), taking `most` bytes at most.
    pub(super) fn excerpt(&mut self, text: &str, most: usize) -> String {
        let spare = self.left.saturating_sub(most);
        self.left -= spare;
        let excerpt = self.text(text);
        self.left += spare;
        excerpt
    }

    /// As many of `items` as fit.
    pub(super) fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut show: impl FnMut(&mut Self, T) -> Value,
    ) -> Vec<Value> {
        let mut shown = Vec::new();
        for item in items {
            if !self.take(ITEM_BYTES) {
                self.was_cut = true;
                break;
            }
            shown.push(show(self, item));
        }
        shown
    }

    /// Runs of text parts are joined, since they are often the chunks of one stream.
    fn parts(&mut self, parts: &[Part]) -> Vec<Value> {
        let runs = parts.chunk_by(|a, b| a.as_text().is_some() && b.as_text().is_some());
        self.list(runs, |budget, run| {
            let mut shown = match &run[0].content {
                PartContent::Text(_) => json!({"text": budget.text(&run.iter().filter_map(Part::as_text).collect::<String>())}),
                PartContent::Url(url) => json!({"url": budget.text(url)}),
                PartContent::Raw(bytes) => json!({"bytes_not_shown": bytes.len()}),
                PartContent::Data(data) => match data.to_string() {
                    json if budget.take(json.len()) => json!({"data": data}),
                    json => json!({"data_cut_short": budget.text(&json)}),
                },
            };
            for (name, text) in [("filename", &run[0].filename), ("media_type", &run[0].media_type)] {
                if let Some(text) = text.as_deref().filter(|text| !text.is_empty()) {
                    shown[name] = budget.excerpt(text, 256).into();
                }
            }
            shown
        })
    }
}

pub(super) fn edit_text(value: &mut Value, edit: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_text(item, edit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_text(field, edit)),
        _ => {}
    }
}

fn state_name(state: &TaskState) -> &'static str {
    match state {
        TaskState::Unspecified => "unknown",
        TaskState::Submitted => "submitted",
        TaskState::Working => "working",
        TaskState::Completed => "completed",
        TaskState::Failed => "failed",
        TaskState::Canceled => "canceled",
        TaskState::InputRequired => "input-required",
        TaskState::Rejected => "rejected",
        TaskState::AuthRequired => "auth-required",
    }
}

pub(super) fn response(peer: &str, response: &SendMessageResponse, max_bytes: usize) -> Value {
    let (mut budget, mut untrusted) = (Budget::new(max_bytes), Map::new());
    let (state, task_id, context_id, message, artifacts) = match response {
        SendMessageResponse::Task(task) => (
            &task.status.state,
            Some(&task.id),
            Some(&task.context_id),
            task.status.message.as_ref(),
            task.artifacts.as_deref(),
        ),
        SendMessageResponse::Message(message) => {
            // A message within a task says nothing of that task's state.
            let task_id = message.task_id.as_ref().filter(|id| !id.is_empty());
            let state =
                if task_id.is_some() { &TaskState::Unspecified } else { &TaskState::Completed };
            (state, task_id, message.context_id.as_ref(), Some(message), None)
        }
    };
    let mut output = json!({"peer": peer, "state": state_name(state)});
    for (name, id) in [("task_id", task_id), ("context_id", context_id)] {
        // The peer chooses ids too, so one that could hold a sentence is its text.
        let is_plain = |id: &str| {
            id.len() <= MAX_ID_BYTES
                && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(&b))
        };
        match id.filter(|id| !id.is_empty()) {
            Some(id) if is_plain(id) => output[name] = id.as_str().into(),
            Some(id) => _ = untrusted.insert(name.to_owned(), budget.excerpt(id, 1024).into()),
            None => {}
        }
    }
    // The question comes first, so that long artifacts can't crowd it out.
    if let Some(message) = message {
        let name = if *state == TaskState::InputRequired { "question" } else { "message" };
        untrusted.insert(name.to_owned(), budget.parts(&message.parts).into());
    }
    if let Some(artifacts) = artifacts.filter(|artifacts| !artifacts.is_empty()) {
        let shown = budget.list(artifacts, |budget, artifact| {
            let name = artifact
                .name
                .as_ref()
                .filter(|name| !name.is_empty())
                .unwrap_or(&artifact.artifact_id);
            json!({"name": budget.excerpt(name, 256), "parts": budget.parts(&artifact.parts)})
        });
        untrusted.insert("artifacts".to_owned(), shown.into());
    }
    output["untrusted"] = untrusted.into();
    if budget.was_cut {
        output["truncated"] = true.into();
    }
    output
}
