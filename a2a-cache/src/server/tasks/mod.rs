//! Where tasks are kept, in memory or in Redis, and the SDK's stores on top of that.

pub(super) mod change;
pub(super) mod deletion;
pub(super) mod error;
pub(super) mod ledger;
#[cfg(test)]
mod ledger_tests;
pub(super) mod listing;
pub(super) mod log;
pub(super) mod memory;
pub(super) mod owner;
pub(super) mod paging;
mod push_configs;
mod redis;
pub(super) mod rows;
mod store;

pub use self::deletion::TaskOwner;
pub use self::error::TaskStoreError;
pub use self::push_configs::RedisPushConfigStore;
pub use self::store::RedisTaskStore;
