//! One call, from its arguments to its answer. Every way of using the cache takes these steps.
//!
//! | Step | File | What happens | Next |
//! |---|---|---|---|
//! | 1 | `lookup` | The arguments become a key, and memory is asked. | a [`Hit`], or a [`Miss`] and 2 |
//! | 2 | `miss` | The miss is given its tags and `cache_if`, and is resolved. | 3 |
//! | 3 | `join` | The call `follow`s the `flight` of an identical one, or leads its own. | a follower's `Hit`, or 4 |
//! | 4 | `read_or_lease` | The leader asks the shared backend. | a `Hit`, or a [`RunGuard`] and 5 |
//! | 5 | `guard` | The guard's holder runs the handler, and finishes the guard with the result. | 6, if it can be stored |
//! | 6 | `store` | The result goes to the backend, to memory and to the followers. | |
//!
//! `outcome` has what steps 3 and 4 come to. `components` is what a manager's calls share, and `context` is what surrounds one call.
//! `run_state` is what a run learns as it goes, which `control` lets a handler add to, and `active_run` passes on. `used` has the answers that it builds on.
//! `write` drops the answers that a run has outdated.
//! `detach` takes steps 5 and 6 on a task of their own, and `abandoned` notices a run that is dropped instead.
//! `stream` takes these steps for a handler that returns a stream.
//! `batch` takes many calls through these steps together.
//! `dry_run`, `record` and `replay` hold what each [`Mode`](crate::Mode) changes in them.

mod abandoned;
mod active_run;
mod answer;
mod batch;
mod components;
mod context;
mod control;
#[cfg(feature = "tokio")]
mod detach;
#[cfg(feature = "server")]
mod drafts;
mod dry_run;
mod flight;
mod follow;
mod guard;
mod join;
mod lookup;
mod miss;
mod not_recorded;
mod outcome;
mod read_or_lease;
mod record;
mod replay;
#[cfg(any(feature = "client", feature = "server"))]
mod retag;
mod run_state;
mod stall;
mod store;
mod stream;
mod tally;
mod used;
mod write;

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::answer::Hit;
pub use self::batch::{Batch, BatchOutput, Missing};
pub(crate) use self::components::Components;
pub(crate) use self::context::{Context, NotAFuture};
pub use self::context::{abypass, aobserve, arefresh, bypass, observe, refresh};
pub use self::control::spent;
#[cfg(feature = "server")]
pub(crate) use self::drafts::Drafts;
#[cfg(any(feature = "client", feature = "server"))]
pub(crate) use self::guard::RunGuard;
pub use self::lookup::{Handler, Lookup};
#[cfg(any(feature = "client", feature = "server"))]
pub(crate) use self::miss::Resolved;
pub(crate) use self::miss::{Miss, PendingCall};
#[cfg(any(feature = "client", feature = "server"))]
pub use self::not_recorded::NotRecorded;
#[cfg(feature = "server")]
pub(crate) use self::record::warn_not_recorded;
pub use self::run_state::CachedRun;
pub(crate) use self::run_state::RunOwner;
use self::stall::StallDetector;
pub use self::stream::{CachedStream, Deferred, Items, Owning, Sharing, StreamCall};
pub(crate) use self::write::Write;
use crate::backend::Caller;
use crate::key::Key;
use crate::memory::MaxAge;
use crate::policy::ExpiryPolicy;
use crate::shared::{Dispatch, SharedTier};
use crate::stats::AgentCounters;
use crate::value::Codec;

/// A call that has a key, and that memory could not answer.
pub(crate) struct Call {
    cache: Arc<Components>,
    context: Context,
    agent: Arc<AgentCounters>,
    key: Arc<Key>,
    /// The one argument in which a recent call differed.
    differs_in: Option<&'static str>,
    tags: Vec<String>,
    handler: HandlerTraits,
    times: TimeLimits,
    polling: Polling,
    /// Set once its caller has had a part of the run that it waits for. It then waits past `max_wait`, as no other run would do.
    has_joined: Option<Arc<std::sync::atomic::AtomicBool>>,
}

/// What is the same in every call of a handler.
struct HandlerTraits {
    /// For messages.
    name: String,
    codec: Codec,
    /// What a dry run compares of two results, if not all.
    compared: Option<tally::Compared>,
    /// Whether it has no name by which other processes could know it.
    is_anonymous: bool,
    /// Whether its runs are likely to add tags, so that it pays to ask where the backend's log stands.
    expects_late_tags: bool,
    /// The type of the live runs that it can read, if it is a stream that can be shared.
    live_type: Option<TypeId>,
}

/// How old an answer the call takes, and how long it waits for one.
struct TimeLimits {
    max_age: MaxAge,
    policy: ExpiryPolicy,
    max_wait: Duration,
}

/// Who polls the call. The items of a batch have this in common.
#[derive(Clone)]
struct Polling {
    caller: Caller,
    stall: Arc<StallDetector>,
    dispatch: Dispatch,
    /// Whether it is an item of a batch, whose flight is then the one that it is inside.
    is_item: bool,
}

impl Call {
    fn owner(&self) -> RunOwner {
        RunOwner { agent: self.agent.clone(), tiers: self.cache.tiers() }
    }

    fn shared(&self) -> Option<&Arc<SharedTier>> {
        self.cache
            .shared
            .as_ref()
            .filter(|shared| !self.handler.is_anonymous && !shared.is_closing())
    }
}
