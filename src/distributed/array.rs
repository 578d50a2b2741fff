//! The array itself, and what needs no communication.

use std::fmt;
use std::sync::Arc;

use super::halo::{Border, Halo};
use super::layout::Layout;
use super::step::StepBuffers;
use super::store::Store;
use super::zip::zip;
use crate::cluster::Partition;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::wire::Element;

/// A vector, or a grid of rows, of which each rank holds its range of a [`Partition`]. It comes
/// from [`Group::vector`] or [`Group::grid`]. A vector is a grid of one column.
///
/// Each worker has a fixed share of the rank's rows, which it is the first to write, so that they
/// lie in its NUMA node. Inside [`Group::install`] the workers stay awake between steps such as
/// [`zip`](crate::zip) and [`step`](Self::step), so put a solver's whole loop in there.
///
/// Methods that involve other ranks are collectives of the array's group.
///
/// ```
/// # ragtag::testing::cluster(&[1, 3], |job| {
/// let squares = job.vector(&job.partition(100), |i| (i * i) as f64).unwrap();
/// assert_eq!(squares.local().len(), [25, 75][job.rank()]);
/// assert_eq!(squares.sum().unwrap(), 328_350.0);
/// # });
/// ```
pub struct Array<T> {
    pub(super) layout: Arc<Layout>,
    pub(super) border: Arc<Border<T>>,
    pub(super) store: Store<T>,
    /// Allocated by the first `step`.
    pub(super) step_buffers: Option<StepBuffers<T>>,
    /// Stencils go down and up by turns, so that each begins with the rows that are still cached.
    pub(super) sweeps_back: bool,
}

impl Group {
    /// A vector whose entry `i` is `value(i)`. It needs no communication.
    pub fn vector<T: Element>(
        &self,
        partition: &Partition,
        value: impl Fn(usize) -> T + Sync,
    ) -> Result<Array<T>> {
        let mut vector = Array::blank(Layout::new("vector", self, partition, 1)?, Halo::none())?;
        zip(&mut vector).enumerate().for_each(|(at, cell)| *cell = value(at))?;
        Ok(vector)
    }

    /// A grid whose rows are split by `rows`, and whose cells are `value(row, column)`. It needs
    /// no communication.
    pub fn grid<T: Element>(
        &self,
        rows: &Partition,
        columns: usize,
        halo: Halo<T>,
        value: impl Fn(usize, usize) -> T + Sync,
    ) -> Result<Array<T>> {
        let mut grid = Array::blank(Layout::new("grid", self, rows, columns)?, halo)?;
        grid.for_each_row(|row, cells| {
            cells.iter_mut().enumerate().for_each(|(column, cell)| *cell = value(row, column));
        });
        Ok(grid)
    }

    /// A vector of every rank's `entries`, in rank order. It is a collective, since its partition
    /// follows from their numbers. [`migrate`](Array::migrate) can then even it out.
    ///
    /// ```
    /// # ragtag::testing::cluster(&[1, 3], |job| {
    /// let found = [vec![5, 6, 7], vec![8]];
    /// let mut all = job.vector_from_local(&found[job.rank()]).unwrap();
    /// all.migrate(&job.partition(all.rows())).unwrap();
    /// assert_eq!(all.local(), [&[5][..], &[6, 7, 8]][job.rank()]);
    /// # });
    /// ```
    pub fn vector_from_local<T: Element>(&self, entries: &[T]) -> Result<Array<T>> {
        self.grid_from_local(entries, 1, Halo::none())
    }

    /// Like [`vector_from_local`](Self::vector_from_local), for whole rows of `columns` cells.
    pub fn grid_from_local<T: Element>(
        &self,
        cells: &[T],
        columns: usize,
        halo: Halo<T>,
    ) -> Result<Array<T>> {
        let rows_of = |(rank, (len, theirs)): (usize, (usize, usize))| {
            let peer = self.peer(rank);
            let problem = match len.checked_rem(columns) {
                _ if theirs != columns => format!("{peer} has {theirs} columns, not {columns}"),
                Some(0) => return Ok(len / columns),
                _ => format!("{peer} has {len} cells, which are not whole rows of {columns}"),
            };
            Err(Error::invalid("grid_from_local", problem))
        };
        let shapes = self.all_gather((cells.len(), columns))?;
        let counts: Vec<_> = shapes.into_iter().enumerate().map(rows_of).collect::<Result<_>>()?;
        let layout =
            Layout::new("grid_from_local", self, &self.partition_by_counts(&counts)?, columns)?;
        let mut grid = Array::blank(layout.clone(), halo)?;
        layout.step((grid.local_mut(), cells), |_, (new, old)| new.copy_from_slice(old));
        Ok(grid)
    }
}

impl<T: Element> Array<T> {
    pub(super) fn blank(layout: Arc<Layout>, halo: Halo<T>) -> Result<Self> {
        let store = Store::blank(&layout, [halo.margin(&layout); 2])?;
        Ok(Self::of(layout.clone(), Arc::new(Border::new(&layout, halo)), store))
    }

    fn of(layout: Arc<Layout>, border: Arc<Border<T>>, store: Store<T>) -> Self {
        Self { layout, border, store, step_buffers: None, sweeps_back: true }
    }

    /// The ranks that hold the array.
    pub fn group(&self) -> &Group {
        &self.layout.group
    }

    /// Which rank holds which rows.
    pub fn partition(&self) -> &Partition {
        &self.layout.partition
    }

    /// The number of rows on all ranks together.
    pub fn rows(&self) -> usize {
        self.partition().len()
    }

    /// The number of cells in a row.
    pub fn columns(&self) -> usize {
        self.layout.columns
    }

    /// The rows and columns of [`local`](Self::local), as ndarray's `from_shape` takes them.
    pub fn local_shape(&self) -> (usize, usize) {
        (self.partition().local().len(), self.columns())
    }

    /// This rank's cells, row by row. There may be none.
    pub fn local(&self) -> &[T] {
        self.store.own()
    }

    /// This rank's cells, for Rayon or anything else that takes a slice. Like every write, it
    /// invalidates the halo that [`window`](Self::window) reads.
    pub fn local_mut(&mut self) -> &mut [T] {
        self.store.own_mut()
    }

    /// One of this rank's rows, by its number in the whole array.
    ///
    /// # Panics
    /// If another rank holds it.
    #[inline]
    #[track_caller]
    pub fn row(&self, row: usize) -> &[T] {
        &self.local()[self.offset_of(row)..][..self.columns()]
    }

    /// Has the workers call `change(row, cells)` for each of this rank's rows.
    pub fn for_each_row(&mut self, change: impl Fn(usize, &mut [T]) + Sync) {
        let (first, columns) = (self.partition().local().start, self.columns());
        self.layout.step(self.store.own_mut(), |share, cells| {
            let rows = cells.chunks_exact_mut(columns).zip(first + share.start / columns..);
            rows.for_each(|(cells, row)| change(row, cells));
        });
    }

    /// Where `row` starts among this rank's cells.
    #[inline]
    #[track_caller]
    pub(super) fn offset_of(&self, row: usize) -> usize {
        let local = self.partition().local();
        assert!(local.contains(&row), "row {row} is not among this rank's rows, {local:?}");
        (row - local.start) * self.columns()
    }
}

/// Copies this rank's cells but not the halo, without communication. It panics if there is no
/// memory for them.
impl<T: Element> Clone for Array<T> {
    fn clone(&self) -> Self {
        let (layout, border) = (self.layout.clone(), self.border.clone());
        let store = self.store.with_margins(&layout, [border.halo.margin(&layout); 2]);
        Self::of(layout, border, store.unwrap_or_else(|error| panic!("{error}")))
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { partition, columns, .. } = &*self.layout;
        f.debug_struct("Array").field("rows", partition).field("columns", columns).finish()
    }
}
