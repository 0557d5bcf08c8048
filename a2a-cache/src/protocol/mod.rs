//! What the client, the server and the gateway all need to know of A2A.

pub(crate) mod content;
#[cfg(any(feature = "client", feature = "cli"))]
pub(crate) mod deploy;
pub(crate) mod headers;
pub(crate) mod json;
pub(crate) mod lifetime;
pub(crate) mod marker;
pub(crate) mod recording;
#[cfg(any(feature = "client", feature = "cli"))]
pub(crate) mod reply_headers;
mod size;
#[cfg(feature = "server")]
pub(crate) mod usage;

pub(crate) type Metadata = Option<std::collections::HashMap<String, serde_json::Value>>;
