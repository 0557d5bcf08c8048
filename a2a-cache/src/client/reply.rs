//! The answer to a send.

use std::time::Duration;

use a2a::{Part, SendMessageResponse, Task};
use a2a_cache_client::answer_runs;

/// The answer to a send.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The task, or the direct message.
    pub response: SendMessageResponse,
    /// The answer's age, if it came from the cache. Its task and context ids are then empty, as there
    /// is nothing to continue.
    pub cached: Option<Duration>,
}

fn text(parts: &[Part]) -> String {
    let runs =
        answer_runs(parts).map(|run| run.iter().filter_map(Part::as_text).collect::<String>());
    runs.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

impl Reply {
    /// The task, unless the answer is a direct message.
    #[must_use]
    pub fn task(&self) -> Option<&Task> {
        if let SendMessageResponse::Task(task) = &self.response { Some(task) } else { None }
    }

    /// The text of the message, or of the task's artifacts, one to a line, or else of its status.
    /// Thoughts are left out, and parts whose metadata differ are on separate lines.
    #[must_use]
    pub fn text(&self) -> String {
        match &self.response {
            SendMessageResponse::Message(message) => text(&message.parts),
            SendMessageResponse::Task(task) => {
                let artifacts =
                    task.artifacts.iter().flatten().map(|artifact| text(&artifact.parts));
                let artifacts: Vec<_> = artifacts.filter(|text| !text.is_empty()).collect();
                match &task.status.message {
                    Some(status) if artifacts.is_empty() => text(&status.parts),
                    _ => artifacts.join("\n"),
                }
            }
        }
    }
}
