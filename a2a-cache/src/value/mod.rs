//! What can be stored: which part of a result, whether it survives JSON, and what it weighs.

mod debug_text;
mod known;
mod round_trip;
mod shape;
mod stable_json;
mod storable;
mod traits;
mod unfinished;
mod verdict;
mod weight;

pub(crate) use self::shape::{Codec, ResultPart, Shape};
pub use self::shape::{Fallible, FallibleKind, Plain, PlainKind, Stores};
pub use self::storable::Storable;
pub(crate) use self::storable::{ErasedValue, WeighedValue};
pub use self::traits::{ByDebug, ByEq, ByHash, Traits};
pub(crate) use self::verdict::Verdict;
pub(crate) use self::weight::allocation;
