//! Folds blocks of items into accumulators.
//!
//! Blocks depend only on the number of items, which makes the result independent of the cluster. In
//! a partitioned loop a block can span ranks, whose items run only on their owner. Before the loop,
//! each rank therefore folds its part of such a block and sends the accumulator to the next rank.
//! The block belongs to the rank that has its last item.

use std::ops::Range;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::items::{Blame, Cause, Items, LoopCall, Suspect};
use crate::error::Result;
use crate::group::Collective;
use crate::panics::describe_panic;
use crate::wire::{Normalizer, encode_value};

/// Each position is one block of the inner items, folded from first to last.
pub(super) struct Fold<I, A, F, T> {
    inner: I,
    identity: A,
    fold: F,
    blocks: Blocks,
    normalizer: Normalizer<T>,
    /// The earlier ranks' part of this rank's first block, from `prepare` until that block runs.
    incoming: Mutex<Option<PartialBlock<T>>>,
}

pub(super) struct Blocks {
    pub(super) block_size: usize,
    /// The inner positions that this rank may compute.
    pub(super) positions: Range<usize>,
    /// Each rank's inner positions, if the loop is partitioned.
    pub(super) rank_ranges: Option<Vec<Range<usize>>>,
}

/// An accumulator, or the index and the cause of the item that failed.
type PartialBlock<T> = Result<T, (usize, Cause)>;

impl<I, A, F, T> Fold<I, A, F, T>
where
    I: Items,
    A: Fn() -> T + Sync,
    F: Fn(T, I::Item) -> Result<T, Cause> + Sync,
    T: Send + Serialize + DeserializeOwned,
{
    pub(super) fn new(inner: I, identity: A, fold: F, blocks: Blocks) -> Self {
        let (normalizer, incoming) = (Normalizer::new(), Mutex::new(None));
        Self { inner, identity, fold, blocks, normalizer, incoming }
    }

    /// Folds this rank's part of a block into the part of the ranks before it.
    fn fold_block(
        &self,
        state: &mut I::State,
        block_index: usize,
        blame: &Blame,
    ) -> Result<T, Cause> {
        let Blocks { block_size, positions, rank_ranges } = &self.blocks;
        let start = block_index * block_size;
        let is_continued = start < positions.start;
        let positions =
            start.max(positions.start)..start.saturating_add(*block_size).min(positions.end);
        // The accumulator can travel after any item, so what serde drops is dropped after each.
        let normalizes = rank_ranges.is_some() && !self.normalizer.is_lossless();
        if !is_continued && !normalizes {
            // With `identity` in view, the optimizer knows a histogram's length.
            return self.fold_items(state, positions, (self.identity)(), blame, false);
        }
        let accumulator = match is_continued.then(|| self.incoming.lock().take()).flatten() {
            Some(Ok(accumulator)) => accumulator,
            Some(Err((index, cause))) => {
                blame.set(Some(index));
                return Err(cause);
            }
            None => (self.identity)(),
        };
        self.fold_items(state, positions, accumulator, blame, normalizes)
    }

    #[inline(always)]
    fn fold_items(
        &self,
        state: &mut I::State,
        positions: Range<usize>,
        mut accumulator: T,
        blame: &Blame,
        normalizes: bool,
    ) -> Result<T, Cause> {
        for at in positions {
            let suspect = Suspect { index: self.inner.index(at), blame };
            accumulator = (self.fold)(accumulator, self.inner.compute(state, at, blame)?)?;
            if normalizes {
                accumulator = Normalizer::normalize_if_flat(accumulator);
            }
            std::mem::forget(suspect);
        }
        Ok(accumulator)
    }

    /// Folds the start of a block that ends on a later rank, and sends it to rank `to`.
    fn send_partial_block(&self, call: &Collective, to: usize, block_index: usize) -> Result<()> {
        let group = call.group;
        let partial_block: PartialBlock<T> = group.shared.pool.run_parallel(|| {
            let blame = Blame::new(None);
            let fold = || {
                let accumulator = self.fold_block(&mut self.new_state(), block_index, &blame)?;
                self.normalizer.normalize(accumulator)
            };
            let result = group.run_as_items(fold).unwrap_or_else(|it| Err(describe_panic(&*it)));
            result.map_err(|cause| (blame.get().unwrap_or_else(|| self.index(block_index)), cause))
        });
        call.send(to, &encode_value(call.route.operation, &partial_block)?)
    }

    fn receive_partial_block(&self, call: &Collective, from: usize) -> Result<()> {
        let mut bytes = Vec::new();
        call.recv(from, &mut bytes)?;
        *self.incoming.lock() = Some(call.decode(from, &bytes)?);
        Ok(())
    }
}

impl<I, A, F, T> Items for Fold<I, A, F, T>
where
    I: Items,
    A: Fn() -> T + Sync,
    F: Fn(T, I::Item) -> Result<T, Cause> + Sync,
    T: Send + Serialize + DeserializeOwned,
{
    type Item = T;
    type State = I::State;

    fn new_state(&self) -> Self::State {
        self.inner.new_state()
    }

    fn prepare(&self, LoopCall(call): LoopCall) -> Result<()> {
        self.inner.prepare(LoopCall(call))?;
        let Blocks { block_size, positions, rank_ranges } = &self.blocks;
        let Some(ranges) = rank_ranges.as_ref().filter(|_| !positions.is_empty()) else {
            return Ok(());
        };
        let find_owner = |position| ranges.iter().position(|range| range.contains(&position));
        let is_inside_block = |position: &usize| !position.is_multiple_of(*block_size);
        let mut previous_rank =
            Some(positions.start).filter(is_inside_block).and_then(|start| find_owner(start - 1));
        if let Some(next_rank) = Some(positions.end).filter(is_inside_block).and_then(find_owner) {
            // Ranks wait for each other only if one block covers a rank's whole range.
            let last_block = positions.end / block_size;
            if let Some(from) =
                previous_rank.take_if(|_| positions.start / block_size == last_block)
            {
                self.receive_partial_block(call, from)?;
            }
            self.send_partial_block(call, next_rank, last_block)?;
        }
        previous_rank.map_or(Ok(()), |from| self.receive_partial_block(call, from))
    }

    fn index(&self, at: usize) -> usize {
        self.inner.index((at * self.blocks.block_size).max(self.blocks.positions.start))
    }

    fn compute(&self, state: &mut I::State, at: usize, blame: &Blame) -> Result<T, Cause> {
        self.fold_block(state, at, blame)
    }
}
