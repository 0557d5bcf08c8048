//! What an agent says, in its metadata, about the caching of its run.

use std::collections::BTreeMap;

use a2a::StreamResponse;
use serde::Deserialize;

use crate::call::CachedRun;
use crate::policy::Ttl;
use crate::protocol::content::HIT_MARKER;
use crate::protocol::ids::Metadata;
use crate::protocol::usage::UsageMeter;

#[derive(Deserialize)]
struct Instructions {
    store: Option<bool>,
    ttl: Option<Ttl>,
    #[serde(default)]
    tags: Vec<String>,
    /// The run's totals so far.
    #[serde(default)]
    spent: BTreeMap<String, f64>,
}

/// Passes on to a run what its events say.
pub(super) struct Control {
    pub run: CachedRun,
    usage: UsageMeter,
    /// A task's metadata comes again in each snapshot, so only a rise in these is new spending.
    spent: BTreeMap<String, f64>,
    tags: Vec<String>,
}

impl Control {
    pub(super) fn new(run: CachedRun) -> Self {
        let (usage, spent, tags) = Default::default();
        Self { run, usage, spent, tags }
    }

    pub(super) fn note(&mut self, event: &StreamResponse) {
        let tokens = self.usage.read(event);
        if tokens > 0.0 {
            self.run.spent("tokens", tokens);
        }
        let (own, message, artifacts) = match event {
            StreamResponse::Task(task) => (
                &task.metadata,
                &task.status.message,
                task.artifacts.as_deref().unwrap_or_default(),
            ),
            StreamResponse::StatusUpdate(update) => {
                (&update.metadata, &update.status.message, &[][..])
            }
            StreamResponse::ArtifactUpdate(update) => {
                (&update.metadata, &None, std::slice::from_ref(&update.artifact))
            }
            StreamResponse::Message(message) => (&message.metadata, &None, &[][..]),
        };
        let inner =
            message.iter().map(|it| &it.metadata).chain(artifacts.iter().map(|it| &it.metadata));
        inner.chain([own]).for_each(|metadata| self.follow(metadata));
    }

    fn follow(&mut self, metadata: &Metadata) {
        let Some(said) = metadata.as_ref().and_then(|fields| fields.get(HIT_MARKER)) else {
            return;
        };
        let Ok(Instructions { store, ttl, mut tags, spent }) = Instructions::deserialize(said)
        else {
            tracing::warn!(
                "the agent's `{HIT_MARKER}` metadata can't be read, so its run is not stored"
            );
            return self.run.do_not_cache();
        };
        if store == Some(false) {
            self.run.do_not_cache();
        }
        if let Some(ttl) = ttl {
            self.run.ttl(ttl);
        }
        tags.retain(|tag| !self.tags.contains(tag));
        self.run.tags(&tags);
        self.tags.extend(tags);
        for (unit, total) in spent {
            let counted = self.spent.get(&unit).copied().unwrap_or(0.0);
            if total > counted {
                self.run.spent(&unit, total - counted);
                self.spent.insert(unit, total);
            }
        }
    }
}
