//! Writes the parts of one call's key.

use std::any::{TypeId, type_name};
use std::cell::Cell;

use serde::Serialize;

use super::inspect::is_plain;
use super::{Argument, CommonParts, EncodeError, Encoder, Witness, argument, catch_panic};
use crate::policy::{Limits, NoKey};

/// The most that a thread keeps allocated between calls for writing keys.
const RETAINED_BYTES: usize = 1 << 20;

/// Whether two values that were within the limits make the same key.
pub(crate) fn serialize_alike<T: Serialize>(a: &T, b: &T) -> bool {
    let limits = Limits { bytes: usize::MAX, depth: usize::MAX };
    let key = |value| {
        KeyWriter::with(limits, &|key| key.push::<T>(value), |bytes| bytes.map(<[u8]>::to_vec))
    };
    key(a) == key(b)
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
    failure: Option<NoKey>,
    limits: Limits,
    witness: Witness,
    /// Whether some part is of a type that may hide something.
    needs_review: bool,
    /// Set while the parts are reviewed in place of being written.
    review: Option<Review>,
    plain_types: foldhash::HashMap<TypeId, bool>,
}

/// What a miss learns of its key's parts. See [`argument`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Review {
    /// Whether an argument shows more than it serializes.
    pub shows_more: bool,
    /// The part that was reviewed last, which after a failure is the refused one.
    pub part: &'static str,
}

/// A key, as it was written.
pub(crate) struct Written<'a> {
    pub bytes: &'a [u8],
    pub witness: &'a Witness,
    pub needs_review: bool,
}

thread_local! {
    /// Taken while in use, since a `Serialize` may itself call a cached handler.
    static SPARE: Cell<Option<Box<KeyWriter>>> = const { Cell::new(None) };
}

impl KeyWriter {
    /// Appends a part of the cache's own, which hides nothing.
    #[inline]
    pub(crate) fn push<T: Serialize + ?Sized>(&mut self, part: &T) {
        self.push_with(|encoder| encoder.encode(part));
    }

    /// Appends a `key(…)` expression, which counts only by what it serializes.
    #[inline]
    pub fn push_expression<T: KeyPart + ?Sized>(&mut self, part: &T) {
        self.push(part);
        if self.may_hide::<T>() && self.review.is_some() {
            self.review_with("key(…)", || argument::unmasked(part).map(|_| false));
        }
    }

    /// Appends an argument, which also counts by what its other traits show.
    #[inline]
    pub fn push_argument<T: KeyPart + ?Sized>(&mut self, value: &T, argument: &Argument<T>) {
        self.push(value);
        if self.may_hide::<T>() {
            let limits = self.limits;
            if self.review.is_some() {
                self.review_with(argument.name, || argument.review(value, limits));
            } else {
                self.failure = self.witness.add(value, argument, limits).err();
            }
        }
    }

    /// Begins the key of a batch's item with the parts that all its items have.
    pub fn push_common(&mut self, common: &CommonParts<'_>) {
        match common.digests(self.limits) {
            Err(why) => self.failure = Some(*why),
            Ok(_) if self.review.is_some() => {
                let (review, failure) = common.review(self.limits);
                (self.review, self.failure) = (Some(review), failure);
            }
            Ok(digests) => {
                self.push(&digests.parts);
                self.needs_review |= digests.needs_review;
                for (name, digest) in &digests.witnesses {
                    self.witness.add_digest(name, digest);
                }
            }
        }
    }

    #[inline]
    pub(crate) fn push_with(
        &mut self,
        encode: impl FnOnce(&mut Encoder) -> Result<(), EncodeError>,
    ) {
        if self.failure.is_none() {
            self.failure = encode(&mut self.encoder).err().map(NoKey::from);
        }
    }

    /// Whether a part of type `T`, just written, needs a closer look.
    #[inline]
    fn may_hide<T: ?Sized>(&mut self) -> bool {
        let id = typeid::of::<T>();
        // For the commonest plain types, the comparison is made at compile time.
        macro_rules! is_one_of {
            ($($type:ty),*) => { $(id == typeid::of::<$type>())||* };
        }
        !is_one_of!(str, &str, String, serde_json::Value, bool, u32, u64, usize, i32, i64, f32, f64)
            && self.may_hide_by_name(id, type_name::<T>())
    }

    #[inline]
    fn may_hide_by_name(&mut self, id: TypeId, name: &str) -> bool {
        let known = self.plain_types.get(&id).copied();
        let may_hide = !known.unwrap_or_else(|| self.learn_type(id, name));
        self.needs_review |= may_hide;
        may_hide && self.failure.is_none()
    }

    #[cold]
    fn learn_type(&mut self, id: TypeId, name: &str) -> bool {
        *self.plain_types.entry(id).or_insert(is_plain(name))
    }

    #[cold]
    fn review_with(&mut self, part: &'static str, review: impl FnOnce() -> Result<bool, NoKey>) {
        let outcome = review();
        let shown = self.review.is_some_and(|review| review.shows_more);
        self.review = Some(Review { shows_more: shown || outcome == Ok(true), part });
        self.failure = outcome.err();
    }

    /// Lends `read` the bytes of the key that `write` writes.
    #[inline]
    pub(crate) fn with<T>(
        limits: Limits,
        write: &dyn Fn(&mut Self),
        read: impl FnOnce(Result<&[u8], NoKey>) -> T,
    ) -> T {
        Self::with_witness(limits, write, |written| read(written.map(|written| written.bytes)))
    }

    /// Lends `read` the key that `write` writes. Once warm, this allocates nothing of its own.
    #[inline]
    pub(crate) fn with_witness<T>(
        limits: Limits,
        write: &dyn Fn(&mut Self),
        read: impl FnOnce(Result<Written<'_>, NoKey>) -> T,
    ) -> T {
        let mut writer = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let written = writer.write(limits, write);
        let output = read(written.map(|()| Written {
            bytes: writer.encoder.bytes(),
            witness: &writer.witness,
            needs_review: writer.needs_review,
        }));
        if writer.encoder.capacity() + writer.witness.capacity() <= RETAINED_BYTES {
            _ = SPARE.try_with(|spare| spare.set(Some(writer)));
        }
        output
    }

    /// Goes over the parts of a key again, and says whether they may be one.
    pub(crate) fn review(limits: Limits, write: &dyn Fn(&mut Self)) -> (Review, Option<NoKey>) {
        let mut writer = Self { review: Some(Review::default()), ..Self::default() };
        let failure = writer.write(limits, write).err();
        (writer.review.unwrap_or_default(), failure)
    }

    #[inline]
    fn write(&mut self, limits: Limits, write: &dyn Fn(&mut Self)) -> Result<(), NoKey> {
        self.encoder.reset(limits);
        self.witness.clear();
        (self.limits, self.failure, self.needs_review) = (limits, None, false);
        catch_panic(|| {
            write(self);
            Ok(())
        })?;
        self.failure.map_or(Ok(()), Err)
    }
}
