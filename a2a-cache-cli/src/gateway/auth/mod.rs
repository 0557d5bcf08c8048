//! Who sent a request, and whether the agent accepts them.

pub(crate) mod callers;
pub(crate) mod credentials;
pub(crate) mod incoming;
