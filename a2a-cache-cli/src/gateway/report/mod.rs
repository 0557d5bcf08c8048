//! What the gateway tells its operator.

pub(crate) mod activity;
pub(crate) mod admin;
pub(crate) mod advice;
pub(crate) mod findings;
pub(crate) mod log;
pub(crate) mod outcome;
pub(crate) mod sample;
