//! The reduction for large data. Each rank combines one share of it, from every rank and in rank
//! order, and then sends its results to whoever wants them. So each element is computed once, and
//! no rank sends or receives more than twice the data, whatever the number of ranks.
//!
//! The data is taken a window at a time, which bounds the extra memory and keeps it in the cache.
//! One window's results travel together with the next window's operands.

use super::operator::Reducer;
use super::{SEGMENT, elements_in, wire_size};
use crate::error::Result;
use crate::group::Collective;
use crate::wire::Element;

/// With shares smaller than this, the messages cost more than the bytes that they save.
const SMALLEST_SHARE: u64 = 48 << 10;

impl Collective<'_> {
    pub(super) fn suits_reduce_scatter<T: Element>(&self, data: &[T]) -> bool {
        self.size() > 1 && wire_size(data) > SMALLEST_SHARE * self.size() as u64
    }

    /// Leaves the result on `root`, or on every rank if that is `None`.
    pub(super) fn reduce_in_shares<T: Element>(
        &self,
        root: Option<usize>,
        data: &mut [T],
        reducer: Reducer<T>,
    ) -> Result<()> {
        let (rank, size) = (self.rank(), self.size());
        let wants = |rank: usize| root.is_none_or(|root| root == rank);
        let share = elements_in::<T>((2 * SEGMENT / size).max(SMALLEST_SHARE as usize));
        let mut scratch = self.group.borrow_scratch::<T>();
        scratch.resize(share.min(data.len().div_ceil(size)) * size, T::BLANK);
        let mut finished: Vec<&mut [T]> = Vec::new();
        for window in data.chunks_mut(share * size).map(Some).chain([None]) {
            let mut shares = window.map(|window| cut_evenly(window, size)).unwrap_or_default();
            let own_len = shares.get(rank).map_or(0, |own| own.len());
            let mut operands = cut_evenly(&mut scratch[..own_len * size], shares.len());
            let own_result = finished.get_mut(rank).map(std::mem::take);

            let results_out = self
                .others()
                .filter(|&to| wants(to))
                .zip(own_result.as_deref().into_iter().cycle());
            let operands_out = self.others().filter_map(|to| Some((to, &**shares.get(to)?)));
            let results_in = self.of_others(&mut finished).filter(|_| wants(rank));
            self.exchange(
                results_out.chain(operands_out),
                results_in.chain(self.of_others(&mut operands)),
            )?;

            if let Some(own) = shares.get_mut(rank) {
                for from in (0..rank).rev().chain(rank + 1..size) {
                    self.combine_operands(reducer, own, operands[from], from)?;
                }
            }
            finished = shares;
        }
        Ok(())
    }
}

fn cut_evenly<T>(mut whole: &mut [T], parts: usize) -> Vec<&mut [T]> {
    (1..=parts)
        .rev()
        .filter_map(|count| whole.split_off_mut(..whole.len().div_ceil(count)))
        .collect()
}
