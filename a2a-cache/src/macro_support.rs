//! What the code that `#[a2a_cached]` generates calls. It may change in any release.

mod constant;
mod each;
mod predicate;
pub mod stream;

pub use self::constant::{DurationConstant, DurationReader, TtlReader, reader_for};
pub use self::each::{
    BorrowedItem, ItemList, PanicsOnWrongLength, ReturnsWrongLength, clone_missing, item_type,
};
pub use self::predicate::{WholeResult, cache_if};
pub use crate::call::{Batch, BatchOutput, Handler, Lookup, Missing};
pub use crate::key::inspect::traits::{ByDebug, ByEq, ByHash, ByRoundTrip, Probe, Traits};
pub use crate::key::{Argument, CommonParts, KeyWriter, Origin};
pub use crate::manager::lookup;
pub use crate::policy::{ExpiryPolicy, Ttl};
pub use crate::value::{Fallible, FallibleKind, Plain, PlainKind};
