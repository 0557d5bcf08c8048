//! What a handler with `each` needs to know of its argument and its output.

use std::marker::PhantomData;

use crate::call::{BatchOutput, Missing};
use crate::error::WrongLength;

/// The argument that `each` names.
#[diagnostic::on_unimplemented(
    message = "`each` needs a `Vec` or a slice, and not `{Self}`",
    label = "write `Vec<T>` or `&[T]`"
)]
pub trait ItemList {
    /// One item.
    type Item;

    /// All of them.
    fn items(&self) -> &[Self::Item];
}

#[diagnostic::do_not_recommend]
impl<I> ItemList for Vec<I> {
    type Item = I;

    fn items(&self) -> &[I] {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<I> ItemList for [I] {
    type Item = I;

    fn items(&self) -> &[I] {
        self
    }
}

/// An item of a borrowed batch. It exists for its error message.
#[diagnostic::on_unimplemented(
    message = "the missing items of a borrowed batch are cloned, and `{Self}` is not `Clone`",
    label = "derive `Clone` for it, or take a `Vec` or a slice of references"
)]
pub trait BorrowedItem: Clone {}

#[diagnostic::do_not_recommend]
impl<I: Clone> BorrowedItem for I {}

/// Clones the missing ones of `items`.
pub fn clone_missing<I: BorrowedItem>(items: &[I], missing: Missing) -> Vec<I> {
    missing.positions().map(|position| items[position].clone()).collect()
}

/// The type of one item's result.
#[must_use]
pub fn item_type<R: BatchOutput>(_: PhantomData<R>) -> PhantomData<R::Item> {
    PhantomData
}

/// With [`PanicsOnWrongLength`], lets method resolution find whether an output can hold the error.
pub trait ReturnsWrongLength<R> {
    /// What becomes of a result of the wrong length.
    fn a2a_wrong_length(&self) -> fn(WrongLength) -> R;
}

impl<T, E: From<WrongLength>> ReturnsWrongLength<Result<T, E>> for PhantomData<Result<T, E>> {
    fn a2a_wrong_length(&self) -> fn(WrongLength) -> Result<T, E> {
        |error| Err(error.into())
    }
}

/// See [`ReturnsWrongLength`].
pub trait PanicsOnWrongLength<R> {
    /// What becomes of a result of the wrong length.
    fn a2a_wrong_length(&self) -> fn(WrongLength) -> R {
        |error| panic!("{error}")
    }
}

impl<R> PanicsOnWrongLength<R> for &PhantomData<R> {}

/// The body of a handler without `chunk`, which is called once at most.
///
/// # Panics
///
/// If it is called again.
pub fn at_most_once<R>(body: impl FnOnce(Missing) -> R) -> impl FnMut(Missing) -> R {
    let mut body = Some(body);
    move |missing| body.take().expect("without `chunk`, a batch has one run")(missing)
}

/// An argument of a handler with `chunk`. It exists for its error message.
#[diagnostic::on_unimplemented(
    message = "with `chunk` the body runs several times, and `{Self}` is not `Clone`",
    label = "take a reference to it"
)]
pub trait ForEachChunk: Clone {}

#[diagnostic::do_not_recommend]
impl<A: Clone> ForEachChunk for A {}

/// A copy of `argument` for one run of the body.
pub fn for_chunk<A: ForEachChunk>(argument: &A) -> A {
    argument.clone()
}
