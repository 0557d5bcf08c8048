//! Knows the types whose `Serialize` writes all that they hold, so that a result needs no other trait.
//!
//! It goes by name, which works behind a type parameter, and for `a2a` in a build without that crate.

const MODULES: [&str; 20] = [
    "alloc::",
    "std::",
    "core::cell::",
    "core::marker::",
    "core::net::",
    "core::num::",
    "core::ops::",
    "core::option::",
    "core::result::",
    "core::time::",
    "serde_json::",
    "a2a::agent_card::",
    "a2a::errordetails::",
    "a2a::event::",
    "a2a::jsonrpc::",
    "a2a::types::",
    "a2a_cache::",
    "chrono::",
    "url::",
    "uuid::",
];

/// Whether the type and all its parameters hide nothing.
pub(super) fn is_known(type_name: &str) -> bool {
    // Only primitives have no module.
    let is_known =
        |path: &str| !path.contains("::") || MODULES.iter().any(|module| path.starts_with(module));
    type_name.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':')).all(is_known)
}
