//! What the code that `#[a2a_cached]` generates calls. It may change in any release.

pub use crate::call::{Handler, Lookup};
pub use crate::key::inspect::traits::{ByDebug, ByEq, ByHash, ByRoundTrip, Probe, Traits};
pub use crate::key::{Argument, KeyWriter, Origin};
pub use crate::manager::lookup;
pub use crate::policy::{ExpiryPolicy, Ttl};
pub use crate::value::{FallibleKind, PlainKind};
