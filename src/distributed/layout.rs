//! Which rank, and which of its workers, holds each row of an array.

use std::ops::Range;
use std::sync::Arc;

use super::zip::Cells;
use crate::balance::tree::LEAF;
use crate::cluster::Partition;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::wire::{Call, Operation, TypeCode};

pub struct Layout {
    pub(super) group: Group,
    pub(super) partition: Partition,
    pub(super) columns: usize,
    /// Each worker's cells, counted from this rank's first. They are whole rows.
    pub(super) shares: Vec<Range<usize>>,
    /// Differs between ranks that disagree on the cuts or the columns.
    pub(super) code: TypeCode,
}

impl Layout {
    pub(super) fn new(
        operation: &'static str,
        group: &Group,
        partition: &Partition,
        columns: usize,
    ) -> Result<Arc<Self>> {
        let (rows, local) = (partition.len(), partition.local());
        if partition.ranks() != group.size() || partition.range(group.rank()) != local {
            return Err(Error::invalid(operation, "the partition is for another group"));
        }
        if columns == 0 {
            return Err(Error::invalid(operation, "a grid needs at least one column"));
        }
        if rows.checked_mul(columns).is_none() {
            let problem = format!("{rows} × {columns} cells are more than this machine can count");
            return Err(Error::invalid(operation, problem));
        }
        let cuts = partition.ranges().map(|range| range.end as u64);
        let code =
            cuts.fold(TypeCode::default().with_number(columns as u64), TypeCode::with_number);
        let shares = shares(local, columns, group.shared.pool.workers());
        Ok(Arc::new(Self {
            group: group.clone(),
            partition: partition.clone(),
            columns,
            shares,
            code,
        }))
    }

    /// The number of cells on all ranks together.
    pub(super) fn len(&self) -> usize {
        self.partition.len() * self.columns
    }

    pub(super) fn cells_of(&self, rows: Range<usize>) -> Range<usize> {
        rows.start * self.columns..rows.end * self.columns
    }

    /// This rank's cells, counted row by row through the whole array.
    pub(super) fn local(&self) -> Range<usize> {
        self.cells_of(self.partition.local())
    }

    /// `details` is whatever else the ranks must agree on.
    pub(super) fn call(&self, operation: Operation, element: TypeCode, details: u64) -> Call {
        let argument = Some(self.code.with_number(details).0);
        Call { argument, ..Call::new(operation, element).count(self.len()) }
    }

    pub(super) fn check_same(&self, operation: &'static str, other: &Self) -> Result<()> {
        let problem = if std::ptr::eq(self, other) {
            return Ok(());
        } else if !Arc::ptr_eq(&self.group.shared, &other.group.shared) {
            "the arrays belong to different groups".to_owned()
        } else if self.columns != other.columns {
            format!("one array has {} columns, and another {}", self.columns, other.columns)
        } else if self.partition != other.partition {
            let (one, another) = (&self.partition, &other.partition);
            format!("one array is split as {one:?}, and another as {another:?}; migrate both")
        } else {
            return Ok(());
        };
        Err(Error::invalid(operation, problem))
    }

    /// Has each worker run `work` on its share of `cells`, which are this rank's. `work` also
    /// learns which of this rank's cells those are.
    #[inline]
    pub(super) fn step<C: Cells, R: Send>(
        &self,
        cells: C,
        work: impl Fn(Range<usize>, C) -> R + Sync,
    ) -> Vec<R> {
        self.step_with(cells, self.shares.iter(), |share, cells, _| work(share, cells))
    }

    /// Like [`Self::step`], and passes each share's item of `arguments` to `work`.
    #[inline]
    pub(super) fn step_with<C: Cells, A: Send, R: Send>(
        &self,
        cells: C,
        arguments: impl ExactSizeIterator<Item = A>,
        work: impl Fn(Range<usize>, C, A) -> R + Sync,
    ) -> Vec<R> {
        let mut rest = Some(cells);
        let parts = self.shares.iter().zip(arguments).map(|(share, argument)| {
            let (part, later) = rest.take().expect("it is put back below").split(share.len());
            rest = Some(later);
            (share.clone(), part, argument)
        });
        self.group.shared.pool.step(parts, |(share, part, argument)| work(share, part, argument))
    }
}

/// Equal shares of at least a leaf of the reduction tree. A long vector is cut between leaves.
fn shares(rows: Range<usize>, columns: usize, workers: usize) -> Vec<Range<usize>> {
    let count = workers.min(rows.len()).min(rows.len() * columns / LEAF).max(1);
    let (each, extra) = (rows.len() / count, rows.len() % count);
    let block = if columns == 1 && each >= 16 * LEAF { LEAF } else { 1 };
    let cut = |share: usize| {
        let row = rows.start + share * each + share.min(extra);
        let row = if share == 0 || share == count { row } else { row - row % block };
        (row - rows.start) * columns
    };
    (0..count).map(|share| cut(share)..cut(share + 1)).collect()
}

/// The part of `range` that lies in `bounds`. It lies in `bounds` even if it is empty.
pub(super) fn overlap(range: &Range<usize>, bounds: &Range<usize>) -> Range<usize> {
    range.start.clamp(bounds.start, bounds.end)..range.end.clamp(bounds.start, bounds.end)
}

/// `range`, counted from `origin`.
pub(super) fn from_origin(range: Range<usize>, origin: usize) -> Range<usize> {
    range.start - origin..range.end - origin
}

/// Takes the first `len` cells off `rest`.
pub(super) fn take_front<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    let (front, later) = std::mem::take(rest).split_at_mut(len);
    *rest = later;
    front
}
