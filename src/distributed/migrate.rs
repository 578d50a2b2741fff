//! Moves rows between ranks. Each goes once, straight from its old owner to its new one.

use std::ops::Range;
use std::sync::Arc;

use super::Array;
use super::layout::{Layout, from_origin, overlap, take_front};
use crate::cluster::Partition;
use crate::error::{Error, Result};
use crate::group::Collective;
use crate::wire::{Element, Operation};

impl<T: Element> Array<T> {
    /// Gives the array another partition of its rows. Only rows that change owner travel. While it
    /// runs, a rank holds both its old and its new part.
    ///
    /// The halo is up to date afterwards, so a [`window`](Self::window) that was valid before a
    /// migration is valid after it.
    pub fn migrate(&mut self, partition: &Partition) -> Result<()> {
        let old = self.layout.clone();
        let new = old.group.check_arguments(self.create_layout(partition))?;
        let details = new.code.with_number(self.border.halo_hash).0;
        old.group.collective(old.call(Operation::Migrate, T::CODE, details), |call| {
            if old.partition != new.partition {
                self.step_buffers = None;
                *self = self.move_rows(call, &new)?;
            }
            if self.border.halo.width == 0 {
                return Ok(());
            }
            self.send_halo(call)?;
            self.receive_halo(call)
        })
    }

    fn create_layout(&self, partition: &Partition) -> Result<Arc<Layout>> {
        if partition.len() != self.rows() {
            let (rows, items) = (self.rows(), partition.len());
            let problem = format!("the array has {rows} rows, and the partition {items}");
            return Err(Error::invalid("migrate", problem));
        }
        Layout::new("migrate", self.group(), partition, self.columns())
    }

    /// Returns a copy of the array in the `new` layout.
    fn move_rows(&self, call: &Collective, new: &Arc<Layout>) -> Result<Self> {
        let mut moved = Self::blank(new.clone(), self.border.halo)?;
        let (had, first) = (self.layout.local(), new.local().start);
        new.step(moved.local_mut(), |share, cells| {
            let share = first + share.start..first + share.end;
            let kept = from_origin(overlap(&had, &share), share.start);
            let source = &self.local()[from_origin(overlap(&share, &had), had.start)];
            cells[kept.clone()].copy_from_slice(source);
            // The worker touches the pages before the rows arrive in them.
            cells[..kept.start].fill(T::BLANK);
            cells[kept.end..].fill(T::BLANK);
        });
        trade(call, (self.local(), cells_in(&self.layout)), (moved.local_mut(), cells_in(new)))?;
        Ok(moved)
    }

    /// Fills the array from the root's `whole`, row by row. Other ranks may pass an empty slice.
    ///
    /// # Errors
    /// If the root's slice has the wrong length, only the root gets [`Error::Invalid`]. Its calls
    /// then differ from the other ranks', which fails the job.
    pub fn scatter(&mut self, root: usize, whole: &[T]) -> Result<()> {
        let layout = self.layout.clone();
        layout.group.check_arguments(self.check_scatter_arguments(root, whole.len()))?;
        layout.group.collective(
            layout.call(Operation::ArrayScatter, T::CODE, root as u64),
            |call| {
                if call.rank() == root {
                    self.local_mut().copy_from_slice(&whole[layout.local()]);
                }
                trade(call, (whole, all_on(root, &layout)), (self.local_mut(), cells_in(&layout)))
            },
        )
    }

    fn check_scatter_arguments(&self, root: usize, slice_len: usize) -> Result<()> {
        self.group().member("scatter", root)?;
        let array_len = self.layout.len();
        if self.group().rank() == root && slice_len != array_len {
            let problem = format!("the slice has {slice_len} cells, and the array {array_len}");
            return Err(Error::invalid("scatter", problem));
        }
        Ok(())
    }

    /// Gives the root all the cells, row by row, and the other ranks `None`.
    pub fn gather(&self, root: usize) -> Result<Option<Vec<T>>> {
        let layout = &self.layout;
        layout.group.check_arguments(layout.group.member("gather", root))?;
        layout.group.collective(layout.call(Operation::ArrayGather, T::CODE, root as u64), |call| {
            let mut whole = (call.rank() == root).then(|| self.among_blanks()).transpose()?;
            let place = whole.as_deref_mut().unwrap_or_default();
            trade(call, (self.local(), cells_in(layout)), (place, all_on(root, layout)))?;
            Ok(whole)
        })
    }

    /// Gives every rank all the cells, row by row.
    pub fn all_gather(&self) -> Result<Vec<T>> {
        let layout = &self.layout;
        layout.group.collective(layout.call(Operation::ArrayAllGather, T::CODE, 0), |call| {
            let mut whole = self.among_blanks()?;
            let mut rest = whole.as_mut_slice();
            let counts = (0..call.size()).map(cells_in(layout)).map(|cells| cells.len());
            let mut parts: Vec<_> = counts.map(|count| take_front(&mut rest, count)).collect();
            call.all_gather(self.local(), &mut parts)?;
            Ok(whole)
        })
    }

    /// Room for the whole array, with this rank's cells in their place.
    fn among_blanks(&self) -> Result<Vec<T>> {
        let mut whole = self.layout.blank_cells(self.layout.len())?;
        whole[self.layout.local()].copy_from_slice(self.local());
        Ok(whole)
    }
}

fn cells_in(layout: &Layout) -> impl Fn(usize) -> Range<usize> {
    |rank| layout.cells_of(layout.partition.range(rank))
}

fn all_on(root: usize, layout: &Layout) -> impl Fn(usize) -> Range<usize> {
    move |rank| if rank == root { 0..layout.len() } else { 0..0 }
}

/// Sends and receives the cells that change owner. Each side is this rank's cells, and a function
/// that says which cells any rank has.
fn trade<T: Element>(
    call: &Collective,
    (old, had): (&[T], impl Fn(usize) -> Range<usize>),
    (mut new, gets): (&mut [T], impl Fn(usize) -> Range<usize>),
) -> Result<()> {
    let (rank, old_cells, new_cells) = (call.rank(), had(call.rank()), gets(call.rank()));
    let sends = call
        .others()
        .map(|to| (to, &old[from_origin(overlap(&gets(to), &old_cells), old_cells.start)]))
        .filter(|(_, cells)| !cells.is_empty());
    let receives = (0..call.size())
        .map(|from| (from, take_front(&mut new, overlap(&had(from), &new_cells).len())))
        .filter(|(from, cells)| *from != rank && !cells.is_empty());
    call.exchange(sends, receives)
}
