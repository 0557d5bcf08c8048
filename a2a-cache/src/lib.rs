//! Caching for agents that speak A2A. Annotate a handler, and the same work is paid for once.
//!
//! ```
//! use a2a_cache::{a2a_cached, observe};
//!
//! #[a2a_cached(agent_id = "planner", ttl = "10m")]
//! fn plan(goal: &str) -> Vec<String> {
//!     goal.split(" then ").map(str::to_owned).collect()
//! }
//!
//! plan("research then write");
//! let (steps, report) = observe(|| plan("research then write"));
//! assert_eq!(steps, ["research", "write"]);
//! assert!(report.unwrap().is_hit());
//! ```
//!
//! | To | Use |
//! |---|---|
//! | cache a function or method | [`a2a_cached`] |
//! | use a type of your own as an argument | [`KeyPart`](trait@KeyPart) |
//! | cache a handler that you can't annotate | [`A2aCacheAdapter`] |
//! | choose where answers live, and for how long | [`CacheManager`], [`backend`] |
//! | drop answers | [`CacheManager::invalidate`], [`Target`] |
//! | steer or inspect one call | [`bypass`], [`refresh`], [`observe`] |
//! | set a run's TTL or tags from within, or keep it out | [`CachedRun`] |
//! | see what the cache saves | [`spent`], [`CacheManager::stats`] |
//! | try the cache without trusting it, or test without a model | [`Mode`] |
//! | keep tests apart | [`CacheManager::scope`], [`TestClock`] |
//!
//! The features `redis` and `disk` each add a backend, `client` adds a client for other agents,
//! `server` adds tasks in Redis and replicas, and `metrics` reports through the `metrics` facade.
//! `tokio` adds `spawn`. Each of `a2a`, `bytes`, `chrono`, `http`,
//! `secrecy`, `url` and `uuid` lets that crate's types be in a key. None is on by default.

#![cfg_attr(docsrs, feature(doc_cfg))]
// Some items are public only for the command.
#![cfg_attr(not(feature = "__command"), allow(unreachable_pub))]

pub mod adapter;
pub mod backend;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "__command")]
#[doc(hidden)]
pub mod command;
#[cfg(any(feature = "client", feature = "server"))]
#[doc(hidden)]
pub mod exchange;

mod call;
mod error;
mod key;
mod macro_support;
mod manager;
mod memory;
#[cfg(test)]
mod model;
mod policy;
#[cfg(feature = "redis")]
mod redis;
mod shared;
mod stats;
#[doc(hidden)]
mod util;
mod value;

/// A repeated call returns the stored result without running the body, and identical calls that
/// overlap share one run. Arguments must be [`KeyPart`](trait@KeyPart) or skipped, and the
/// result must be [`Storable`], or a `Result` of something that is. `Err` and `None` are never
/// stored.
///
/// ```
/// # use a2a_cache::a2a_cached;
/// # struct Llm { model: String }
/// # impl Llm { async fn ask(&self, q: &str) -> std::io::Result<String> { Ok(q.into()) } }
/// #[a2a_cached(agent_id = "researcher", skip(llm), key(llm.model), tags(format!("doc:{doc}")))]
/// async fn research(llm: &Llm, doc: u64, query: &str) -> std::io::Result<String> {
///     llm.ask(query).await
/// }
/// ```
///
/// | Option | Meaning | Default |
/// |---|---|---|
/// | `agent_id = "planner"` | The agent, for statistics and invalidation. | `"default"` |
/// | `ttl = "10m"` | How long an answer is fresh. With `"never"`, it does not expire. | the manager's |
/// | `skip(self, llm)` | Arguments to leave out of the key. | |
/// | `by_serde(request)` | Arguments that are in the key by what they serialize, as with [`BySerde`]. | |
/// | `key(llm.model)` | Expressions to add to the key. | |
/// | `tags("a", format!(…))` | [`Tags`] to invalidate by. | |
/// | `cache_if = predicate` | A `fn(&Output) -> bool` that must accept a result to store it. It gets the whole `Result`, not the `Ok` value. | |
/// | `version = "2"` | Keeps answers until it changes, whatever happens to the code. | a fingerprint of the code |
/// | `cache = self.cache` | The [`CacheManager`] to use. | the current one |
/// | `stale_if_error = "1h"` | How long past its TTL an answer may stand in for an `Err`. | |
/// | `stale_while_revalidate = "1m"` | How long past its TTL an answer is served while one caller recomputes it. | |
/// | `detach` | Runs an async handler as a task, which goes on if its callers leave. It needs owned arguments, and the feature `tokio`. | |
/// | `refresh_ahead = "1m"` | With `detach`, renews an answer that is asked for this shortly before it expires. | |
/// | `soft_timeout = "200ms"` | With `detach`, how long a call waits for a run before it takes a stale answer. | |
/// | `complete_if = predicate` | With `stream`, ends the run at the first item whose value it accepts. | |
/// | `chunk = 100` | With `each`, gives the body this many items at a time. | all |
/// | `stream` | Caches the items of the stream that the handler returns. `cache_if` gets a `Vec` of their values. | |
/// | `each = texts` | Caches each item of this `Vec` or slice apart, and gives the body only the missing ones. The body returns a `Vec` with a result for each, or else it is a [`WrongLength`]. `cache_if` gets one result, and in `key` and `tags` the name is of one item. | |
/// | `crate = path` | The path to this crate, if renamed. | `::a2a_cache` |
///
/// `ttl` and both stale options take text with a unit, or a constant expression whose type is
/// [`Duration`](std::time::Duration) or [`Ttl`]. Zero does not compile, and only `ttl` can be never.
/// `cargo build` checks a constant's value; `cargo check` may not.
///
/// ```
/// # use std::time::Duration;
/// # use a2a_cache::a2a_cached;
/// const TTL: Duration = Duration::from_mins(10);
///
/// #[a2a_cached(ttl = TTL, stale_if_error = Duration::from_hours(1))]
/// fn read(path: &str) -> std::io::Result<String> {
///     std::fs::read_to_string(path)
/// }
/// ```
///
/// If a handler returns another crate's type that is not [`Storable`], such as axum's `Json<Plan>`,
/// cache an inner function that returns the `Plan`.
pub use a2a_cache_macros::a2a_cached;

/// Marks a sync or async function that changes something, and invalidates the answers with these [`Tags`]
/// whenever it ends.
///
/// ```
/// # use a2a_cache::{a2a_cached, a2a_invalidates};
/// #[a2a_cached(tags(format!("order:{id}")))]
/// async fn status(id: u64) -> std::io::Result<String> {
///     std::fs::read_to_string(format!("orders/{id}"))
/// }
///
/// #[a2a_invalidates(format!("order:{id}"))]
/// async fn cancel(id: u64) -> std::io::Result<()> {
///     std::fs::write(format!("orders/{id}"), "canceled")
/// }
/// ```
///
/// The tags are made before the body runs. An error, a panic or a cancel invalidates too, as it may come after
/// the change. The function returns once the backend has acknowledged that, or after the backend's timeout.
/// A cached handler that calls it is not stored.
///
/// `cache = …` and `crate = …` are as for [`a2a_cached`]. An async function holds its result while it waits,
/// so its future is `Send` only if the result is.
pub use a2a_cache_macros::a2a_invalidates;

/// Implements [`KeyPart`](trait@KeyPart) with every field and the variant.
pub use a2a_cache_macros::KeyPart;

/// The official A2A types, in the version that this crate uses. Needs the `a2a`, `client` or `server` feature.
#[cfg(feature = "a2a")]
pub use a2a;
/// The official A2A server, in the version that this crate uses. Needs the `server` feature.
#[cfg(feature = "server")]
pub use a2a_server;
pub use adapter::A2aCacheAdapter;
pub use backend::DirBackend;
#[cfg(feature = "disk")]
pub use backend::DiskBackend;
#[cfg(feature = "redis")]
pub use backend::RedisBackend;
pub use call::{CachedRun, abypass, aobserve, arefresh, bypass, observe, refresh, spent};
pub use error::{Error, StreamError, WrongLength};
#[cfg(any(feature = "client", feature = "server"))]
pub use exchange::content::{Content, HasContent, content};
#[cfg(any(feature = "client", feature = "server"))]
pub use exchange::marker::HIT_MARKER;
pub use key::{BySerde, Encoded, KeyEncoder, KeyPart};
#[cfg(feature = "tokio")]
pub use manager::spawn;
pub use manager::{CacheBuilder, CacheManager, Storage};
pub use memory::InMemoryBackend;
pub use policy::{CacheKey, MissCause, Mode, NoKey, NotShareable, NotStorable, Tags, Target, Ttl};
pub use stats::{AgentStats, Report, Source, Stats};
pub use util::clock::TestClock;
pub use value::Storable;

/// For the code that `#[a2a_cached]` generates. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::macro_support::*;
}
