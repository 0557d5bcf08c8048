//! Writes a struct or a variant for `#[derive(KeyPart)]`, in the bytes that serde's derive gives it.

#![expect(clippy::inline_always, reason = "names are constants that fold into stores")]

use super::encode::Mark;
use super::{EncodeError, Encoded, Encoder, KeyEncoder, KeyPart};

/// A value that is being written. After an error, nothing more is.
#[must_use]
pub struct Fields<'a> {
    encoder: &'a mut Encoder,
    outcome: Result<(), EncodeError>,
}

impl<'a> Fields<'a> {
    /// Begins a struct.
    #[inline(always)]
    pub fn of_struct(KeyEncoder(encoder): KeyEncoder<'a>, name: &str) -> Self {
        Self { outcome: encoder.text(Mark::Struct, name), encoder }
    }

    /// Begins a variant of the enum `name`.
    #[inline(always)]
    pub fn of_variant(KeyEncoder(encoder): KeyEncoder<'a>, name: &str, variant: &str) -> Self {
        Self { outcome: encoder.variant(name, variant), encoder }
    }

    /// Begins a tuple, whose fields are still to be [opened](Self::unnamed).
    #[inline(always)]
    pub(super) fn of_tuple(KeyEncoder(encoder): KeyEncoder<'a>) -> Self {
        Self { outcome: Ok(()), encoder }
    }

    #[inline(always)]
    fn then(mut self, write: impl FnOnce(&mut Encoder) -> Result<(), EncodeError>) -> Self {
        if self.outcome.is_ok() {
            self.outcome = write(self.encoder);
        }
        self
    }

    /// Ends one that has no fields.
    #[inline(always)]
    pub fn unit(self) -> Encoded {
        Encoded(self.then(|encoder| encoder.mark(Mark::End)).outcome)
    }

    /// Ends one that has a single unnamed field.
    #[inline(always)]
    pub fn newtype<T: KeyPart + ?Sized>(self, value: &T) -> Encoded {
        Encoded(self.then(|encoder| encoder.wrapped(|encoder| encoder.part(value))).outcome)
    }

    /// Opens a list of [`field`](Self::field)s.
    #[inline(always)]
    pub fn named(self) -> Self {
        self.then(|encoder| encoder.open(Mark::Field))
    }

    /// Opens a list of [`item`](Self::item)s.
    #[inline(always)]
    pub fn unnamed(self) -> Self {
        self.then(|encoder| encoder.open(Mark::Tuple))
    }

    /// Adds a named field.
    #[inline(always)]
    pub fn field<T: KeyPart + ?Sized>(self, name: &str, value: &T) -> Self {
        self.then(|encoder| encoder.text(Mark::Field, name)).item(value)
    }

    /// Adds an unnamed field.
    #[inline(always)]
    pub fn item<T: KeyPart + ?Sized>(self, value: &T) -> Self {
        self.then(|encoder| encoder.part(value))
    }

    /// Ends the list.
    #[inline(always)]
    pub fn close(self) -> Encoded {
        Encoded(self.then(Encoder::close).outcome)
    }
}
