//! The adapter's methods for handlers that return a stream.

use std::fmt::Debug;

use futures_core::Stream;

use super::sealed::{Accepts, Identity};
use super::{A2aCacheAdapter, Fallible, Plain, Stores};
use crate::call::{Deferred, Items, Sharing, StreamCall};
use crate::error::StreamError;
use crate::key::KeyPart;
use crate::value::Storable;

/// A way, [`Plain`] or [`Fallible`], for an adapter to store a stream's items of type `I`.
#[diagnostic::on_unimplemented(
    message = "items of type `{I}` can't be stored in the cache",
    label = "an item must be `Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static`",
    note = "for a `Result` whose error can't have these, write `adapter.fallible()`"
)]
pub trait StoresItems<I> {
    /// The part of an item that is stored. `cache_if` gets a `Vec` of these.
    type Value: Storable;
    #[doc(hidden)]
    const ITEMS: Items<I, Self::Value>;
}

#[diagnostic::do_not_recommend]
impl<T: Storable + Debug> StoresItems<T> for Plain {
    type Value = T;
    const ITEMS: Items<T, T> = Items::plain(Self::SHAPE);
}

#[diagnostic::do_not_recommend]
impl<T: Storable + Debug, E> StoresItems<Result<T, E>> for Fallible {
    type Value = T;
    const ITEMS: Items<Result<T, E>, T> = Items::fallible(Plain::SHAPE);
}

/// [`StoresItems`], for items that can tell a joiner that the run has failed.
#[diagnostic::on_unimplemented(
    message = "items of type `{I}` can't be shared as they come",
    note = "a `Result`'s error must be `From<a2a_cache::StreamError>`, with `adapter.fallible()`; \
            or write `stream_local` or `astream_local`, whose identical calls wait for the end"
)]
pub trait SharesItems<I>: StoresItems<I> {
    #[doc(hidden)]
    const SHARED_ITEMS: Items<I, Self::Value>;
}

#[diagnostic::do_not_recommend]
impl<T: Storable + Debug> SharesItems<T> for Plain {
    const SHARED_ITEMS: Items<T, T> = Self::ITEMS;
}

#[diagnostic::do_not_recommend]
impl<T: Storable + Debug, E: From<StreamError>> SharesItems<Result<T, E>> for Fallible {
    const SHARED_ITEMS: Items<Result<T, E>, T> = Self::ITEMS.converting_errors();
}

impl<Kind, Id: Identity, Filter: Copy> A2aCacheAdapter<Kind, Id, Filter> {
    /// The items of `handler(payload)`, from the cache if they are there. An identical call that
    /// overlaps gets them as they come. The handler is called when the stream is first polled.
    pub fn stream<H, P, S, I>(
        &self,
        handler: H,
        payload: P,
    ) -> impl Stream<Item = I> + Send + Unpin + use<H, P, S, I, Kind, Id, Filter>
    where
        H: FnOnce(P) -> S + Send + 'static,
        P: KeyPart + Send + 'static,
        S: Stream<Item = I> + Send + 'static,
        I: Send + 'static,
        Kind: SharesItems<I>,
        Filter: Accepts<Vec<Kind::Value>>,
    {
        self.stream_call::<H, _, _, _>(&payload, Kind::SHARED_ITEMS, Some(Sharing::new()))
            .lazy(Deferred::new(move || handler(payload)))
    }

    /// [`stream`](Self::stream) for any stream and any error type. An identical call waits for the end.
    pub fn stream_local<H, P, S, I>(
        &self,
        handler: H,
        payload: P,
    ) -> impl Stream<Item = I> + Unpin + use<H, P, S, I, Kind, Id, Filter>
    where
        H: FnOnce(P) -> S,
        P: KeyPart,
        S: Stream<Item = I>,
        Kind: StoresItems<I>,
        Filter: Accepts<Vec<Kind::Value>>,
    {
        self.stream_call::<H, _, _, _>(&payload, Kind::ITEMS, None)
            .lazy(Deferred::new(move || handler(payload)))
    }

    /// [`stream`](Self::stream) for an async handler that opens a stream.
    ///
    /// # Errors
    ///
    /// The handler's.
    pub async fn astream<H, P, F, S, I, E>(
        &self,
        handler: H,
        payload: P,
    ) -> Result<impl Stream<Item = I> + Send + Unpin + use<H, P, F, S, I, E, Kind, Id, Filter>, E>
    where
        H: FnOnce(P) -> F,
        P: KeyPart,
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = I> + Send + 'static,
        I: Send + 'static,
        Kind: SharesItems<I>,
        Filter: Accepts<Vec<Kind::Value>>,
    {
        self.stream_call::<H, _, _, _>(&payload, Kind::SHARED_ITEMS, Some(Sharing::new()))
            .aopen(async move { handler(payload).await })
            .await
    }

    /// [`stream_local`](Self::stream_local) for an async handler that opens a stream.
    ///
    /// # Errors
    ///
    /// The handler's.
    pub async fn astream_local<H, P, F, S, I, E>(
        &self,
        handler: H,
        payload: P,
    ) -> Result<impl Stream<Item = I> + Unpin + use<H, P, F, S, I, E, Kind, Id, Filter>, E>
    where
        H: FnOnce(P) -> F,
        P: KeyPart,
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = I>,
        Kind: StoresItems<I>,
        Filter: Accepts<Vec<Kind::Value>>,
    {
        self.stream_call::<H, _, _, _>(&payload, Kind::ITEMS, None)
            .aopen(async move { handler(payload).await })
            .await
    }

    fn stream_call<H, S: Stream<Item = I>, I, T: Storable>(
        &self,
        payload: &impl KeyPart,
        items: Items<I, T>,
        sharing: Option<Sharing<S, I, T>>,
    ) -> StreamCall<S, I, T>
    where
        Filter: Accepts<Vec<T>>,
    {
        StreamCall::new(self.lookup_as::<H, _, _>(payload, items.shape), items, sharing)
    }
}
