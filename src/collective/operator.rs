//! The built-in ways to combine elements.

use std::any::type_name;
use std::ops::Mul;

use crate::error::{Error, Result};
use crate::group::Collective;
use crate::wire::{Element, OperatorCode};

/// Adds. Arrays and tuples add member by member. Integer overflow, also in a partial sum, is
/// [`Error::Overflow`] in every build profile. Floats overflow to infinity, as with `+`.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// Multiplies. Arrays, tuples and overflow are handled as in [`Sum`].
#[derive(Clone, Copy, Debug)]
pub struct Product;

/// Adds integers modulo 2^bits, as `wrapping_add` does. Arrays and tuples add member by member.
///
/// It does not take `usize` or `isize`, whose width can differ between ranks:
///
/// ```compile_fail,E0277
/// ragtag::WrappingSum::elementwise(vec![1_usize], vec![2]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct WrappingSum;

/// Multiplies integers modulo 2^bits, as `wrapping_mul` does; see [`WrappingSum`].
#[derive(Clone, Copy, Debug)]
pub struct WrappingProduct;

/// Takes the least. A NaN anywhere gives NaN, and `bool`s give "all". Arrays go member by member.
/// Tuples compare as wholes, so `(value, index)` finds where the least value is.
#[derive(Clone, Copy, Debug)]
pub struct Min;

/// Takes the greatest; see [`Min`]. `bool`s give "any". Of two tuples with the same first member,
/// it takes the one whose second is greater.
#[derive(Clone, Copy, Debug)]
pub struct Max;

/// [`Sum`], [`Product`], [`WrappingSum`], [`WrappingProduct`], [`Min`] or [`Max`], on elements of
/// type `T`. For anything else, pass a closure to a call that ends in `_with`.
pub trait Operator<T: Element>: Copy + Sync + sealed::Named {
    /// What leaves any element as it is.
    const IDENTITY: T;

    /// Combines two elements, with the same bits on every architecture.
    ///
    /// # Panics
    /// If an integer [`Sum`] or [`Product`] overflows.
    fn apply(left: T, right: T) -> T;

    /// Like `apply`, but returns an overflow flag instead of panicking. A loop that accumulates the
    /// flags has no branch, so it can be vectorised.
    #[doc(hidden)]
    #[inline]
    fn apply_overflowing(left: T, right: T) -> (T, bool) {
        (Self::apply(left, right), false)
    }

    /// Like `apply_overflowing`, but faster, because a NaN keeps the bits that the processor gave
    /// it. A later `apply_overflowing` canonicalises them.
    #[doc(hidden)]
    #[inline]
    fn apply_loosely(left: T, right: T) -> (T, bool) {
        Self::apply_overflowing(left, right)
    }

    /// Combines a power of two of `values` in one pass, if every order of combining them gives the
    /// same result with no overflow. `None` is always a valid answer.
    #[doc(hidden)]
    #[inline]
    fn reduce_unordered(_values: &[T]) -> Option<T> {
        None
    }

    /// One term of a dot product, and its overflow flag.
    #[doc(hidden)]
    #[inline]
    fn multiply_overflowing(left: T, right: T) -> (T, bool)
    where
        T: Mul<Output = T>,
    {
        (left * right, false)
    }
}

pub(crate) fn get_operator_code<O: sealed::Named>() -> OperatorCode {
    OperatorCode::from_byte(O::CODE).unwrap_or_default()
}

#[cold]
pub(crate) fn create_overflow_error<T>(operation: &'static str, operator: OperatorCode) -> Error {
    let (operator, element) = (operator.name(), type_name::<T>());
    let mut problem =
        format!("integer overflow: the {operator} of {element} values is out of range");
    if usize::BITS < 64 && element.contains("size") {
        problem += " (usize and isize have 32 bits on this rank)";
    }
    Error::Overflow { operation, problem }
}

#[inline]
#[track_caller]
fn panic_on_overflow<T, O: sealed::Named>(operation: &'static str, has_overflowed: bool) {
    assert!(!has_overflowed, "{}", create_overflow_error::<T>(operation, get_operator_code::<O>()));
}

pub(crate) mod sealed {
    pub trait Named {
        /// An `OperatorCode`.
        const CODE: u8;
    }
}

macro_rules! named {
    ($($operator:ident),+) => {$(
        impl sealed::Named for $operator {
            const CODE: u8 = OperatorCode::$operator as u8;
        }

        impl $operator {
            /// Combines two vectors element by element. Pass it to a loop's
            /// [`reduce`](crate::ParRange::reduce) or to Rayon's, to merge histograms and the like.
            ///
            /// # Panics
            /// If their lengths differ, or an integer [`Sum`] or [`Product`] overflows.
            #[track_caller]
            pub fn elementwise<T: Element>(mut left: Vec<T>, right: Vec<T>) -> Vec<T>
            where
                Self: Operator<T>,
            {
                let (one, other) = (left.len(), right.len());
                assert!(one == other, "elementwise: one vector has {one} elements, and another {other}");
                let has_overflowed = combine_slices(&mut left, &right, Self::apply_overflowing);
                panic_on_overflow::<T, Self>("elementwise", has_overflowed);
                left
            }
        }
    )+};
}
named!(Sum, Product, WrappingSum, WrappingProduct, Min, Max);

macro_rules! operator {
    ($operator:ident, $type:ty, $identity:expr, |$left:ident, $right:ident| $result:expr
     $(, loosely $loose:expr)?) => {
        impl Operator<$type> for $operator {
            const IDENTITY: $type = $identity;

            #[inline]
            fn apply($left: $type, $right: $type) -> $type {
                $result
            }

            $(#[inline]
            fn apply_loosely($left: $type, $right: $type) -> ($type, bool) {
                ($loose, false)
            })?
        }
    };
}

/// Defines `apply` in terms of `apply_overflowing`.
macro_rules! panicking_apply {
    ($type:ty) => {
        #[inline]
        fn apply(left: $type, right: $type) -> $type {
            let (result, has_overflowed) =
                <Self as Operator<$type>>::apply_overflowing(left, right);
            panic_on_overflow::<$type, Self>("apply", has_overflowed);
            result
        }
    };
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Operator<$type> for Sum {
            const IDENTITY: $type = 0;

            panicking_apply!($type);

            #[inline]
            fn apply_overflowing(left: $type, right: $type) -> ($type, bool) {
                // The top bit is the processor's carry or overflow flag. For 64 bits on SSE2, which
                // cannot compare them, this takes half the instructions of `overflowing_add`.
                let sum = left.wrapping_add(right);
                let flags = match <$type>::MIN {
                    0 => (left & right) | ((left | right) & !sum),
                    _ => (left ^ sum) & (right ^ sum),
                };
                (sum, flags.leading_zeros() == 0)
            }

            #[inline]
            fn reduce_unordered(values: &[$type]) -> Option<$type> {
                let (mut sum, mut magnitude_bits): ($type, $type) = (0, 0);
                for &value in values {
                    sum = sum.wrapping_add(value);
                    // The shift spreads the sign bit, so this complements a negative value.
                    magnitude_bits |= value ^ (value >> (<$type>::BITS - 1));
                }
                // A sum of 2^k values has at most k more bits than the largest of them.
                (magnitude_bits.leading_zeros() > values.len().ilog2()).then_some(sum)
            }

            #[inline]
            fn multiply_overflowing(left: $type, right: $type) -> ($type, bool) {
                left.overflowing_mul(right)
            }
        }

        impl Operator<$type> for Product {
            const IDENTITY: $type = 1;

            panicking_apply!($type);

            #[inline]
            fn apply_overflowing(left: $type, right: $type) -> ($type, bool) {
                left.overflowing_mul(right)
            }
        }

        operator!(Min, $type, <$type>::MAX, |left, right| left.min(right));
        operator!(Max, $type, <$type>::MIN, |left, right| left.max(right));
    )+};
}
integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

macro_rules! wrapping_integers {
    ($($type:ty),+) => {$(
        operator!(WrappingSum, $type, 0, |left, right| left.wrapping_add(right));
        operator!(WrappingProduct, $type, 1, |left, right| left.wrapping_mul(right));
    )+};
}
wrapping_integers!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);

operator!(Min, bool, true, |left, right| left && right);
operator!(Max, bool, false, |left, right| left || right);

// Processors differ in the NaN that they make, and in the sign of `min(0.0, -0.0)`.
macro_rules! floats {
    ($($type:ident),+) => {$(
        const _: () = {
            #[inline]
            fn plain(value: $type) -> $type {
                if value.is_nan() { $type::NAN } else { value }
            }

            #[inline]
            fn least(left: $type, right: $type) -> $type {
                let (one, other) =
                    (if left < right { left } else { right }, if right < left { right } else { left });
                // The two differ only for zeros of either sign, or with a NaN.
                plain($type::from_bits(one.to_bits() | other.to_bits()))
            }

            operator!(Sum, $type, 0.0, |left, right| plain(left + right), loosely left + right);
            operator!(Product, $type, 1.0, |left, right| plain(left * right), loosely left * right);
            operator!(Min, $type, $type::INFINITY, |left, right| least(left, right));
            operator!(Max, $type, $type::NEG_INFINITY, |left, right| plain(-least(-left, -right)));
        };
    )+};
}
floats!(f32, f64);

impl<T: Element, O: Operator<T>, const N: usize> Operator<[T; N]> for O {
    const IDENTITY: [T; N] = [O::IDENTITY; N];

    panicking_apply!([T; N]);

    #[inline]
    fn apply_overflowing(mut left: [T; N], right: [T; N]) -> ([T; N], bool) {
        let has_overflowed = combine_slices(&mut left, &right, O::apply_overflowing);
        (left, has_overflowed)
    }

    #[inline]
    fn apply_loosely(mut left: [T; N], right: [T; N]) -> ([T; N], bool) {
        let has_overflowed = combine_slices(&mut left, &right, O::apply_loosely);
        (left, has_overflowed)
    }
}

macro_rules! tuples {
    ($members:tt) => {
        tuples!(each Sum $members);
        tuples!(each Product $members);
        tuples!(each WrappingSum $members);
        tuples!(each WrappingProduct $members);
        tuples!(whole Min Less $members);
        tuples!(whole Max Greater $members);
    };
    (each $operator:ident ($($member:ident $index:tt),+)) => {
        impl<$($member: Element),+> Operator<($($member,)+)> for $operator
        where
            $(Self: Operator<$member>),+
        {
            const IDENTITY: ($($member,)+) = ($(<Self as Operator<$member>>::IDENTITY,)+);

            panicking_apply!(($($member,)+));
            tuples!(method apply_overflowing ($($member $index),+));
            tuples!(method apply_loosely ($($member $index),+));
        }
    };
    (method $method:ident ($($member:ident $index:tt),+)) => {
        #[inline]
        fn $method(left: ($($member,)+), right: ($($member,)+)) -> (($($member,)+), bool) {
            let results = ($(Self::$method(left.$index, right.$index),)+);
            (($(results.$index.0,)+), $(results.$index.1)|+)
        }
    };
    (whole $operator:ident $wins:ident ($($member:ident $index:tt),+)) => {
        impl<$($member: Element + PartialOrd),+> Operator<($($member,)+)> for $operator
        where
            $(Self: Operator<$member>),+
        {
            const IDENTITY: ($($member,)+) = ($(<Self as Operator<$member>>::IDENTITY,)+);

            #[inline]
            fn apply(left: ($($member,)+), right: ($($member,)+)) -> ($($member,)+) {
                match right.partial_cmp(&left) {
                    Some(std::cmp::Ordering::$wins) => right,
                    // A NaN wins, and the first one stays.
                    None if left.partial_cmp(&left).is_some() => right,
                    _ => left,
                }
            }
        }
    };
}
tuples!((A 0, B 1));
tuples!((A 0, B 1, C 2));
tuples!((A 0, B 1, C 2, D 3));
tuples!((A 0, B 1, C 2, D 3, E 4));
tuples!((A 0, B 1, C 2, D 3, E 4, F 5));

/// Sets each element of `target` to `apply(target, source)`. Returns whether any overflowed.
#[inline]
fn combine_slices<T: Copy>(
    target: &mut [T],
    source: &[T],
    apply: impl Fn(T, T) -> (T, bool),
) -> bool {
    let mut has_overflowed = false;
    for (target, &source) in target.iter_mut().zip(source) {
        let (result, flag) = apply(*target, source);
        *target = result;
        has_overflowed |= flag;
    }
    has_overflowed
}

/// Combines slices element by element. It is dynamic so that the algorithms are built once for
/// each element type, and not again for each operator.
pub(super) trait Combine<T> {
    /// Combines `remote` into `local`, in rank order. Returns whether any element overflowed.
    fn combine(&self, local: &mut [T], remote: &[T], is_remote_earlier: bool) -> bool;
}

impl<T: Copy, F: Fn(T, T) -> (T, bool)> Combine<T> for F {
    fn combine(&self, local: &mut [T], remote: &[T], is_remote_earlier: bool) -> bool {
        match is_remote_earlier {
            true => combine_slices(local, remote, |local, remote| self(remote, local)),
            false => combine_slices(local, remote, self),
        }
    }
}

/// Adapts a user's closure, which is responsible for its own overflow, to [`Combine`].
pub(super) fn adapt_closure<T>(combine: impl Fn(T, T) -> T) -> impl Fn(T, T) -> (T, bool) {
    move |left, right| (combine(left, right), false)
}

/// An operator or a closure, with its name for the call's signature.
#[derive(Clone, Copy)]
pub(super) struct Reducer<'a, T> {
    pub(super) code: OperatorCode,
    combine: &'a dyn Combine<T>,
}

impl<'a, T: Element> Reducer<'a, T> {
    pub(super) fn of<O: Operator<T> + 'a>(_: O) -> Self {
        Self { code: get_operator_code::<O>(), combine: &O::apply_overflowing }
    }

    pub(super) fn closure(combine: &'a impl Combine<T>) -> Self {
        Self { code: OperatorCode::Closure, combine }
    }
}

impl Collective<'_> {
    /// Combines `remote`, which stands for ranks on the side of `remote_rank`, into `local`.
    ///
    /// After an error `local` holds wrapped values. The caller must return without sending them,
    /// which fails the job, so that no rank gets a result that depends on them.
    pub(super) fn combine_operands<T>(
        &self,
        reducer: Reducer<T>,
        local: &mut [T],
        remote: &[T],
        remote_rank: usize,
    ) -> Result<()> {
        match reducer.combine.combine(local, remote, remote_rank < self.rank()) {
            true => Err(create_overflow_error::<T>(self.route.operation, reducer.code)),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float_extremes_have_one_bit_pattern() {
        let bits = f64::to_bits;
        for (left, right) in [(0.0, -0.0), (-0.0, 0.0)] {
            assert_eq!(bits(Min::apply(left, right)), bits(-0.0));
            assert_eq!(bits(Max::apply(left, right)), bits(0.0));
        }
        for (left, right) in [(-f64::NAN, 1.5), (1.5, -f64::NAN), (f64::INFINITY, f64::NAN)] {
            assert_eq!(bits(Min::apply(left, right)), bits(f64::NAN));
            assert_eq!(bits(Max::apply(left, right)), bits(f64::NAN));
        }
        assert_eq!(bits(Sum::apply(f64::INFINITY, f64::NEG_INFINITY)), bits(f64::NAN));
        assert_eq!((Min::apply(-2.0, 3.0), Max::apply(-2.0, 3.0)), (-2.0, 3.0));
    }

    #[test]
    fn the_overflow_flag_of_a_sum_matches_the_standard_library() {
        for (left, right) in (0..=u16::MAX).map(|pair| pair.to_le_bytes().into()) {
            assert_eq!(Sum::apply_overflowing(left, right), u8::overflowing_add(left, right));
            let (left, right) = (left.cast_signed(), right.cast_signed());
            assert_eq!(Sum::apply_overflowing(left, right), left.overflowing_add(right));
        }
    }

    #[test]
    fn an_unordered_sum_is_refused_if_a_partial_sum_could_overflow() {
        for value in i8::MIN..=i8::MAX {
            assert_eq!(Sum::reduce_unordered(&[value; 4]), value.checked_mul(4));
        }
        assert_eq!(Sum::reduce_unordered(&[100_i8, 100, -100, -100]), None);
        assert_eq!(Sum::reduce_unordered(&[255_u8, 1]), None);
    }

    #[test]
    fn vectors_combine_by_element() {
        assert_eq!(Sum::elementwise(vec![1.0, 2.0], vec![0.5, 7.0]), [1.5, 9.0]);
        assert_eq!(Min::elementwise(vec![(2, 0), (1, 0)], vec![(1, 7); 2]), [(1, 7), (1, 0)]);
    }

    #[test]
    #[should_panic = "one vector has 2 elements, and another 1"]
    fn vectors_of_different_lengths_do_not_combine() {
        Sum::elementwise(vec![1, 2], vec![3]);
    }

    #[test]
    fn tuples_compare_as_wholes_and_arrays_by_member() {
        assert_eq!(Min::apply((2.0, 0), (1.0, 7)), (1.0, 7));
        assert_eq!(Max::apply((2.0, 0), (1.0, 7)), (2.0, 0));
        assert_eq!(Min::apply([2, 0], [1, 7]), [1, 0]);
        assert_eq!(Sum::apply((2.0, 1), (1.0, 7)), (3.0, 8));
        assert_eq!(Max::apply((1.0, 0), (f64::NAN, 7)).1, 7);
    }
}
