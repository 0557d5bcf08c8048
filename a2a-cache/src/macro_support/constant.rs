//! Reads a constant given to `ttl` or to a stale option, at compile time.
//!
//! A `const fn` can't call a trait's methods, so each accepted type has a reader with inherent
//! ones. A panic in them is a compile error, for the values that are also refused as literals.
//! Only a full build evaluates them, so these cases are tested here and not with `trybuild`:
//!
//! ```compile_fail,E0080
//! #[a2a_cache::a2a_cached(ttl = std::time::Duration::ZERO)]
//! fn handler() {}
//! handler();
//! ```
//!
//! ```compile_fail,E0080
//! #[a2a_cache::a2a_cached(ttl = a2a_cache::Ttl::After(std::time::Duration::ZERO))]
//! fn handler() {}
//! handler();
//! ```
//!
//! ```compile_fail,E0080
//! #[a2a_cache::a2a_cached(stale_if_error = std::time::Duration::ZERO)]
//! fn handler() {}
//! handler();
//! ```
//!
//! ```compile_fail,E0080
//! #[a2a_cache::a2a_cached(stale_while_revalidate = a2a_cache::Ttl::Never)]
//! fn handler() {}
//! handler();
//! ```

use std::time::Duration;

use crate::policy::Ttl;

/// A type that `ttl` and the stale options accept.
#[diagnostic::on_unimplemented(
    message = "expected a `Duration` or a `Ttl`, found `{Self}`",
    label = "write a constant such as `Duration::from_secs(600)`, or a literal such as \"10m\""
)]
pub trait DurationConstant {
    /// What converts it.
    type Reader;
    /// The reader.
    const READER: Self::Reader;
}

#[diagnostic::do_not_recommend]
impl DurationConstant for Duration {
    type Reader = DurationReader;
    const READER: DurationReader = DurationReader;
}

#[diagnostic::do_not_recommend]
impl DurationConstant for Ttl {
    type Reader = TtlReader;
    const READER: TtlReader = TtlReader;
}

/// The reader for a constant's type.
#[must_use]
pub const fn reader_for<T: DurationConstant>(_: &T) -> T::Reader {
    T::READER
}

/// Reads a [`Duration`].
pub struct DurationReader;

impl DurationReader {
    /// The value of `ttl`.
    #[must_use]
    #[track_caller]
    pub const fn ttl(self, duration: Duration) -> Ttl {
        Ttl::After(above_zero(duration))
    }

    /// The value of a stale option.
    #[must_use]
    #[track_caller]
    pub const fn stale_window(self, duration: Duration) -> Duration {
        above_zero(duration)
    }
}

/// Reads a [`Ttl`].
pub struct TtlReader;

impl TtlReader {
    /// The value of `ttl`.
    #[must_use]
    #[track_caller]
    pub const fn ttl(self, ttl: Ttl) -> Ttl {
        match ttl {
            Ttl::After(duration) => Ttl::After(above_zero(duration)),
            Ttl::Never => Ttl::Never,
        }
    }

    /// The value of a stale option.
    #[must_use]
    #[track_caller]
    pub const fn stale_window(self, ttl: Ttl) -> Duration {
        above_zero(finite(ttl))
    }
}

#[track_caller]
const fn above_zero(duration: Duration) -> Duration {
    assert!(!duration.is_zero(), "expected a duration above zero");
    duration
}

#[track_caller]
const fn finite(ttl: Ttl) -> Duration {
    match ttl {
        Ttl::After(duration) => duration,
        Ttl::Never => panic!("only `ttl` can be `Ttl::Never`; write a duration"),
    }
}
