//! Which part of a handler's result is stored, and how the result is made from it again.

use std::any::{Any, type_name};
use std::fmt::Debug;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::inspect::Outline;
use crate::inspect::traits::Traits;
use crate::key::{Encoder, Limits, Refusal, guarded};
use crate::likeness::{Comparison, Likeness, debug_of};
use crate::protocol::is_unfinished;
use crate::weight::weigh;

/// A value that the cache can hold. Every type with these supertraits is one.
///
/// The bounds are the same for every backend, so that changing the backend never breaks a build.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be stored in the cache",
    label = "a result must be `Clone + Serialize + DeserializeOwned + Send + Sync + 'static`",
    note = "write `#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]` on it, or return a \
            type that has these"
)]
pub trait Storable: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Storable for T {}

/// A [`Storable`] whose type is erased, so that the cache is compiled once for all handlers.
pub(crate) trait Stored: Any + Send + Sync {
    fn encode(&self, encoder: &mut Encoder) -> Result<(), Refusal>;
    fn to_json(&self) -> serde_json::Result<Box<RawValue>>;
    fn outline(&self) -> Result<Outline, Refusal>;
    /// A copy without spare capacity, and the memory that it occupies.
    fn copy(&self) -> Result<Held, Refusal>;
}

impl<T: Storable> Stored for T {
    fn encode(&self, encoder: &mut Encoder) -> Result<(), Refusal> {
        encoder.encode(self)
    }

    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        to_raw_value(self)
    }

    fn outline(&self) -> Result<Outline, Refusal> {
        Outline::of(self)
    }

    fn copy(&self) -> Result<Held, Refusal> {
        Ok(Held { weight: weigh(self)?, value: Box::new(self.clone()) })
    }
}

/// The cache's own copy of a value.
pub(crate) struct Held {
    pub value: Box<dyn Stored>,
    pub weight: usize,
}

/// What a run's result means for the cache.
pub(crate) enum Verdict {
    Store(Held),
    /// An `Err`, for which a stale answer may stand in.
    Failed,
    /// `None`, an A2A task that has not completed, or a result that `cache_if` turned down.
    Declined(Refusal),
    Refused(Refusal),
}

/// The part of a result that may be stored.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    /// All of it. Behind a type parameter, an `Err` or `None` shows only in how it serializes.
    Whole(&'a dyn Stored),
    Ok(&'a dyn Stored),
    Err,
}

impl Verdict {
    pub(crate) fn of(
        part: Part<'_>,
        codec: Codec,
        limits: Limits,
        wanted: &dyn Fn() -> bool,
    ) -> Self {
        let (Part::Whole(value) | Part::Ok(value)) = part else { return Self::Failed };
        let mut encoder = Encoder::default();
        encoder.reset(limits);
        let checked = guarded(|| value.encode(&mut encoder));
        match part {
            Part::Whole(_) if encoder.holds_err() => Self::Failed,
            Part::Whole(_) if encoder.holds_none() => Self::Declined(Refusal::IsNone),
            _ if checked.is_ok() && is_unfinished(value, (codec.type_name)()) => {
                Self::Declined(Refusal::Unfinished)
            }
            _ if !wanted() => Self::Declined(Refusal::CacheIf),
            _ => checked
                .and_then(|()| guarded(|| value.copy()))
                .map_or_else(Self::Refused, Self::Store),
        }
    }
}

/// How a result of type `R` is taken apart and put together. It needs no bounds on `R`.
pub struct Shape<R> {
    pub(crate) codec: Codec,
    pub(crate) split: fn(&R) -> Part<'_>,
    pub(crate) rebuild: fn(&dyn Stored) -> R,
}

impl<R> Shape<R> {
    /// Sets how a value is compared with what comes back from its JSON.
    #[must_use]
    pub const fn compared_by(mut self, traits: Traits<dyn Any>) -> Self {
        self.codec.comparison.traits = traits;
        self
    }

    /// Keeps the path of a type of ours out of keys, so that moving it loses no answers.
    #[cfg(feature = "server")]
    pub(crate) fn with_type_name(mut self, name: fn() -> &'static str) -> Self {
        self.codec.type_name = name;
        self
    }
}

/// What the shared tier needs to know of a stored type.
#[derive(Clone, Copy)]
pub(crate) struct Codec {
    pub type_name: fn() -> &'static str,
    pub from_json: fn(&RawValue) -> serde_json::Result<Box<dyn Stored>>,
    pub comparison: Comparison,
}

impl Codec {
    const fn of<T: Storable>() -> Self {
        Self {
            type_name: type_name::<T>,
            from_json: |json| Ok(Box::new(serde_json::from_str::<T>(json.get())?)),
            comparison: Comparison::of::<T>(),
        }
    }
}

const fn by_debug<T: Debug + 'static>() -> Traits<dyn Any> {
    Traits { debug: Some(debug_of::<T>()), ..Traits::NONE }
}

fn downcast<T: Storable>(value: &dyn Stored) -> T {
    let value: &dyn Any = value;
    value.downcast_ref::<T>().expect("a handler's identity fixes its stored type").clone()
}

/// The whole result is stored.
#[derive(Clone, Copy, Debug)]
pub struct Plain;

/// The result is a `Result`, whose `Ok` is stored. Its error type needs no bounds.
#[derive(Clone, Copy, Debug)]
pub struct Fallible;

/// A way, [`Plain`] or [`Fallible`], for an adapter to store results of type `R`. `Debug` shows
/// whether a value comes back from its JSON whole.
#[diagnostic::on_unimplemented(
    message = "`{R}` can't be stored in the cache",
    label = "a result must be `Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static`",
    note = "write `#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]` on it; for a \
            `Result` whose error can't have these, write `adapter.fallible()`"
)]
pub trait Stores<R> {
    #[doc(hidden)]
    const SHAPE: Shape<R>;
}

#[diagnostic::do_not_recommend]
impl<T: Storable + Debug> Stores<T> for Plain {
    const SHAPE: Shape<T> = Self.shape(PhantomData).compared_by(by_debug::<T>());
}

#[diagnostic::do_not_recommend]
impl<T: Storable + Debug, E> Stores<Result<T, E>> for Fallible {
    const SHAPE: Shape<Result<T, E>> = Self.shape(PhantomData).compared_by(by_debug::<T>());
}

impl Plain {
    #[doc(hidden)]
    #[must_use]
    pub fn likeness<T>(self, _: PhantomData<T>) -> Likeness<T> {
        Likeness(PhantomData)
    }

    #[doc(hidden)]
    #[must_use]
    pub const fn shape<T: Storable>(self, _: PhantomData<T>) -> Shape<T> {
        Shape { codec: Codec::of::<T>(), split: |value| Part::Whole(value), rebuild: downcast }
    }
}

impl Fallible {
    #[doc(hidden)]
    #[must_use]
    pub fn likeness<T, E>(self, _: PhantomData<Result<T, E>>) -> Likeness<T> {
        Likeness(PhantomData)
    }

    #[doc(hidden)]
    #[must_use]
    pub const fn shape<T: Storable, E>(self, _: PhantomData<Result<T, E>>) -> Shape<Result<T, E>> {
        Shape {
            codec: Codec::of::<T>(),
            split: |result| result.as_ref().map_or(Part::Err, |value| Part::Ok(value)),
            rebuild: |value| Ok(downcast(value)),
        }
    }
}

/// With [`PlainKind`], lets method resolution tell a `Result` from the rest, through any alias:
/// `(&PhantomData::<R>).a2a_kind()` tries this impl first, as it needs one reference less.
pub trait FallibleKind {
    /// The kind of the result.
    fn a2a_kind(&self) -> Fallible {
        Fallible
    }
}

impl<T, E> FallibleKind for PhantomData<Result<T, E>> {}

/// See [`FallibleKind`].
pub trait PlainKind {
    /// The kind of the result.
    fn a2a_kind(&self) -> Plain {
        Plain
    }
}

impl<R> PlainKind for &PhantomData<R> {}
