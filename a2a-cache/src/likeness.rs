//! Compares a value with what came back from its JSON, in ways that `Serialize` can't see.
//!
//! A `#[serde(skip)]` field, or the variant of an untagged enum, can be lost without changing how the
//! value serializes. The macro knows the concrete type, so method resolution can pick its
//! `PartialEq` if it has one, or else its `Debug`, without requiring either:
//! `(&&&likeness).a2a_same()` tries the impls below in order.

use std::any::Any;
use std::fmt::Debug;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::marker::PhantomData;

use crate::value::Stored;

/// Whether two values of one type are the same.
#[derive(Clone, Copy)]
pub struct Same(pub(crate) fn(&dyn Stored, &dyn Stored) -> bool);

impl Same {
    pub(crate) const UNKNOWN: Self = Self(|_, _| true);

    pub(crate) const fn by_debug<T: Debug + 'static>() -> Self {
        Self(|a, b| both::<T>(a, b).is_some_and(|(a, b)| pieces(a) == pieces(b)))
    }
}

fn both<'a, T: 'static>(a: &'a dyn Any, b: &'a dyn Any) -> Option<(&'a T, &'a T)> {
    a.downcast_ref().zip(b.downcast_ref())
}

/// Stands for the stored type `T`.
pub struct Likeness<T>(pub(crate) PhantomData<T>);

/// The first choice.
pub trait ByEquality {
    /// The comparison.
    fn a2a_same(&self) -> Same;
}

impl<T: PartialEq + 'static> ByEquality for &&Likeness<T> {
    fn a2a_same(&self) -> Same {
        Same(|a, b| both::<T>(a, b).is_some_and(|(a, b)| a == b))
    }
}

/// The second choice.
pub trait ByDebug {
    /// The comparison.
    fn a2a_same(&self) -> Same;
}

impl<T: Debug + 'static> ByDebug for &Likeness<T> {
    fn a2a_same(&self) -> Same {
        Same::by_debug::<T>()
    }
}

/// A hash of the printed pieces in any order, since equal hash maps print in different ones.
fn pieces(value: &dyn Debug) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let hash = |piece: &str| hasher.hash_one(piece.trim());
    format!("{value:?}").split([',', '{', '}']).map(hash).fold(0, u64::wrapping_add)
}

/// The last choice.
pub trait ByNothing {
    /// The comparison.
    fn a2a_same(&self) -> Same {
        Same::UNKNOWN
    }
}

impl<T> ByNothing for Likeness<T> {}
