//! What the client and the server both need to know of A2A.

pub(crate) mod content;
pub(crate) mod headers;
pub(crate) mod ids;
pub(crate) mod marker;
mod size;
#[cfg(feature = "server")]
pub(crate) mod usage;
