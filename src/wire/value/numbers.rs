//! Recognizes the number types, and vectors of them, in code that is generic over serde types.
//!
//! Rust has no specialization, so this compares type ids, which the optimizer turns into constants.

#![allow(unsafe_code, reason = "casts between two names of one type")]

use std::any::type_name;
use std::borrow::Cow;
use std::iter::Sum;
use std::mem::{ManuallyDrop, transmute_copy};

use minicbor::data::{IanaTag, Tag};

use crate::pages;
use crate::wire::{BIG_ENDIAN, Buffer, Element};

/// A type that has a typed array in CBOR. It has no lifetime parameters.
trait Number: Element {
    const TAG: IanaTag;

    fn to_wide_number(self) -> WideNumber;
}

/// An element of a typed array of any type.
#[derive(Clone, Copy)]
pub(super) enum WideNumber {
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
}

macro_rules! numbers {
    ($($type:ident $tag:ident $variant:ident,)+) => {
        $(impl Number for $type {
            const TAG: IanaTag = IanaTag::$tag;

            fn to_wide_number(self) -> WideNumber {
                WideNumber::$variant(self as _)
            }
        })+

        /// Runs `$body` once for each [`Number`], with `$name` as that type.
        macro_rules! for_each_number {
            ($name:ident => $body:block) => {$({
                type $name = $type;
                $body
            })+};
        }
    };
}

numbers! {
    u8 TypedArrayU8 Unsigned,
    u16 TypedArrayU16L Unsigned,
    u32 TypedArrayU32L Unsigned,
    u64 TypedArrayU64L Unsigned,
    usize TypedArrayU64L Unsigned,
    i8 TypedArrayI8 Signed,
    i16 TypedArrayI16L Signed,
    i32 TypedArrayI32L Signed,
    i64 TypedArrayI64L Signed,
    isize TypedArrayI64L Signed,
    f32 TypedArrayF32L F32,
    f64 TypedArrayF64L F64,
}

#[inline(always)]
fn is_same_type<A: ?Sized, B>() -> bool {
    typeid::of::<A>() == typeid::of::<B>()
}

/// # Safety
/// `A` and `B` are one type, lifetimes included.
#[inline(always)]
unsafe fn cast<A, B>(value: A) -> B {
    // SAFETY: the caller's guarantee. `ManuallyDrop` leaves one owner.
    unsafe { transmute_copy(&ManuallyDrop::new(value)) }
}

#[inline(always)]
pub(super) fn is_number_type<T: ?Sized>() -> bool {
    for_each_number!(N => {
        if is_same_type::<T, N>() {
            return true;
        }
    });
    false
}

/// The typed array for `items`, if that is a reference to a slice or a `Vec` of numbers.
#[inline(always)]
pub(super) fn to_typed_array<I>(items: &I) -> Option<(Tag, Cow<'_, [u8]>)> {
    for_each_number!(N => {
        if is_same_type::<I, &Vec<N>>() {
            // SAFETY: `I` is such a reference, and it outlives the borrow of `items`.
            return Some((N::TAG.tag(), to_bytes(unsafe { cast::<&I, &&Vec<N>>(items) })));
        }
        if is_same_type::<I, &[N]>() {
            // SAFETY: as above.
            return Some((N::TAG.tag(), to_bytes(unsafe { cast::<&I, &&[N]>(items) })));
        }
    });
    None
}

/// Removes the first element from the bytes of a typed array.
pub(super) type ReadNumber = fn(&mut &[u8]) -> Option<WideNumber>;

/// How to read the elements of a typed array, if `tag` starts one.
pub(super) fn find_number_reader(tag: Tag) -> Option<ReadNumber> {
    for_each_number!(N => {
        if tag == N::TAG.tag() {
            return Some(|bytes| N::read_from(bytes, BIG_ENDIAN).map(N::to_wide_number));
        }
    });
    None
}

/// Converts between `V`, which is a `Vec` of numbers, and its little-endian bytes.
pub(super) struct NumberVec<V> {
    pub(super) tag: Tag,
    pub(super) to_bytes: fn(&V) -> Cow<'_, [u8]>,
    /// `None` if the bytes are no whole numbers of this type on this rank.
    pub(super) from_bytes: fn(&[u8]) -> Option<V>,
    /// A vector whose memory can receive this many bytes as they are, if there is one.
    pub(super) allocate: fn(usize) -> Option<V>,
    /// The memory of a vector from `allocate`.
    pub(super) as_bytes: fn(&V) -> &[u8],
    pub(super) as_bytes_mut: fn(&mut V) -> &mut [u8],
}

impl<V> NumberVec<V> {
    /// `None` unless `V` is a `Vec` of numbers.
    #[inline(always)]
    pub(super) fn get() -> Option<Self> {
        for_each_number!(N => {
            if is_same_type::<V, Vec<N>>() {
                // SAFETY: the types are the same, and have no lifetimes.
                return Some(unsafe { cast(create_number_vec::<N>()) });
            }
        });
        None
    }
}

fn create_number_vec<N: Number>() -> NumberVec<Vec<N>> {
    NumberVec {
        tag: N::TAG.tag(),
        to_bytes: |numbers| to_bytes(numbers),
        from_bytes,
        allocate,
        as_bytes: |numbers| N::wire_bytes(numbers).unwrap_or_default(),
        as_bytes_mut: |numbers| N::wire_bytes_mut(numbers).unwrap_or_default(),
    }
}

fn to_bytes<N: Number>(numbers: &[N]) -> Cow<'_, [u8]> {
    if let Some(bytes) = N::wire_bytes(numbers).filter(|_| !BIG_ENDIAN) {
        return bytes.into();
    }
    let mut bytes = vec![0; numbers.len() * N::WIRE_SIZE];
    let mut unwritten = bytes.as_mut_slice();
    numbers.iter().for_each(|number| number.write_to(&mut unwritten, BIG_ENDIAN));
    bytes.into()
}

fn from_bytes<N: Number>(bytes: &[u8]) -> Option<Vec<N>> {
    let (mut numbers, mut is_valid) =
        (pages::with_room(bytes.len() / N::WIRE_SIZE), bytes.len().is_multiple_of(N::WIRE_SIZE));
    numbers.extend(bytes.chunks_exact(N::WIRE_SIZE).map(|mut bytes| {
        let number = N::read_from(&mut bytes, BIG_ENDIAN);
        is_valid &= number.is_some();
        number.unwrap_or(N::BLANK)
    }));
    is_valid.then_some(numbers)
}

fn allocate<N: Number>(byte_count: usize) -> Option<Vec<N>> {
    let mut numbers = Vec::new();
    let is_native = !BIG_ENDIAN && N::wire_bytes(&[]).is_some();
    (is_native && byte_count.is_multiple_of(N::WIRE_SIZE) && numbers.fit(byte_count / N::WIRE_SIZE))
        .then_some(numbers)
}

/// Runs `$body` once for each integer type of up to 64 bits, with `$name` as that type.
macro_rules! for_each_integer {
    ($name:ident => $body:block) => {
        for_each_integer!($name => $body, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize)
    };
    ($name:ident => $body:block, $($type:ty),+) => {$({
        type $name = $type;
        $body
    })+};
}

/// `value`, if it is an integer of up to 64 bits.
#[inline(always)]
pub(crate) fn to_i128<T>(value: &T) -> Option<i128> {
    for_each_integer!(N => {
        if is_same_type::<T, N>() {
            // SAFETY: the types are the same, and have no lifetimes.
            return Some(*unsafe { cast::<&T, &N>(value) } as i128);
        }
    });
    None
}

/// `value` as a `T`, if that is an integer of up to 64 bits and can hold it.
#[inline(always)]
pub(crate) fn from_i128<T>(value: i128) -> Option<T> {
    for_each_integer!(N => {
        if is_same_type::<T, N>() {
            // SAFETY: the types are the same, and have no lifetimes.
            return N::try_from(value).ok().map(|value| unsafe { cast(value) });
        }
    });
    None
}

/// Adds two partial sums of a type that [`to_i128`] does not take.
///
/// # Panics
/// If an integer overflows. The standard library's `Sum` would wrap in a release build.
#[inline(always)]
pub(crate) fn sum_pair<S: Sum>(left: S, right: S) -> S {
    for_each_integer!(N => {
        if is_same_type::<S, N>() {
            // SAFETY: the types are the same, and have no lifetimes.
            let [left, right] = unsafe { cast::<[S; 2], [N; 2]>([left, right]) };
            let sum = left.checked_add(right).unwrap_or_else(|| panic_on_overflow::<S>());
            // SAFETY: as above.
            return unsafe { cast(sum) };
        }
    }, u128, i128);
    for_each_integer!(N => {
        if is_same_type::<S, Option<N>>() {
            // SAFETY: as above.
            let [left, right] = unsafe { cast::<[S; 2], [Option<N>; 2]>([left, right]) };
            let add = |(left, right): (N, N)| {
                left.checked_add(right).unwrap_or_else(|| panic_on_overflow::<S>())
            };
            // SAFETY: as above.
            return unsafe { cast(left.zip(right).map(add)) };
        }
    });
    [left, right].into_iter().sum()
}

#[cold]
fn panic_on_overflow<S>() -> ! {
    panic!("{}", describe_sum_overflow::<S>())
}

pub(crate) fn describe_sum_overflow<S>() -> String {
    format!("the sum overflows {}; use a wider type, or std::num::Wrapping", type_name::<S>())
}
