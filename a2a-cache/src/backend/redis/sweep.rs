//! Frees invalidated entries in the background. They are already unreadable; this is about space.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use redis::{RedisResult, Script};

use super::names::{self, SHARDS};
use crate::backend::BackendError;
use crate::policy::Target;
use crate::redis::{Blocking, Link};
use crate::util::sync::Unpoison;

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

    /// A slot that is being moved can't be swept, but soon can.
    fn postpone(&self, area: Area) {
        if let Some(plan) = &mut *self.0.lock().unpoison() {
            plan.entry(area).or_insert_with(|| Instant::now() + TAG_DELAY);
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
                match sweep(&link, &area) {
                    Ok(()) => {}
                    Err(BackendError::Refused(_)) => self.postpone(area),
                    Err(error) => tracing::debug!(%error, "invalidated entries are left to expire"),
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

/// A shard that refuses does not keep the others from being swept.
pub(super) fn sweep(link: &Link, (namespace, agent): &Area) -> Result<(), BackendError> {
    let mut outcome = Ok(());
    for shard in shard_patterns(link) {
        match sweep_shard(link, &names::prefix(namespace, shard), agent) {
            refused @ Err(BackendError::Refused(_)) => outcome = refused,
            swept => swept?,
        }
    }
    outcome
}

fn sweep_shard(link: &Link, prefix: &str, agent: &str) -> Result<(), BackendError> {
    let (pattern, mut cursor) = (format!("{prefix}entry:{agent}:*"), 0);
    loop {
        let start = Instant::now();
        cursor = link.run(|redis| batch(redis, prefix, cursor, &pattern))?;
        if cursor == 0 {
            return Ok(());
        }
        // Leaves Redis to others for at least half of the time.
        thread::sleep(start.elapsed());
    }
}

/// Returns the next cursor. It is refused while the slot is being moved, when an entry whose guards
/// are on the other node would look invalidated.
pub(super) fn batch(
    redis: &mut Blocking,
    prefix: &str,
    cursor: u64,
    pattern: &str,
) -> RedisResult<u64> {
    SWEEP.key(&names::absent_pair(prefix)).arg(cursor).arg(pattern).invoke(redis)
}
