//! The standard library's types.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::num::{NonZero, Saturating, Wrapping};
use std::ops::{Bound, Deref, Range, RangeBounds, RangeFrom, RangeInclusive, RangeTo};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::rc::{self, Rc};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{self, Arc, LazyLock, Mutex, OnceLock, RwLock};
use std::time::{Duration, SystemTime};

use crate::key::encode::Mark;
use crate::key::{EncodeError, Encoded, Fields, KeyEncoder, KeyPart};

by_serde! {
    (), bool, char, f32, f64, str, String, CStr, CString,
    i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize,
    NonZero<i8>, NonZero<i16>, NonZero<i32>, NonZero<i64>, NonZero<i128>, NonZero<isize>,
    NonZero<u8>, NonZero<u16>, NonZero<u32>, NonZero<u64>, NonZero<u128>, NonZero<usize>,
    AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicUsize,
    Duration, SystemTime, OsStr, OsString,
    IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4,
}

/// A value that is being changed, or whose lock is poisoned, has no key.
fn guarded<T: KeyPart + ?Sized>(
    value: Option<impl Deref<Target = T>>,
    encoder: KeyEncoder<'_>,
) -> Encoded {
    value.map_or(Encoded(Err(EncodeError::Unserializable)), |value| value.encode_key(encoder))
}

// Pointers and wrappers count as what they hold.
parts! {
    [T: KeyPart + ?Sized] &T => |it, encoder| T::encode_key(it, encoder);
    [T: KeyPart + ?Sized] &mut T => |it, encoder| T::encode_key(it, encoder);
    [T: KeyPart + ?Sized] Box<T> => |it, encoder| T::encode_key(it, encoder);
    [T: KeyPart + ?Sized] Rc<T> => |it, encoder| T::encode_key(it, encoder);
    [T: KeyPart + ?Sized] Arc<T> => |it, encoder| T::encode_key(it, encoder);
    [T: KeyPart + ToOwned + ?Sized] Cow<'_, T> => |it, encoder| T::encode_key(it, encoder);
    [P: Deref<Target: KeyPart>] Pin<P> => |it, encoder| (**it).encode_key(encoder);
    [T: KeyPart + ?Sized] rc::Weak<T> => |it, encoder| it.upgrade().encode_key(encoder);
    [T: KeyPart + ?Sized] sync::Weak<T> => |it, encoder| it.upgrade().encode_key(encoder);
    [T: KeyPart + Copy] Cell<T> => |it, encoder| it.get().encode_key(encoder);
    [T: KeyPart + ?Sized] RefCell<T> => |it, encoder| guarded(it.try_borrow().ok(), encoder);
    [T: KeyPart + ?Sized] Mutex<T> => |it, encoder| guarded(it.lock().ok(), encoder);
    [T: KeyPart + ?Sized] RwLock<T> => |it, encoder| guarded(it.read().ok(), encoder);
    [T: KeyPart] OnceLock<T> => |it, encoder| it.get().encode_key(encoder);
    [T: KeyPart, F: FnOnce() -> T] LazyLock<T, F> => |it, encoder| T::encode_key(it, encoder);
    [T: KeyPart] Reverse<T> => |Reverse(it), encoder| it.encode_key(encoder);
    [T: KeyPart] Saturating<T> => |Saturating(it), encoder| it.encode_key(encoder);
    [T: KeyPart] Wrapping<T> => |Wrapping(it), encoder| it.encode_key(encoder);
}

parts! {
    [T: KeyPart] [T] => |it, encoder| Encoded(encoder.0.list(Mark::Seq, it));
    [T: KeyPart] Vec<T> => |it, encoder| Encoded(encoder.0.list(Mark::Seq, it));
    [T: KeyPart] VecDeque<T> => |it, encoder| Encoded(encoder.0.list(Mark::Seq, it));
    [T: KeyPart] LinkedList<T> => |it, encoder| Encoded(encoder.0.list(Mark::Seq, it));
    [T: KeyPart] BTreeSet<T> => |it, encoder| Encoded(encoder.0.list(Mark::Seq, it));
    [T: KeyPart] BinaryHeap<T> => |it, encoder| Encoded(encoder.0.list(Mark::Seq, it));
    [T: KeyPart, const N: usize] [T; N] => |it, encoder| Encoded(encoder.0.list(Mark::Tuple, it));
    [T: KeyPart, S] HashSet<T, S> => |it, encoder| Encoded(encoder.0.set(it));
    [K: KeyPart, V: KeyPart] BTreeMap<K, V> => |it, encoder| Encoded(encoder.0.map(it));
    [K: KeyPart, V: KeyPart, S] HashMap<K, V, S> => |it, encoder| Encoded(encoder.0.map(it));
}

parts! {
    [] Path => |it, encoder| match it.to_str() {
        Some(text) => text.encode_key(encoder),
        None => it.as_os_str().encode_key(encoder),
    };
    [] PathBuf => |it, encoder| it.as_path().encode_key(encoder);
    [] SocketAddr => |it, encoder| match it {
        SocketAddr::V4(address) => address.encode_key(encoder),
        SocketAddr::V6(address) => address.encode_key(encoder),
    };
    // Its text lacks the flow.
    [] SocketAddrV6 => |it, encoder| match it.flowinfo() {
        0 => Encoded(encoder.0.serialized(it)),
        flow => (it.to_string(), flow).encode_key(encoder),
    };
    [] Infallible => |it, _encoder| match *it {};
    [T: ?Sized] PhantomData<T> => |_, encoder| Fields::of_struct(encoder, "PhantomData").unit();
    [T: KeyPart] Option<T> => |it, encoder| Encoded(match it {
        Some(value) => encoder.0.wrapped(|encoder| encoder.part(value)),
        None => encoder.0.mark(Mark::None),
    });
    [T: KeyPart, E: KeyPart] Result<T, E> => |it, encoder| match it {
        Ok(value) => Fields::of_variant(encoder, "Result", "Ok").newtype(value),
        Err(error) => Fields::of_variant(encoder, "Result", "Err").newtype(error),
    };
    [T: KeyPart] Bound<T> => |it, encoder| match it {
        Bound::Included(end) => Fields::of_variant(encoder, "Bound", "Included").newtype(end),
        Bound::Excluded(end) => Fields::of_variant(encoder, "Bound", "Excluded").newtype(end),
        Bound::Unbounded => Fields::of_variant(encoder, "Bound", "Unbounded").unit(),
    };
    [T: KeyPart] Range<T> => |Range { start, end }, encoder| {
        Fields::of_struct(encoder, "Range").named().field("start", start).field("end", end).close()
    };
    [T: KeyPart] RangeInclusive<T> => |it, encoder| {
        let is_exhausted = matches!(it.end_bound(), Bound::Excluded(_));
        let name = if is_exhausted { "Range" } else { "RangeInclusive" };
        let fields = Fields::of_struct(encoder, name).named();
        fields.field("start", it.start()).field("end", it.end()).close()
    };
    [T: KeyPart] RangeFrom<T> => |RangeFrom { start }, encoder| {
        Fields::of_struct(encoder, "RangeFrom").named().field("start", start).close()
    };
    [T: KeyPart] RangeTo<T> => |RangeTo { end }, encoder| {
        Fields::of_struct(encoder, "RangeTo").named().field("end", end).close()
    };
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_type:ident $(, $item:ident $type:ident)*) => {
        parts! {
            [$first_type: KeyPart, $($type: KeyPart),*] ($first_type, $($type),*) =>
                |($first, $($item),*), encoder| {
                    Fields::of_tuple(encoder).unnamed().item($first)$(.item($item))*.close()
                };
        }
        tuples!($($item $type),*);
    };
}

tuples!(a A, b B, c C, d D, e E, f F, g G, h H, i I, j J, k K, l L, m M, n N, o O, p P);
