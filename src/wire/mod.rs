//! What travels between ranks: frames, the elements inside them, and the calls that they belong to.

mod body;
mod call;
mod element;
mod frame;
mod type_code;
mod value;

pub use body::Buffer;
pub(crate) use body::{Filler, Shape, Source, Target, blanks, comes_zeroed};
pub(crate) use call::{Call, Operation, OperatorCode, PartitionDigest, PartitionDigests};
pub use element::Element;
pub(crate) use frame::{Class, Decoder, FrameSink, HEADER_LEN, Header, Key, MAX_CHUNK, Malformed};
pub use type_code::TypeCode;
pub(crate) use value::{
    Normalizer, ValueBuffer, compute_value_digest, decode_value, describe_sum_overflow,
    encode_body, encode_message, encode_value, from_i128, sum_pair, to_i128,
};

/// Ranks that differ in this number refuse each other.
pub(crate) const PROTOCOL_VERSION: u8 = 2;

/// The order of this rank's elements. Only a receiver of the other order swaps.
pub(crate) const BIG_ENDIAN: bool = cfg!(target_endian = "big");
