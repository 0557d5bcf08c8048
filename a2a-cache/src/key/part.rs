//! What can be in a key.

use std::ops::{Deref, DerefMut};

use serde::Serialize;

use super::encode::Mark;
use super::{EncodeError, Encoder};

/// A value that can be in a cache key. Calls share an answer only if their parts are equal.
///
/// The derive writes every field and the variant, whatever the serde attributes say.
///
/// ```
/// use a2a_cache::KeyPart;
///
/// #[derive(KeyPart)]
/// struct Ask {
///     question: String,
///     #[key(with = lowercase)]
///     language: String,
///     #[key(skip)]
///     trace_id: u128,
/// }
///
/// fn lowercase(text: &str) -> String {
///     text.to_lowercase()
/// }
/// ```
///
/// | Attribute | Meaning |
/// |---|---|
/// | `#[key(skip)]` on a field | It never affects the answer. |
/// | `#[key(with = path)]` on a field | The key has `path(&field)`, which returns a `KeyPart`. |
/// | `#[key(by_serde)]` on a field | The key has what it serializes, as with [`BySerde`]. |
/// | `#[key(crate = path)]` on the type | The path to this crate, if renamed. |
///
/// By hand, write the one value that stands for yours. For several, that is a tuple.
///
/// ```
/// use a2a_cache::{Encoded, KeyEncoder, KeyPart};
///
/// struct Document {
///     id: u64,
///     revision: u32,
///     text: String,
/// }
///
/// impl KeyPart for Document {
///     fn encode_key(&self, encoder: KeyEncoder<'_>) -> Encoded {
///         (self.id, self.revision).encode_key(encoder)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be part of a cache key",
    label = "this is not `KeyPart`",
    note = "write `#[derive(a2a_cache::KeyPart)]` on your own type, or add `KeyPart` to the bounds \
            of a generic one",
    note = "to trust what another crate's type serializes, write `by_serde(name)` for an argument, \
            `#[key(by_serde)]` on a field, or else `BySerde(value)`",
    note = "if it never affects the answer, write `skip(name)` or `#[key(skip)]`"
)]
pub trait KeyPart {
    /// Rules out `dyn KeyPart`. A key has the types of its arguments, and would lack the one behind that.
    #[doc(hidden)]
    const IS_NOT_DYN: () = ();

    /// Writes all of this value that can affect an answer.
    fn encode_key(&self, encoder: KeyEncoder<'_>) -> Encoded;
}

/// The place of one value in a key. It can be used once, so no value can run into the next.
pub struct KeyEncoder<'a>(pub(super) &'a mut Encoder);

/// Shows that a [`KeyEncoder`] has been used.
#[must_use]
pub struct Encoded(pub(super) Result<(), EncodeError>);

/// Puts in a key what a value serializes, for a type on which you can't derive [`KeyPart`].
///
/// Two values that serialize alike then share an answer, so the type must skip and mask nothing
/// that matters.
///
/// ```
/// # use a2a_cache::{BySerde, a2a_cached};
/// # #[derive(serde::Serialize)] struct Sampling { temperature: f32 }
/// # struct Model { sampling: Sampling }
/// #[a2a_cached(skip(model), key(BySerde(&model.sampling)))]
/// fn ask(model: &Model, question: &str) -> String {
///     format!("an answer to {question}")
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BySerde<T>(pub T);

impl<T: Serialize> KeyPart for BySerde<T> {
    #[inline]
    fn encode_key(&self, encoder: KeyEncoder<'_>) -> Encoded {
        Encoded(encoder.0.serialized(&self.0))
    }
}

impl<T> Deref for BySerde<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for BySerde<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl Encoder {
    #[inline]
    pub(super) fn part<T: KeyPart + ?Sized>(&mut self, value: &T) -> Result<(), EncodeError> {
        value.encode_key(KeyEncoder(self)).0
    }

    #[inline]
    pub(super) fn list(
        &mut self,
        mark: Mark,
        items: impl IntoIterator<Item: KeyPart>,
    ) -> Result<(), EncodeError> {
        self.open(mark)?;
        for item in items {
            self.part(&item)?;
        }
        self.close()
    }

    pub(super) fn set(
        &mut self,
        members: impl IntoIterator<Item: KeyPart>,
    ) -> Result<(), EncodeError> {
        let set = self.open_unordered(Mark::Set)?;
        for member in members {
            self.entry(|encoder| encoder.part(&member))?;
        }
        self.close_unordered(&set)
    }

    pub(super) fn map<K: KeyPart, V: KeyPart>(
        &mut self,
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(), EncodeError> {
        let map = self.open_unordered(Mark::Map)?;
        for (key, value) in entries {
            self.entry(|encoder| encoder.part(&key))?;
            self.part(&value)?;
        }
        self.close_unordered(&map)
    }
}
