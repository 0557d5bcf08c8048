//! How a stream's items are taken apart and put together.

use crate::error::StreamError;
use crate::value::Shape;

/// What the cache knows of items of type `I`, whose stored part is `T`. It needs no bounds on `I`.
pub struct Items<I, T> {
    /// Of the stored list.
    pub shape: Shape<Vec<T>>,
    /// The value in an item. An `Err` comes back as it is.
    pub(super) split: fn(I) -> Result<T, I>,
    pub(super) wrap: fn(T) -> I,
    /// Copies an item that is an error.
    pub(super) clone_error: Option<fn(&I) -> Option<I>>,
    /// Makes an item of one of our errors.
    pub(super) convert_error: Option<fn(StreamError) -> I>,
    /// Whether a value is the stream's last.
    pub(super) complete_if: Option<fn(&T) -> bool>,
}

impl<I, T> Clone for Items<I, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I, T> Copy for Items<I, T> {}

impl<I, T> Items<I, T> {
    /// Ends the stream at the first value that `is_last` accepts, and stores no stream that ends without one.
    #[must_use]
    pub fn complete_if(self, is_last: fn(&T) -> bool) -> Self {
        Self { complete_if: Some(is_last), ..self }
    }

    /// Whether a joiner can be told that the run gave an error.
    pub(super) fn can_fail_a_joiner(&self) -> bool {
        self.clone_error.is_some() || self.convert_error.is_some()
    }
}

impl<V: Clone> Items<V, V> {
    /// Items that are stored whole.
    pub(crate) const fn plain(shape: Shape<Vec<V>>) -> Self {
        Self {
            shape,
            split: Ok,
            wrap: |value| value,
            clone_error: Some(|item| Some(item.clone())),
            convert_error: None,
            complete_if: None,
        }
    }
}

impl<T, E> Items<Result<T, E>, T> {
    /// Items whose `Ok` is stored.
    pub(crate) const fn fallible(shape: Shape<Vec<T>>) -> Self {
        Self {
            shape,
            split: |item| item.map_err(Err),
            wrap: Ok,
            clone_error: None,
            convert_error: None,
            complete_if: None,
        }
    }

    pub(crate) const fn cloning_errors(mut self) -> Self
    where
        E: Clone,
    {
        self.clone_error = Some(|item| item.as_ref().err().cloned().map(Err));
        self
    }

    pub(crate) const fn converting_errors(mut self) -> Self
    where
        E: From<StreamError>,
    {
        self.convert_error = Some(|error| Err(error.into()));
        self
    }
}
