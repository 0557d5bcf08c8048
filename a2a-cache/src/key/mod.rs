//! From a call's arguments to the bytes that identify it.

mod argument;
mod buffer;
mod encode;
mod error;
pub(crate) mod inspect;
mod lookalikes;
#[cfg(test)]
mod tests;
mod writer;

use std::any::TypeId;

pub(crate) use self::argument::Witness;
pub use self::argument::{Argument, Origin};
pub(crate) use self::encode::Encoder;
pub(crate) use self::error::{EncodeError, catch_panic};
pub(crate) use self::lookalikes::Lookalikes;
pub use self::writer::KeyWriter;
pub(crate) use self::writer::serialize_alike;
use crate::policy::{CacheKey, Limits};

/// A call's identity within this process. Tables find it by `hash`, then compare all of it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KeyRef<'a> {
    pub hash: u64,
    pub handler: TypeId,
    pub bytes: &'a [u8],
    pub witness: Option<&'a [u8]>,
}

/// An owned [`KeyRef`], with the name that the call has outside the process.
pub(crate) struct Key {
    pub hash: u64,
    handler: TypeId,
    bytes: Box<[u8]>,
    witness: Option<Box<[u8]>>,
    pub name: CacheKey,
}

impl Key {
    pub(crate) fn new(key: KeyRef<'_>, name: CacheKey) -> Self {
        let KeyRef { hash, handler, bytes, witness } = key;
        Self { hash, handler, bytes: bytes.into(), witness: witness.map(Box::from), name }
    }

    #[inline]
    pub(crate) fn borrowed(&self) -> KeyRef<'_> {
        KeyRef {
            hash: self.hash,
            handler: self.handler,
            bytes: &self.bytes,
            witness: self.witness.as_deref(),
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.borrowed() == other.borrowed()
    }
}

impl Eq for Key {}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
