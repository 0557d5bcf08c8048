//! Where answers are kept.
//!
//! Memory belongs to one process. A [`Backend`] is shared by several, and memory sits in front of it.
//! To add one, implement that trait and run [`conformance::check`] on it.

pub mod conformance;
pub(crate) mod contract;
#[cfg(feature = "disk")]
mod disk;
#[cfg(feature = "cli")]
mod inventory;
pub(crate) mod memory;
#[cfg(feature = "redis")]
mod redis;
pub(crate) mod storage;

pub use self::contract::{
    Backend, BackendError, Caller, Changes, Claim, Invalidation, QuickRead, Release, Slot,
};
#[cfg(feature = "disk")]
pub use self::disk::DiskBackend;
#[cfg(feature = "cli")]
pub(crate) use self::inventory::{Inventory, Risk};
pub use self::memory::InMemoryBackend;
#[cfg(feature = "redis")]
pub use self::redis::RedisBackend;
pub use self::storage::Storage;
