//! Writes serde's data model as CBOR, by the table in the parent module.

use std::any::type_name;

use minicbor::Encoder;
use serde::ser::{self, Serialize};

use super::head::{self, ARRAY, BREAK, FLOAT64, INDEFINITE, MAP, TEXT, UNSIGNED};
use super::numbers::{is_number_type, to_typed_array};
use super::{CodecError, CodecResult, SET_TAG, SOME_TAG, visit_nested};
use crate::pages;

pub(super) struct Serializer {
    encoder: Encoder<Vec<u8>>,
    depth: usize,
}

impl Serializer {
    pub(super) fn encode(value: &impl Serialize) -> CodecResult<Vec<u8>> {
        let mut serializer = Self { encoder: Encoder::new(Vec::with_capacity(128)), depth: 0 };
        value.serialize(&mut serializer)?;
        Ok(serializer.encoder.into_writer())
    }

    #[inline(always)]
    fn write_nested<T: Serialize + ?Sized>(&mut self, value: &T) -> CodecResult {
        if is_number_type::<T>() {
            return value.serialize(self);
        }
        self.depth += 1;
        let result = visit_nested(self.depth, || value.serialize(&mut *self));
        self.depth -= 1;
        result
    }

    #[inline(always)]
    fn write_text(&mut self, text: &str) {
        head::write_head(self.encoder.writer_mut(), TEXT, text.len() as u64);
        self.encoder.writer_mut().extend_from_slice(text.as_bytes());
    }

    #[inline(always)]
    fn begin_variant(&mut self, name: &str) -> &mut Self {
        self.encoder.writer_mut().push(MAP | 1);
        self.write_text(name);
        self
    }

    #[inline(always)]
    fn begin_container(
        &mut self,
        major_type: u8,
        len: Option<usize>,
    ) -> CodecResult<Container<'_>> {
        match len {
            Some(len) => head::write_head(self.encoder.writer_mut(), major_type, len as u64),
            None => self.encoder.writer_mut().push(major_type | INDEFINITE),
        }
        Ok(Container { serializer: self, declared_len: len, len: 0 })
    }
}

/// An array or a map that is being written.
pub(super) struct Container<'a> {
    serializer: &'a mut Serializer,
    /// The length in its header. Without one, it ends with a break code.
    declared_len: Option<usize>,
    len: usize,
}

impl Container<'_> {
    #[inline(always)]
    fn write_entry<T: Serialize + ?Sized>(&mut self, value: &T) -> CodecResult {
        self.len += 1;
        self.serializer.write_nested(value)
    }

    #[inline(always)]
    fn finish(self) -> CodecResult {
        match self.declared_len {
            None => self.serializer.encoder.writer_mut().push(BREAK),
            Some(declared_len) if declared_len == self.len => {}
            Some(declared_len) => return Err(create_length_error(declared_len, self.len)),
        }
        Ok(())
    }
}

#[cold]
fn create_length_error(declared_len: usize, len: usize) -> CodecError {
    CodecError::new(format!("its Serialize declared {declared_len} entries and wrote {len}"))
}

macro_rules! serialize_unsigned {
    ($($method:ident $type:ty,)+) => {$(
        #[inline]
        fn $method(self, value: $type) -> CodecResult {
            head::write_head(self.encoder.writer_mut(), UNSIGNED, value.into());
            Ok(())
        }
    )+};
}

macro_rules! serialize_scalars {
    ($($method:ident $type:ty => $write:ident,)+) => {$(
        #[inline]
        fn $method(self, value: $type) -> CodecResult {
            Ok(self.encoder.$write(value)?.ok()?)
        }
    )+};
}

impl<'a> ser::Serializer for &'a mut Serializer {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = Container<'a>;
    type SerializeTuple = Container<'a>;
    type SerializeTupleStruct = Container<'a>;
    type SerializeTupleVariant = Container<'a>;
    type SerializeMap = Container<'a>;
    type SerializeStruct = Container<'a>;
    type SerializeStructVariant = Container<'a>;

    // `is_human_readable` stays true. Serde buffers the content of tagged and flattened types and
    // then reads it as human-readable, so the compact form of an `IpAddr` would fail there.

    serialize_scalars! {
        serialize_bool bool => bool,
        serialize_u128 u128 => u128,
        serialize_i8 i8 => i8,
        serialize_i16 i16 => i16,
        serialize_i32 i32 => i32,
        serialize_i64 i64 => i64,
        serialize_i128 i128 => i128,
        serialize_f32 f32 => f32,
        serialize_bytes &[u8] => bytes,
    }

    serialize_unsigned! {
        serialize_u8 u8,
        serialize_u16 u16,
        serialize_u32 u32,
        serialize_u64 u64,
    }

    #[inline(always)]
    fn serialize_f64(self, value: f64) -> CodecResult {
        head::write_item(self.encoder.writer_mut(), FLOAT64, value.to_be_bytes());
        Ok(())
    }

    #[inline]
    fn serialize_str(self, value: &str) -> CodecResult {
        self.write_text(value);
        Ok(())
    }

    fn serialize_char(self, value: char) -> CodecResult {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_none(self) -> CodecResult {
        Ok(self.encoder.null()?.ok()?)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> CodecResult {
        const TAG_BYTES: [u8; 2] = [0xd8, SOME_TAG.as_u64() as u8];
        const NULL: u8 = 0xf6;
        const UNDEFINED: u8 = 0xf7;
        let start = self.encoder.writer().len();
        self.write_nested(value)?;
        let bytes = self.encoder.writer_mut();
        if matches!(bytes[start..], [NULL | UNDEFINED]) || bytes[start..].starts_with(&TAG_BYTES) {
            bytes.splice(start..start, TAG_BYTES);
        }
        Ok(())
    }

    #[inline]
    fn serialize_unit(self) -> CodecResult {
        Ok(self.encoder.undefined()?.ok()?)
    }

    fn serialize_unit_struct(self, _: &'static str) -> CodecResult {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> CodecResult {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> CodecResult {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> CodecResult {
        self.begin_variant(variant).write_nested(value)
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> CodecResult<Container<'a>> {
        self.begin_container(ARRAY, len)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> CodecResult {
        if let Some((tag, bytes)) = to_typed_array(&items) {
            // The extra capacity is for the headers, and for a few fields after the array.
            pages::reserve_capacity(self.encoder.writer_mut(), bytes.len() + 128);
            return Ok(self.encoder.tag(tag)?.bytes(&bytes)?.ok()?);
        }
        let hash_sets = ["&std::collections::hash::set::", "&hashbrown::set::"];
        if hash_sets.iter().any(|path| type_name::<I>().starts_with(path)) {
            self.encoder.tag(SET_TAG)?;
        }
        let mut items = items.into_iter();
        let (min_len, max_len) = items.size_hint();
        let mut array = self.serialize_seq(max_len.filter(|&len| len == min_len))?;
        items.try_for_each(|item| array.write_entry(&item))?;
        array.finish()
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> CodecResult<Container<'a>> {
        self.serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> CodecResult<Container<'a>> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> CodecResult<Container<'a>> {
        self.begin_variant(variant).serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> CodecResult<Container<'a>> {
        self.begin_container(MAP, len)
    }

    /// Hand-written implementations often state a wrong `len`, which most formats ignore.
    #[inline]
    fn serialize_struct(self, _: &'static str, _: usize) -> CodecResult<Container<'a>> {
        self.serialize_map(None)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> CodecResult<Container<'a>> {
        self.begin_variant(variant).serialize_map(None)
    }
}

/// Implements serde's container traits. Each has one method that takes a value, after any key.
macro_rules! containers {
    ($($trait:ident $method:ident($($key:ident)?),)+) => {$(
        impl ser::$trait for Container<'_> {
            type Ok = ();
            type Error = CodecError;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($key: &'static str,)?
                value: &T,
            ) -> CodecResult {
                $(self.serializer.write_text($key);)?
                self.write_entry(value)
            }

            #[inline]
            fn end(self) -> CodecResult {
                self.finish()
            }
        }
    )+};
}

containers! {
    SerializeSeq serialize_element(),
    SerializeTuple serialize_element(),
    SerializeTupleStruct serialize_field(),
    SerializeTupleVariant serialize_field(),
    SerializeStruct serialize_field(key),
    SerializeStructVariant serialize_field(key),
}

impl ser::SerializeMap for Container<'_> {
    type Ok = ();
    type Error = CodecError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> CodecResult {
        self.serializer.write_nested(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> CodecResult {
        self.write_entry(value)
    }

    fn end(self) -> CodecResult {
        self.finish()
    }
}
