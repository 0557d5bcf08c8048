//! The tasks that hits make, which the agent knows nothing of.
//!
//! A task is a small [`Record`] of ids and times, and an [`Answer`] that all hits on one run share.
//! Reading a task replays the two again. Records are kept in memory, and in Redis for other replicas.
//! An answer is a copy in the cache, with the original's tags: it outlasts an expiry or a refresh, but no purge.

mod answer;
mod body;
mod list;
mod memory;
mod operations;
mod redis;
mod task;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use a2a_cache::command::util::{Unpoison, millis};
use a2a_cache::exchange::copies::{Copies, Exchange};
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::marker::HIT_MARKER;
use a2a_cache::exchange::recording::MessageContent;
use a2a_cache::exchange::send::Replay;
use a2a_cache::{CacheManager, Mode};
use axum::body::Body;
use axum::http::Response;
use futures_util::FutureExt;

use self::answer::{Answer, LIFE};
use self::memory::Memory;
pub(super) use self::operations::answer;
use self::redis::SharedTasks;
pub(super) use self::task::{HitTask, Record, State, is_our_context, is_ours, trim_history};
use self::task::{ID_PREFIX, MAX_PER_OWNER, Summary};
use super::auth::incoming::Incoming;
use super::caching::Caching;

/// How long after a hit its task may take to reach Redis.
const ARRIVAL: Duration = Duration::from_millis(500);

pub(super) struct HitTasks {
    memory: Mutex<Memory>,
    shared: Option<SharedTasks>,
    /// `None` if nothing can purge an answer.
    copies: Option<Copies>,
}

impl HitTasks {
    pub(super) fn new(
        cache: &CacheManager,
        agent: &str,
        can_be_purged: bool,
        answer_bytes: usize,
    ) -> Self {
        Self {
            memory: Mutex::new(Memory::new(answer_bytes)),
            shared: SharedTasks::of(cache, agent),
            // A test's recordings get no company.
            copies: (can_be_purged && cache.mode() == Mode::Normal)
                .then(|| Copies::new(cache, agent, 2 * LIFE)),
        }
    }

    /// The reply to a send that hit. A stream has `had` some of its events. Unless it is a direct message, its task is kept. `None` if the
    /// caller's dialect can't express the answer.
    pub(super) async fn create(
        &self,
        send: &Incoming,
        mut record: Record,
        replay: Replay,
        had: usize,
    ) -> Option<Response<Body>> {
        let answer = self.answer_for(send, &replay).await?;
        (record.state, record.answer) = (State::Answered, answer.digest.clone());
        (record.age_ms, record.values) = (millis(replay.age), replay.values);
        let task = HitTask { record, answer: Some(answer) };
        let configuration = send.a2a.send()?.request.configuration.as_ref();
        let body =
            task.body(&send.a2a, configuration.and_then(|asked| asked.history_length), had).await?;
        if !replay.recording.is_message {
            if let Some(shared) = &self.shared {
                // Polled once here, so that it is on its way before the reply is.
                let mut write = Box::pin(shared.write(&send.caller.id, &task.record));
                if (&mut write).now_or_never().is_none() {
                    tokio::spawn(write);
                }
            }
            self.memory.lock().unpoison().insert(&send.caller.id, task);
        }
        Some(send.a2a.respond(body))
    }

    async fn answer_for(&self, send: &Incoming, replay: &Replay) -> Option<Arc<Answer>> {
        let recording = &replay.recording;
        // The key leaves out a hit marker, so a message that has one differs from others with that key.
        let message = &send.a2a.send()?.request.message;
        let is_marked = message.metadata.as_ref().is_some_and(|it| it.contains_key(HIT_MARKER));
        let entry = (!is_marked).then(|| replay.identity());
        let known = entry.as_ref().and_then(|entry| self.memory.lock().unpoison().answer_of(entry));
        if let Some(answer) = known.filter(|answer| answer.suits_new_tasks()) {
            return Some(answer);
        }
        let content = if recording.dialect == send.a2a.binding.into() {
            send.message_content()?
        } else {
            MessageContent::of(Json::of(message))
        };
        let exchange = Exchange { content, run: recording.clone() };
        if recording.is_message {
            return Some(Answer::for_one_reply(exchange).into());
        }
        let mut answer = Answer::new(exchange, replay.key());
        if let Some(copies) = &self.copies {
            answer.validity = Box::pin(copies.keep(&answer.digest, &answer.exchange, replay)).await;
        }
        Some(self.memory.lock().unpoison().share(answer, entry))
    }

    /// Adds a task that is no hit yet, or replaces the one with its id, and waits for Redis to have it.
    pub(super) async fn save(&self, owner: &Arc<str>, task: HitTask) {
        if let Some(shared) = &self.shared {
            Box::pin(shared.write(owner, &task.record)).await;
        }
        self.memory.lock().unpoison().insert(owner, task);
    }

    /// One of the caller's tasks. For any other id, the agent says that it is not found, or knows it
    /// because it is a gateway too.
    pub(super) async fn find(
        &self,
        caching: &Caching,
        request: &Incoming,
        id: &str,
    ) -> Option<HitTask> {
        let began = Instant::now();
        loop {
            if let Some(task) = self.load(&request.caller.id, &[id]).await.pop() {
                return Some(task);
            }
            // A hit does not wait for its task to reach Redis, so another replica's may be on its way.
            if self.shared.is_none()
                || !task::is_newer_than(id, ARRIVAL)
                || began.elapsed() > ARRIVAL
            {
                break;
            }
            tokio::time::sleep(ARRIVAL / 50).await;
        }
        self.load(&request.owner_in_format_1(caching), &[id]).await.pop()
    }

    /// Those of the tasks that `owner` has, in any order.
    async fn load(&self, owner: &str, ids: &[&str]) -> Vec<HitTask> {
        let mut tasks = BTreeMap::new();
        for id in ids {
            tasks.extend(
                self.memory
                    .lock()
                    .unpoison()
                    .get(owner, id)
                    .map(|task| (task.record.id.clone(), task)),
            );
        }
        // Another replica may have canceled a task that is waiting.
        let is_settled =
            |id: &&str| tasks.get(*id).is_some_and(|it: &HitTask| !it.record.is_waiting());
        let unsettled: Vec<_> = ids.iter().copied().filter(|id| !is_settled(id)).collect();
        if let Some(shared) = self.shared.as_ref().filter(|_| !unsettled.is_empty()) {
            let mut answers = BTreeMap::new();
            for record in shared.records(owner, &unsettled).await.unwrap_or_default() {
                if !answers.contains_key(&record.answer) {
                    answers
                        .insert(record.answer.clone(), self.stored_answer(shared, &record).await);
                }
                let answer = answers[&record.answer].clone();
                if answer.is_some() || record.answer.is_empty() {
                    tasks.insert(record.id.clone(), HitTask { record, answer });
                }
            }
        }
        tasks.into_values().filter(|task| task::is_alive(task.record.created_ms)).collect()
    }

    async fn stored_answer(&self, shared: &SharedTasks, record: &Record) -> Option<Arc<Answer>> {
        match record.state {
            State::Answered => Box::pin(self.copies.as_ref()?.find(&record.answer))
                .await
                .map(Answer::for_one_reply),
            State::AnsweredInFormat1 => {
                Answer::from_format_1(&shared.answer_in_format_1(&record.answer).await?)
            }
            _ => None,
        }
        .map(Arc::new)
    }

    /// All of `owner`'s tasks, newest first.
    async fn summaries(&self, owner: &str) -> Vec<Summary> {
        let mut all = self.memory.lock().unpoison().summaries(owner);
        if let Some(shared) = &self.shared {
            all.extend(shared.summaries(owner).await.unwrap_or_default());
        }
        all.retain(|summary| task::is_alive(summary.position.created_ms));
        all.sort_unstable_by(|a, b| b.position.cmp(&a.position));
        all.dedup_by(|a, b| a.position == b.position);
        all
    }
}
