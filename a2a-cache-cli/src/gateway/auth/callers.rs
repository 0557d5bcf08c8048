//! The callers that have been seen, and what the agent last said of each.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use a2a_cache::command::util::Unpoison;
use a2a_cache_client::Binding;
use hashlink::LruCache;

const MAX_CALLERS: usize = 100_000;

const MAX_ENDPOINTS: usize = 1024;

pub(crate) struct Credentials {
    /// How long the agent's word on a caller holds.
    pub validity: Duration,
    pub(super) callers: Mutex<LruCache<Arc<str>, Arc<Caller>>>,
    /// What a request with no credential gets, at each endpoint.
    pub(super) anyone: Mutex<LruCache<(Binding, String), Arc<Probe>>>,
    pub(super) trusts_everyone: bool,
    pub(super) warning: Once,
}

pub(crate) struct Caller {
    /// A digest of its headers, query and tenant.
    pub id: Arc<str>,
    /// Whether it sent no header or query that could be a credential.
    pub is_anonymous: bool,
    pub(super) has_come_again: AtomicBool,
    pub(super) last_word: Mutex<Option<Word>>,
    pub(super) probe: Probe,
    /// The same question with its credential alone, for when its other headers may be for one use.
    pub(super) credential_probe: Probe,
}

/// The agent's last word on a caller, and when it came.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Accepted(Instant),
    Refused(Instant),
}

/// Asks the agent for a task that does not exist, which runs nothing.
#[derive(Default)]
pub(super) struct Probe {
    /// The last clear verdict, and when it was asked for.
    pub verdict: Mutex<Option<(Verdict, Instant)>>,
    /// When the agent was last down. It is locked while the agent is asked, so that it is asked once for all.
    pub down: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    TaskIsMissing,
    Refused,
    Other,
}

impl Caller {
    /// Whether it has sent the same headers twice, so that none of them is good for one use only.
    pub(crate) fn repeats_its_headers(&self) -> bool {
        self.is_anonymous || self.has_come_again.load(Relaxed)
    }

    /// Notes that the agent has taken a send that went out at `asked`, and whether it has answered it.
    /// A long run may end after a later send was refused, and does not undo that.
    pub(crate) fn note_taken(&self, asked: Instant, is_answered: bool) {
        let mut word = self.last_word.lock().unpoison();
        word.take_if(|word| matches!(word, Word::Refused(at) if *at <= asked));
        if is_answered && !matches!(*word, Some(Word::Refused(_))) {
            *word = Some(Word::Accepted(Instant::now()));
        }
    }

    pub(crate) fn note_refusal(&self) {
        *self.last_word.lock().unpoison() = Some(Word::Refused(Instant::now()));
    }
}

impl Credentials {
    pub(crate) fn new(trusts_everyone: bool, validity: Duration) -> Self {
        Self {
            callers: Mutex::new(LruCache::new(MAX_CALLERS)),
            anyone: Mutex::new(LruCache::new(MAX_ENDPOINTS)),
            trusts_everyone,
            validity,
            warning: Once::new(),
        }
    }

    pub(crate) fn note_request(&self, id: &str, is_anonymous: bool) -> Arc<Caller> {
        let mut callers = self.callers.lock().unpoison();
        if let Some(caller) = callers.get(id) {
            caller.has_come_again.store(true, Relaxed);
            return caller.clone();
        }
        let (has_come_again, last_word, probe, credential_probe) = Default::default();
        let caller = Arc::new(Caller {
            id: id.into(),
            is_anonymous,
            has_come_again,
            last_word,
            probe,
            credential_probe,
        });
        callers.insert(caller.id.clone(), caller.clone());
        caller
    }
}
