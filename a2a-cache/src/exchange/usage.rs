//! The tokens that ADK and kagent report in metadata.
//!
//! A report is for one model call, and a run may have several. The same call is often reported again:
//!
//! | Repeat | Recognised by |
//! |---|---|
//! | ADK's chunks of one response, whose counts grow | their `adk_event_id` |
//! | kagent's chunks, likewise | `kagent_adk_partial`, until the author's whole response |
//! | an event and its message; kagent's final status | being equal to the report before, and not of another author or event |
//! | a `Task`, which holds what earlier events held | counting only what it has beyond them |

use std::collections::HashMap;

use a2a::{Role, StreamResponse, Task};
use serde_json::Value;

use super::Metadata;
use super::marker::USAGE_KEYS;

/// Past this many responses, the counts of earlier ones are forgotten.
const MAX_RESPONSES: usize = 4096;

struct Report<'a> {
    usage: &'a Value,
    author: Option<&'a str>,
    event_id: Option<&'a str>,
    is_partial: bool,
}

impl<'a> Report<'a> {
    fn of(metadata: &'a Metadata) -> Option<Self> {
        let fields = metadata.as_ref()?;
        let text = |name: &str| fields.get(name)?.as_str();
        Some(Self {
            usage: USAGE_KEYS.iter().find_map(|key| fields.get(*key))?,
            author: text("adk_author").or_else(|| text("kagent_author")),
            event_id: text("adk_event_id"),
            is_partial: fields.get("kagent_adk_partial") == Some(&Value::Bool(true)),
        })
    }

    fn tokens(&self) -> f64 {
        let count = |name: &str| self.usage.get(name)?.as_f64().filter(|count| *count > 0.0);
        let parts = ["promptTokenCount", "candidatesTokenCount"].into_iter().filter_map(count);
        count("totalTokenCount").unwrap_or_else(|| parts.sum())
    }
}

/// Counts the tokens in one task's events, each model call once.
#[derive(Default)]
pub struct UsageMeter {
    total: f64,
    /// The last report's usage, author and event id.
    last: Option<(Value, Option<String>, Option<String>)>,
    /// What has been counted for each response that may be reported again.
    responses: HashMap<String, f64>,
}

impl UsageMeter {
    /// A meter for a later turn of `task`, which doesn't count the earlier ones.
    pub fn after(task: &Task) -> Self {
        let mut meter = Self::default();
        let said = task.history.iter().flatten().filter(|message| message.role == Role::Agent);
        said.map(|message| &message.metadata)
            .chain(task.artifacts.iter().flatten().map(|artifact| &artifact.metadata))
            .chain(task.status.message.iter().map(|message| &message.metadata))
            .for_each(|metadata| meter.note(metadata));
        // A task's own metadata is merged from its updates, so it repeats one of the reports above.
        if meter.last.is_none() {
            meter.note(&task.metadata);
        }
        meter
    }

    /// The tokens that `event` reports, and no earlier event did.
    pub fn read(&mut self, event: &StreamResponse) -> f64 {
        let before = self.total;
        match event {
            StreamResponse::Task(task) => {
                let snapshot = Self::after(task);
                if snapshot.total > self.total {
                    *self = snapshot;
                }
            }
            StreamResponse::Message(message) => self.note(&message.metadata),
            StreamResponse::StatusUpdate(update) => {
                update.status.message.iter().for_each(|message| self.note(&message.metadata));
                self.note(&update.metadata);
            }
            StreamResponse::ArtifactUpdate(update) => {
                self.note(&update.artifact.metadata);
                self.note(&update.metadata);
            }
        }
        self.total - before
    }

    fn note(&mut self, metadata: &Metadata) {
        let Some(report) = Report::of(metadata) else { return };
        let is_repeat = self.last.as_ref().is_some_and(|(usage, author, event_id)| {
            usage == report.usage
                && report.author.is_none_or(|own| author.as_deref() == Some(own))
                && report.event_id.zip(event_id.as_deref()).is_none_or(|(own, last)| own == last)
        });
        let (response, tokens) = (report.event_id.or(report.author).unwrap_or(""), report.tokens());
        let counted = self.responses.remove(response).unwrap_or(0.0);
        if !is_repeat {
            self.total += (tokens - counted).max(0.0);
            self.last = Some((
                report.usage.clone(),
                report.author.map(str::to_owned),
                report.event_id.map(str::to_owned),
            ));
        }
        if self.responses.len() >= MAX_RESPONSES {
            self.responses.clear();
        }
        if report.event_id.is_some() || report.is_partial {
            self.responses.insert(response.to_owned(), tokens.max(counted));
        }
    }
}
