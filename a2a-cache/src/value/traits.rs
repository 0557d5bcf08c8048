//! Uses a result's `Hash`, `Debug` and `PartialEq` if it has them, without requiring any.
//!
//! The macro writes `(&&probe).a2a_hash()` where the type is known. Method resolution takes the impl
//! for `&ResultProbe` if its bounds hold, and otherwise the one for `ResultProbe`, which gives `None`.

use std::any::Any;
use std::fmt::{self, Debug, Formatter};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

type HashFn = fn(&dyn Any, &mut dyn Hasher);
pub(super) type DebugFn = fn(&dyn Any, &mut Formatter<'_>) -> fmt::Result;
type EqFn = fn(&dyn Any, &dyn Any) -> bool;

/// The ways to tell two values of one stored type apart.
#[derive(Clone, Copy)]
pub struct Traits {
    /// Its `Hash`.
    pub hash: Option<HashFn>,
    /// Its `Debug`.
    pub debug: Option<DebugFn>,
    /// Its `PartialEq`.
    pub eq: Option<EqFn>,
}

impl Traits {
    pub(super) const NONE: Self = Self { hash: None, debug: None, eq: None };
}

/// Stands for the stored type `T`.
pub struct ResultProbe<T>(pub(super) PhantomData<T>);

fn typed<T: 'static>(value: &dyn Any) -> &T {
    value.downcast_ref().expect("a handler's identity fixes its stored type")
}

pub(super) const fn debug_of<T: Debug + 'static>() -> DebugFn {
    |value, out| typed::<T>(value).fmt(out)
}

macro_rules! probes {
    ($($probe:ident::$method:ident finds $bound:ident: $function:ty = $found:expr;)*) => {$(
        #[doc = concat!("Finds `", stringify!($bound), "`.")]
        pub trait $probe {
            /// The function, if there is one.
            fn $method(&self) -> Option<$function> {
                None
            }
        }

        impl<T> $probe for ResultProbe<T> {}

        impl<T: $bound + 'static> $probe for &ResultProbe<T> {
            fn $method(&self) -> Option<$function> {
                Some($found)
            }
        }
    )*};
}

probes! {
    ByHash::a2a_hash finds Hash: HashFn = |value, mut hasher| typed::<T>(value).hash(&mut hasher);
    ByDebug::a2a_debug finds Debug: DebugFn = debug_of::<T>();
    ByEq::a2a_eq finds PartialEq: EqFn = |a, b| typed::<T>(a) == typed::<T>(b);
}
