//! Makes a value that stayed on its rank equal to one that travelled.
//!
//! Serializing can drop part of a value, as `#[serde(skip)]` does, or fail. If only the values that
//! cross ranks went through it, a result would depend on the cluster. So every value that could
//! have travelled is serialized and deserialized, in the cheapest way that suits its type.

pub(super) mod flat;

use std::any::type_name;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::numbers::is_number_type;
use super::{Deserializer, Serializer};

pub(crate) struct Normalizer<T> {
    is_lossless: bool,
    value_type: PhantomData<fn(T) -> T>,
}

impl<T: Serialize + DeserializeOwned> Normalizer<T> {
    pub(crate) fn new() -> Self {
        let is_lossless = is_trivial::<T>()
            || has_only_lossless_types(type_name::<T>())
            || flat::is_lossless::<T>();
        Self { is_lossless, value_type: PhantomData }
    }

    /// Whether every `T` is known to arrive unchanged.
    #[inline(always)]
    pub(crate) fn is_lossless(&self) -> bool {
        // The first test is a constant, which removes the other branch from a loop over numbers.
        is_trivial::<T>() || self.is_lossless
    }

    /// What another rank would receive for `value`.
    #[inline(always)]
    pub(crate) fn normalize(&self, mut value: T) -> Result<T, Box<str>> {
        if self.is_lossless() {
            return Ok(value);
        }
        if flat::replace_by_copy(&mut value) { Ok(value) } else { copy_through_cbor(value) }
    }

    /// [`Self::normalize`] if that needs no allocation, and otherwise `value`.
    #[inline(always)]
    pub(crate) fn normalize_if_flat(mut value: T) -> T {
        flat::replace_by_copy(&mut value);
        value
    }
}

#[inline(always)]
fn is_trivial<T>() -> bool {
    is_number_type::<T>() || typeid::of::<T>() == typeid::of::<()>()
}

#[inline(never)]
fn copy_through_cbor<T: Serialize + DeserializeOwned>(value: T) -> Result<T, Box<str>> {
    let copy = Serializer::encode(&value).and_then(|bytes| {
        drop(value);
        Deserializer::decode(&bytes)
    });
    copy.map_err(|error| {
        format!("a {} cannot be serialized and deserialized: {error}", type_name::<T>()).into()
    })
}

/// Whether `name` is built only from primitives, standard containers, ragtag's own types and
/// those of the common numerical crates, whose large values would be costly to copy.
fn has_only_lossless_types(name: &str) -> bool {
    const CONTAINERS: [&str; 10] = [
        "Vec", "Option", "Result", "String", "Box", "VecDeque", "BTreeMap", "BTreeSet", "HashMap",
        "HashSet",
    ];
    name.split(['<', '>', ',', ';', '(', ')', '[', ']', ' ']).all(|path| {
        match (path.split_once(':'), path.rsplit_once(':')) {
            (Some(("ragtag" | "ndarray" | "nalgebra" | "num_complex", _)), _) => true,
            (Some(("alloc" | "core" | "std", _)), Some((_, last))) => CONTAINERS.contains(&last),
            // Only primitives and the lengths of arrays have no path.
            (first, _) => first.is_none(),
        }
    })
}
