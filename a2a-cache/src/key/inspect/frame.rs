//! Tells the parts of a value from what its `Serialize` makes up, by where they lie in memory.

use std::ops::Range;
use std::ptr;

use super::plain::{is_collection, is_plain, is_users, paths};

/// No value that a `Serialize` makes on the stack is further than this from the outline.
const MAX_STACK_DISTANCE: usize = 1 << 20;

/// The value that is being written.
#[derive(Default)]
pub(super) struct Frame {
    pub type_name: &'static str,
    /// The size of its fields so far, or `None` if that says nothing of its own size.
    pub written: Option<usize>,
    pub is_struct: bool,
    pub addresses: Range<usize>,
    pub source: Source,
}

/// Where a value that is being written comes from.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Source {
    /// It is a part of the inspected value.
    #[default]
    Held,
    /// It lies outside its parent: behind a pointer, or made up by the parent's `Serialize`.
    Unknown,
    /// A `serialize_with` function wrote it.
    Function,
}

impl Frame {
    /// Whether this is a struct behind a pointer, and the value is a field of it on the heap. What a
    /// `Serialize` makes up is a `str` literal or lies on the stack, as this frame does.
    fn is_heap_field(&self, type_name: &str, address: usize) -> bool {
        self.is_struct
            && !is_users(self.type_name)
            && !paths(type_name).any(|path| path == "str")
            && ptr::from_ref(self).addr().abs_diff(address) > MAX_STACK_DISTANCE
    }

    pub(super) fn source_of(&self, type_name: &str, address: usize) -> Source {
        let is_root = self.type_name.is_empty();
        match self.source {
            _ if type_name.contains("__SerializeWith") => Source::Function,
            Source::Held if is_root || self.addresses.contains(&address) => Source::Held,
            Source::Held if self.is_heap_field(type_name, address) => Source::Held,
            Source::Held if !is_plain(self.type_name) && !is_collection(self.type_name) => {
                Source::Unknown
            }
            inherited => inherited,
        }
    }
}
