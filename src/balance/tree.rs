//! The one tree along which items are combined, whoever computed them.
//!
//! It is the pairwise tree over positions: neighbours are combined, then neighbouring pairs, and so
//! on, and a subtree with no right neighbour moves up as it is. So every aligned block of 2^k
//! positions is a subtree, and any run of positions comes down to O(log n) such blocks.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The largest subtree that is computed in one piece, with no look at anything else.
pub(crate) const LEAF: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Subtree<T> {
    pub(crate) start: usize,
    /// It covers `2^level` positions.
    pub(crate) level: u32,
    pub(crate) value: T,
}

/// The result for a run of consecutive positions, combined as far as the tree allows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Partials<T>(pub(crate) Vec<Subtree<T>>);

impl<T> Default for Partials<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Partials<T> {
    /// Adds the subtree that follows the run.
    #[inline]
    pub(crate) fn push(&mut self, mut next: Subtree<T>, combine: &impl Fn(T, T) -> T) {
        while let Some(left) =
            self.0.pop_if(|last| last.level == next.level && next.is_right_child())
        {
            next = Subtree {
                start: left.start,
                level: left.level + 1,
                value: combine(left.value, next.value),
            };
        }
        self.0.push(next);
    }

    /// Adds the run that follows this one.
    pub(crate) fn append(&mut self, later: Self, combine: &impl Fn(T, T) -> T) {
        later.0.into_iter().for_each(|subtree| self.push(subtree, combine));
    }

    /// The value of a run that starts at 0, or `None` if it is empty.
    pub(crate) fn total(self, combine: &impl Fn(T, T) -> T) -> Option<T> {
        self.0
            .into_iter()
            .rev()
            .map(|subtree| subtree.value)
            .reduce(|right, left| combine(left, right))
    }

    /// Adds the items at `positions`, which follow the run, in order and at most `stride` at a
    /// time. Between strides it stops if `should_stop` says so. Returns where it stopped.
    #[inline]
    pub(crate) fn extend<E>(
        &mut self,
        positions: Range<usize>,
        stride: usize,
        mut item: impl FnMut(usize) -> Result<T, E>,
        combine: &impl Fn(T, T) -> T,
        should_stop: impl Fn() -> bool,
    ) -> Result<usize, E> {
        let Range { mut start, end } = positions;
        while start < end {
            let fits = |len: usize| stride >= len && start % len == 0 && end - start >= len;
            let (level, value) = if fits(LEAF) {
                (6, eight(|k| eight(|j| item(start + 8 * k + j), combine), combine)?)
            } else if fits(8) {
                (3, eight(|j| item(start + j), combine)?)
            } else {
                (0, item(start)?)
            };
            self.push(Subtree { start, level, value }, combine);
            start += 1 << level;
            if should_stop() {
                break;
            }
        }
        Ok(start)
    }
}

impl<T> Subtree<T> {
    #[inline]
    fn is_right_child(&self) -> bool {
        self.start.checked_shr(self.level).is_some_and(|index| index % 2 == 1)
    }
}

/// A subtree of eight, spelled out so that the compiler can overlap and vectorise its steps.
#[inline(always)]
fn eight<T, E>(
    mut item: impl FnMut(usize) -> Result<T, E>,
    combine: &impl Fn(T, T) -> T,
) -> Result<T, E> {
    let first = combine(combine(item(0)?, item(1)?), combine(item(2)?, item(3)?));
    let second = combine(combine(item(4)?, item(5)?), combine(item(6)?, item(7)?));
    Ok(combine(first, second))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bracket(left: String, right: String) -> String {
        format!("({left} {right})")
    }

    fn by_definition(positions: Range<usize>) -> String {
        if positions.len() == 1 {
            return positions.start.to_string();
        }
        let middle = positions.start + positions.len().next_power_of_two() / 2;
        bracket(by_definition(positions.start..middle), by_definition(middle..positions.end))
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn any_cuts_give_the_same_tree(runs in prop::collection::vec((1..300_usize, 1..100_usize), 1..6)) {
            let (mut whole, mut len) = (Partials::default(), 0);
            for (run_len, stride) in runs {
                let mut run = Partials::default();
                let item = |at: usize| Ok::<_, ()>(at.to_string());
                len = run.extend(len..len + run_len, stride, item, &bracket, || false).unwrap();
                prop_assert!(run.0.len() <= 2 * run_len.ilog2() as usize + 2);
                whole.append(run, &bracket);
            }
            prop_assert_eq!(whole.total(&bracket), Some(by_definition(0..len)));
        }
    }
}
