//! From a call's arguments to the bytes that identify it.
//!
//! | File | Job |
//! |---|---|
//! | `part`, `parts/`, `fields` | [`KeyPart`], the types that have it, and what its derive calls. |
//! | `writer`, `common` | Collect the parts of one call, and those that a batch's items share. |
//! | `encode`, `serializer`, `buffer` | The bytes of a value, from its `KeyPart` or its `Serialize`. |
//! | `fingerprint`, `keyed_digest` | How memory knows those bytes. |

mod buffer;
mod common;
mod encode;
mod error;
mod fields;
mod fingerprint;
mod keyed_digest;
mod near;
mod part;
mod parts;
mod serializer;
#[cfg(test)]
mod tests;
mod writer;

use std::any::TypeId;
use std::hash::{BuildHasher, Hash, Hasher};

pub use self::common::CommonParts;
pub(crate) use self::encode::Encoder;
pub(crate) use self::error::{EncodeError, catch_panic};
pub use self::fields::Fields;
pub(crate) use self::fingerprint::Fingerprint;
pub(crate) use self::near::NearKeys;
pub use self::part::{BySerde, Encoded, KeyEncoder, KeyPart};
pub use self::writer::KeyWriter;
use crate::policy::{CacheKey, Limits};

/// A call's identity within this process. Tables find it by `hash`, then compare all of it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KeyRef<'a> {
    pub hash: u64,
    handler: TypeId,
    parts: Fingerprint<&'a [u8]>,
}

impl<'a> KeyRef<'a> {
    #[inline]
    pub(crate) fn new(
        handler: TypeId,
        parts: Fingerprint<&'a [u8]>,
        hasher: &impl BuildHasher,
    ) -> Self {
        let mut state = hasher.build_hasher();
        handler.hash(&mut state);
        match parts {
            Fingerprint::Whole(bytes) => state.write(bytes),
            Fingerprint::Digest([first, _]) => state.write_u64(first),
        }
        Self { hash: state.finish(), handler, parts }
    }
}

/// An owned [`KeyRef`], with the name that the call has outside the process.
pub(crate) struct Key {
    pub hash: u64,
    handler: TypeId,
    parts: Fingerprint<Box<[u8]>>,
    pub name: CacheKey,
}

impl Key {
    pub(crate) fn new(KeyRef { hash, handler, parts }: KeyRef<'_>, name: CacheKey) -> Self {
        Self { hash, handler, parts: parts.owned(), name }
    }

    #[inline]
    pub(crate) fn borrowed(&self) -> KeyRef<'_> {
        KeyRef { hash: self.hash, handler: self.handler, parts: self.parts.borrowed() }
    }

    /// The size of each allocation that it owns.
    pub(crate) fn allocations(&self) -> [usize; 2] {
        [self.parts.heap_bytes(), self.name.agent().len()]
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.borrowed() == other.borrowed()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
