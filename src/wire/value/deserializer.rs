//! Reads what the [serializer](super::serializer) writes. No input can make it panic.

mod access;

use std::any::type_name;

use minicbor::Decoder;
use minicbor::data::{IanaTag, Tag, Type};
use serde::de::{self, DeserializeOwned, Visitor};
use serde::forward_to_deserialize_any;

use self::access::{Entries, PositionalFields, TypedArray, Variant};
use super::head::{self, ARRAY, FLOAT64, INDEFINITE, MAP, UNSIGNED};
use super::numbers::{NumberVec, find_number_reader};
use super::{CodecError, CodecResult, SET_TAG, SOME_TAG, visit_nested};

pub(super) struct Deserializer<'de> {
    unread_bytes: &'de [u8],
    depth: usize,
    /// Presents fields as a sequence and variants by index, after checking their names.
    is_positional: bool,
}

impl<'de> Deserializer<'de> {
    /// Serde lets a hand-written `Deserialize` accept only sequences and indices, so those are
    /// offered if names fail.
    pub(super) fn decode<T: DeserializeOwned>(bytes: &'de [u8]) -> CodecResult<T> {
        let decode = |is_positional| {
            let mut deserializer = Self { unread_bytes: bytes, depth: 0, is_positional };
            let value = T::deserialize(&mut deserializer)?;
            match deserializer.unread_bytes.len() {
                0 => Ok(value),
                count => Err(CodecError::new(format!("{count} bytes are left over"))),
            }
        };
        decode(false).or_else(|error| decode(true).or(Err(error)))
    }

    /// Reads the next item with `minicbor`.
    #[inline]
    fn read_item<R>(
        &mut self,
        read: impl FnOnce(&mut Decoder<'de>) -> Result<R, minicbor::decode::Error>,
    ) -> CodecResult<R> {
        let mut decoder = Decoder::new(self.unread_bytes);
        let item = read(&mut decoder)?;
        self.skip_bytes(decoder.position());
        Ok(item)
    }

    fn peek_type(&self) -> CodecResult<Type> {
        Ok(Decoder::new(self.unread_bytes).datatype()?)
    }

    fn peek_tag(&self) -> CodecResult<Tag> {
        Ok(Decoder::new(self.unread_bytes).tag()?)
    }

    #[inline(always)]
    fn skip_bytes(&mut self, count: usize) {
        self.unread_bytes = &self.unread_bytes[count..];
    }

    /// The next head's number, if it has `major_type`.
    #[inline(always)]
    fn read_head(&mut self, major_type: u8) -> Option<u64> {
        let (number, byte_count) = head::read_head(self.unread_bytes, major_type)?;
        self.skip_bytes(byte_count);
        Some(number)
    }

    /// The length of an array or a map, or `None` if it ends with a break code.
    #[inline(always)]
    fn read_len(&mut self, major_type: u8) -> CodecResult<Option<u64>> {
        if self.unread_bytes.first() == Some(&(major_type | INDEFINITE)) {
            self.skip_bytes(1);
            return Ok(None);
        }
        let expected = if major_type == MAP { "a map" } else { "an array" };
        self.read_head(major_type).map(Some).ok_or_else(|| self.create_type_error(expected))
    }

    #[cold]
    fn create_type_error(&self, expected: &str) -> CodecError {
        match self.peek_type() {
            Ok(found) => CodecError::new(format!("expected {expected}, found {found}")),
            Err(error) => error,
        }
    }

    #[inline(always)]
    fn read_nested<R>(&mut self, read: impl FnOnce(&mut Self) -> CodecResult<R>) -> CodecResult<R> {
        self.depth += 1;
        let result = visit_nested(self.depth, || read(self));
        self.depth -= 1;
        result
    }

    /// Gives `visit` the entries of an array or a map of length `len`, and checks that it took all.
    #[inline(always)]
    fn read_entries<R>(
        &mut self,
        len: Option<u64>,
        fields: &'static [&'static str],
        visit: impl FnOnce(&mut Entries<'_, 'de>) -> CodecResult<R>,
    ) -> CodecResult<R> {
        self.read_nested(|deserializer| {
            let mut entries =
                Entries { deserializer, remaining_count: len, fields, all_fields: fields };
            let value = visit(&mut entries)?;
            match entries.advance() {
                true => Err(CodecError::new("an array or a map has more entries than expected")),
                false => Ok(value),
            }
        })
    }

    #[inline]
    fn visit_array<V: Visitor<'de>>(&mut self, visitor: V) -> CodecResult<V::Value> {
        let len = self.read_len(ARRAY)?;
        self.read_entries(len, &[], |entries| visitor.visit_seq(entries))
    }

    fn visit_tagged<V: Visitor<'de>>(&mut self, visitor: V) -> CodecResult<V::Value> {
        match self.peek_tag()? {
            SOME_TAG => de::Deserializer::deserialize_option(self, visitor),
            tag if tag == IanaTag::PosBignum => visitor.visit_u128(self.read_item(Decoder::u128)?),
            tag if tag == IanaTag::NegBignum => visitor.visit_i128(self.read_item(Decoder::i128)?),
            _ => de::Deserializer::deserialize_seq(self, visitor),
        }
    }
}

macro_rules! deserialize_scalars {
    ($($method:ident $read:ident $visit:ident,)+) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
            visitor.$visit(self.read_item(Decoder::$read)?)
        }
    )+};
}

macro_rules! deserialize_unsigned {
    ($($method:ident $type:ident $visit:ident,)+) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
            let number = self.read_head(UNSIGNED).ok_or_else(|| self.create_type_error(stringify!($type)))?;
            visitor.$visit($type::try_from(number).map_err(CodecError::new)?)
        }
    )+};
}

impl<'de> de::Deserializer<'de> for &mut Deserializer<'de> {
    type Error = CodecError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        match self.peek_type()? {
            Type::Bool => visitor.visit_bool(self.read_item(Decoder::bool)?),
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => {
                visitor.visit_u64(self.read_item(Decoder::u64)?)
            }
            Type::I8 | Type::I16 | Type::I32 | Type::I64 => {
                visitor.visit_i64(self.read_item(Decoder::i64)?)
            }
            Type::Int => visitor.visit_i128(self.read_item(Decoder::i128)?),
            Type::F32 => visitor.visit_f32(self.read_item(Decoder::f32)?),
            Type::F64 => visitor.visit_f64(self.read_item(Decoder::f64)?),
            Type::String => visitor.visit_borrowed_str(self.read_item(Decoder::str)?),
            Type::Bytes => visitor.visit_borrowed_bytes(self.read_item(Decoder::bytes)?),
            Type::Null => self.deserialize_option(visitor),
            Type::Undefined => self.deserialize_unit(visitor),
            Type::Array | Type::ArrayIndef => self.visit_array(visitor),
            Type::Map | Type::MapIndef => self.deserialize_map(visitor),
            Type::Tag => self.visit_tagged(visitor),
            other => Err(CodecError::new(format!("unexpected CBOR type {other}"))),
        }
    }

    forward_to_deserialize_any! { identifier ignored_any }

    deserialize_scalars! {
        deserialize_bool bool visit_bool,
        deserialize_u128 u128 visit_u128,
        deserialize_i8 i8 visit_i8,
        deserialize_i16 i16 visit_i16,
        deserialize_i32 i32 visit_i32,
        deserialize_i64 i64 visit_i64,
        deserialize_i128 i128 visit_i128,
        deserialize_f32 f32 visit_f32,
        deserialize_str str visit_borrowed_str,
        deserialize_string str visit_borrowed_str,
    }

    deserialize_unsigned! {
        deserialize_u8 u8 visit_u8,
        deserialize_u16 u16 visit_u16,
        deserialize_u32 u32 visit_u32,
        deserialize_u64 u64 visit_u64,
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        let Some([FLOAT64, bytes @ ..]) = self.unread_bytes.first_chunk::<9>() else {
            return Err(self.create_type_error("f64"));
        };
        self.skip_bytes(9);
        visitor.visit_f64(f64::from_be_bytes(*bytes))
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        visitor.visit_char(self.read_item(Decoder::str)?.parse().map_err(CodecError::new)?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        if self.peek_type()? == Type::Tag {
            if self.peek_tag()? != IanaTag::TypedArrayU8 {
                return self.deserialize_any(visitor);
            }
            self.read_item(Decoder::tag)?;
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        match self.peek_type()? {
            Type::Null => {
                self.read_item(Decoder::null)?;
                return visitor.visit_none();
            }
            Type::Tag if self.peek_tag()? == SOME_TAG => _ = self.read_item(Decoder::tag)?,
            _ => {}
        }
        self.read_nested(|deserializer| visitor.visit_some(deserializer))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        self.read_item(Decoder::undefined)?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> CodecResult<V::Value> {
        self.deserialize_unit(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> CodecResult<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        let tag = match self.peek_type()? {
            Type::Tag => self.read_item(Decoder::tag)?,
            Type::Bytes => IanaTag::TypedArrayU8.tag(),
            _ => SET_TAG,
        };
        if tag == SET_TAG {
            return self.visit_array(visitor);
        }
        let invalid_array = || CodecError::new(format!("invalid typed array with tag {tag}"));
        let bytes = self.read_item(Decoder::bytes)?;
        // Only serde's own visitor is bypassed: another one may check or convert the numbers.
        if let Some(vector) = NumberVec::<V::Value>::get()
            && vector.tag == tag
            && type_name::<V>().starts_with("serde_core::de::impls::")
        {
            return (vector.from_bytes)(bytes).ok_or_else(invalid_array);
        }
        let read = find_number_reader(tag).ok_or_else(invalid_array)?;
        let mut numbers = TypedArray { bytes, read };
        let value = visitor.visit_seq(&mut numbers)?;
        if numbers.bytes.is_empty() { Ok(value) } else { Err(invalid_array()) }
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> CodecResult<V::Value> {
        match self.read_head(ARRAY) {
            Some(len) => self.read_entries(Some(len), &[], |entries| visitor.visit_seq(entries)),
            // An array can have been serialized as a slice, which makes a typed array.
            None => self.deserialize_seq(visitor),
        }
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> CodecResult<V::Value> {
        self.visit_array(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        let len = self.read_len(MAP)?;
        self.read_entries(len, &[], |entries| visitor.visit_map(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> CodecResult<V::Value> {
        if !self.is_positional {
            let len = self.read_len(MAP)?;
            return self.read_entries(len, fields, |entries| visitor.visit_map(entries));
        }
        // A hand-written `Serialize` can write a struct as a tuple.
        let has_keys = self.peek_type()? != Type::Array;
        let len = self.read_len(if has_keys { MAP } else { ARRAY })?;
        self.read_entries(len, fields, |entries| {
            visitor.visit_seq(PositionalFields { entries, has_keys })
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> CodecResult<V::Value> {
        let has_content = self.peek_type()? != Type::String;
        if has_content && self.read_len(MAP)? != Some(1) {
            return Err(CodecError::new("expected an enum, and found a map of another length"));
        }
        self.read_nested(|deserializer| {
            visitor.visit_enum(Variant { deserializer, variants, has_content })
        })
    }
}
