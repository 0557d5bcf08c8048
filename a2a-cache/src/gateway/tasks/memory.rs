//! The tasks of this process's hits, bounded by age, by bytes and for each owner.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use hashlink::{LinkedHashMap, LruCache};

use super::MAX_PER_OWNER;
use super::task::{self, Answer, HitTask, Record};

const MAX_BYTES: usize = 32 << 20;
/// About what a task takes besides its request's ids, and an answer besides its JSON.
const OVERHEAD: usize = 640;
const MAX_KNOWN_ENTRIES: usize = 4096;

/// An entry of the cache, as `Hit::identity` gives it.
type Entry = Weak<dyn Send + Sync>;

struct Kept {
    owner: Arc<str>,
    task: Arc<HitTask>,
}

struct SharedAnswer {
    answer: Arc<Answer>,
    tasks: usize,
}

pub(super) struct Memory {
    /// By id, oldest first.
    tasks: LinkedHashMap<Arc<str>, Kept>,
    /// Each owner's tasks, oldest first.
    owners: HashMap<Arc<str>, VecDeque<Arc<HitTask>>>,
    /// By digest.
    answers: HashMap<Arc<str>, SharedAnswer>,
    /// By the entry's address. It spares a hit from writing and hashing its answer again.
    entries: LruCache<usize, (Entry, Weak<Answer>)>,
    bytes: usize,
}

impl Default for Memory {
    fn default() -> Self {
        let (tasks, owners, answers, bytes) = Default::default();
        Self { tasks, owners, answers, entries: LruCache::new(MAX_KNOWN_ENTRIES), bytes }
    }
}

fn weight(record: &Record) -> usize {
    OVERHEAD + record.context_id.len() + record.message_id.len()
}

/// Its JSON, and a template of about the same size.
fn answer_weight(answer: &Answer) -> usize {
    OVERHEAD + 2 * answer.json.len()
}

impl Memory {
    pub(super) fn answer_of(&mut self, entry: &Entry) -> Option<Arc<Answer>> {
        self.entries.get(&entry.as_ptr().addr())?.1.upgrade()
    }

    /// Later hits on `entry` get the task's answer.
    pub(super) fn insert(&mut self, owner: &Arc<str>, mut task: HitTask, entry: Option<Entry>) {
        if let Some(shared) = self.answers.get_mut(&task.answer.digest) {
            shared.tasks += 1;
            task.answer = shared.answer.clone();
        } else {
            self.bytes += answer_weight(&task.answer);
            let shared = SharedAnswer { answer: task.answer.clone(), tasks: 1 };
            self.answers.insert(task.answer.digest.clone(), shared);
        }
        if let Some(entry) = entry {
            self.entries.insert(entry.as_ptr().addr(), (entry, Arc::downgrade(&task.answer)));
        }
        self.bytes += weight(&task.record);

        let (listed, task) = (self.owners.entry(owner.clone()), Arc::new(task));
        let (shared_owner, own) = (listed.key().clone(), listed.or_default());
        own.push_back(task.clone());
        let is_over = own.len() > MAX_PER_OWNER;
        self.tasks.insert(task.record.id.clone(), Kept { owner: shared_owner, task });
        if is_over {
            self.remove_oldest_of(owner);
        }
        self.trim();
    }

    pub(super) fn get(&mut self, owner: &str, id: &str) -> Option<HitTask> {
        self.trim();
        let kept = self.tasks.get(id).filter(|kept| *kept.owner == *owner)?;
        Some(HitTask::clone(&kept.task))
    }

    pub(super) fn tasks_of(&self, owner: &str) -> Vec<Arc<HitTask>> {
        self.owners.get(owner).into_iter().flatten().cloned().collect()
    }

    /// The newest task stays even if it is past the bound on bytes by itself.
    fn trim(&mut self) {
        let oldest_ms = task::oldest_ms();
        while let Some((_, Kept { owner, task })) = self.tasks.front()
            && (task.record.created_ms < oldest_ms
                || (self.bytes > MAX_BYTES && self.tasks.len() > 1))
        {
            self.remove_oldest_of(&owner.clone());
        }
    }

    fn remove_oldest_of(&mut self, owner: &str) {
        let own = self.owners.get_mut(owner).expect("each task is listed under its owner");
        let task = own.pop_front().expect("an owner without tasks is removed");
        if own.is_empty() {
            self.owners.remove(owner);
        }
        self.tasks.remove(&task.record.id);
        self.bytes -= weight(&task.record);
        let shared = self.answers.get_mut(&task.answer.digest).expect("each answer is counted");
        shared.tasks -= 1;
        if shared.tasks == 0 {
            self.bytes -= answer_weight(&task.answer);
            self.answers.remove(&task.answer.digest);
        }
    }
}
