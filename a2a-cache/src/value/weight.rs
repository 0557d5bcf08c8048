//! Estimates the memory that a value occupies, from what its `Serialize` shows.
//!
//! Serialized size is no guide: `{"a":1}` is 7 bytes of JSON and some 700 as a `Value`.

use serde::Serialize;
use serde::ser::{self, Serializer};
use serde_json::Value;

use crate::key::EncodeError;

/// The size of a `String` or `Vec`, and a guess at a field or variant that shows nothing.
const HANDLE: usize = 3 * size_of::<usize>();
/// A `BTreeMap` allocates this many slots for even one entry.
const MAP_NODE_SLOTS: usize = 11;
/// Items further apart than this are taken to be in boxes of their own.
const MAX_STRIDE: usize = 2048;

/// The bytes that `value` occupies in a box, erring on the high side.
pub(crate) fn weigh<T: Serialize + ?Sized>(value: &T) -> Result<usize, EncodeError> {
    let mut scale = Scale { heap: 0, landmark: None };
    let inline = scale.inline(value)?;
    Ok(allocation(inline) + scale.heap)
}

/// What a typical allocator takes for a request of `bytes`.
pub(crate) fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}

/// Adds up allocations. Each method returns the bytes that the value takes inside its owner.
struct Scale {
    heap: usize,
    /// The address of the first field seen in the current item of a list.
    landmark: Option<usize>,
}

type Inline = Result<usize, EncodeError>;

impl Scale {
    fn inline<T: Serialize + ?Sized>(&mut self, value: &T) -> Inline {
        let shown = value.serialize(&mut *self)?;
        // Collections lend their items, so `size_of_val` sees only a reference to them.
        let is_json = [typeid::of::<Value>(), typeid::of::<&Value>()].contains(&typeid::of::<T>());
        Ok(match size_of_val(value) {
            _ if is_json => size_of::<Value>(),
            size if size > size_of::<usize>() => shown.max(size),
            _ => shown,
        })
    }

    fn tagged<T: Serialize + ?Sized>(&mut self, value: &T) -> Inline {
        self.sight(value);
        Ok(self.inline(value)? + size_of::<usize>())
    }

    fn sight<T: ?Sized>(&mut self, field: &T) {
        // A serializer may lend a temporary, such as a tag, where a field would be.
        if size_of_val(field) > 0 && typeid::of::<T>() != typeid::of::<&str>() {
            self.landmark.get_or_insert(std::ptr::from_ref(field).addr());
        }
    }

    #[expect(clippy::unnecessary_wraps, reason = "it starts each of serde's compound traits")]
    fn open(&mut self) -> Result<Parts<'_>, EncodeError> {
        Ok(Parts {
            scale: self,
            count: 0,
            total: 0,
            widest: 0,
            widest_key: 0,
            last_landmark: None,
            stride: None,
        })
    }
}

macro_rules! scalars {
    ($($method:ident $type:ty),*) => {$(
        fn $method(self, _: $type) -> Inline {
            Ok(size_of::<$type>())
        }
    )*};
}

macro_rules! openers {
    ($($method:ident($($argument:ty),*) -> $compound:ident;)*) => {$(
        type $compound = Parts<'a>;

        fn $method(self, $(_: $argument),*) -> Result<Parts<'a>, EncodeError> {
            self.open()
        }
    )*};
}

impl<'a> Serializer for &'a mut Scale {
    type Ok = usize;
    type Error = EncodeError;

    scalars!(serialize_bool bool, serialize_char char, serialize_f32 f32, serialize_f64 f64);
    scalars!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    scalars!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);
    scalars!(serialize_i128 i128, serialize_u128 u128);

    openers! {
        serialize_seq(Option<usize>) -> SerializeSeq;
        serialize_map(Option<usize>) -> SerializeMap;
        serialize_tuple(usize) -> SerializeTuple;
        serialize_tuple_struct(&'static str, usize) -> SerializeTupleStruct;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> SerializeTupleVariant;
        serialize_struct(&'static str, usize) -> SerializeStruct;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> SerializeStructVariant;
    }

    fn serialize_str(self, text: &str) -> Inline {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Inline {
        self.heap += allocation(bytes.len());
        Ok(HANDLE)
    }

    fn serialize_none(self) -> Inline {
        Ok(HANDLE)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Inline {
        self.tagged(value)
    }

    fn serialize_unit(self) -> Inline {
        Ok(HANDLE)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Inline {
        Ok(HANDLE)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, _: &'static str) -> Inline {
        Ok(HANDLE)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Inline {
        self.inline(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Inline {
        self.tagged(value)
    }
}

/// The fields, items or entries of one value.
struct Parts<'a> {
    scale: &'a mut Scale,
    count: usize,
    total: usize,
    /// The items of a collection are all as wide as its widest.
    widest: usize,
    widest_key: usize,
    last_landmark: Option<usize>,
    /// The least distance between neighbours in a list. An enum is as wide as its widest variant,
    /// and where that is absent, only this shows it.
    stride: Option<usize>,
}

impl Parts<'_> {
    fn add<T: Serialize + ?Sized>(&mut self, part: &T) -> Result<(), EncodeError> {
        let inline = self.scale.inline(part)?;
        self.count += 1;
        self.total += inline;
        self.widest = self.widest.max(inline);
        Ok(())
    }
}

macro_rules! records {
    ($($trait:ident::$method:ident($($name:ty)?) $($skip:ident)?;)*) => {$(
        impl ser::$trait for Parts<'_> {
            type Ok = usize;
            type Error = EncodeError;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Result<(), EncodeError> {
                self.scale.sight(part);
                self.add(part)
            }

            $(fn $skip(&mut self, _: &'static str) -> Result<(), EncodeError> {
                self.total += HANDLE;
                Ok(())
            })?

            fn end(self) -> Inline {
                Ok(self.total)
            }
        }
    )*};
}

records! {
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(&'static str) skip_field;
    SerializeStructVariant::serialize_field(&'static str) skip_field;
}

impl ser::SerializeSeq for Parts<'_> {
    type Ok = usize;
    type Error = EncodeError;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), EncodeError> {
        let outer = self.scale.landmark.take();
        self.add(item)?;
        let landmark = std::mem::replace(&mut self.scale.landmark, outer);
        let distance =
            landmark.zip(self.last_landmark).and_then(|(this, last)| this.checked_sub(last));
        self.stride = self.stride.into_iter().chain(distance.filter(|d| *d <= MAX_STRIDE)).min();
        self.last_landmark = landmark;
        Ok(())
    }

    fn end(self) -> Inline {
        self.scale.heap += allocation(self.count * self.widest.max(self.stride.unwrap_or(0)));
        Ok(HANDLE)
    }
}

impl ser::SerializeMap for Parts<'_> {
    type Ok = usize;
    type Error = EncodeError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), EncodeError> {
        self.widest_key = self.widest_key.max(self.scale.inline(key)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), EncodeError> {
        self.add(value)
    }

    /// Trees and hash tables both run about half full at worst.
    fn end(self) -> Inline {
        let slots = if self.count == 0 { 0 } else { (2 * self.count).max(MAP_NODE_SLOTS) };
        self.scale.heap += allocation(slots * (self.widest_key + self.widest));
        Ok(2 * HANDLE)
    }
}
