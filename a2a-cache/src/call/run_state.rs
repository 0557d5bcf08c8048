//! What a run learns as it goes: its TTL, its tags, its cost, the answers that it uses, and "don't store".
//!
//! | The inner call | The enclosing run keeps |
//! |---|---|
//! | is answered from the cache, or stores its result | that answer's token, and when it expires |
//! | runs, and stores nothing | the inner run's token, and those that it kept |
//! | is a stream or a `CachedExecutor`, and gives an item | the same, as far as it has got |
//! | is not cached at all | a new token for its tags; its body counts as the enclosing run's |

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use super::used::UsedAnswers;
use super::write::{Tiers, Write};
use crate::memory::InvalidationToken;
use crate::policy::{Spending, Ttl, tags};
use crate::shared::{Allowance, Dependency};
use crate::stats::AgentCounters;

/// Lets a handler or an executor say how its run is to be cached, at any time before its end.
///
/// ```
/// use std::time::Duration;
///
/// use a2a_cache::{CachedRun, a2a_cached};
///
/// #[a2a_cached]
/// fn forecast(city: &str) -> String {
///     let run = CachedRun::current();
///     run.tags(format!("city:{city}"));
///     run.ttl(Duration::from_mins(5));
///     if city.is_empty() {
///         run.do_not_cache();
///     }
///     format!("rain in {city}")
/// }
/// ```
///
/// Clones are handles to the same run, and can be moved to other threads and tasks.
#[derive(Clone, Default)]
pub struct CachedRun(pub(super) Option<Arc<RunState>>);

/// The agent and the manager that a run is for.
#[derive(Clone)]
pub(crate) struct RunOwner {
    pub agent: Arc<AgentCounters>,
    pub tiers: Tiers,
}

pub(super) struct RunState {
    /// The run whose handler made this call.
    pub outer: CachedRun,
    /// Who spends what the handler reports. `None` on a disabled cache, where that is the enclosing run's agent.
    pub agent: Option<Arc<AgentCounters>>,
    /// What the handler says that it changes. `None` on a disabled cache too.
    pub write: Option<Write>,
    /// `None` if the run has ended, or is not cached. What it is told then goes to `outer`.
    pub notes: Mutex<Option<RunNotes>>,
}

impl RunState {
    pub(super) fn new(
        outer: CachedRun,
        owner: Option<RunOwner>,
        notes: Option<RunNotes>,
    ) -> Arc<Self> {
        let (agent, write) = owner.map(|it| (it.agent, Write::new(it.tiers))).unzip();
        Arc::new(Self { outer, agent, write, notes: Mutex::new(notes) })
    }
}

pub(super) struct RunNotes {
    pub began: SystemTime,
    /// The TTL of its call.
    pub usual_ttl: Duration,
    pub ttl: Option<Ttl>,
    /// What the run would have cost so far with no cache: its own spending, and that of its calls.
    pub cost: Spending,
    /// What the handler added. They count as if the run had had them from the start.
    pub late_tags: Vec<String>,
    pub is_unwanted: bool,
    /// Whether it runs only because this is a dry run.
    pub would_hit: bool,
    pub used: UsedAnswers,
    /// The late tags, the used answers and the TTL at the last [`news`](Self::news).
    pub passed_on: Option<(usize, usize, Option<Ttl>, Allowance)>,
}

impl RunNotes {
    /// All that the run rests on so far, unless that is as it was the last time.
    pub(super) fn news(&mut self) -> Option<Vec<Dependency>> {
        let state = (self.late_tags.len(), self.used.count(), self.ttl, self.used.allows);
        (self.passed_on.replace(state) != Some(state)).then(|| {
            let own = self.unstored();
            self.used.few().chain([own]).collect()
        })
    }

    /// The run as a dependency, while no answer of it is stored. Its TTL counts all the same.
    pub(super) fn unstored(&self) -> Dependency {
        let ttl = self.ttl.map_or(self.usual_ttl, Ttl::duration);
        let mut allows = Allowance::until(self.began.checked_add(ttl));
        allows.restrict(self.used.allows);
        self.as_dependency(self.declared(), allows)
    }

    /// The run's token, with the tags that the handler added.
    pub(super) fn declared(&self) -> Arc<InvalidationToken> {
        let token = &self.used.own.token;
        let mut tags = [&token.tags, &self.late_tags[..]].concat();
        tags::normalize(&mut tags);
        token.with_late_tags(&tags)
    }

    pub(super) fn as_dependency(
        &self,
        token: Arc<InvalidationToken>,
        allows: Allowance,
    ) -> Dependency {
        Dependency { token, allows, ..self.used.own.clone() }
    }
}
