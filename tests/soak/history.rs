//! What the processes record. Times are since 1970, on the clock that they share.

use std::collections::HashSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use a2a_cache::KeyPart;
use serde::{Deserialize, Serialize};

pub(crate) const TTL: Duration = Duration::from_secs(4);
/// The number of items in a whole stream.
pub(crate) const PIECES: usize = 5;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, KeyPart, Serialize, Deserialize)]
pub(crate) enum Handler {
    Sync,
    Async,
    /// A stream that a joiner reads live.
    LiveStream,
    /// A stream whose error type makes a joiner wait for the end.
    ReplayedStream,
    SyncBatch,
    AsyncBatch,
}

impl Handler {
    pub(crate) const ALL: [Self; 6] = [
        Self::Sync,
        Self::Async,
        Self::LiveStream,
        Self::ReplayedStream,
        Self::SyncBatch,
        Self::AsyncBatch,
    ];

    pub(crate) fn agent_id(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::Async => "async",
            Self::LiveStream | Self::ReplayedStream => "stream",
            Self::SyncBatch | Self::AsyncBatch => "batch",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, KeyPart, Serialize, Deserialize)]
pub(crate) struct Question {
    pub handler: Handler,
    pub caller: u8,
    pub doc: u8,
    /// Tells the items of a batch apart.
    pub item: u8,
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
    AgentOf(Handler),
    All,
}

impl Scope {
    pub(crate) fn covers(self, question: Question) -> bool {
        match self {
            Self::Doc(doc) => doc == question.doc,
            Self::AgentOf(handler) => handler.agent_id() == question.handler.agent_id(),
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

/// An item of a stream.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub index: usize,
    /// The run so far.
    pub answer: Answer,
    pub run_will_fail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ending {
    Finished,
    Failed,
    Dropped,
}

/// What one caller saw of a stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub worker: u32,
    pub span: Span,
    pub question: Question,
    pub is_refresh: bool,
    pub pieces: Vec<Piece>,
    pub first_piece_at: Option<Duration>,
    pub ending: Ending,
}

impl Reading {
    /// Whether it began during another caller's run, and had a piece before the run's last was made.
    pub(crate) fn joined_live(&self) -> bool {
        self.pieces.last().zip(self.first_piece_at).is_some_and(|(last, first_at)| {
            last.answer.run.began < self.span.began && first_at < last.answer.run.ended
        })
    }

    /// A stream that was read whole is also a call, to which every rule for calls applies.
    fn call(&self) -> Option<Call> {
        let Self { worker, span, question, is_refresh, .. } = *self;
        let answer = self.pieces.get(PIECES - 1)?.answer;
        Some(Call { worker, span, question, is_refresh, answer })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub worker: u32,
    pub span: Span,
    pub questions: Vec<Question>,
    pub is_refresh: bool,
    pub answers: Vec<Answer>,
}

impl Batch {
    /// Whether it began during another caller's run, and got an answer from that run.
    pub(crate) fn joined(&self) -> bool {
        self.answers.iter().any(|it| (it.run.began..it.run.ended).contains(&self.span.began))
    }

    /// Each distinct item is also a call, to which every rule for calls applies.
    fn calls(&self) -> impl Iterator<Item = Call> {
        let Self { worker, span, is_refresh, .. } = *self;
        let mut seen = HashSet::new();
        self.answers.iter().filter(move |it| seen.insert((it.question, it.run.began))).map(
            move |&answer| Call { worker, span, question: answer.question, is_refresh, answer },
        )
    }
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
    Reading(Reading),
    Batch(Batch),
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
    pub readings: Vec<Reading>,
    pub batches: Vec<Batch>,
    pub runs: Vec<Answer>,
    pub invalidations: Vec<Invalidation>,
    pub unacknowledged: Vec<Invalidation>,
    pub health: Vec<Health>,
    /// In order.
    pub outages: Vec<Span>,
    pub killed: usize,
}

impl History {
    pub(crate) fn add(&mut self, event: Event) {
        match event {
            Event::Call(call) => self.calls.push(call),
            Event::Reading(reading) => {
                self.calls.extend(reading.call());
                self.readings.push(reading);
            }
            Event::Batch(batch) => {
                self.calls.extend(batch.calls());
                self.batches.push(batch);
            }
            Event::Invalidation(invalidation) => self.invalidations.push(invalidation),
            Event::Run(answer) => self.runs.push(answer),
            Event::Unacknowledged(invalidation) => self.unacknowledged.push(invalidation),
            Event::Health(health) => self.health.push(health),
        }
    }
}
