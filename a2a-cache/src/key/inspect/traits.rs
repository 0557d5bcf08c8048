//! Uses a type's `Hash`, `Debug` and `PartialEq` if it has them, without requiring any.
//!
//! The macro writes `(&&probe).a2a_hash()` where the type is known. Method resolution takes the impl
//! for `&Probe` if its bounds hold, and otherwise the one for `Probe`, which gives `None`.
//! `Hash` has a step between the two, for a `HashMap` or `HashSet` whose contents have it.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Debug, Formatter};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

pub(crate) type HashFn<T> = fn(&T, &mut dyn HashSink);
pub(crate) type DebugFn<T> = fn(&T, &mut Formatter<'_>) -> fmt::Result;
pub(crate) type EqFn<T> = fn(&T, &T) -> bool;
pub(crate) type RoundTripFn<T> = fn(&T) -> Option<bool>;

/// The ways to tell two values of `T` apart.
pub struct Traits<T: ?Sized> {
    /// Its `Hash`.
    pub hash: Option<HashFn<T>>,
    /// Its `Debug`.
    pub debug: Option<DebugFn<T>>,
    /// Its `PartialEq`.
    pub eq: Option<EqFn<T>>,
}

impl<T: ?Sized> Traits<T> {
    pub(crate) const NONE: Self = Self { hash: None, debug: None, eq: None };

    pub(crate) fn is_empty(&self) -> bool {
        self.hash.is_none() && self.debug.is_none() && self.eq.is_none()
    }
}

impl<T: ?Sized> Clone for Traits<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Traits<T> {}

/// Stands for an argument's type.
pub struct Probe<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Deref for Probe<T> {
    type Target = PhantomData<T>;

    fn deref(&self) -> &PhantomData<T> {
        &self.0
    }
}

impl<T: ?Sized> Probe<T> {
    /// The probe for the type of `value`.
    #[inline]
    pub fn of(_value: &T) -> Self {
        Self(PhantomData)
    }
}

/// Finds `Hash`.
pub trait ByHash<T: ?Sized> {
    /// The function, if there is one.
    fn a2a_hash(&self) -> Option<HashFn<T>> {
        None
    }
}

impl<T: ?Sized> ByHash<T> for PhantomData<T> {}

impl<K: Hash, V: Hash, S> ByHash<HashMap<K, V, S>> for Probe<HashMap<K, V, S>> {
    fn a2a_hash(&self) -> Option<HashFn<HashMap<K, V, S>>> {
        Some(|map, hasher| hash_in_order(map.iter(), hasher))
    }
}

impl<T: Hash, S> ByHash<HashSet<T, S>> for Probe<HashSet<T, S>> {
    fn a2a_hash(&self) -> Option<HashFn<HashSet<T, S>>> {
        Some(|set, hasher| hash_in_order(set.iter(), hasher))
    }
}

/// Hashes `items` alike in whichever order they come.
fn hash_in_order(items: impl Iterator<Item: Hash>, sink: &mut dyn HashSink) {
    let mut items: Vec<_> = items.collect();
    items.sort_by_cached_key(|item| {
        let mut bytes = Vec::new();
        item.hash(&mut Transcript(&mut bytes));
        bytes
    });
    hash_into(&items, sink);
}

fn hash_into<T: Hash + ?Sized>(value: &T, mut sink: &mut dyn HashSink) {
    match sink.transcript() {
        Some(bytes) => value.hash(&mut Transcript(bytes)),
        None => value.hash(&mut sink),
    }
}

impl<T: Hash + ?Sized> ByHash<T> for &Probe<T> {
    fn a2a_hash(&self) -> Option<HashFn<T>> {
        Some(hash_into)
    }
}

/// Finds `Debug`.
pub trait ByDebug<T: ?Sized> {
    /// The function, if there is one.
    fn a2a_debug(&self) -> Option<DebugFn<T>> {
        None
    }
}

impl<T: ?Sized> ByDebug<T> for Probe<T> {}

impl<T: Debug + ?Sized> ByDebug<T> for &Probe<T> {
    fn a2a_debug(&self) -> Option<DebugFn<T>> {
        Some(T::fmt)
    }
}

/// Finds `PartialEq`.
pub trait ByEq<T: ?Sized> {
    /// The function, if there is one.
    fn a2a_eq(&self) -> Option<EqFn<T>> {
        None
    }
}

impl<T: ?Sized> ByEq<T> for Probe<T> {}

impl<T: PartialEq + ?Sized> ByEq<T> for &Probe<T> {
    fn a2a_eq(&self) -> Option<EqFn<T>> {
        Some(T::eq)
    }
}

/// Finds `PartialEq` with `Deserialize`. An argument may borrow, so the cache can't keep one to compare
/// with the next. It compares each with the value that its serialized form stands for.
pub trait ByRoundTrip<'de, T: ?Sized> {
    /// A function that tells whether a value equals its copy, or gives `None` if JSON can't hold it.
    fn a2a_round_trip(&self) -> Option<RoundTripFn<T>> {
        None
    }
}

impl<T: ?Sized> ByRoundTrip<'_, T> for Probe<T> {}

impl<'de, T: PartialEq + Serialize + Deserialize<'de>> ByRoundTrip<'de, T> for &Probe<T> {
    fn a2a_round_trip(&self) -> Option<RoundTripFn<T>> {
        Some(|value| {
            let copy = T::deserialize(serde_json::to_value(value).ok()?).ok()?;
            if copy == *value {
                return Some(true);
            }
            crate::key::serialize_alike(value, &copy).then_some(false)
        })
    }
}

/// What a [`HashFn`] writes to.
pub trait HashSink: Hasher {
    /// The bytes of a transcript. Every hit fills one, and saves a virtual call on each write this way.
    fn transcript(&mut self) -> Option<&mut Vec<u8>> {
        None
    }
}

/// Collects all that a `Hash` writes, so that no two different inputs can collide.
pub(crate) struct Transcript<'a>(pub &'a mut Vec<u8>);

impl HashSink for Transcript<'_> {
    fn transcript(&mut self) -> Option<&mut Vec<u8>> {
        Some(self.0)
    }
}

impl Hasher for Transcript<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    fn write_u8(&mut self, byte: u8) {
        self.0.push(byte);
    }

    fn finish(&self) -> u64 {
        0
    }
}
