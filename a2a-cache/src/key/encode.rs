//! A `Serializer` whose output is equal exactly when the values are.
//!
//! Each value starts with a [`Mark`] and shows where it ends, so no two sequences of values have
//! the same bytes. The entries of maps and hash sets are sorted. Digests of this output name stored
//! answers: to change it is to lose them.

#![expect(clippy::inline_always, reason = "names are constants that fold into stores")]

use std::any::type_name;
use std::cmp::Ordering;

use serde::Serialize;
use serde::ser::{self, Serializer};

use super::buffer::Buffer;
use super::{EncodeError, Limits};

#[derive(Clone, Copy)]
#[repr(u8)]
enum Mark {
    End,
    Unit,
    None,
    Some,
    Bool,
    Char,
    Str,
    Bytes,
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F32,
    F64,
    Seq,
    Set,
    Map,
    Tuple,
    Struct,
    Variant,
    Field,
}

/// Ends a string. UTF-8 never holds this byte.
const STR_END: u8 = 0xFF;

/// `Some` and newtypes are not levels of nesting, but this many of them count as one.
const WRAPPERS_PER_LEVEL: usize = 4;

type Result<T = (), E = EncodeError> = std::result::Result<T, E>;

/// Where one entry of a map or set lies in the output.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    key_end: usize,
    end: usize,
}

#[derive(Default)]
pub(crate) struct Encoder {
    out: Buffer,
    /// The entries of the maps and sets that are open, innermost last.
    spans: Vec<Span>,
    scratch: Vec<u8>,
    levels_left: usize,
    wrappers_left: usize,
}

impl Encoder {
    #[inline]
    pub(crate) fn reset(&mut self, limits: Limits) {
        self.out.reset(limits.bytes);
        self.spans.clear();
        self.levels_left = limits.depth;
        self.wrappers_left = limits.depth.saturating_mul(WRAPPERS_PER_LEVEL);
    }

    #[inline]
    pub(crate) fn encode<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        value.serialize(self)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.out.bytes()
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.out.capacity() + self.scratch.capacity() + self.spans.capacity() * size_of::<Span>()
    }

    /// Whether the encoded value is `None`.
    pub(crate) fn holds_none(&self) -> bool {
        self.bytes() == [Mark::None as u8]
    }

    /// Whether the encoded value is `Err(…)`.
    pub(crate) fn holds_err(&self) -> bool {
        let prefix = [&[Mark::Variant as u8], &b"Result\xFF"[..], &[Mark::Str as u8], b"Err\xFF"];
        self.bytes().starts_with(&prefix.concat())
    }

    #[inline]
    fn mark(&mut self, mark: Mark) -> Result {
        self.out.push(mark as u8)
    }

    #[inline(always)]
    fn text(&mut self, mark: Mark, text: &str) -> Result {
        self.out.framed(mark as u8, text.as_bytes(), STR_END)
    }

    /// Seven bits a byte, so that small numbers count for little against the size limit.
    #[inline]
    fn integer(&mut self, mark: Mark, mut bits: u128) -> Result {
        self.mark(mark)?;
        while bits >= 0x80 {
            self.out.push(bits.to_le_bytes()[0] | 0x80)?;
            bits >>= 7;
        }
        self.out.push(bits.to_le_bytes()[0])
    }

    #[inline]
    fn variant(&mut self, name: &str, variant: &str) -> Result {
        self.text(Mark::Variant, name)?;
        self.text(Mark::Str, variant)
    }

    #[inline]
    fn wrapped<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.wrappers_left = self.wrappers_left.checked_sub(1).ok_or(EncodeError::TooDeep)?;
        self.mark(Mark::Some)?;
        self.encode(value)?;
        self.wrappers_left += 1;
        Ok(())
    }

    #[inline]
    fn open(&mut self, mark: Mark) -> Result<Compound<'_>> {
        self.levels_left = self.levels_left.checked_sub(1).ok_or(EncodeError::TooDeep)?;
        self.mark(mark)?;
        Ok(Compound { first_span: self.spans.len(), encoder: self })
    }

    /// Puts the entries from `first_span` on in order, unless they arrived so.
    fn order(&mut self, first_span: usize) {
        let Self { out, spans, scratch, .. } = self;
        let (spans, bytes) = (&mut spans[first_span..], out.bytes());
        if spans.is_sorted_by(|a, b| compare(bytes, a, b).is_le()) {
            return;
        }
        let mut start = bytes.len();
        for span in spans.iter_mut().rev() {
            span.end = std::mem::replace(&mut start, span.start);
        }
        spans.sort_unstable_by(|a, b| compare(bytes, a, b).then(a.start.cmp(&b.start)));
        out.rearrange(start, spans.iter().map(|span| span.start..span.end), scratch);
    }
}

/// Orders entries by key, such that strings come as a `BTreeMap` has them and need no sorting.
#[inline]
fn compare(out: &[u8], a: &Span, b: &Span) -> Ordering {
    // Adding one wraps the end of a string to the lowest rank. No key is the start of another.
    let key = |span: &Span| out[span.start..span.key_end].iter().map(|byte| byte.wrapping_add(1));
    key(a).zip(key(b)).find(|(a, b)| a != b).map_or(Ordering::Equal, |(a, b)| a.cmp(&b))
}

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
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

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
        self.text(Mark::Str, value)
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.out.tagged(Mark::Bytes as u8, &(value.len() as u64).to_be_bytes())?;
        self.out.tagged(Mark::Bytes as u8, value)
    }

    #[inline]
    fn serialize_none(self) -> Result {
        self.mark(Mark::None)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.wrapped(value)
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
        self.wrapped(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        self.variant(name, variant)?;
        self.wrapped(value)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>> {
        self.open(Mark::Seq)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>> {
        self.open(Mark::Tuple)
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Compound<'a>> {
        self.text(Mark::Struct, name)?;
        self.open(Mark::Tuple)
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>> {
        self.variant(name, variant)?;
        self.open(Mark::Tuple)
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>> {
        self.open(Mark::Map)
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Compound<'a>> {
        self.text(Mark::Struct, name)?;
        self.open(Mark::Field)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>> {
        self.variant(name, variant)?;
        self.open(Mark::Field)
    }

    /// Serde has no sets, so only its type's name tells a `HashSet` from a list.
    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result {
        let is_set = type_name::<I>().starts_with("&std::collections::hash::set::HashSet<");
        let mut compound = self.open(if is_set { Mark::Set } else { Mark::Seq })?;
        for item in items {
            if is_set { compound.key(&item) } else { compound.encoder.encode(&item) }?;
        }
        compound.close()
    }
}

pub(crate) struct Compound<'a> {
    encoder: &'a mut Encoder,
    first_span: usize,
}

impl Compound<'_> {
    /// Starts an entry of a map or set.
    #[inline]
    fn key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        let start = self.encoder.out.len();
        self.encoder.encode(key)?;
        let key_end = self.encoder.out.len();
        self.encoder.spans.push(Span { start, key_end, end: key_end });
        Ok(())
    }

    #[inline(always)]
    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result {
        self.encoder.text(Mark::Field, name)?;
        self.encoder.encode(value)
    }

    #[inline]
    fn close(self) -> Result {
        let encoder = self.encoder;
        if encoder.spans.len() > self.first_span + 1 {
            encoder.order(self.first_span);
        }
        encoder.spans.truncate(self.first_span);
        encoder.levels_left += 1;
        encoder.mark(Mark::End)
    }
}

macro_rules! compounds {
    ($($trait:ident { $(fn $method:ident($this:ident, $value:ident $(, $name:ident)?) => $body:expr;)* })*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = EncodeError;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut $this, $($name: &'static str,)? $value: &T) -> Result {
                $body
            })*

            #[inline]
            fn end(self) -> Result {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { fn serialize_element(self, value) => self.encoder.encode(value); }
    SerializeTuple { fn serialize_element(self, value) => self.encoder.encode(value); }
    SerializeTupleStruct { fn serialize_field(self, value) => self.encoder.encode(value); }
    SerializeTupleVariant { fn serialize_field(self, value) => self.encoder.encode(value); }
    SerializeStruct { fn serialize_field(self, value, name) => self.field(name, value); }
    SerializeStructVariant { fn serialize_field(self, value, name) => self.field(name, value); }
    SerializeMap {
        fn serialize_key(self, key) => self.key(key);
        fn serialize_value(self, value) => self.encoder.encode(value);
    }
}
