//! What an agent's markers say that it has changed.
//!
//! | The marker | Drops |
//! |---|---|
//! | has `invalidates` | the answers with those tags |
//! | has `store: false` and no `invalidates`, or is malformed | all that its caller could be served |

use a2a::StreamResponse;
use a2a_cache_client::is_settled;

use super::marker::{Marker, ReadMarker};
use crate::call::CachedRun;
use crate::manager::CacheManager;
use crate::policy::Target;
use crate::util::digest::hex_digest;

/// The answers that a run may have outdated.
#[derive(Clone)]
pub struct Reach {
    /// What goes if the run does not say what it changed.
    everything: Target,
    /// Set for a peer, whose tags must not name the answers of others.
    peer: Option<String>,
}

impl Reach {
    /// The answers that have [`callers_tag`].
    pub fn of_caller(agent: &str, caller: Option<&str>) -> Self {
        Self { everything: Target::Tag(callers_tag(agent, caller)), peer: None }
    }

    /// For a run whose caller is not known.
    pub fn of_agent(agent: &str) -> Self {
        Self { everything: Target::agent(agent), peer: None }
    }

    pub fn of_peer(agent: &str) -> Self {
        Self { peer: Some(agent.to_owned()), ..Self::of_agent(agent) }
    }

    /// The cache's name for a tag in a marker. This is stored.
    pub fn tag(&self, tag: String) -> String {
        self.peer
            .as_ref()
            .map(|peer| format!("peer-tag:{}", hex_digest(&[peer, &tag])))
            .unwrap_or(tag)
    }
}

/// The tag on all of one caller's answers or, with `None`, on those that callers share. This is stored.
pub fn callers_tag(agent: &str, caller: Option<&str>) -> String {
    format!("answers-of:{}", hex_digest(&[agent, caller.unwrap_or_default()]))
}

/// Follows the events of one run. If it is dropped before the run's end, it drops what was named once more.
pub struct Writes {
    run: CachedRun,
    reach: Reach,
}

impl Writes {
    pub fn new(cache: &CacheManager, agent: &str, reach: Reach) -> Self {
        let owner = cache.components.in_this_process().owner(agent);
        Self::of_run(CachedRun::uncached_within(&CachedRun::current(), owner), reach)
    }

    /// Also drops what is given to the run's [`invalidates`](CachedRun::invalidates).
    pub fn of_run(run: CachedRun, reach: Reach) -> Self {
        Self { run, reach }
    }

    /// Returns whether any of them drops something.
    pub fn note(&self, markers: impl IntoIterator<Item = ReadMarker>) -> bool {
        let mut targets = Vec::new();
        for marker in markers {
            match marker {
                Ok(Marker { invalidates: Some(tags), .. }) => {
                    targets.extend(tags.into_iter().map(|tag| Target::Tag(self.reach.tag(tag))));
                }
                Ok(Marker { store: Some(false), .. }) => {
                    targets.push(self.reach.everything.clone());
                }
                Ok(_) => {}
                Err((fault, tags)) => {
                    self.run.owner().inspect(|it| {
                        it.agent.record_error_once(r#"an "a2a-cache" marker is malformed"#, &fault);
                    });
                    targets.extend(tags.into_iter().map(|tag| Target::Tag(self.reach.tag(tag))));
                    targets.push(self.reach.everything.clone());
                }
            }
        }
        self.add(targets)
    }

    /// Notes that the run may have changed anything.
    pub fn note_unknown(&self) {
        self.add(vec![self.reach.everything.clone()]);
    }

    fn add(&self, targets: Vec<Target>) -> bool {
        let has_written = !targets.is_empty();
        if has_written {
            self.run.do_not_cache();
            self.run.write().map(|write| write.add(targets));
        }
        has_written
    }

    /// Whether the run has named anything that its end will drop again.
    pub fn has_targets(&self) -> bool {
        self.run.write().is_some_and(crate::call::Write::has_targets)
    }

    /// To be awaited before the caller sees an event. With `is_last`, all that the run has named is dropped again.
    pub fn drop_answers(&self, is_last: bool) -> impl Future<Output = ()> + use<> {
        let dropped = self.run.write().map(|write| write.drop_answers(is_last));
        async {
            if let Some(dropped) = dropped {
                dropped.await;
            }
        }
    }

    /// Notes an event, and then is as [`drop_answers`](Self::drop_answers).
    pub fn before(&self, event: &StreamResponse) -> impl Future<Output = ()> + use<> {
        self.note(Marker::all_in(event));
        self.drop_answers(match event {
            StreamResponse::Task(task) => is_settled(&task.status.state),
            StreamResponse::StatusUpdate(update) => is_settled(&update.status.state),
            StreamResponse::Message(_) => true,
            StreamResponse::ArtifactUpdate(_) => false,
        })
    }
}

impl Drop for Writes {
    fn drop(&mut self) {
        drop(self.drop_answers(true));
    }
}
