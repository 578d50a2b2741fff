//! Serializes and deserializes a small value that owns no memory, through words on the stack.
//!
//! The code has no branches of its own, so the optimizer can reduce it to a copy of the fields that
//! serde keeps. That lets a loop normalize every item and partial result. The words do not describe
//! themselves, so both directions compute a checksum of the types and names, in their order. If
//! those differ, or the value has another shape, the caller uses CBOR.

use std::fmt::Display;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde::ser::{self, Impossible, Serialize};

use crate::panics;

const MAX_WORD_COUNT: usize = 32;

#[inline(always)]
const fn may_be_flat<T>() -> bool {
    !std::mem::needs_drop::<T>() && size_of::<T>() <= 8 * MAX_WORD_COUNT
}

/// Returns false, and leaves `value` as it is, if it is not flat.
#[inline(always)]
pub(super) fn replace_by_copy<T: Serialize + DeserializeOwned>(value: &mut T) -> bool {
    // Within a larger function, the optimizer would not inline the derived code.
    #[inline(never)]
    fn replace<T: Serialize + DeserializeOwned>(value: &mut T) -> bool {
        copy_value(value).map(|copy| *value = copy).is_some()
    }
    may_be_flat::<T>() && replace(value)
}

#[inline(always)]
fn copy_value<T: Serialize + DeserializeOwned>(value: &T) -> Option<T> {
    let mut words = Words::default();
    value.serialize(&mut words).ok().filter(|()| words.index <= MAX_WORD_COUNT)?;
    let written = (std::mem::take(&mut words.index), std::mem::take(&mut words.checksum));
    T::deserialize(&mut words).ok().filter(|_| (words.index, words.checksum) == written)
}

/// Whether the scalars that serde handles fill all of `T`, which leaves no room for a skipped
/// field, and whether sample bit patterns pass through them unchanged.
pub(crate) fn is_lossless<T: Serialize + DeserializeOwned>() -> bool {
    let mut random = fastrand::Rng::with_seed(0);
    let mut survives = |mask: u64, offset: u64| {
        let array = std::array::from_fn(|_| random.u64(..) & mask | offset);
        let (mut read, mut written) = (Words { array, ..Words::default() }, Words::default());
        T::deserialize(&mut read).is_ok_and(|value| value.serialize(&mut written).is_ok())
            && (read.index, read.checksum) == (written.index, written.checksum)
            && written.byte_count == size_of::<T>()
            && written.array.get(..read.index).is_some_and(|words| read.array.starts_with(words))
    };
    // Zero, all ones, small integers or tiny floats, ordinary floats, the largest positive and
    // negative floats of both widths, and anything.
    let samples = [
        (0, 0),
        (0, !0),
        (0xff, 0),
        (!0 >> 12, 1.0_f64.to_bits()),
        (0x7f_ffff, 0x7fe0_0000_7f00_0000),
        (0x7f_ffff, 0xffe0_0000_ff00_0000),
        (!0, 0),
    ];
    // The program never makes these values, so its `Deserialize` may assert that they do not occur.
    let test_samples = || samples.into_iter().all(|(mask, offset)| survives(mask, offset));
    may_be_flat::<T>()
        && cfg!(panic = "unwind")
        && panics::catch_silently(test_samples) == Some(true)
}

#[derive(Default)]
struct Words {
    array: [u64; MAX_WORD_COUNT],
    index: usize,
    checksum: u64,
    /// The size of the scalars written. After a variant it is `usize::MAX`, since one sample says
    /// nothing about the other variants.
    byte_count: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the value is not flat")]
struct NotFlat;

type FlatResult<T = ()> = Result<T, NotFlat>;

impl ser::Error for NotFlat {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

impl de::Error for NotFlat {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

impl Words {
    /// Uses only what the optimizer can read from a constant `name` without unrolling a loop.
    #[inline(always)]
    fn add_to_checksum(&mut self, name: &str) {
        let get_byte = |index: usize| name.as_bytes().get(index).copied().unwrap_or(0);
        let len = name.len();
        let sample = [0, 1, 2, len / 2, len.wrapping_sub(2), len.wrapping_sub(1)].map(get_byte);
        let [a, b, c, d, e, f] = sample;
        let word = u64::from_le_bytes([a, b, c, d, e, f, len as u8, 0]);
        self.add_hash(word.wrapping_mul(word | 1).rotate_left(29));
    }

    /// Hashes all of `name`: the two directions number variants differently after a skipped one,
    /// and adjacent variants often differ in one character.
    #[inline(always)]
    fn add_variant_name(&mut self, name: &str) -> &mut Self {
        let add_word = |hash: u64, word: u64| hash.wrapping_mul(0x100_0000_01b3) ^ word;
        self.add_hash(match name.as_bytes().last_chunk() {
            Some(&last) => {
                let chunks = name.as_bytes().as_chunks().0.iter();
                chunks
                    .chain([&last])
                    .map(|&it| u64::from_le_bytes(it))
                    .fold(name.len() as u64, add_word)
            }
            None => name.bytes().map(u64::from).fold(0, add_word),
        });
        self
    }

    #[inline(always)]
    fn add_hash(&mut self, hash: u64) {
        self.checksum = self.checksum.rotate_left(5).wrapping_add(hash);
    }

    /// The next word, which holds a `type_name`. Past the end it wraps, which `copy_value` detects.
    #[inline(always)]
    fn get_next_word(&mut self, type_name: &str) -> &mut u64 {
        self.add_to_checksum(type_name);
        self.index += 1;
        &mut self.array[(self.index - 1) % MAX_WORD_COUNT]
    }

    #[inline(always)]
    fn write_variant(&mut self, index: u32, type_name: &str) -> &mut Self {
        *self.get_next_word(type_name) = index.into();
        self.byte_count = usize::MAX;
        self
    }
}

macro_rules! write_scalars {
    ($($method:ident $type:ident $($to_bits:ident)?,)+) => {$(
        #[inline(always)]
        fn $method(self, value: $type) -> FlatResult {
            *self.get_next_word(stringify!($type)) = value$(.$to_bits())? as u64;
            self.byte_count = self.byte_count.saturating_add(size_of::<$type>());
            Ok(())
        }
    )+};
}

macro_rules! serializer_methods {
    ($self:ident; $($method:ident$(<$generic:ident>)?($($name:tt: $type:ty),*) -> $output:ty
       $body:block)+) => {$(
        #[inline(always)]
        fn $method$(<$generic: Serialize + ?Sized>)?($self, $($name: $type),*) -> FlatResult<$output>
        $body
    )+};
}

type Name = &'static str;

impl ser::Serializer for &mut Words {
    type Ok = ();
    type Error = NotFlat;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;
    type SerializeSeq = Impossible<(), NotFlat>;
    type SerializeMap = Impossible<(), NotFlat>;

    write_scalars! {
        serialize_bool bool,
        serialize_u8 u8,
        serialize_u16 u16,
        serialize_u32 u32,
        serialize_u64 u64,
        serialize_i8 i8,
        serialize_i16 i16,
        serialize_i32 i32,
        serialize_i64 i64,
        serialize_f32 f32 to_bits,
        serialize_f64 f64 to_bits,
    }

    serializer_methods! {
        self;
        serialize_char(_: char) -> () { Err(NotFlat) }
        serialize_str(_: &str) -> () { Err(NotFlat) }
        serialize_bytes(_: &[u8]) -> () { Err(NotFlat) }
        serialize_seq(_: Option<usize>) -> Self::SerializeSeq { Err(NotFlat) }
        serialize_map(_: Option<usize>) -> Self::SerializeMap { Err(NotFlat) }
        serialize_unit() -> () { Ok(()) }
        serialize_unit_struct(_: Name) -> () { Ok(()) }
        serialize_none() -> () { self.write_variant(0, "Option").serialize_unit() }
        serialize_some<T>(value: &T) -> () { value.serialize(self.write_variant(1, "Option")) }
        serialize_newtype_struct<T>(_: Name, value: &T) -> () { value.serialize(self) }
        serialize_tuple(_: usize) -> Self { Ok(self) }
        serialize_tuple_struct(_: Name, _: usize) -> Self { Ok(self) }
        serialize_struct(_: Name, _: usize) -> Self { Ok(self) }
        serialize_unit_variant(_: Name, index: u32, name: Name) -> () {
            self.write_variant(index, "enum").add_variant_name(name).serialize_unit()
        }
        serialize_newtype_variant<T>(_: Name, index: u32, name: Name, value: &T) -> () {
            value.serialize(self.write_variant(index, "enum").add_variant_name(name))
        }
        serialize_tuple_variant(_: Name, index: u32, name: Name, _: usize) -> Self {
            Ok(self.write_variant(index, "enum").add_variant_name(name))
        }
        serialize_struct_variant(_: Name, index: u32, name: Name, _: usize) -> Self {
            Ok(self.write_variant(index, "enum").add_variant_name(name))
        }
    }
}

macro_rules! containers {
    ($($trait:ident $method:ident($($key:ident)?),)+) => {$(
        impl ser::$trait for &mut Words {
            type Ok = ();
            type Error = NotFlat;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> FlatResult {
                $(self.add_to_checksum($key);)?
                value.serialize(&mut **self)
            }

            // The later fields would be read out of step, and their `Deserialize` might panic.
            $(#[inline(always)]
            fn skip_field(&mut self, $key: Name) -> FlatResult {
                let _ = $key;
                Err(NotFlat)
            })?

            #[inline(always)]
            fn end(self) -> FlatResult {
                Ok(())
            }
        }
    )+};
}

containers! {
    SerializeTuple serialize_element(),
    SerializeTupleStruct serialize_field(),
    SerializeTupleVariant serialize_field(),
    SerializeStruct serialize_field(key),
    SerializeStructVariant serialize_field(key),
}

macro_rules! read_scalars {
    ($word:ident; $($method:ident $type:ident $($to_bits:ident)?: $visit:ident($value:expr),)+) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> FlatResult<V::Value> {
            let slot = self.get_next_word(stringify!($type));
            let $word = *slot;
            // A sample has more bits than the type, and is compared with what is left here.
            *slot = ($value)$(.$to_bits())? as u64;
            visitor.$visit($value)
        }
    )+};
}

macro_rules! deserializer_methods {
    ($self:ident, $visitor:ident; $($method:ident($($name:tt: $type:ty),*) $body:block)+) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>($self, $($name: $type,)* $visitor: V) -> FlatResult<V::Value>
        $body
    )+};
}

impl<'de> de::Deserializer<'de> for &mut Words {
    type Error = NotFlat;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> FlatResult<V::Value> {
        Err(NotFlat)
    }

    forward_to_deserialize_any! {
        i128 u128 char str string bytes byte_buf seq map identifier ignored_any
    }

    read_scalars! {
        word;
        deserialize_bool bool: visit_bool(word != 0),
        deserialize_u8 u8: visit_u8(word as u8),
        deserialize_u16 u16: visit_u16(word as u16),
        deserialize_u32 u32: visit_u32(word as u32),
        deserialize_u64 u64: visit_u64(word),
        deserialize_i8 i8: visit_i8(word as i8),
        deserialize_i16 i16: visit_i16(word as i16),
        deserialize_i32 i32: visit_i32(word as i32),
        deserialize_i64 i64: visit_i64(word as i64),
        deserialize_f32 f32 to_bits: visit_f32(f32::from_bits(word as u32)),
        deserialize_f64 f64 to_bits: visit_f64(f64::from_bits(word)),
    }

    deserializer_methods! {
        self, visitor;
        deserialize_unit() { visitor.visit_unit() }
        deserialize_unit_struct(_: Name) { visitor.visit_unit() }
        deserialize_option() {
            match *self.get_next_word("Option") {
                0 => visitor.visit_none(),
                _ => visitor.visit_some(self),
            }
        }
        deserialize_newtype_struct(_: Name) { visitor.visit_newtype_struct(self) }
        deserialize_tuple(len: usize) { visitor.visit_seq(Members { words: self, len, fields: &[] }) }
        deserialize_tuple_struct(_: Name, len: usize) { self.deserialize_tuple(len, visitor) }
        deserialize_struct(_: Name, fields: &'static [Name]) {
            visitor.visit_seq(Members { words: self, len: fields.len(), fields })
        }
        deserialize_enum(_: Name, variants: &'static [Name]) {
            let index = *self.get_next_word("enum") as usize;
            self.add_variant_name(variants.get(index).ok_or(NotFlat)?);
            visitor.visit_enum(Variant { words: self, index: index as u32 })
        }
    }
}

struct Members<'a> {
    words: &'a mut Words,
    len: usize,
    /// The names of the remaining members, if they have any.
    fields: &'static [Name],
}

impl<'de> de::SeqAccess<'de> for Members<'_> {
    type Error = NotFlat;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> FlatResult<Option<S::Value>> {
        let Some(len) = self.len.checked_sub(1) else { return Ok(None) };
        self.len = len;
        if let Some(field) = self.fields.split_off_first() {
            self.words.add_to_checksum(field);
        }
        seed.deserialize(&mut *self.words).map(Some)
    }
}

struct Variant<'a> {
    words: &'a mut Words,
    index: u32,
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = NotFlat;
    type Variant = Self;

    #[inline(always)]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> FlatResult<(S::Value, Self)> {
        Ok((seed.deserialize(self.index.into_deserializer())?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = NotFlat;

    #[inline(always)]
    fn unit_variant(self) -> FlatResult {
        Ok(())
    }

    #[inline(always)]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> FlatResult<S::Value> {
        seed.deserialize(self.words)
    }

    deserializer_methods! {
        self, visitor;
        tuple_variant(len: usize) { de::Deserializer::deserialize_tuple(self.words, len, visitor) }
        struct_variant(fields: &'static [Name]) {
            de::Deserializer::deserialize_struct(self.words, "", fields, visitor)
        }
    }
}
