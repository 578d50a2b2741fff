//! What a loop does with its items: combine them, keep them or drop them.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::items::{Blame, Cause, Items};
use super::tree::{Partials, Subtree};
use crate::simd::run_vectorized;
use crate::wire::{Normalizer, from_i128, to_i128};

/// A worker's next few positions.
pub(super) struct Stint<'a, S> {
    pub(super) positions: Range<usize>,
    /// So many items may pass between two calls of `should_stop`.
    pub(super) stride: usize,
    pub(super) should_stop: S,
    pub(super) blame: &'a Blame,
}

pub(super) trait Ending<T>: Sync {
    /// The result for a run of consecutive positions.
    type Part: Default + Send + Serialize + DeserializeOwned;

    /// Adds the stint's items to the run before them, and returns where it stopped.
    fn extend<I: Items<Item = T>>(
        &self,
        part: &mut Self::Part,
        items: &I,
        state: &mut I::State,
        stint: Stint<impl Fn() -> bool>,
    ) -> Result<usize, Cause>;

    fn append(&self, part: &mut Self::Part, later: Self::Part);
}

/// Combines along the tree. Any item or partial result may travel, so each is normalized.
pub(super) struct Combine<T, F> {
    combine: F,
    normalizer: Normalizer<T>,
}

impl<T: Serialize + DeserializeOwned, F: Fn(T, T) -> T> Combine<T, F> {
    pub(super) fn new(combine: F) -> Self {
        Self { combine, normalizer: Normalizer::new() }
    }

    pub(super) fn get_total(&self, whole: Partials<T>) -> Option<T> {
        whole.total(&|left, right| self.combine_and_normalize(left, right))
    }

    /// The loop catches the panic, as it does one in the user's `combine`.
    #[inline(always)]
    fn combine_and_normalize(&self, left: T, right: T) -> T {
        let result = self.normalizer.normalize((self.combine)(left, right));
        result.unwrap_or_else(|reason| panic!("{reason}"))
    }
}

impl<T: Send + Serialize + DeserializeOwned, F: Fn(T, T) -> T + Sync> Ending<T> for Combine<T, F> {
    type Part = Partials<T>;

    #[inline]
    fn extend<I: Items<Item = T>>(
        &self,
        part: &mut Partials<T>,
        items: &I,
        state: &mut I::State,
        stint: Stint<impl Fn() -> bool>,
    ) -> Result<usize, Cause> {
        if self.normalizer.is_lossless() {
            let Stint { positions, stride, should_stop, blame } = stint;
            let get_item = |at| items.get(state, at, blame);
            return part.extend(positions, stride, get_item, &self.combine, should_stop);
        }
        // The same tree, one item at a time, which spares a second copy of the unrolled code.
        each_item(items, state, stint, &self.normalizer, |start, value| {
            let combine = |left, right| self.combine_and_normalize(left, right);
            part.push(Subtree { start, level: 0, value }, &combine);
        })
    }

    fn append(&self, part: &mut Partials<T>, later: Partials<T>) {
        part.append(later, &|left, right| self.combine_and_normalize(left, right));
    }
}

/// Adds the items. Integers of up to 64 bits are added exactly, so only the total can overflow.
pub(super) struct Add<T, F>(pub(super) Combine<T, F>);

impl<T: Send + Serialize + DeserializeOwned, F: Fn(T, T) -> T + Sync> Ending<T> for Add<T, F> {
    /// The total of such integers, and the partial sums of any other type.
    type Part = (i128, Partials<T>);

    #[inline]
    fn extend<I: Items<Item = T>>(
        &self,
        (total, partials): &mut Self::Part,
        items: &I,
        state: &mut I::State,
        mut stint: Stint<impl Fn() -> bool>,
    ) -> Result<usize, Cause> {
        if from_i128::<T>(0).is_none() {
            return self.0.extend(partials, items, state, stint);
        }
        // Two 64-bit sums vectorize, where a checked or a 128-bit one does not. That of the upper
        // halves cannot overflow within 2³¹ items, and tells how often the other has wrapped.
        stint.positions.end =
            stint.positions.end.min(stint.positions.start.saturating_add(1 << 31));
        run_vectorized(
            #[inline(always)]
            || {
                let (mut wrapped_sum, mut upper_sum) = (0_u64, 0_i64);
                let end = each_item(items, state, stint, &self.0.normalizer, |_, item| {
                    let item = to_i128(&item).unwrap_or_default();
                    wrapped_sum = wrapped_sum.wrapping_add(item as u64);
                    upper_sum += (item >> 32) as i64;
                })?;
                let upper_total = i128::from(upper_sum) << 32;
                *total += upper_total + i128::from(wrapped_sum.wrapping_sub(upper_total as u64));
                Ok(end)
            },
        )
    }

    fn append(&self, part: &mut Self::Part, later: Self::Part) {
        part.0 += later.0;
        self.0.append(&mut part.1, later.1);
    }
}

/// Keeps the items in order. They stay in pieces until the loop ends, so joining runs copies none.
pub(super) struct Keep<T>(pub(super) Normalizer<T>);

impl<T: Send + Serialize + DeserializeOwned> Ending<T> for Keep<T> {
    type Part = Vec<Vec<T>>;

    #[inline]
    fn extend<I: Items<Item = T>>(
        &self,
        pieces: &mut Vec<Vec<T>>,
        items: &I,
        state: &mut I::State,
        stint: Stint<impl Fn() -> bool>,
    ) -> Result<usize, Cause> {
        let mut piece = pieces.pop().unwrap_or_default();
        piece.reserve(stint.positions.len());
        let end = each_item(items, state, stint, &self.0, |_, item| piece.push(item));
        pieces.push(piece);
        end
    }

    fn append(&self, pieces: &mut Vec<Vec<T>>, mut later: Vec<Vec<T>>) {
        pieces.append(&mut later);
    }
}

/// Runs the items for their effects.
pub(super) struct Discard;

impl Ending<()> for Discard {
    type Part = ();

    #[inline]
    fn extend<I: Items<Item = ()>>(
        &self,
        (): &mut (),
        items: &I,
        state: &mut I::State,
        stint: Stint<impl Fn() -> bool>,
    ) -> Result<usize, Cause> {
        each_item(items, state, stint, &Normalizer::new(), |_, ()| ())
    }

    fn append(&self, (): &mut (), (): ()) {}
}

#[inline(always)]
fn each_item<I: Items<Item: Serialize + DeserializeOwned>>(
    items: &I,
    state: &mut I::State,
    Stint { positions, stride, should_stop, blame }: Stint<impl Fn() -> bool>,
    normalizer: &Normalizer<I::Item>,
    mut take: impl FnMut(usize, I::Item),
) -> Result<usize, Cause> {
    for start in positions.clone().step_by(stride) {
        let end = positions.end.min(start.saturating_add(stride));
        for at in start..end {
            let item = normalizer.normalize(items.get(state, at, blame)?);
            take(at, item.inspect_err(|_| blame.set(Some(items.index(at))))?);
        }
        if should_stop() {
            return Ok(end);
        }
    }
    Ok(positions.end)
}
