//! Serving A2A with the official SDK: tasks that survive restarts, and replicas that act as one.
//!
//! - [`RedisTaskStore`] replaces the SDK's in-memory task store.
//! - [`Replica`] is a request handler that adds ownership, safe retries, and subscribing and
//!   cancelling from any replica. It runs on a `RedisTaskStore`, or in memory.
//! - [`CachedExecutor`] runs the same request once, and replays the run for the others.
//!
//! All of this module needs the `server` feature, and a Tokio runtime.

mod callers;
pub(crate) mod events;
pub(crate) mod executor;
mod replica;
mod tasks;

pub use self::callers::Callers;
pub use self::executor::{CachedExecutor, Exchange, IGNORED_HEADERS};
pub use self::replica::{Replica, ReplicaBuilder};
pub use self::tasks::{RedisPushConfigStore, RedisTaskStore, TaskOwner, TaskStoreError};
pub use crate::call::CachedRun;
