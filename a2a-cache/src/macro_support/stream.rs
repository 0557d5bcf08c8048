//! What the option `stream` learns from a handler's types.
//!
//! The probes work as [`FallibleKind`](crate::value::FallibleKind) does: of two traits with one method,
//! the compiler picks the first whose bounds the type meets.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::Pin;

use futures_core::Stream;

pub use crate::call::{CachedStream, Deferred, Items, Owning, Sharing, StreamCall};
use crate::error::StreamError;
use crate::value::{Fallible, Plain, Shape, Storable};

/// Finds the stream in a handler's result `R`. `Self` is the kind of `R`.
pub trait Opens<R> {
    /// The handler's stream.
    type Stream;
    /// Why it may fail to open.
    type Error;
    /// `R`, with another stream in it.
    type With<S>;

    /// The stream, or the error.
    #[expect(clippy::missing_errors_doc)]
    fn split(&self, result: R) -> Result<Self::Stream, Self::Error>;

    /// The reverse of `split`, for the stream that the caller gets.
    fn join<S>(&self, _: PhantomData<R>, result: Result<S, Self::Error>) -> Self::With<S>;

    /// The type of the stream.
    fn stream_type(&self, _: PhantomData<R>) -> PhantomData<Self::Stream> {
        PhantomData
    }
}

impl<R> Opens<R> for Plain {
    type Stream = R;
    type Error = Infallible;
    type With<S> = S;

    fn split(&self, stream: R) -> Result<R, Infallible> {
        Ok(stream)
    }

    fn join<S>(&self, _: PhantomData<R>, result: Result<S, Infallible>) -> S {
        let Ok(stream) = result;
        stream
    }
}

impl<R, E> Opens<Result<R, E>> for Fallible {
    type Stream = R;
    type Error = E;
    type With<S> = Result<S, E>;

    fn split(&self, result: Result<R, E>) -> Result<R, E> {
        result
    }

    fn join<S>(&self, _: PhantomData<Result<R, E>>, result: Result<S, E>) -> Result<S, E> {
        result
    }
}

/// Tells the compiler that `body` is called once, and returns an `R`.
pub fn once<R, F: FnOnce() -> R>(_: PhantomData<R>, body: F) -> F {
    body
}

/// A future of `body`'s result, taken apart.
#[expect(clippy::missing_errors_doc)]
pub async fn split_output<K: Opens<R>, R>(
    kind: K,
    _: PhantomData<R>,
    body: impl Future<Output = R>,
) -> Result<K::Stream, K::Error> {
    kind.split(body.await)
}

/// The type of a stream's items.
#[must_use]
pub fn item_type<S: Stream>(_: PhantomData<S>) -> PhantomData<S::Item> {
    PhantomData
}

/// The type that `body` returns. It is never called.
pub fn type_of<R>(_body: impl FnOnce() -> R) -> PhantomData<R> {
    PhantomData
}

/// [`type_of`] for an async body.
pub fn output_of<F: Future>(_body: impl FnOnce() -> F) -> PhantomData<F::Output> {
    PhantomData
}

/// An argument for the body that [`type_of`] is given.
#[must_use]
pub fn any<T>() -> T {
    unreachable!("this only has a type")
}

/// Finds the stored part of items `I`. `Self` is the kind of `I`.
pub trait HoldsValue<I> {
    /// The stored part.
    type Value;

    /// The type of the entry.
    fn list_type(&self, _: PhantomData<I>) -> PhantomData<Vec<Self::Value>> {
        PhantomData
    }

    /// The items of a stream whose entry has `shape`.
    fn items(&self, _: PhantomData<I>, shape: Shape<Vec<Self::Value>>) -> Items<I, Self::Value>
    where
        Self::Value: Clone;
}

impl<T> HoldsValue<T> for Plain {
    type Value = T;

    fn items(&self, _: PhantomData<T>, shape: Shape<Vec<T>>) -> Items<T, T>
    where
        T: Clone,
    {
        Items::plain(shape)
    }
}

impl<T, E> HoldsValue<Result<T, E>> for Fallible {
    type Value = T;

    fn items(&self, _: PhantomData<Result<T, E>>, shape: Shape<Vec<T>>) -> Items<Result<T, E>, T> {
        Items::fallible(shape)
    }
}

/// Declares a probe that adds to [`Items`] what their error type allows, and its fallback.
macro_rules! error_probe {
    ($probe:ident, $fallback:ident, $method:ident, $bound:path, $add:ident) => {
        #[allow(missing_docs)]
        pub trait $probe<I, T> {
            fn $method(&self) -> Items<I, T>;
        }

        impl<T, E: $bound> $probe<Result<T, E>, T> for Items<Result<T, E>, T> {
            fn $method(&self) -> Self {
                self.$add()
            }
        }

        #[allow(missing_docs)]
        pub trait $fallback<I, T> {
            fn $method(&self) -> Items<I, T>;
        }

        impl<I, T> $fallback<I, T> for &Items<I, T> {
            fn $method(&self) -> Items<I, T> {
                **self
            }
        }
    };
}

error_probe!(ErrorClones, ErrorDoesNotClone, a2a_cloning, Clone, cloning_errors);
error_probe!(
    ErrorConverts,
    ErrorDoesNotConvert,
    a2a_converting,
    From<StreamError>,
    converting_errors
);

/// The stream can move to another caller's thread. The macro has seen that it borrows nothing.
pub struct Shareable;

/// The stream stays with its caller.
pub struct Unshareable;

impl Shareable {
    /// The ways to start and join a live run.
    #[must_use]
    pub fn sharing<S, I, T>(self) -> Option<Sharing<S, I, T>>
    where
        S: Stream<Item = I> + Send + 'static,
        I: Send + 'static,
        T: Storable,
    {
        Some(Sharing::new())
    }
}

impl Unshareable {
    /// No way to share a run.
    #[must_use]
    pub fn sharing<S, I, T>(self) -> Option<Sharing<S, I, T>> {
        None
    }
}

/// Probes a stream's type, together with its items'.
pub trait IsSend {
    /// Whether the stream can be shared.
    fn a2a_shareable(&self) -> Shareable {
        Shareable
    }
}

impl<S: Send, I: Send> IsSend for (PhantomData<S>, PhantomData<I>) {}

/// See [`IsSend`].
pub trait IsNotSend {
    /// Whether the stream can be shared.
    fn a2a_shareable(&self) -> Unshareable {
        Unshareable
    }
}

impl<P> IsNotSend for &P {}

/// A stream type that can hold any stream `S`.
#[diagnostic::on_unimplemented(
    message = "a cached stream can't be returned as `{Self}`",
    label = "the cache can't construct this type",
    note = "box it: return `BoxStream<'static, …>` or `Pin<Box<dyn Stream<Item = …> + Send>>`, and \
            end the body with `.boxed()`; or return `impl Stream<Item = …>`"
)]
pub trait BoxOf<S> {
    /// Boxes `stream`.
    fn box_of(stream: S) -> Self;
}

macro_rules! boxes {
    ($([$($bound:ident)*])*) => {$(
        #[diagnostic::do_not_recommend]
        impl<'a, I, S: Stream<Item = I> $(+ $bound)* + 'a> BoxOf<S>
            for Pin<Box<dyn Stream<Item = I> $(+ $bound)* + 'a>>
        {
            fn box_of(stream: S) -> Self {
                Box::pin(stream)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<'a, I, S: Stream<Item = I> $(+ $bound)* + 'a> BoxOf<S>
            for Box<dyn Stream<Item = I> $(+ $bound)* + 'a>
        {
            fn box_of(stream: S) -> Self {
                Box::new(stream)
            }
        }
    )*};
}

boxes!([] [Send] [Send Sync] [Unpin] [Send Unpin] [Send Sync Unpin]);

/// Boxes the stream in `opened` as the handler's type `B`.
#[expect(clippy::missing_errors_doc)]
pub fn boxed<B: BoxOf<S>, S, E>(_: PhantomData<B>, opened: Result<S, E>) -> Result<B, E> {
    opened.map(B::box_of)
}
