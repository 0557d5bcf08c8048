//! From a call's arguments to the bytes that identify it.

mod buffer;
mod encode;
#[cfg(test)]
mod tests;

use std::any::TypeId;
use std::cell::Cell;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;

pub(crate) use self::encode::Encoder;
use crate::CacheKey;

/// The most that a thread keeps allocated between calls for writing keys.
const RETAINED_BYTES: usize = 1 << 20;

/// The bounds on a key, and on a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub bytes: usize,
    pub depth: usize,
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

/// Something that can go into a key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be part of a cache key",
    label = "this is not `Serialize`",
    note = "derive `serde::Serialize` for it or, if it is an argument, write `skip(its_name)` and \
            put whatever in it affects the answer in `key(…)`"
)]
pub trait KeyPart: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> KeyPart for T {}

/// Collects the parts of one key.
#[derive(Default)]
pub struct KeyWriter {
    encoder: Encoder,
    refusal: Option<Refusal>,
}

thread_local! {
    /// Taken while in use, since a `Serialize` may itself call a cached handler.
    static SPARE: Cell<Option<Box<KeyWriter>>> = const { Cell::new(None) };
}

impl KeyWriter {
    /// Appends a part.
    #[inline]
    pub fn push<T: KeyPart + ?Sized>(&mut self, part: &T) {
        self.push_with(|encoder| encoder.encode(part));
    }

    #[inline]
    pub(crate) fn push_with(&mut self, encode: impl FnOnce(&mut Encoder) -> Result<(), Refusal>) {
        if self.refusal.is_none() {
            self.refusal = encode(&mut self.encoder).err();
        }
    }

    /// Lends `read` the bytes of the key that `write` writes. Once warm, this allocates nothing.
    #[inline]
    pub(crate) fn with<T>(
        limits: Limits,
        write: &dyn Fn(&mut Self),
        read: impl FnOnce(Result<&[u8], Refusal>) -> T,
    ) -> T {
        let mut writer = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        writer.encoder.reset(limits);
        writer.refusal = None;
        let written = guarded(|| {
            write(&mut writer);
            writer.refusal.map_or(Ok(()), Err)
        });
        let output = read(written.map(|()| writer.encoder.bytes()));
        if writer.encoder.capacity() <= RETAINED_BYTES {
            _ = SPARE.try_with(|spare| spare.set(Some(writer)));
        }
        output
    }
}

/// A call's identity within this process. Tables find it by `hash`, then compare all of it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KeyRef<'a> {
    pub hash: u64,
    pub handler: TypeId,
    pub bytes: &'a [u8],
}

/// An owned [`KeyRef`], with the name that the call has outside the process.
pub(crate) struct Key {
    pub hash: u64,
    handler: TypeId,
    bytes: Box<[u8]>,
    pub name: CacheKey,
}

impl Key {
    pub(crate) fn new(key: KeyRef<'_>, name: CacheKey) -> Self {
        Self { hash: key.hash, handler: key.handler, bytes: key.bytes.into(), name }
    }

    #[inline]
    pub(crate) fn borrowed(&self) -> KeyRef<'_> {
        KeyRef { hash: self.hash, handler: self.handler, bytes: &self.bytes }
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
