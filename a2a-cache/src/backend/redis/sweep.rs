//! Frees invalidated entries in the background. They are already unreadable; this is about space.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use redis::Script;

use super::names::{self, SHARDS};
use crate::Target;
use crate::backend::BackendError;
use crate::redis_link::Link;
use crate::sync::Unpoison;

/// Tags are invalidated often and name little, so one scan serves all those of this long.
const TAG_DELAY: Duration = Duration::from_mins(10);

static SWEEP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sweep.lua")));

/// A namespace, and a pattern for the agent.
type Area = (String, String);

/// When each area is due. `None` while no thread is at work.
#[derive(Clone, Default)]
pub(super) struct Sweeper(Arc<Mutex<Option<HashMap<Area, Instant>>>>);

impl Sweeper {
    pub(super) fn schedule(&self, link: &Arc<Link>, namespace: &str, target: &Target) {
        let Some(area) = area(namespace, target) else { return };
        let delay = if matches!(target, Target::Tag(_)) { TAG_DELAY } else { Duration::ZERO };
        let mut plan = self.0.lock().unpoison();
        if plan.is_none() {
            let (sweeper, link) = (self.clone(), Arc::downgrade(link));
            let thread = thread::Builder::new().name("a2a-cache-sweep".to_owned());
            *plan = thread.spawn(move || sweeper.work(&link)).ok().map(|_| HashMap::new());
        }
        if let Some(plan) = &mut *plan {
            let due = Instant::now() + delay;
            plan.entry(area).and_modify(|at| *at = due.min(*at)).or_insert(due);
        }
    }

    fn work(&self, link: &Weak<Link>) {
        while let Some(link) = link.upgrade() {
            let mut plan = self.0.lock().unpoison();
            plan.take_if(|plan| plan.is_empty());
            let Some(areas) = &mut *plan else { return };
            let due: Vec<_> = areas.extract_if(|_, at| *at <= Instant::now()).collect();
            drop(plan);
            for (area, _) in due {
                if let Err(error) = sweep(&link, &area) {
                    tracing::debug!(%error, "invalidated entries are left to expire");
                }
            }
            drop(link);
            thread::sleep(Duration::from_secs(1));
        }
    }
}

/// Where the entries of `target` are. A single key is deleted at once, and needs no sweep.
pub(super) fn area(namespace: &str, target: &Target) -> Option<Area> {
    let agent = match target {
        Target::Key(_) => return None,
        Target::Agent(agent) => names::escape(agent).into_owned(),
        Target::Tag(_) | Target::All => "*".to_owned(),
    };
    Some((namespace.to_owned(), agent))
}

/// A scan covers one node, which in a cluster is found by a shard's hash tag.
fn shard_patterns(link: &Link) -> impl Iterator<Item = char> {
    if link.is_cluster() { SHARDS } else { "?" }.chars()
}

pub(super) fn sweep(link: &Link, (namespace, agent): &Area) -> Result<(), BackendError> {
    for shard in shard_patterns(link) {
        let prefix = names::prefix(namespace, shard);
        let pattern = format!("{prefix}entry:{agent}:*");
        let mut cursor = 0_u64;
        loop {
            let start = Instant::now();
            cursor =
                link.run(|redis| SWEEP.key(&prefix).arg(cursor).arg(&pattern).invoke(redis))?;
            if cursor == 0 {
                break;
            }
            // Leaves Redis to others for at least half of the time.
            thread::sleep(start.elapsed());
        }
    }
    Ok(())
}
