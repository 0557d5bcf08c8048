//! What the code that our macros generate calls. It may change in any release.

mod constant;
mod each;
mod predicate;
pub mod stream;

pub use serde::Serialize;

pub use self::constant::{DurationConstant, DurationReader, TtlReader, reader_for};
pub use self::each::{
    BorrowedItem, ItemList, PanicsOnWrongLength, ReturnsWrongLength, at_most_once, clone_missing,
    for_chunk, item_type,
};
pub use self::predicate::{WholeResult, cache_if};
pub use crate::call::{Batch, BatchOutput, Handler, Lookup, Missing};
pub use crate::key::{BySerde, CommonParts, Encoded, Fields, KeyEncoder, KeyPart, KeyWriter};
pub use crate::manager::{WriteGuard, lookup};
pub use crate::policy::{ExpiryPolicy, Ttl};
pub use crate::value::{ByDebug, ByEq, ByHash, Fallible, FallibleKind, Plain, PlainKind, Traits};

/// Stands for its argument, if `detach` can be used.
#[cfg(feature = "tokio")]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_tokio {
    ($($code:tt)*) => { $($code)* };
}

/// Stands for its argument, if `detach` can be used.
#[cfg(not(feature = "tokio"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_tokio {
    ($($code:tt)*) => {
        ::core::compile_error!("`detach` needs the feature `tokio` of `a2a-cache`")
    };
}

pub use __with_tokio as with_tokio;
