//! Serde values as bytes, in CBOR (RFC 8949).
//!
//! CBOR describes itself, which serde's tagged, untagged and flattened representations need, and
//! which lets two builds match fields by name. `minicbor` reads and writes most data items. The
//! mapping from serde is here because the usual one loses `Some(None)` and writes vectors of
//! numbers one number at a time:
//!
//! | serde | CBOR |
//! |---|---|
//! | `None`; `()` and unit structs | `null`; `undefined` |
//! | `Some(x)` | `x`, after tag 122 if `x` is one of the above or starts with that tag |
//! | Structs | A map with the fields' names as keys |
//! | Enums | A unit variant's name; otherwise a map from the name to the content |
//! | `Vec` or slice of a number type | A little-endian typed array (RFC 8746) |
//! | `HashSet` | An array after tag 258, which marks its order as arbitrary |
//!
//! Checkpoints store this encoding, so changing it needs a new checkpoint version.

mod body;
mod deserializer;
mod digest;
mod head;
mod normalize;
mod numbers;
mod serializer;

use std::any::type_name;
use std::fmt::Display;

use minicbor::data::Tag;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::body::{ValueBuffer, encode_body};
use self::deserializer::Deserializer;
pub(crate) use self::digest::compute_value_digest;
pub(crate) use self::normalize::Normalizer;
pub(crate) use self::numbers::{describe_sum_overflow, from_i128, sum_pair, to_i128};
use self::serializer::Serializer;
use crate::error::{Error, Result};

const SOME_TAG: Tag = Tag::new(122);
const SET_TAG: Tag = Tag::new(258);
/// Bounds the stack that a value can demand.
const MAX_DEPTH: usize = 250_000;

/// Why a value could not be encoded or decoded. It is one pointer, so that results stay small.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
#[allow(clippy::box_collection, reason = "a thin pointer")]
struct CodecError(Box<String>);

type CodecResult<T = ()> = Result<T, CodecError>;

impl CodecError {
    #[cold]
    fn new(message: impl Display) -> Self {
        Self(Box::new(message.to_string()))
    }
}

impl serde::ser::Error for CodecError {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for CodecError {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl From<minicbor::decode::Error> for CodecError {
    fn from(error: minicbor::decode::Error) -> Self {
        Self::new(error)
    }
}

impl From<minicbor::encode::Error<std::convert::Infallible>> for CodecError {
    fn from(error: minicbor::encode::Error<std::convert::Infallible>) -> Self {
        Self::new(error)
    }
}

pub(crate) fn encode_value(operation: &'static str, value: &impl Serialize) -> Result<Vec<u8>> {
    Serializer::encode(value)
        .map_err(|error| Error::invalid(operation, format!("cannot serialize the value: {error}")))
}

/// Encodes one of ragtag's own messages, whose `Serialize` implementations cannot fail.
pub(crate) fn encode_message(message: &impl Serialize) -> Vec<u8> {
    Serializer::encode(message).expect("ragtag's own messages always serialize")
}

/// An `Err` says what was expected, as with [`Target`](super::Target).
pub(crate) fn decode_value<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    Deserializer::decode(bytes).map_err(describe_expected::<T>)
}

fn describe_expected<T>(error: impl Display) -> String {
    format!("a {} ({error})", type_name::<T>())
}

/// Runs `visit`, which handles a value `depth` levels deep, with enough stack for it.
#[inline(always)]
fn visit_nested<R>(depth: usize, visit: impl FnOnce() -> CodecResult<R>) -> CodecResult<R> {
    #[cold]
    #[inline(never)]
    fn visit_deep<R>(depth: usize, visit: impl FnOnce() -> CodecResult<R>) -> CodecResult<R> {
        if depth > MAX_DEPTH {
            return Err(CodecError::new(format!("it is nested more than {MAX_DEPTH} levels deep")));
        }
        stacker::maybe_grow(256 << 10, 4 << 20, visit)
    }
    if depth < 16 { visit() } else { visit_deep(depth, visit) }
}

#[cfg(test)]
mod tests;
