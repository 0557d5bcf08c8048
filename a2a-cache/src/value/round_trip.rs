//! Decides whether a result comes back from its JSON as it was, in ways that `Serialize` can't see.

use std::any::{Any, type_name};
use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;

use crate::key::catch_panic;
use crate::key::inspect::surplus::Omission;
use crate::key::inspect::traits::{
    ByDebug, ByEq, ByHash, DebugFn, EqFn, HashFn, Traits, Transcript,
};
use crate::key::inspect::{Coverage, debug_text, is_plain, surplus};
use crate::policy::{Limits, NotShareable};
use crate::value::ErasedValue;

/// Stands for the stored type `T`, as [`Probe`](crate::key::inspect::traits::Probe) does for an argument's.
pub struct ResultProbe<T>(pub(crate) PhantomData<T>);

fn typed<T: 'static>(value: &dyn Any) -> &T {
    value.downcast_ref().expect("a handler's identity fixes its stored type")
}

pub(crate) const fn debug_of<T: Debug + 'static>() -> DebugFn<dyn Any> {
    |value, out| typed::<T>(value).fmt(out)
}

impl<T> ByHash<dyn Any> for ResultProbe<T> {}
impl<T> ByDebug<dyn Any> for ResultProbe<T> {}
impl<T> ByEq<dyn Any> for ResultProbe<T> {}

impl<T: Hash + 'static> ByHash<dyn Any> for &ResultProbe<T> {
    fn a2a_hash(&self) -> Option<HashFn<dyn Any>> {
        Some(|value, mut hasher| typed::<T>(value).hash(&mut hasher))
    }
}

impl<T: Debug + 'static> ByDebug<dyn Any> for &ResultProbe<T> {
    fn a2a_debug(&self) -> Option<DebugFn<dyn Any>> {
        Some(debug_of::<T>())
    }
}

impl<T: PartialEq + 'static> ByEq<dyn Any> for &ResultProbe<T> {
    fn a2a_eq(&self) -> Option<EqFn<dyn Any>> {
        Some(|a, b| typed::<T>(a) == typed::<T>(b))
    }
}

/// How the values of one stored type are compared.
#[derive(Clone, Copy)]
pub(crate) struct Comparison {
    pub traits: Traits<dyn Any>,
    is_plain: fn() -> bool,
}

impl Comparison {
    pub(crate) const fn of<T>() -> Self {
        Self { traits: Traits::NONE, is_plain: || is_plain(type_name::<T>()) }
    }

    /// Refuses a value if a change in it could go unseen.
    pub(crate) fn check(
        &self,
        value: &dyn ErasedValue,
        limits: Limits,
    ) -> Result<(), NotShareable> {
        if (self.is_plain)() {
            return Ok(());
        }
        let outline = catch_panic(|| value.outline()).map_err(|_| NotShareable::Lossy)?;
        if outline.masked {
            return Err(NotShareable::Masked);
        }
        let Traits { hash, debug, eq } = self.traits;
        let hashed =
            hash.map(|hash| catch_panic(|| Ok(surplus::hashed(&outline, value as &dyn Any, hash))));
        let hashed = hashed.transpose().map_err(|_| NotShareable::Unverified)?.unwrap_or_default();
        let is_visible = match debug {
            _ if hashed.more => true,
            // `PartialEq` may compare only an id, so it does not vouch for a skipped field.
            None => !self.traits.is_empty() && outline.skipped_bytes == 0,
            Some(debug) => {
                let text = print(value, debug, limits).ok_or(NotShareable::Unverified)?;
                let printed = surplus::printed(&outline, &text);
                let has_gap = outline.coverage == Coverage::Partial && !printed.more;
                if hash.is_none() && eq.is_none() {
                    !(printed.mask || printed.ellipsis || has_gap || printed.omission.is_some())
                } else {
                    !matches!(printed.omission, Some(Omission::Bytes | Omission::BareName))
                }
            }
        };
        is_visible.then_some(()).ok_or(NotShareable::Unverified)
    }

    /// Whether each trait that the type has finds the two alike.
    pub(crate) fn same(&self, a: &dyn Any, b: &dyn Any, limits: Limits) -> bool {
        let Traits { hash, debug, eq } = self.traits;
        let transcript = |value| {
            let mut bytes = Vec::new();
            if let Some(hash) = hash {
                hash(value, &mut Transcript(&mut bytes));
            }
            if let Some(debug) = debug {
                debug_text::append_sorted(&print(value, debug, limits)?, &mut bytes);
            }
            Some(bytes)
        };
        match eq {
            Some(eq) if !eq(a, b) => false,
            Some(_) if (self.is_plain)() => true,
            _ => transcript(a).is_some_and(|a| Some(a) == transcript(b)),
        }
    }
}

fn print(value: &dyn Any, debug: DebugFn<dyn Any>, limits: Limits) -> Option<String> {
    let mut text = String::new();
    catch_panic(|| debug_text::print(value, debug, limits.printed_bytes(), &mut text)).ok()?;
    Some(text)
}
