//! The protocol: requests and replies in each dialect, and the types of 1.0.

pub(crate) mod answer;
pub(crate) mod assemble;
pub(crate) mod card_json;
pub(crate) mod endpoint;
pub(crate) mod extensions;
pub(crate) mod fault;
pub(crate) mod fields;
pub(crate) mod json;
pub(crate) mod operation;
pub(crate) mod part;
pub(crate) mod reply;
pub(crate) mod results;
pub(crate) mod stream;
pub mod v0_3;
