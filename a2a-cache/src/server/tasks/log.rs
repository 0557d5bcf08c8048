//! A task's log, from which subscribers learn what has happened to it.

use std::collections::HashSet;

use a2a::{Message, StreamResponse, Task};
use a2a_cache_client::Assembler;
use serde::{Deserialize, Serialize};

/// One step in the life of a task. Each raises the task's version by one.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::server) enum LogEntry {
    /// These joined the history: the agent's question, and the caller's answer.
    Messages(Vec<Message>),
    TurnBegan,
    Event(StreamResponse),
    /// A `Task` event, without the messages and the first artifacts, which the task already had.
    Task {
        kept_artifacts: usize,
        task: Task,
    },
    TurnEnded,
}

impl LogEntry {
    /// The entry for an event of `task`. No event takes a message out of the history.
    pub(in crate::server) fn of(event: StreamResponse, task: &Task) -> Self {
        let StreamResponse::Task(mut new) = event else { return Self::Event(event) };
        let known: HashSet<_> = task.history.iter().flatten().map(|old| &old.message_id).collect();
        if let Some(history) = &mut new.history {
            history.retain(|message| !known.contains(&message.message_id));
        }
        let pairs = task.artifacts.iter().flatten().zip(new.artifacts.iter().flatten());
        let kept_artifacts = pairs.take_while(|(old, new)| old == new).count();
        if let Some(artifacts) = &mut new.artifacts {
            artifacts.drain(..kept_artifacts);
        }
        Self::Task { kept_artifacts, task: new }
    }

    /// The event that subscribers and webhooks get, given the task with this entry applied.
    pub(in crate::server) fn into_event(self, task: &Task) -> Option<StreamResponse> {
        match self {
            Self::Event(event) => Some(event),
            Self::Task { .. } => Some(StreamResponse::Task(task.clone())),
            Self::Messages(_) | Self::TurnBegan | Self::TurnEnded => None,
        }
    }
}

/// A task that is kept up to date with its log.
pub(in crate::server) struct LiveTask {
    pub task: Task,
    pub(super) assembler: Assembler,
}

impl LiveTask {
    pub(in crate::server) fn new(task: Task) -> Self {
        Self { task, assembler: Assembler::default() }
    }

    pub(in crate::server) fn apply(&mut self, entry: LogEntry) {
        let task = &mut self.task;
        match entry {
            LogEntry::Messages(messages) => task.history.get_or_insert_default().extend(messages),
            LogEntry::Event(mut event) => {
                if let StreamResponse::StatusUpdate(update) = &mut event
                    && let Some(metadata) = update.metadata.take()
                {
                    task.metadata.get_or_insert_default().extend(metadata);
                }
                self.assembler.apply(task, event);
            }
            LogEntry::Task { kept_artifacts, task: new } => {
                let history = task.history.take().into_iter().chain(new.history).flatten();
                let kept = task.artifacts.take().into_iter().flatten().take(kept_artifacts);
                let artifacts = new.artifacts.map(|added| kept.chain(added).collect());
                *self = Self::new(Task { history: Some(history.collect()), artifacts, ..new });
            }
            LogEntry::TurnBegan | LogEntry::TurnEnded => {}
        }
    }
}
