//! Knows the types whose `Serialize` writes all that they hold.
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
pub(crate) fn is_plain(type_name: &str) -> bool {
    paths(type_name).all(is_plain_path)
}

/// Whether the outermost type is a user's own, and not a reference, tuple or collection.
pub(super) fn is_users(type_name: &str) -> bool {
    paths(type_name).next().is_some_and(|outermost| !is_plain_path(outermost))
}

/// Whether the outermost type is a standard collection, which writes only what it holds.
pub(super) fn is_collection(type_name: &str) -> bool {
    ["[", "(", "core::option::", "alloc::vec::", "alloc::collections::", "std::collections::"]
        .iter()
        .any(|start| type_name.trim_start_matches('&').starts_with(start))
}

pub(super) fn paths(type_name: &str) -> impl Iterator<Item = &str> {
    type_name.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'))
}

/// Only primitives have no module.
fn is_plain_path(path: &str) -> bool {
    !path.contains("::") || MODULES.iter().any(|module| path.starts_with(module))
}
