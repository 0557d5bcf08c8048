//! What the gateway tells its operator.

pub(crate) mod activity;
pub(crate) mod admin;
pub(crate) mod log;
