//! From a call's arguments to the bytes that identify it.

mod argument;
mod buffer;
mod encode;
mod lookalikes;
#[cfg(test)]
mod tests;
mod writer;

use std::any::TypeId;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use self::argument::Witness;
pub use self::argument::{Argument, Origin};
pub(crate) use self::encode::Encoder;
pub(crate) use self::lookalikes::Lookalikes;
pub use self::writer::KeyWriter;
pub(crate) use self::writer::serialize_alike;
use crate::CacheKey;

/// The bounds on a key, and on a value.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub bytes: usize,
    pub depth: usize,
}

impl Limits {
    /// The bound on what `Hash` and `Debug` show of a value, which takes more room than its encoding.
    pub(crate) fn printed_bytes(self) -> usize {
        self.bytes.saturating_mul(8)
    }
}

/// Why a key or a result is not cached. It holds no text of the user's, which could be a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is larger than the size limit")]
    TooLarge,
    #[error("it is nested deeper than the depth limit")]
    TooDeep,
    #[error("it failed to serialize")]
    Unserializable,
    #[error(
        "it serializes as a mask; write `skip(…)`, and put what tells callers apart in `key(…)`"
    )]
    Masked,
    #[error(
        "it may hold more than it serializes, and no `Hash` or `Debug` shows the rest; derive one \
         of them, or write `skip(…)` and put what affects the answer in `key(…)`"
    )]
    Hidden,
    #[error(
        "its type is generic, and may hold more than it serializes; add `Debug` or `Hash` to the \
         type's bounds, or write `skip(…)` and put what affects the answer in `key(…)`"
    )]
    Unbounded,
    #[error("it has too many tags, or one that is too long")]
    Tags,
    #[error("it is larger than the memory bound")]
    NoRoom,
    #[error("it is an error")]
    IsErr,
    #[error("it is `None`")]
    IsNone,
    #[error("it is a task that has not completed")]
    Unfinished,
    #[error("`cache_if` turned it down")]
    CacheIf,
    #[cfg(feature = "server")]
    #[error("its executor or a cancel kept it out")]
    DoNotCache,
    #[cfg(feature = "server")]
    #[error("it shows an id of the request")]
    ShowsIds,
}

impl serde::ser::Error for Refusal {
    /// Keeps the limit that a `Serialize` of ours names, and nothing of anyone else's error.
    fn custom<T: Display>(error: T) -> Self {
        let is_ours = typeid::of::<T>() == TypeId::of::<Self>();
        let is_named = |limit: &Self| is_ours && limit.to_string() == error.to_string();
        [Self::TooLarge, Self::TooDeep].into_iter().find(is_named).unwrap_or(Self::Unserializable)
    }
}

/// Runs code that calls a user's `Serialize`, which must not panic the call.
#[inline]
pub(crate) fn guarded<T>(serialize: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
    catch_unwind(AssertUnwindSafe(serialize)).unwrap_or(Err(Refusal::Unserializable))
}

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
