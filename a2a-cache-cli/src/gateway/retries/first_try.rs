//! The right to give a send to the agent, which only one of its tries gets.

use std::sync::Arc;

use a2a_cache::CacheKey;
use a2a_cache::exchange::copies::SendOutcome;

use super::record::{Record, SendId, State};
use super::redis::Written;
use super::store::{Retries, outcome_digest};

/// A task's id is kept only up to this length.
const MAX_ID_BYTES: usize = 1024;

pub(crate) enum Claim {
    First(FirstTry),
    /// An earlier try of this process, or one that has ended.
    Known(Record),
    RunningElsewhere(Record),
    /// It can't be told yet.
    Unclear,
}

/// Dropping it ends the try: as lost if it has [begun](Self::begin), and otherwise as not run.
pub(crate) struct FirstTry {
    retries: Arc<Retries>,
    key: Arc<str>,
    record: Record,
    /// `None` if Redis is not to be told of its end.
    end: Option<State>,
}

impl Retries {
    /// With `ran_elsewhere`, another replica is known to have begun the send. This try then runs only
    /// if Redis says that the other did nothing.
    pub(crate) async fn claim(self: &Arc<Self>, id: &SendId, ran_elsewhere: bool) -> Claim {
        let record = Record::new(id, State::Running);
        {
            let mut memory = self.memory();
            if let Some(ended) = memory.ended(&id.key) {
                return Claim::Known(ended.clone());
            }
            match memory.running.get(&id.key) {
                Some((running, true)) => return Claim::Known(running.clone()),
                Some((_, false)) => return Claim::Unclear,
                None => memory.running.insert(id.key.clone(), (record.clone(), false)),
            };
        }
        let end = (!ran_elsewhere).then_some(State::NotRun);
        let mut first = FirstTry { retries: self.clone(), key: id.key.clone(), record, end };
        let written = match &self.shared {
            Some(shared) => shared.write(&id.key, &first.record, ran_elsewhere).await,
            None => Written::Ours,
        };
        first.end = None;
        match written {
            Written::RedisIsAway if ran_elsewhere => return Claim::Unclear,
            Written::RedisIsAway => self.note_check(false),
            Written::Ours => self.note_check(true),
            Written::Unreadable => return Claim::Known(Record::new(id, State::Lost)),
            Written::Theirs(theirs) if theirs.state == State::Running => {
                return Claim::RunningElsewhere(theirs);
            }
            Written::Theirs(theirs) => {
                // So that this replica still knows it if Redis goes away. A lost one may yet turn up.
                if theirs.state == State::Ended {
                    self.remember(&mut self.memory(), id.key.clone(), theirs.clone());
                }
                return Claim::Known(theirs);
            }
        }
        first.end = Some(State::NotRun);
        self.memory().running.insert(id.key.clone(), (first.record.clone(), true));
        Claim::First(first)
    }
}

impl FirstTry {
    /// To be called before the send can reach the agent.
    pub(crate) fn begin(&mut self) {
        self.end = Some(State::Lost);
    }

    pub(crate) fn did_nothing(mut self) {
        self.end = Some(State::NotRun);
    }

    /// Lets retries find the task, even if this gateway is killed.
    pub(crate) async fn note_task(&mut self, task_id: &str) {
        if self.record.task_id.is_none() && (1..=MAX_ID_BYTES).contains(&task_id.len()) {
            (self.record.task_id, self.record.version) =
                (Some(task_id.into()), self.record.version + 1);
            self.retries.memory().running.insert(self.key.clone(), (self.record.clone(), true));
            self.retries.send(&self.key, &self.record).await;
        }
    }

    /// `outcome` is `None` if it is too large to keep. Erasing one of `tags`, or the answer at `key`, erases it.
    pub(crate) async fn end(
        mut self,
        outcome: Option<SendOutcome>,
        tags: &[String],
        key: Option<&CacheKey>,
    ) {
        if let Some(outcome) = outcome {
            self.retries
                .outcomes
                .keep_outcome(&outcome_digest(&self.key, &self.record), outcome, tags, key)
                .await;
        }
        self.end = Some(State::Ended);
    }
}

impl Drop for FirstTry {
    fn drop(&mut self) {
        let (retries, key) = (self.retries.clone(), self.key.clone());
        let mut memory = self.retries.memory();
        memory.running.remove(&key);
        let Some(state) = self.end else { return };
        let record = Record { state, version: self.record.version + 1, ..self.record.clone() };
        retries.remember(&mut memory, key.clone(), record.clone());
        if retries.is_shared() {
            memory.add_unsent(key.clone(), record.clone());
            drop(memory);
            tokio::spawn(async move { retries.send(&key, &record).await });
        }
    }
}
