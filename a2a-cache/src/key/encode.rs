//! A `Serializer` whose output is equal exactly when the values are.
//!
//! Each value starts with a [`Mark`] and shows where it ends, so no two sequences of values have
//! the same bytes. The entries of maps and hash sets are sorted. Digests of this output name stored
//! answers: to change it is to lose them.

use std::any::type_name;
use std::cmp::Ordering;

use serde::Serialize;
use serde::ser::{self, Serializer};

use super::{Limits, Refusal};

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

type Result<T = (), E = Refusal> = std::result::Result<T, E>;

/// Where one entry of a map or set lies in the output.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    key_end: usize,
    end: usize,
}

#[derive(Default)]
pub(crate) struct Encoder {
    out: Vec<u8>,
    /// The entries of the maps and sets that are open, innermost last.
    spans: Vec<Span>,
    max_bytes: usize,
    levels_left: usize,
    wrappers_left: usize,
}

impl Encoder {
    #[inline]
    pub(crate) fn reset(&mut self, limits: Limits) {
        self.out.clear();
        self.spans.clear();
        self.max_bytes = limits.bytes;
        self.levels_left = limits.depth;
        self.wrappers_left = limits.depth.saturating_mul(WRAPPERS_PER_LEVEL);
    }

    #[inline]
    pub(crate) fn encode<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        value.serialize(&mut *self)?;
        self.fits(0)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.out
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.out.capacity() + self.spans.capacity() * size_of::<Span>()
    }

    /// Whether the encoded value is `None`.
    pub(crate) fn holds_none(&self) -> bool {
        self.out == [Mark::None as u8]
    }

    /// Whether the encoded value is `Err(…)`.
    pub(crate) fn holds_err(&self) -> bool {
        self.out
            .strip_prefix(&[Mark::Variant as u8])
            .is_some_and(|v| v.starts_with(b"Result\xFFErr\xFF"))
    }

    #[inline]
    fn fits(&self, more: usize) -> Result {
        if self.out.len() + more > self.max_bytes { Err(Refusal::TooLarge) } else { Ok(()) }
    }

    #[inline]
    fn mark(&mut self, mark: Mark) {
        self.out.push(mark as u8);
    }

    #[inline]
    fn text(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
        self.out.push(STR_END);
    }

    #[inline]
    fn name(&mut self, mark: Mark, name: &str) {
        self.mark(mark);
        self.text(name);
    }

    #[inline]
    fn variant(&mut self, name: &str, variant: &str) {
        self.name(Mark::Variant, name);
        self.text(variant);
    }

    #[inline]
    fn wrapped<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.wrappers_left = self.wrappers_left.checked_sub(1).ok_or(Refusal::TooDeep)?;
        value.serialize(&mut *self)?;
        self.wrappers_left += 1;
        Ok(())
    }

    #[inline]
    fn open(&mut self, mark: Mark) -> Result<Compound<'_>> {
        self.levels_left = self.levels_left.checked_sub(1).ok_or(Refusal::TooDeep)?;
        self.mark(mark);
        Ok(Compound { first_span: self.spans.len(), sorted: true, encoder: self })
    }

    /// Rewrites the entries from `first_span` on in order, using the end of `out` as scratch.
    #[cold]
    fn sort(&mut self, first_span: usize) {
        let Self { out, spans, .. } = self;
        let (start, end) = (spans[first_span].start, out.len());
        spans[first_span..].sort_unstable_by(|a, b| order(out, a, b).then(a.start.cmp(&b.start)));
        for span in &spans[first_span..] {
            out.extend_from_within(span.start..span.end);
        }
        out.copy_within(end.., start);
        out.truncate(end);
    }
}

/// Orders entries by key, such that strings come as a `BTreeMap` has them and need no sorting.
#[inline]
fn order(out: &[u8], a: &Span, b: &Span) -> Ordering {
    let key = |span: &Span| (&out[span.start..span.key_end - 1], out[span.key_end - 1]);
    let ((a, a_last), (b, b_last)) = (key(a), key(b));
    // Keys are short and differ early, where a call to `memcmp` costs more than it saves.
    a.iter().cmp(b).then(a_last.cmp(&b_last))
}

macro_rules! numbers {
    ($($method:ident $type:ty => $mark:ident,)*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result {
            self.mark(Mark::$mark);
            self.out.extend_from_slice(&number.to_be_bytes());
            Ok(())
        }
    )*};
}

impl<'a> Serializer for &'a mut Encoder {
    type Ok = ();
    type Error = Refusal;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    numbers! {
        serialize_i8 i8 => I8,
        serialize_i16 i16 => I16,
        serialize_i32 i32 => I32,
        serialize_i64 i64 => I64,
        serialize_i128 i128 => I128,
        serialize_u8 u8 => U8,
        serialize_u16 u16 => U16,
        serialize_u32 u32 => U32,
        serialize_u64 u64 => U64,
        serialize_u128 u128 => U128,
        serialize_f32 f32 => F32,
        serialize_f64 f64 => F64,
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result {
        self.out.extend_from_slice(&[Mark::Bool as u8, value.into()]);
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result {
        self.name(Mark::Char, value.encode_utf8(&mut [0; 4]));
        Ok(())
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result {
        self.fits(value.len())?;
        self.name(Mark::Str, value);
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.fits(value.len())?;
        self.mark(Mark::Bytes);
        self.out.extend_from_slice(&(value.len() as u64).to_be_bytes());
        self.out.extend_from_slice(value);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Result {
        self.mark(Mark::None);
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.mark(Mark::Some);
        self.wrapped(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result {
        self.mark(Mark::Unit);
        Ok(())
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result {
        self.name(Mark::Struct, name);
        self.mark(Mark::End);
        Ok(())
    }

    #[inline]
    fn serialize_unit_variant(self, name: &'static str, _: u32, variant: &'static str) -> Result {
        self.variant(name, variant);
        self.mark(Mark::End);
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result {
        self.name(Mark::Struct, name);
        self.mark(Mark::Some);
        self.wrapped(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        self.variant(name, variant);
        self.mark(Mark::Some);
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
        self.name(Mark::Struct, name);
        self.open(Mark::Tuple)
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>> {
        self.variant(name, variant);
        self.open(Mark::Tuple)
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>> {
        self.open(Mark::Map)
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Compound<'a>> {
        self.name(Mark::Struct, name);
        self.open(Mark::Field)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>> {
        self.variant(name, variant);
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
    sorted: bool,
}

impl Compound<'_> {
    /// Starts an entry of a map or set.
    #[inline]
    fn key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        let start = self.encoder.out.len();
        self.encoder.encode(key)?;
        let Encoder { out, spans, .. } = &mut *self.encoder;
        let span = Span { start, key_end: out.len(), end: out.len() };
        if let Some(previous) = spans[self.first_span..].last_mut() {
            previous.end = start;
            self.sorted = self.sorted && order(out, previous, &span).is_le();
        }
        spans.push(span);
        Ok(())
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result {
        self.encoder.name(Mark::Field, name);
        self.encoder.encode(value)
    }

    #[inline]
    #[expect(clippy::unnecessary_wraps, reason = "it ends each of serde's compound traits")]
    fn close(self) -> Result {
        let encoder = self.encoder;
        if !self.sorted
            && let Some(last) = encoder.spans.last_mut()
        {
            last.end = encoder.out.len();
            encoder.sort(self.first_span);
        }
        encoder.spans.truncate(self.first_span);
        encoder.levels_left += 1;
        encoder.mark(Mark::End);
        Ok(())
    }
}

macro_rules! compounds {
    ($($trait:ident { $(fn $method:ident($this:ident, $value:ident $(, $name:ident)?) => $body:expr;)* })*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Refusal;

            $(#[inline]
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
