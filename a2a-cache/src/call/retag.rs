//! Gives a stored answer the tags of a call that it is served to, so that erasing those reaches it.
//!
//! Only a cached send needs this, as its tags are not made from its key.

use std::sync::{Arc, Mutex};

use super::{Components, Context, Hit};
use crate::memory::Entry;
use crate::policy::built_on;
use crate::util::sync::Unpoison;

/// Held while an entry in memory is replaced, so that no call's tags get lost.
static REPLACING: Mutex<()> = Mutex::new(());

impl<R> Hit<R> {
    /// Returns whether the answer has `tags` now, wherever it is kept. If not, it must not be served.
    pub(crate) async fn add_tags(&self, tags: &[String], cache: &Arc<Components>) -> bool {
        let (cache, held) = (cache.in_this_process(), &self.entry.token);
        let has = |tag: &str| held.tags.iter().any(|held| held == tag);
        Context::current().run.update_nearest(|outer| outer.used.take_on(tags));
        if tags.iter().all(|tag| has(tag))
            || has(built_on::ANY_TAG)
            || !cache.settings.mode.serves_by_ttl()
        {
            return true;
        }
        let with_tags = |entry: &Entry| {
            let all = built_on::fit(&[], entry.token.tags.iter().chain(tags).cloned());
            entry.token.with_inherited_tags(&all, [&*entry.token].into_iter())
        };
        if let Some(shared) = &cache.shared
            && shared.add_tags(with_tags(&self.entry)).await != Ok(true)
        {
            return false;
        }
        let _replacing = REPLACING.lock().unpoison();
        let Some(entry) = cache.local.get(self.entry.key.borrowed()) else { return true };
        let Ok(value) = entry.value.copy() else { return false };
        let (spending, agent) = (entry.spending().clone(), entry.agent.clone());
        cache.local.insert(&Arc::new(Entry::new(
            value,
            entry.freshness,
            spending,
            agent,
            with_tags(&entry),
        )))
    }
}
