//! Where answers are kept.

pub(crate) mod memory;

pub use memory::InMemoryBackend;
