//! The contexts that the agent has opened in place of those of hits.

use std::sync::{Arc, Mutex};

use a2a_cache::command::util::Unpoison;
use hashlink::LruCache;

const MAX_LINKS: usize = 100_000;

const MAX_ID_BYTES: usize = 1024;

/// One of our ids, and the agent's for the same thing.
#[derive(Clone)]
pub(crate) struct Alias {
    pub ours: Arc<str>,
    pub agents: Arc<str>,
}

/// The contexts that the agent has opened in place of those of hits. Each is found by our id for it,
/// and by the id of each of its tasks.
pub(crate) struct Contexts(Mutex<LruCache<Box<str>, Alias>>);

impl Default for Contexts {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_LINKS)))
    }
}

impl Contexts {
    pub(super) fn get(&self, id: &str) -> Option<Alias> {
        self.0.lock().unpoison().get(id).cloned()
    }

    pub(super) fn link(&self, id: &str, context: &Alias) {
        if id.len().max(context.agents.len()) <= MAX_ID_BYTES {
            self.0.lock().unpoison().insert(id.into(), context.clone());
        }
    }
}
