//! What the processes record. Times are since 1970, on the clock that they share.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub(crate) const TTL: Duration = Duration::from_secs(4);

pub(crate) fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub began: Duration,
    pub ended: Duration,
}

impl Span {
    pub(crate) fn since(began: Duration) -> Self {
        Self { began, ended: now() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Question {
    pub is_async: bool,
    pub caller: u8,
    pub doc: u8,
    /// Makes a key that is never asked for again, so that a leak for each key shows.
    pub once: Option<u64>,
}

/// Says which run made it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub question: Question,
    pub worker: u32,
    pub run: Span,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Scope {
    Doc(u8),
    Agent { is_async: bool },
    All,
}

impl Scope {
    pub(crate) fn covers(self, question: Question) -> bool {
        match self {
            Self::Doc(doc) => doc == question.doc,
            Self::Agent { is_async } => is_async == question.is_async,
            Self::All => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub worker: u32,
    pub span: Span,
    pub question: Question,
    pub is_refresh: bool,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Invalidation {
    pub worker: u32,
    pub span: Span,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Health {
    pub worker: u32,
    /// The age of the oldest call that has not returned.
    pub waiting: Duration,
    pub resident_kib: usize,
    pub open_files: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Call(Call),
    /// A run that finished, whether or not a caller got its answer.
    Run(Answer),
    Invalidation(Invalidation),
    /// An invalidation that returned an error.
    Unacknowledged(Invalidation),
    Health(Health),
}

#[derive(Default)]
pub(crate) struct History {
    pub length: Duration,
    pub calls: Vec<Call>,
    pub runs: Vec<Answer>,
    pub invalidations: Vec<Invalidation>,
    pub unacknowledged: Vec<Invalidation>,
    pub health: Vec<Health>,
    /// In order.
    pub outages: Vec<Span>,
    pub killed: usize,
}

impl History {
    pub(crate) fn add(&mut self, event: &Event) {
        match *event {
            Event::Call(call) => self.calls.push(call),
            Event::Invalidation(invalidation) => self.invalidations.push(invalidation),
            Event::Run(answer) => self.runs.push(answer),
            Event::Unacknowledged(invalidation) => self.unacknowledged.push(invalidation),
            Event::Health(health) => self.health.push(health),
        }
    }
}
