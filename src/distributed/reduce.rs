//! Sums over arrays, along the same [tree](crate::balance::tree) as those of loops.
//!
//! A worker's share comes down to O(log n) subtrees, and so does any run of ranks. Those lists go
//! through the butterfly of a plain `all_reduce`, so the same bits cost no extra round.

use std::ops::{Mul, Range};

use super::Array;
use super::zip::{Cells, Zip, Zippable, zip};
use crate::balance::tree::{Partials, Subtree};
use crate::collective::{Operator, Sum, create_overflow_error, get_operator_code};
use crate::error::{Error, Result};
use crate::group::Collective;
use crate::wire::{Element, Operation};

/// The values of one subtree, which are worked out together. They should stay in the first cache.
const BLOCK_BYTES: usize = 8 << 10;

/// A value, and whether an integer overflowed while it was computed. The flag travels with the
/// value, so every rank returns the same error.
type Flagged<S> = (S, bool);

impl<A: Zippable> Zip<A> {
    /// Adds up `value` over every rank's items, on every rank. Return an array or a tuple for
    /// several sums at the price of one.
    ///
    /// The result has the same bits on any partition and any cores, and those are the bits that
    /// [`par_range`](crate::Group::par_range) gives for the same values. Integer overflow is
    /// [`Error::Overflow`] on every rank.
    #[inline]
    pub fn sum<S: Element>(self, value: impl Fn(A::Item) -> S + Sync) -> Result<S>
    where
        Sum: Operator<S>,
    {
        self.reduce(Sum, value)
    }

    /// [`sum`](Self::sum) with another operator, such as [`Max`](crate::Max).
    #[inline]
    pub fn reduce<S: Element, O: Operator<S>>(
        self,
        _operator: O,
        value: impl Fn(A::Item) -> S + Sync,
    ) -> Result<S> {
        self.reduce_flagged::<S, O>(move |item| (value(item), false))
    }

    #[inline]
    fn reduce_flagged<S: Element, O: Operator<S>>(
        self,
        value: impl Fn(A::Item) -> Flagged<S> + Sync,
    ) -> Result<S> {
        self.get_group().check_arguments(self.check_layouts())?;
        let (layout, cells) = self.open();
        let (first, operator) = (layout.local().start, get_operator_code::<O>());
        let call = layout.call(Operation::ArrayReduce, S::CODE, 0).operator(operator);
        // `value` runs inside the collective, so that a rank on which it panics cannot skip the call.
        let (result, has_overflowed) = layout.group.collective(call, |call| {
            let shares = layout.step(cells, |share, cells| {
                subtrees::<_, S, O>(first + share.start..first + share.end, cells, &value)
            });
            total::<S, O>(call, shares)
        })?;
        match has_overflowed {
            true => Err(create_overflow_error::<S>(call.operation.name(), operator)),
            false => Ok(result),
        }
    }
}

impl<T: Element> Array<T>
where
    Sum: Operator<T>,
{
    /// The sum of all cells, on every rank, with the same bits on any cluster.
    pub fn sum(&self) -> Result<T> {
        zip(self).sum(|&cell| cell)
    }

    /// The sum of the products of the two arrays' cells, with the same bits on any cluster. For
    /// several in one collective, see [`zip`].
    pub fn dot(&self, other: &Self) -> Result<T>
    where
        T: Mul<Output = T>,
    {
        zip((self, other))
            .reduce_flagged::<T, Sum>(|(&left, &right)| Sum::multiply_overflowing(left, right))
    }

    /// The Euclidean norm, with the same bits on any cluster. It is the square root of the array's
    /// [`dot`](Self::dot) with itself, unless the squares overflow or underflow: then a second pass
    /// scales the cells first.
    ///
    /// # Errors
    /// [`Error::Overflow`] if the cells are finite and their norm exceeds the largest `T`.
    pub fn norm(&self) -> Result<T>
    where
        T: Float,
    {
        let square_sum = self.dot(self)?.to_f64();
        // A square that underflows is off by at most MIN_POSITIVE × EPSILON / 2. From this sum on,
        // all those errors together are no more than one rounding error.
        let min_accurate_sum = T::MIN_POSITIVE * self.layout.len() as f64;
        let scale = match square_sum {
            f64::INFINITY => 1.0 / T::NORM_SCALE,
            _ if square_sum < min_accurate_sum => T::NORM_SCALE,
            _ => return Ok(T::from_f64(square_sum.sqrt())),
        };
        let scaled_sum = zip(self).reduce::<f64, Sum>(Sum, |cell| {
            let scaled = cell.to_f64() * scale;
            scaled * scaled
        })?;
        let norm = T::from_f64(scaled_sum.sqrt() / scale);
        if norm.to_f64().is_infinite() && scaled_sum.is_finite() {
            let problem = format!("overflow: the norm exceeds {}::MAX", T::CODE);
            return Err(Error::Overflow { operation: "norm", problem });
        }
        Ok(norm)
    }
}

/// `f32` or `f64`.
pub trait Float: Element + Mul<Output = Self> {
    #[doc(hidden)]
    const MIN_POSITIVE: f64;
    /// A power of two, so that scaling by it is exact. Multiplying by it brings squares that
    /// underflow into the normal range of `f64`, and dividing by it those that overflow.
    #[doc(hidden)]
    const NORM_SCALE: f64;

    #[doc(hidden)]
    fn to_f64(self) -> f64;

    #[doc(hidden)]
    fn from_f64(value: f64) -> Self;
}

macro_rules! float {
    ($type:ty, $scale_exponent:literal) => {
        impl Float for $type {
            const MIN_POSITIVE: f64 = <$type>::MIN_POSITIVE as f64;
            const NORM_SCALE: f64 = f64::from_bits((1023 + $scale_exponent) << 52);

            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    };
}
float!(f32, 0);
float!(f64, 600);

/// Computing a block's values first, and combining them afterwards, lets both loops vectorise.
#[inline]
fn subtrees<C: Cells, S: Element, O: Operator<S>>(
    Range { mut start, end }: Range<usize>,
    mut cells: C,
    value: &impl Fn(C::Item) -> Flagged<S>,
) -> Partials<Flagged<S>> {
    let most = (BLOCK_BYTES / S::WIRE_SIZE).min(end - start).max(1);
    let mut buffer = vec![S::BLANK; most + most / 2];
    let (values, halves) = buffer.split_at_mut(most);
    let mut partials = Partials(Vec::with_capacity(32));
    while start < end {
        let level = start.trailing_zeros().min(most.min(end - start).ilog2());
        let block;
        (block, cells) = cells.split(1 << level);
        let values = &mut values[..1 << level];
        let mut has_overflowed = false;
        values.iter_mut().zip(block.items()).for_each(|(destination, item)| {
            let (value, flag) = value(item);
            *destination = value;
            has_overflowed |= flag;
        });
        let (result, flag) = pairwise::<S, O>(values, halves);
        let value = (result, has_overflowed | flag);
        partials.push(Subtree { start, level, value }, &combine_flagged::<S, O>);
        start += 1 << level;
    }
    partials
}

/// Combines a power of two of `values`, level by level, with the help of half as much `room`.
#[inline(never)]
fn pairwise<'a, S: Element, O: Operator<S>>(
    mut values: &'a mut [S],
    mut room: &'a mut [S],
) -> Flagged<S> {
    if let Some(result) = O::reduce_unordered(values) {
        return (result, false);
    }
    let mut has_overflowed = false;
    let mut record_flag = |(value, flag): Flagged<S>| {
        has_overflowed |= flag;
        value
    };
    while values.len() > 4 {
        let quarters = &mut room[..values.len() / 4];
        let mut apply = |left, right| record_flag(O::apply_loosely(left, right));
        for (quarter, four) in quarters.iter_mut().zip(values.as_chunks::<4>().0) {
            let (left, right) = (apply(four[0], four[1]), apply(four[2], four[3]));
            *quarter = apply(left, right);
        }
        (values, room) = (quarters, values);
    }
    while values.len() > 1 {
        let halves = &mut room[..values.len() / 2];
        for (half, pair) in halves.iter_mut().zip(values.as_chunks::<2>().0) {
            *half = record_flag(O::apply_overflowing(pair[0], pair[1]));
        }
        (values, room) = (halves, values);
    }
    (values[0], has_overflowed)
}

#[inline]
fn combine_flagged<S: Element, O: Operator<S>>(left: Flagged<S>, right: Flagged<S>) -> Flagged<S> {
    let (result, flag) = O::apply_overflowing(left.0, right.0);
    (result, left.1 | right.1 | flag)
}

fn total<S: Element, O: Operator<S>>(
    call: &Collective,
    shares: Vec<Partials<Flagged<S>>>,
) -> Result<Flagged<S>> {
    let join = |mut earlier: Partials<_>, later| {
        earlier.append(later, &combine_flagged::<S, O>);
        earlier
    };
    let mut partials = shares.into_iter().reduce(join).unwrap_or_default();
    if call.size() > 1 {
        let mut list = to_wire(&partials);
        call.merge_everywhere(&mut list, |list, remote, from| {
            let (local, remote) = (from_wire(list), from_wire(remote));
            let joined = if from < call.rank() { join(remote, local) } else { join(local, remote) };
            *list = to_wire(&joined);
            Ok(())
        })?;
        partials = from_wire(&list);
    }
    Ok(partials.total(&combine_flagged::<S, O>).unwrap_or((O::IDENTITY, false)))
}

fn to_wire<S: Element>(partials: &Partials<S>) -> Vec<(usize, u8, S)> {
    partials.0.iter().map(|it| (it.start, it.level as u8, it.value)).collect()
}

fn from_wire<S: Element>(list: &[(usize, u8, S)]) -> Partials<S> {
    let subtree = |&(start, level, value)| Subtree { start, level: u8::into(level), value };
    Partials(list.iter().map(subtree).collect())
}
