//! Credentials: what a call to a peer carries, and how tokens are renewed.

pub(crate) mod access;
pub(crate) mod oauth;
pub(crate) mod token;
