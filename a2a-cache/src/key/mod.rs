//! From a call's arguments to the bytes that identify it.

mod argument;
mod buffer;
mod common;
mod encode;
mod error;
mod fingerprint;
pub(crate) mod inspect;
mod keyed_digest;
mod lookalikes;
#[cfg(test)]
mod tests;
mod writer;

use std::any::TypeId;
use std::hash::{BuildHasher, Hash, Hasher};

use sha2::{Digest, Sha256};

pub(crate) use self::argument::Witness;
pub use self::argument::{Argument, Origin};
pub use self::common::CommonParts;
pub(crate) use self::encode::Encoder;
pub(crate) use self::error::{EncodeError, catch_panic};
use self::fingerprint::Fingerprint;
pub(crate) use self::lookalikes::Lookalikes;
pub use self::writer::KeyWriter;
pub(crate) use self::writer::{Written, serialize_alike};
use crate::policy::{CacheKey, Limits};

/// A call's identity within this process. Tables find it by `hash`, then compare all of it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KeyRef<'a> {
    pub hash: u64,
    handler: TypeId,
    parts: Fingerprint<&'a [u8]>,
    witness: Option<Fingerprint<&'a [u8]>>,
}

impl<'a> KeyRef<'a> {
    #[inline]
    pub(crate) fn new(handler: TypeId, written: &Written<'a>, hasher: &impl BuildHasher) -> Self {
        let parts = Fingerprint::of(written.bytes);
        let witness = written.witness.bytes().map(Fingerprint::of);
        let mut state = hasher.build_hasher();
        handler.hash(&mut state);
        parts.hash(&mut state);
        if let Some(witness) = witness {
            witness.hash(&mut state);
        }
        Self { hash: state.finish(), handler, parts, witness }
    }
}

/// An owned [`KeyRef`], with the names that the call has outside the process.
pub(crate) struct Key {
    pub hash: u64,
    handler: TypeId,
    parts: Fingerprint<Box<[u8]>>,
    witness: Option<Fingerprint<Box<[u8]>>>,
    pub name: CacheKey,
    /// What a stored record holds of the witness. To change it is to lose those records.
    pub stored_witness: Option<[u8; 32]>,
}

impl Key {
    pub(crate) fn new(key: KeyRef<'_>, name: CacheKey, witness: &Witness) -> Self {
        let stored_witness = witness.bytes().map(|bytes| {
            Sha256::new().chain_update(name.digest_bytes()).chain_update(bytes).finalize().into()
        });
        let KeyRef { hash, handler, parts, witness } = key;
        let (parts, witness) = (parts.owned(), witness.map(Fingerprint::owned));
        Self { hash, handler, parts, witness, name, stored_witness }
    }

    #[inline]
    pub(crate) fn borrowed(&self) -> KeyRef<'_> {
        KeyRef {
            hash: self.hash,
            handler: self.handler,
            parts: self.parts.borrowed(),
            witness: self.witness.as_ref().map(Fingerprint::borrowed),
        }
    }

    /// The size of each allocation that it owns.
    pub(crate) fn allocations(&self) -> [usize; 3] {
        let witness = self.witness.as_ref().map_or(0, Fingerprint::heap_bytes);
        [self.parts.heap_bytes(), witness, self.name.agent().len()]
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
