//! Writes a value by its `Serialize`: a result, a part under `BySerde`, or one of a type that hides nothing.

#![expect(clippy::inline_always, reason = "names are constants that fold into stores")]

use std::any::type_name;

use serde::Serialize;
use serde::ser::{self, Serializer};

use super::encode::{Mark, Result, Unordered};
use super::{BySerde, EncodeError, Encoder};

macro_rules! integers {
    ($($method:ident $type:ty as $bits:ty => $mark:ident,)*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result {
            self.integer(Mark::$mark, <$bits>::from_ne_bytes(number.to_ne_bytes()).into())
        }
    )*};
}

impl<'a> Serializer for &'a mut Encoder {
    type Ok = ();
    type Error = EncodeError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Entries<'a>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    integers! {
        serialize_i8 i8 as u8 => I8,
        serialize_i16 i16 as u16 => I16,
        serialize_i32 i32 as u32 => I32,
        serialize_i64 i64 as u64 => I64,
        serialize_i128 i128 as u128 => I128,
        serialize_u8 u8 as u8 => U8,
        serialize_u16 u16 as u16 => U16,
        serialize_u32 u32 as u32 => U32,
        serialize_u64 u64 as u64 => U64,
        serialize_u128 u128 as u128 => U128,
    }

    #[inline]
    fn serialize_f32(self, number: f32) -> Result {
        self.out.tagged(Mark::F32 as u8, &number.to_be_bytes())
    }

    #[inline]
    fn serialize_f64(self, number: f64) -> Result {
        self.out.tagged(Mark::F64 as u8, &number.to_be_bytes())
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result {
        self.out.tagged(Mark::Bool as u8, &[value.into()])
    }

    fn serialize_char(self, value: char) -> Result {
        self.text(Mark::Char, value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result {
        self.string(value)
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.blob(value)
    }

    #[inline]
    fn serialize_none(self) -> Result {
        self.mark(Mark::None)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.wrapped(|encoder| encoder.serialized(value))
    }

    #[inline]
    fn serialize_unit(self) -> Result {
        self.mark(Mark::Unit)
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result {
        self.text(Mark::Struct, name)?;
        self.mark(Mark::End)
    }

    #[inline]
    fn serialize_unit_variant(self, name: &'static str, _: u32, variant: &'static str) -> Result {
        self.variant(name, variant)?;
        self.mark(Mark::End)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result {
        self.text(Mark::Struct, name)?;
        self.wrapped(|encoder| encoder.serialized(value))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        self.variant(name, variant)?;
        self.wrapped(|encoder| encoder.serialized(value))
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        self.open(Mark::Seq).map(|()| self)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self> {
        self.open(Mark::Tuple).map(|()| self)
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Self> {
        self.text(Mark::Struct, name)?;
        self.open(Mark::Tuple).map(|()| self)
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self> {
        self.variant(name, variant)?;
        self.open(Mark::Tuple).map(|()| self)
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Entries<'a>> {
        Ok(Entries { map: self.open_unordered(Mark::Map)?, encoder: self })
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Self> {
        self.text(Mark::Struct, name)?;
        self.open(Mark::Field).map(|()| self)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self> {
        self.variant(name, variant)?;
        self.open(Mark::Field).map(|()| self)
    }

    /// Serde has no sets, so only its type's name tells a `HashSet` from a list.
    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result {
        if type_name::<I>().starts_with("&std::collections::hash::set::HashSet<") {
            self.set(items.into_iter().map(BySerde))
        } else {
            self.list(Mark::Seq, items.into_iter().map(BySerde))
        }
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?),)*) => {$(
        impl ser::$trait for &mut Encoder {
            type Ok = ();
            type Error = EncodeError;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result {
                $(self.text(Mark::Field, $name)?;)?
                self.serialized(value)
            }

            #[inline]
            fn end(self) -> Result {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name),
    SerializeStructVariant::serialize_field(name),
}

pub(crate) struct Entries<'a> {
    encoder: &'a mut Encoder,
    map: Unordered,
}

impl ser::SerializeMap for Entries<'_> {
    type Ok = ();
    type Error = EncodeError;

    #[inline(always)]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        self.encoder.entry(|encoder| encoder.serialized(key))
    }

    #[inline(always)]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.encoder.serialized(value)
    }

    #[inline]
    fn end(self) -> Result {
        self.encoder.close_unordered(&self.map)
    }
}
