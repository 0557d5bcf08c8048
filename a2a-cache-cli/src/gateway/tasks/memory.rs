//! The tasks of this process's hits, bounded by age, by bytes and for each owner.

use std::collections::VecDeque;
use std::collections::hash_map::Entry as Slot;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use hashlink::{LinkedHashMap, LruCache};

use super::MAX_PER_OWNER;
use super::answer::Answer;
use super::task::{self, HitTask, Summary};

const MAX_BYTES: usize = 32 << 20;
/// About what a task takes besides its request's ids, and an answer besides its JSON.
const OVERHEAD: usize = 640;
const MAX_KNOWN_ANSWERS: usize = 4096;

/// An entry of the cache, as `Hit::identity` gives it.
type Entry = Weak<dyn Send + Sync>;

struct Kept {
    owner: Arc<str>,
    task: HitTask,
}

pub(super) struct Memory {
    /// By id, oldest first.
    tasks: LinkedHashMap<Arc<str>, Kept>,
    /// The ids of each owner's tasks, oldest first.
    owners: HashMap<Arc<str>, VecDeque<Arc<str>>>,
    /// How many tasks each answer has, by its address.
    holders: HashMap<usize, usize>,
    /// By digest, so that overlapping first hits end up with one.
    answers: LruCache<Arc<str>, Weak<Answer>>,
    /// By the entry's address. It spares a hit from writing and hashing its answer again.
    entries: LruCache<usize, (Entry, Weak<Answer>)>,
    bytes: usize,
    /// Answers are counted apart, since the cache holds the same copies for as long as it has them.
    answer_bytes: usize,
    max_answer_bytes: usize,
}

/// Its JSON, and another form of about the same size.
fn answer_weight(answer: &Answer) -> usize {
    OVERHEAD + 2 * answer.bytes
}

impl Memory {
    pub(super) fn new(max_answer_bytes: usize) -> Self {
        let (tasks, owners, holders, bytes, answer_bytes) = Default::default();
        let (answers, entries) =
            (LruCache::new(MAX_KNOWN_ANSWERS), LruCache::new(MAX_KNOWN_ANSWERS));
        Self { tasks, owners, holders, answers, entries, bytes, answer_bytes, max_answer_bytes }
    }

    pub(super) fn answer_of(&mut self, entry: &Entry) -> Option<Arc<Answer>> {
        self.entries.get(&entry.as_ptr().addr())?.1.upgrade()
    }

    /// `answer`, or an equal one that tasks have already. Later hits on `entry` get the same.
    pub(super) fn share(&mut self, answer: Answer, entry: Option<Entry>) -> Arc<Answer> {
        let equal = self.answers.get(&answer.digest).and_then(Weak::upgrade);
        let answer = equal.filter(|equal| equal.is_valid()).unwrap_or_else(|| answer.into());
        self.answers.insert(answer.digest.clone(), Arc::downgrade(&answer));
        if let Some(entry) = entry {
            self.entries.insert(entry.as_ptr().addr(), (entry, Arc::downgrade(&answer)));
        }
        answer
    }

    /// Adds a task, or replaces the one with its id.
    pub(super) fn insert(&mut self, owner: &Arc<str>, task: HitTask) {
        self.hold(&task);
        if let Some(kept) = self.tasks.get_mut(&task.record.id) {
            let replaced = std::mem::replace(&mut kept.task, task);
            self.release(&replaced);
        } else {
            let listed = self.owners.entry(owner.clone());
            let (shared_owner, own) = (listed.key().clone(), listed.or_default());
            own.push_back(task.record.id.clone());
            let is_over = own.len() > MAX_PER_OWNER;
            self.tasks.insert(task.record.id.clone(), Kept { owner: shared_owner, task });
            if is_over {
                self.remove_oldest_of(owner);
            }
        }
        self.trim();
    }

    pub(super) fn get(&mut self, owner: &str, id: &str) -> Option<HitTask> {
        self.trim();
        let kept =
            self.tasks.get(id).filter(|kept| *kept.owner == *owner && kept.task.is_valid())?;
        Some(kept.task.clone())
    }

    pub(super) fn summaries(&self, owner: &str) -> Vec<Summary> {
        let tasks = self.owners.get(owner).into_iter().flatten().map(|id| &self.tasks[id].task);
        tasks.filter(|task| task.is_valid()).map(|task| task.record.summary()).collect()
    }

    fn hold(&mut self, task: &HitTask) {
        self.bytes += OVERHEAD + task.record.bytes();
        if let Some(answer) = &task.answer {
            let holders = self.holders.entry(Arc::as_ptr(answer).addr()).or_default();
            self.answer_bytes += if *holders == 0 { answer_weight(answer) } else { 0 };
            *holders += 1;
        }
    }

    fn release(&mut self, task: &HitTask) {
        self.bytes -= OVERHEAD + task.record.bytes();
        if let Some(answer) = &task.answer
            && let Slot::Occupied(mut holders) = self.holders.entry(Arc::as_ptr(answer).addr())
        {
            *holders.get_mut() -= 1;
            if *holders.get() == 0 {
                holders.remove();
                self.answer_bytes -= answer_weight(answer);
            }
        }
    }

    /// The newest task stays even if it is past the bound on bytes by itself.
    fn trim(&mut self) {
        let oldest_ms = task::oldest_ms();
        while let Some((_, Kept { owner, task })) = self.tasks.front()
            && (task.record.created_ms < oldest_ms
                || ((self.bytes > MAX_BYTES || self.answer_bytes > self.max_answer_bytes)
                    && self.tasks.len() > 1))
        {
            self.remove_oldest_of(&owner.clone());
        }
    }

    fn remove_oldest_of(&mut self, owner: &str) {
        let own = self.owners.get_mut(owner).expect("each task is listed under its owner");
        let id = own.pop_front().expect("an owner without tasks is removed");
        if own.is_empty() {
            self.owners.remove(owner);
        }
        let kept = self.tasks.remove(&id).expect("each listed task is kept");
        self.release(&kept.task);
    }
}
