//! Gives a visitor the parts of a container: entries, fields, a variant, or a typed array's numbers.

use minicbor::Decoder;
use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::Deserializer;
use crate::wire::value::head::{self, BREAK, TEXT};
use crate::wire::value::numbers::{ReadNumber, WideNumber};
use crate::wire::value::{CodecError, CodecResult};

/// Finds `name`, or else the one name that differs from it only in case style. That is what
/// `rename_all` makes of a name when it is given for one direction only.
fn find_name(names: &[&'static str], name: &str) -> Option<&'static str> {
    fn get_letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    if let Some(exact) = names.iter().find(|&&candidate| candidate == name) {
        return Some(exact);
    }
    let mut similar = names.iter().filter(|it| get_letters(it).eq(get_letters(name)));
    similar.next().copied().filter(|_| similar.next().is_none())
}

/// The unread entries of an array or a map.
pub(super) struct Entries<'a, 'de> {
    pub(super) deserializer: &'a mut Deserializer<'de>,
    /// `None` until the break code, if the header had no length.
    pub(super) remaining_count: Option<u64>,
    /// The keys that are expected next, if this is a struct.
    pub(super) fields: &'static [&'static str],
    pub(super) all_fields: &'static [&'static str],
}

impl Entries<'_, '_> {
    /// Moves to the next entry. Returns false if there is none.
    #[inline(always)]
    pub(super) fn advance(&mut self) -> bool {
        match &mut self.remaining_count {
            Some(0) => return false,
            Some(count) => *count -= 1,
            None if self.deserializer.unread_bytes.first() == Some(&BREAK) => {
                self.deserializer.skip_bytes(1);
                self.remaining_count = Some(0);
                return false;
            }
            None => {}
        }
        true
    }

    /// Consumes the next key if it is the next of `fields`, which needs no UTF-8 validation.
    #[inline(always)]
    fn read_expected_field(&mut self) -> Option<&'static str> {
        let (&field, later_fields) = self.fields.split_first()?;
        let bytes = self.deserializer.unread_bytes;
        let (len, head_len) = head::read_head(bytes, TEXT)?;
        // Names are short, so comparing byte by byte is faster than calling `memcmp`.
        let text = bytes.get(head_len..head_len + field.len())?;
        (len == field.len() as u64 && text.iter().zip(field.bytes()).all(|(&a, b)| a == b)).then(
            || {
                self.deserializer.skip_bytes(head_len + field.len());
                self.fields = later_fields;
                field
            },
        )
    }

    /// Consumes the next key if it is any of the struct's fields, in any case style.
    fn read_any_field(&mut self) -> Option<&'static str> {
        if self.all_fields.is_empty() {
            return None;
        }
        let mut decoder = Decoder::new(self.deserializer.unread_bytes);
        let field = find_name(self.all_fields, decoder.str().ok()?)?;
        self.deserializer.skip_bytes(decoder.position());
        Some(field)
    }

    /// An entry takes at least one byte, which bounds what a false length can allocate.
    fn get_size_hint(&self) -> Option<usize> {
        let max_count = self.deserializer.unread_bytes.len() as u64;
        self.remaining_count.map(|count| count.min(max_count) as usize)
    }
}

impl<'de> de::SeqAccess<'de> for Entries<'_, 'de> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> CodecResult<Option<S::Value>> {
        self.advance().then(|| seed.deserialize(&mut *self.deserializer)).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        self.get_size_hint()
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_, 'de> {
    type Error = CodecError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> CodecResult<Option<S::Value>> {
        if !self.advance() {
            return Ok(None);
        }
        match self.read_expected_field().or_else(|| self.read_any_field()) {
            Some(field) => seed.deserialize(de::value::BorrowedStrDeserializer::new(field)),
            None => seed.deserialize(&mut *self.deserializer),
        }
        .map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> CodecResult<S::Value> {
        seed.deserialize(&mut *self.deserializer)
    }

    fn size_hint(&self) -> Option<usize> {
        self.get_size_hint()
    }
}

/// A struct's values as a sequence. Each key has to be the field that is expected there.
pub(super) struct PositionalFields<'a, 'b, 'de> {
    pub(super) entries: &'a mut Entries<'b, 'de>,
    pub(super) has_keys: bool,
}

impl<'de> de::SeqAccess<'de> for PositionalFields<'_, '_, 'de> {
    type Error = CodecError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> CodecResult<Option<S::Value>> {
        if !self.entries.advance() {
            return Ok(None);
        }
        if self.has_keys && self.entries.read_expected_field().is_none() {
            return Err(CodecError::new("unexpected field"));
        }
        seed.deserialize(&mut *self.entries.deserializer).map(Some)
    }
}

pub(super) struct Variant<'a, 'de> {
    pub(super) deserializer: &'a mut Deserializer<'de>,
    pub(super) variants: &'static [&'static str],
    pub(super) has_content: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn get_content(self) -> CodecResult<&'a mut Deserializer<'de>> {
        match self.has_content {
            true => Ok(self.deserializer),
            false => Err(CodecError::new("expected a variant with content, found a unit variant")),
        }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = CodecError;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> CodecResult<(S::Value, Self)> {
        let name = self.deserializer.read_item(Decoder::str)?;
        let name = find_name(self.variants, name).unwrap_or(name);
        let index = self.variants.iter().position(|&variant| variant == name);
        let identifier = match index.filter(|_| self.deserializer.is_positional) {
            Some(index) => seed.deserialize(VariantIdentifier { name, index: index as u32 }),
            None => seed.deserialize(de::value::BorrowedStrDeserializer::new(name)),
        };
        Ok((identifier?, self))
    }
}

/// Gives the name to a seed that reads an identifier, and the index to one that reads an integer.
struct VariantIdentifier<'de> {
    name: &'de str,
    index: u32,
}

impl<'de> de::Deserializer<'de> for VariantIdentifier<'de> {
    type Error = CodecError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        visitor.visit_u32(self.index)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> CodecResult<V::Value> {
        visitor.visit_borrowed_str(self.name)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum ignored_any
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = CodecError;

    fn unit_variant(self) -> CodecResult {
        match self.has_content {
            true => Err(CodecError::new("expected a unit variant, found a variant with content")),
            false => Ok(()),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> CodecResult<S::Value> {
        seed.deserialize(self.get_content()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> CodecResult<V::Value> {
        self.get_content()?.visit_array(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> CodecResult<V::Value> {
        de::Deserializer::deserialize_struct(self.get_content()?, "", fields, visitor)
    }
}

/// The unread elements of a typed array, for a visitor that takes them one at a time.
pub(super) struct TypedArray<'de> {
    pub(super) bytes: &'de [u8],
    pub(super) read: ReadNumber,
}

impl<'de> de::SeqAccess<'de> for TypedArray<'de> {
    type Error = CodecError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> CodecResult<Option<S::Value>> {
        let deserialize = |number| match number {
            WideNumber::Unsigned(number) => seed.deserialize(number.into_deserializer()),
            WideNumber::Signed(number) => seed.deserialize(number.into_deserializer()),
            WideNumber::F32(number) => seed.deserialize(number.into_deserializer()),
            WideNumber::F64(number) => seed.deserialize(number.into_deserializer()),
        };
        (self.read)(&mut self.bytes).map(deserialize).transpose()
    }
}
