//! A task or message as bounded JSON, with all of the peer's text under `untrusted`.

use std::sync::Arc;

use a2a::{Part, PartContent, SendMessageResponse, TaskState};
use a2a_cache_client::{Access, answer_runs, non_empty};
use serde_json::{Map, Value, json};

use crate::client::A2aHttpClient;

/// What the braces, names and commas around one item take.
const ITEM_BYTES: usize = 64;
const MAX_ID_BYTES: usize = 128;

/// The bytes of JSON that an output may still take.
pub(super) struct Budget {
    left: usize,
    pub was_cut: bool,
    /// A peer may repeat our credential, as in the text of an exception, and a model must not see it.
    access: Option<Arc<Access>>,
}

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        Self { left: bytes, was_cut: false, access: None }
    }

    /// For the text of the peer `name`.
    pub(super) fn quoting(client: &A2aHttpClient, name: &str, bytes: usize) -> Self {
        let config = client.snapshot();
        let access = config.peer(name).and_then(|peer| config.access(peer)).ok();
        Self { access, ..Self::new(bytes) }
    }

    fn redact(&self, text: &str) -> String {
        self.access.as_ref().map_or_else(|| text.to_owned(), |access| access.redact(text))
    }

    fn take(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes);
        self.left = left.unwrap_or(self.left);
        left.is_some()
    }

    /// As much of `text` as fits, ending in `…` if that is not all.
    pub(super) fn text(&mut self, text: &str) -> String {
        // Redact first: a credential that was cut in two would no longer be recognized.
        let text = self.redact(text);
        let escaped = |c: char| match c {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            c if c < ' ' => 6,
            c => c.len_utf8(),
        };
        let end = text.char_indices().find(|(_, c)| !self.take(escaped(*c))).map(|(end, _)| end);
        self.was_cut |= end.is_some();
        end.map_or_else(|| text.clone(), |end| format!("{}…", &text[..end]))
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

    fn data(&mut self, data: &Value) -> Value {
        let text = self.redact(&data.to_string());
        if text.len() <= self.left
            && let Ok(data) = serde_json::from_str::<Value>(&text)
        {
            self.left -= text.len();
            return json!({"data": data});
        }
        json!({"data_cut_short": self.text(&text)})
    }

    /// Runs of text parts are joined, since they are often the chunks of one stream. Thoughts are left out.
    fn parts(&mut self, parts: &[Part]) -> Vec<Value> {
        self.list(answer_runs(parts), |budget, run| {
            let mut shown = match &run[0].content {
                PartContent::Text(_) => json!({"text": budget.text(&run.iter().filter_map(Part::as_text).collect::<String>())}),
                PartContent::Url(url) => json!({"url": budget.text(url)}),
                PartContent::Raw(bytes) => json!({"bytes_not_shown": bytes.len()}),
                PartContent::Data(data) => budget.data(data),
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

pub(super) fn response(
    client: &A2aHttpClient,
    peer: &str,
    response: &SendMessageResponse,
    max_bytes: usize,
) -> Value {
    let (mut budget, mut untrusted) = (Budget::quoting(client, peer, max_bytes), Map::new());
    let (state, task_id, context_id, message, artifacts) = match response {
        SendMessageResponse::Task(task) => (
            &task.status.state,
            Some(&task.id),
            Some(&task.context_id),
            task.status.message.as_ref(),
            task.artifacts.as_deref(),
        ),
        SendMessageResponse::Message(message) => {
            // A direct message is the whole answer. A task that it names may not even exist.
            (&TaskState::Completed, None, message.context_id.as_ref(), Some(message), None)
        }
    };
    let mut output = json!({"peer": peer, "state": state_name(state)});
    for (name, id) in [("task_id", task_id), ("context_id", context_id)] {
        // The peer chooses the ids too, so an id that could hold a sentence goes under `untrusted`.
        let is_plain = |id: &str| {
            id.len() <= MAX_ID_BYTES
                && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(&b))
        };
        match non_empty(id) {
            Some(id) if is_plain(id) => output[name] = budget.redact(id).into(),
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
