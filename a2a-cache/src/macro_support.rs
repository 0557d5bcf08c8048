//! What the code that our macros generate calls. It may change in any release.

mod constant;
mod each;
mod predicate;
pub mod stream;

pub use serde::Serialize;

pub use self::constant::{DurationConstant, DurationReader, TtlReader, reader_for};
pub use self::each::{
    BorrowedItem, ItemList, PanicsOnWrongLength, ReturnsWrongLength, clone_missing, item_type,
};
pub use self::predicate::{WholeResult, cache_if};
pub use crate::call::{Batch, BatchOutput, Handler, Lookup, Missing};
pub use crate::key::{BySerde, CommonParts, Encoded, Fields, KeyEncoder, KeyPart, KeyWriter};
pub use crate::manager::{WriteGuard, lookup};
pub use crate::policy::{ExpiryPolicy, Ttl};
pub use crate::value::{ByDebug, ByEq, ByHash, Fallible, FallibleKind, Plain, PlainKind, Traits};
