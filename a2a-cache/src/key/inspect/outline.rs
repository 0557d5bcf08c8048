//! A `Serializer` that notes what is written, and by which types.

use std::any::type_name;
use std::collections::HashSet;
use std::ptr;

use serde::Serialize;
use serde::ser::{self, Serializer};

use super::frame::{Frame, Source};
use super::mask::{is_mask, is_whole_mask};
use super::plain::{is_plain, is_users};
use crate::key::EncodeError;

type Result<T = (), E = EncodeError> = std::result::Result<T, E>;

/// How the names of fields that hold an enum's tag usually end.
const TAG_ENDINGS: [&str; 7] = ["type", "kind", "tag", "status", "state", "event", "variant"];
/// Its `Serialize` and `Debug` differ too much to be matched, and it hides nothing.
pub(super) const A2A_PART: &str = "a2a::types::Part";

/// How much of a value's memory is taken by the fields that it writes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coverage {
    /// All of it, so there is no other field.
    #[default]
    Full,
    /// The rest may be padding, or could not be measured.
    Unknown,
    /// There is more than padding can explain.
    Partial,
}

#[derive(Default)]
pub(crate) struct Outline {
    /// Whether a `Serialize` wrote a mask in place of what the value holds.
    pub masked: bool,
    pub coverage: Coverage,
    /// The bytes of structs that neither their written fields nor padding can explain.
    pub skipped_bytes: usize,
    /// Whether the size of some struct is unknown, as it is behind a pointer.
    pub(super) has_unmeasured_struct: bool,
    pub(super) texts: Vec<String>,
    /// Where in `texts` those lie that are not literals of the type, as tags and field names are.
    pub(super) values: Vec<usize>,
    /// Booleans and characters too, which `Hash` writes as integers.
    pub(super) integers: Vec<i128>,
    /// Numbers, booleans, characters and `None`, as `Debug` prints them.
    pub(super) scalars: Vec<String>,
    pub(super) types: HashSet<&'static str>,
    pub(super) structs: HashSet<&'static str>,
    pub(super) fields: HashSet<&'static str>,
    pub(super) variants: Vec<&'static str>,
    pub(super) options: usize,
    /// Of lists and maps.
    pub(super) lengths: Vec<usize>,
    /// The fields that `skip_serializing_if` left out.
    pub(super) omitted: Vec<&'static str>,
    /// The name of the field or entry that is being written.
    field: String,
    current: Frame,
}

impl Outline {
    /// The value must have been encoded before, which bounds its depth.
    pub(crate) fn of<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let mut outline = Self::default();
        outline.visit(value)?;
        Ok(outline)
    }

    fn visit<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        let (type_name, size) = (type_name::<T>(), size_of_val(value));
        let outer = self.enter(type_name, ptr::from_ref(value).addr(), size);
        if type_name.trim_start_matches('&') != A2A_PART {
            value.serialize(&mut *self)?;
        }
        self.leave(outer, size, align_of_val(value));
        Ok(())
    }

    fn enter(&mut self, type_name: &'static str, address: usize, size: usize) -> Frame {
        // Serde lends these in place of an enum's tag, and of a field with `serialize_with`.
        let is_field = type_name != "str" && !type_name.contains("__");
        self.cover(is_field.then_some(size));
        self.types.insert(type_name);
        let frame = Frame {
            type_name,
            written: Some(0),
            is_struct: false,
            addresses: address..address + size,
            source: self.current.source_of(type_name, address),
        };
        std::mem::replace(&mut self.current, frame)
    }

    fn leave(&mut self, outer: Frame, size: usize, align: usize) {
        let Frame { type_name, written, is_struct, .. } =
            std::mem::replace(&mut self.current, outer);
        let lends_its_fields =
            type_name.starts_with('(') || type_name.starts_with("core::option::");
        let written = written.filter(|_| is_users(type_name));
        let coverage = match written {
            Some(written) if written == size => Coverage::Full,
            Some(written) if written.next_multiple_of(align) < size => Coverage::Partial,
            None if lends_its_fields || is_plain(type_name) => Coverage::Full,
            _ => Coverage::Unknown,
        };
        self.coverage = self.coverage.max(coverage);
        // Other forms may be smaller than their type, as a URL or a variant written as a text is.
        if is_struct && !is_plain(type_name) {
            match written {
                Some(written) => self.skipped_bytes += size.saturating_sub(written + align - 1),
                None => self.has_unmeasured_struct = true,
            }
        }
    }

    /// Whether `text` stands in for something that the value holds.
    fn is_mask(&self, text: &str) -> bool {
        let Frame { type_name, source, .. } = self.current;
        let is_tag = || {
            let field = self.field.to_lowercase();
            text.chars().all(char::is_alphabetic)
                && TAG_ENDINGS.iter().any(|ending| field.ends_with(ending))
        };
        match source {
            Source::Function => is_mask(text),
            Source::Held if is_plain(type_name) => false,
            _ => is_whole_mask(text) && !(type_name == "str" && is_tag()),
        }
    }

    fn name_struct(&mut self, name: &'static str) {
        self.current.is_struct = true;
        self.structs.insert(name);
    }

    fn cover(&mut self, bytes: Option<usize>) {
        self.current.written = self.current.written.zip(bytes).map(|(sum, bytes)| sum + bytes);
    }

    fn scalar<T: std::fmt::Debug>(&mut self, value: &T) {
        self.cover(Some(size_of::<T>()));
        self.scalars.push(format!("{value:?}"));
    }

    fn variant(&mut self, variant: &'static str) {
        self.cover(None);
        self.variants.push(variant);
    }

    fn open(&mut self) -> Parts<'_> {
        Parts { outline: self, length: None }
    }

    fn open_collection(&mut self) -> Parts<'_> {
        self.cover(None);
        Parts { outline: self, length: Some(0) }
    }
}

macro_rules! integers {
    ($($method:ident $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result {
            self.scalar(&value);
            self.integers.push(value.into());
            Ok(())
        }
    )*};
}

impl<'a> Serializer for &'a mut Outline {
    type Ok = ();
    type Error = EncodeError;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    integers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    integers!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);
    integers!(serialize_i128 i128, serialize_bool bool);

    fn serialize_u128(self, value: u128) -> Result {
        self.scalar(&value);
        self.integers.push(value.cast_signed());
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result {
        self.scalar(&value);
        self.integers.push(u32::from(value).into());
        Ok(())
    }

    fn serialize_f32(self, value: f32) -> Result {
        self.scalar(&value);
        Ok(())
    }

    fn serialize_f64(self, value: f64) -> Result {
        self.scalar(&value);
        Ok(())
    }

    fn serialize_str(self, text: &str) -> Result {
        self.masked |= self.is_mask(text);
        self.cover(Some(size_of::<String>()));
        // No field has the type `str`, so such a text is a literal in a `Serialize`.
        let writer = self.current.type_name;
        let is_literal = writer == "str" || writer.starts_with("a2a::");
        self.values.extend((!is_literal).then_some(self.texts.len()));
        self.texts.push(text.to_owned());
        Ok(())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> Result {
        self.cover(None);
        self.options += 1;
        self.scalars.push("None".to_owned());
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.cover(None);
        self.options += 1;
        self.visit(value)
    }

    fn serialize_unit(self) -> Result {
        Ok(())
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result {
        self.structs.insert(name);
        Ok(())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result {
        self.variant(variant);
        // An enum of one byte has room only for its tag.
        self.current.written = (self.current.addresses.len() == 1).then_some(1);
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result {
        self.name_struct(name);
        self.visit(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        self.variant(variant);
        self.visit(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>> {
        Ok(self.open_collection())
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<'a>> {
        Ok(self.open_collection())
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Parts<'a>> {
        self.name_struct(name);
        Ok(self.open())
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Parts<'a>> {
        self.variant(variant);
        Ok(self.open())
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'a>> {
        Ok(self.open_collection())
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Parts<'a>> {
        self.name_struct(name);
        Ok(self.open())
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Parts<'a>> {
        self.variant(variant);
        Ok(self.open())
    }
}

pub(crate) struct Parts<'a> {
    outline: &'a mut Outline,
    /// The items so far, of a list or map.
    length: Option<usize>,
}

impl Parts<'_> {
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.length = self.length.map(|length| length + 1);
        self.outline.visit(value)
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?) { $($more:item)* })*) => {$(
        impl ser::$trait for Parts<'_> {
            type Ok = ();
            type Error = EncodeError;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result {
                $(
                    self.outline.fields.insert($name);
                    $name.clone_into(&mut self.outline.field);
                )?
                self.item(value)
            }

            fn end(self) -> Result {
                self.outline.lengths.extend(self.length);
                Ok(())
            }

            $($more)*
        }
    )*};
}

macro_rules! skip_field {
    () => {
        fn skip_field(&mut self, name: &'static str) -> Result {
            self.outline.omitted.push(name);
            self.outline.cover(None);
            Ok(())
        }
    };
}

compounds! {
    SerializeSeq::serialize_element() {}
    SerializeTuple::serialize_element() {}
    SerializeTupleStruct::serialize_field() {}
    SerializeTupleVariant::serialize_field() {}
    SerializeStruct::serialize_field(name) { skip_field!(); }
    SerializeStructVariant::serialize_field(name) { skip_field!(); }
    SerializeMap::serialize_value() {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
            let was_masked = self.outline.masked;
            self.outline.visit(key)?;
            // Such a key is the name of a flattened field, which is never a mask.
            if type_name::<T>() == "str" {
                self.outline.masked = was_masked;
                self.outline.field = self.outline.texts.last().cloned().unwrap_or_default();
            }
            Ok(())
        }
    }
}
