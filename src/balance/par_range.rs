//! The loop that users write, shaped like Rayon's.

use std::fmt::Display;
use std::iter::{self, Sum};
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fold::Fold;
use super::items::{Cause, Indices, Items, Map, cause};
use super::plan::Plan;
use crate::cluster::Partition;
use crate::error::Result;
use crate::group::Group;

/// By default a fold has this many blocks: enough to balance a hundred cores, and few enough that
/// large accumulators cost little.
const FOLD_BLOCKS: usize = 4096;

/// A loop that all ranks of a group run together, from [`Group::par_range`] or
/// [`Group::par_partition`]. Nothing runs until a call that returns a `Result`.
///
/// Every item runs exactly once. If one returns an error, or it or a `combine` panics, the loop ends on every rank
/// with the same [`Error::Item`](crate::Error::Item), and the job can go on. Items may use Rayon,
/// but no collective of this group.
#[must_use = "a loop does nothing until it is summed, reduced, collected or run with `for_each`"]
pub struct ParRange<'g, I> {
    plan: Plan<'g>,
    items: I,
    block_size: Option<usize>,
}

impl Group {
    /// A loop over `range` that the whole group shares. It starts from the split by cores, or by
    /// [measured speed](Self::speeds), and ranks that run dry take unstarted items from others.
    ///
    /// **Any item may run on any rank**, so it must depend only on its index and on data that every
    /// rank has. For data that is spread over the ranks, use [`par_partition`](Self::par_partition).
    ///
    /// ```
    /// # ragtag::testing::cluster(&[1, 3], |job| {
    /// let total: f64 = job.par_range(1..1000).map(|i| 1.0 / i as f64).sum().unwrap();
    /// # assert!((total - 7.48447).abs() < 1e-5);
    /// # });
    /// ```
    pub fn par_range(&self, range: Range<usize>) -> ParRange<'_, impl Items<Item = usize> + use<>> {
        let items = Indices { start: range.start };
        ParRange { plan: Plan::new(self, range, None), items, block_size: None }
    }

    /// A loop over `0..partition.len()` in which each item runs on the rank that owns it, so it may
    /// use that rank's data. It never steals, and its sums have the same bits as those of
    /// [`par_range`](Self::par_range), whatever the partition.
    pub fn par_partition(
        &self,
        partition: &Partition,
    ) -> ParRange<'_, impl Items<Item = usize> + use<>> {
        let plan = Plan::new(self, 0..partition.len(), Some(partition.clone()));
        ParRange { plan, items: Indices { start: 0 }, block_size: None }
    }
}

impl<'g, I: Items> ParRange<'g, I> {
    /// Shows a progress bar with this label, if rank 0's stderr leads to a terminal.
    pub fn progress(mut self, label: impl Into<String>) -> Self {
        self.plan.label = Some(label.into());
        self
    }

    /// Sets how many items a later [`fold`](Self::fold) puts in each accumulator. The default is
    /// 1/4096 of the items. Use more for very large accumulators, and fewer for very many cores.
    pub fn block_size(self, items: usize) -> Self {
        Self { block_size: Some(items.max(1)), ..self }
    }

    /// Replaces each item by `map(item)`.
    pub fn map<F, T>(self, map: F) -> ParRange<'g, impl Items<Item = T>>
    where
        F: Fn(I::Item) -> T + Sync,
    {
        self.adapt(|| (), move |(), item| Ok(map(item)))
    }

    /// Like [`map`](Self::map), with a value that `init` makes for each worker, such as a buffer.
    /// Which items share a value varies, so results must not depend on what is left in it.
    pub fn map_init<F, N, S, T>(self, init: N, map: F) -> ParRange<'g, impl Items<Item = T>>
    where
        N: Fn() -> S + Sync,
        F: Fn(&mut S, I::Item) -> T + Sync,
    {
        self.adapt(init, move |state, item| Ok(map(state, item)))
    }

    /// Like [`map`](Self::map). An `Err` ends the loop.
    pub fn try_map<F, T, E: Display>(self, map: F) -> ParRange<'g, impl Items<Item = T>>
    where
        F: Fn(I::Item) -> Result<T, E> + Sync,
    {
        self.adapt(|| (), move |(), item| map(item).map_err(cause))
    }

    /// Like [`map_init`](Self::map_init). An `Err` ends the loop.
    pub fn try_map_init<F, N, S, T, E: Display>(
        self,
        init: N,
        map: F,
    ) -> ParRange<'g, impl Items<Item = T>>
    where
        N: Fn() -> S + Sync,
        F: Fn(&mut S, I::Item) -> Result<T, E> + Sync,
    {
        self.adapt(init, move |state, item| map(state, item).map_err(cause))
    }

    /// Folds each block of consecutive items into an accumulator from `identity`, and makes those
    /// the loop's items. Follow it with [`reduce`](Self::reduce) or [`sum`](Self::sum).
    ///
    /// The blocks depend only on the range and the [`block_size`](Self::block_size), so the result
    /// has the same bits on any cluster and for any partition. In [`Group::par_partition`], the
    /// accumulator of a block that spans ranks is sent from one to the next, so `fold` must not
    /// read fields of it that serde skips.
    pub fn fold<T, N, F>(self, identity: N, fold: F) -> ParRange<'g, impl Items<Item = T>>
    where
        T: Send + Serialize + DeserializeOwned,
        N: Fn() -> T + Sync,
        F: Fn(T, I::Item) -> T + Sync,
    {
        self.fold_blocks(identity, move |accumulator, item| Ok(fold(accumulator, item)))
    }

    /// Like [`fold`](Self::fold). An `Err` ends the loop.
    pub fn try_fold<T, N, F, E: Display>(
        self,
        identity: N,
        fold: F,
    ) -> ParRange<'g, impl Items<Item = T>>
    where
        T: Send + Serialize + DeserializeOwned,
        N: Fn() -> T + Sync,
        F: Fn(T, I::Item) -> Result<T, E> + Sync,
    {
        self.fold_blocks(identity, move |accumulator, item| fold(accumulator, item).map_err(cause))
    }

    /// Adds the items up, on every rank. For the same item values the result has the same bits on
    /// any cluster and in every run. An integer sum that overflows is an error.
    pub fn sum<S>(self) -> Result<S>
    where
        S: Sum<I::Item> + Sum<S> + Send + Serialize + DeserializeOwned,
    {
        let summands = self.map(|item| iter::once(item).sum::<S>());
        summands.plan.sum(&summands.items)
    }

    /// Combines the items with an associative `combine`, on every rank. Operands stay in index
    /// order, and the result has the same bits on any cluster and in every run. An empty loop gives
    /// `identity()`.
    pub fn reduce<F, N>(self, identity: N, combine: F) -> Result<I::Item>
    where
        I::Item: Send + Serialize + DeserializeOwned,
        F: Fn(I::Item, I::Item) -> I::Item + Sync,
        N: FnOnce() -> I::Item,
    {
        Ok(self.plan.reduce(&self.items, combine)?.unwrap_or_else(identity))
    }

    /// Gives every rank all the items, in index order.
    pub fn collect<C: FromIterator<I::Item>>(self) -> Result<C>
    where
        I::Item: Send + Serialize + DeserializeOwned,
    {
        Ok(self.plan.collect(None, &self.items)?.into_iter().collect())
    }

    /// Gives rank `root` all the items, in index order, and the other ranks `None`.
    pub fn collect_on<C: FromIterator<I::Item>>(self, root: usize) -> Result<Option<C>>
    where
        I::Item: Send + Serialize + DeserializeOwned,
    {
        let all = self.plan.collect(Some(root), &self.items)?;
        Ok((self.plan.group.rank() == root).then(|| all.into_iter().collect()))
    }

    /// Leaves the items spread over the ranks, wherever they were computed. Each rank gets its
    /// range of [`Group::partition`], or of the loop's own partition.
    pub fn collect_local<C: FromIterator<I::Item>>(self) -> Result<C>
    where
        I::Item: Send + Serialize + DeserializeOwned,
    {
        Ok(self.plan.collect_local(&self.items)?.into_iter().collect())
    }

    /// Runs `action` on each item. Every rank returns once all have run.
    pub fn for_each<F: Fn(I::Item) + Sync>(self, action: F) -> Result<()> {
        self.map(action).run_all()
    }

    /// Like [`for_each`](Self::for_each). An `Err` ends the loop.
    pub fn try_for_each<F, E: Display>(self, action: F) -> Result<()>
    where
        F: Fn(I::Item) -> Result<(), E> + Sync,
    {
        self.try_map(action).run_all()
    }

    fn run_all(self) -> Result<()>
    where
        I: Items<Item = ()>,
    {
        self.plan.run_all(&self.items)
    }

    fn adapt<N, F, S, T>(self, init: N, map: F) -> ParRange<'g, Map<I, N, F>>
    where
        N: Fn() -> S + Sync,
        F: Fn(&mut S, I::Item) -> Result<T, Cause> + Sync,
    {
        ParRange {
            plan: self.plan,
            items: Map { inner: self.items, init, map },
            block_size: self.block_size,
        }
    }

    fn fold_blocks<T, N, F>(mut self, identity: N, fold: F) -> ParRange<'g, Fold<I, N, F, T>>
    where
        T: Send + Serialize + DeserializeOwned,
        N: Fn() -> T + Sync,
        F: Fn(T, I::Item) -> Result<T, Cause> + Sync,
    {
        let block = self.block_size.unwrap_or(self.plan.len.div_ceil(FOLD_BLOCKS).max(1));
        let items = Fold::new(self.items, identity, fold, self.plan.cut_into_blocks(block));
        ParRange { plan: self.plan, items, block_size: None }
    }
}
