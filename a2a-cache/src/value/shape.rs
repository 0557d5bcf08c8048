//! Which part of a handler's result is stored, and how the result is made from it again.

use std::any::{Any, type_name};
use std::fmt::Debug;
use std::marker::PhantomData;

use super::round_trip::Comparison;
use super::traits::{ResultProbe, Traits, debug_of};
use super::{ErasedValue, Storable};

/// The part of a result that may be stored.
#[derive(Clone, Copy)]
pub(crate) enum ResultPart<'a> {
    /// All of it. Behind a type parameter, an `Err` or `None` shows only in how it serializes.
    Whole(&'a dyn ErasedValue),
    Ok(&'a dyn ErasedValue),
    Err,
}

/// How a result of type `R` is taken apart and put together. It needs no bounds on `R`.
pub struct Shape<R> {
    pub(crate) codec: Codec,
    pub(crate) split: fn(&R) -> ResultPart<'_>,
    pub(crate) rebuild: fn(&dyn ErasedValue) -> R,
}

impl<R> Clone for Shape<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Shape<R> {}

impl<R> Shape<R> {
    /// Sets how a value is compared with what comes back from its JSON.
    #[must_use]
    pub const fn compared_by(mut self, traits: Traits) -> Self {
        self.codec.comparison.traits = traits;
        self
    }

    /// Keeps the path of a type of ours out of keys, so that moving it loses no answers.
    #[cfg(any(feature = "client", feature = "server"))]
    pub(crate) fn with_type_name(mut self, name: fn() -> &'static str) -> Self {
        self.codec.type_name = name;
        self
    }
}

/// What the shared tier needs to know of a stored type.
#[derive(Clone, Copy)]
pub(crate) struct Codec {
    pub type_name: fn() -> &'static str,
    pub from_json: fn(&str) -> serde_json::Result<Box<dyn ErasedValue>>,
    pub comparison: Comparison,
}

impl Codec {
    const fn of<T: Storable>() -> Self {
        Self {
            type_name: type_name::<T>,
            from_json: |json| Ok(Box::new(serde_json::from_str::<T>(json)?)),
            comparison: Comparison::of::<T>(),
        }
    }
}

const fn by_debug<T: Debug + 'static>() -> Traits {
    Traits { debug: Some(debug_of::<T>()), ..Traits::NONE }
}

fn downcast<T: Storable>(value: &dyn ErasedValue) -> T {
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
            `Result` whose error can't have these, write `adapter.fallible()`",
    note = "if the type is another crate's, such as axum's `Json<T>`, cache a function that returns \
            what is inside it"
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
    pub fn result_probe<T>(self, _: PhantomData<T>) -> ResultProbe<T> {
        ResultProbe(PhantomData)
    }

    #[doc(hidden)]
    #[must_use]
    pub const fn shape<T: Storable>(self, _: PhantomData<T>) -> Shape<T> {
        Shape {
            codec: Codec::of::<T>(),
            split: |value| ResultPart::Whole(value),
            rebuild: downcast,
        }
    }
}

impl Fallible {
    #[doc(hidden)]
    #[must_use]
    pub fn result_probe<T, E>(self, _: PhantomData<Result<T, E>>) -> ResultProbe<T> {
        ResultProbe(PhantomData)
    }

    #[doc(hidden)]
    #[must_use]
    pub const fn shape<T: Storable, E>(self, _: PhantomData<Result<T, E>>) -> Shape<Result<T, E>> {
        Shape {
            codec: Codec::of::<T>(),
            split: |result| result.as_ref().map_or(ResultPart::Err, |value| ResultPart::Ok(value)),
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
