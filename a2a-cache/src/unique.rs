//! Names that no other process picks.

use std::hash::{BuildHasher, RandomState};

pub(crate) fn unique_id() -> String {
    // The standard library seeds these from the operating system.
    let random = || RandomState::new().hash_one(std::process::id());
    format!("{:016x}{:016x}", random(), random())
}
