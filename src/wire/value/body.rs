//! A serde value as the body of a message.
//!
//! The body is the value's CBOR, with one exception: a `Vec` of numbers is only its little-endian
//! bytes, which the message's type code identifies. Those are sent from the vector's memory and
//! received into the new vector's, so they cost no more than a slice does.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::numbers::NumberVec;
use super::{decode_value, describe_expected, encode_value};
use crate::error::Result;
use crate::wire::Buffer;

pub(crate) fn encode_body<'a, V: Serialize>(
    operation: &'static str,
    value: &'a V,
) -> Result<Cow<'a, [u8]>> {
    match NumberVec::get() {
        Some(vector) => Ok((vector.to_bytes)(value)),
        None => encode_value(operation, value).map(Cow::Owned),
    }
}

/// Receives what [`encode_body`] made of a `V`.
pub(crate) struct ValueBuffer<'a, V>(Storage<'a, V>);

enum Storage<'a, V> {
    Bytes(Cow<'a, [u8]>),
    /// The bytes are the memory of the value itself.
    Numbers(V, NumberVec<V>),
}

impl<'a, V> ValueBuffer<'a, V> {
    /// Holds a body that did not have to travel.
    pub(crate) fn from_body(body: Cow<'a, [u8]>) -> Self {
        Self(Storage::Bytes(body))
    }

    pub(crate) fn create_many(count: usize) -> Vec<Self> {
        std::iter::repeat_with(Self::default).take(count).collect()
    }

    /// An `Err` says what was expected.
    pub(crate) fn decode(self) -> Result<V, String>
    where
        V: DeserializeOwned,
    {
        match (self.0, NumberVec::get()) {
            (Storage::Numbers(value, _), _) => Ok(value),
            (Storage::Bytes(bytes), None) => decode_value(&bytes),
            (Storage::Bytes(bytes), Some(vector)) => (vector.from_bytes)(&bytes).ok_or_else(|| {
                describe_expected::<V>(format!("whole numbers, of at most {} bits", usize::BITS))
            }),
        }
    }
}

impl<V> Default for ValueBuffer<'_, V> {
    fn default() -> Self {
        Self::from_body(Cow::default())
    }
}

impl<V> AsRef<[u8]> for ValueBuffer<'_, V> {
    fn as_ref(&self) -> &[u8] {
        match &self.0 {
            Storage::Bytes(bytes) => bytes,
            Storage::Numbers(value, vector) => (vector.as_bytes)(value),
        }
    }
}

impl<V> AsMut<[u8]> for ValueBuffer<'_, V> {
    fn as_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Storage::Bytes(bytes) => bytes.to_mut(),
            Storage::Numbers(value, vector) => (vector.as_bytes_mut)(value),
        }
    }
}

impl<V> Buffer<u8> for ValueBuffer<'_, V> {
    fn fit(&mut self, len: usize) -> bool {
        if len == self.as_ref().len() {
            return true;
        }
        if let Some(vector) = NumberVec::get()
            && let Some(value) = (vector.allocate)(len)
        {
            self.0 = Storage::Numbers(value, vector);
            return true;
        }
        let mut bytes = Vec::new();
        let fits = bytes.fit(len);
        self.0 = Storage::Bytes(bytes.into());
        fits
    }

    fn expectation(&self) -> String {
        Vec::<u8>::new().expectation()
    }
}
