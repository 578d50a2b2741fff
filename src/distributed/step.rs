//! Applies a stencil rule to a grid in place.
//!
//! The rule writes to the grid's own rows, so a cell that it skips keeps its value, and it reads
//! copies of the old rows. Only a few rows are copied at a time and they stay in the cache, so a
//! step moves less memory than it would between two whole grids.
//!
//! A worker's share has *boundary* rows, which are within the halo's width of either end, and
//! *interior* rows, whose windows lie within the share. A step has two phases:
//!
//! 1. While the halo travels, each worker saves the old rows that the windows of its boundary rows
//!    cover. Then it updates its interior, reading from a ring buffer.
//! 2. Each worker updates its boundary rows, reading from the halo and all workers' saved rows.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::layout::{Layout, take_front};
use super::store::CACHE_LINE;
use super::{Array, Window};
use crate::error::Result;
use crate::wire::Element;

/// Short rows enter a ring buffer in blocks of up to this size, which fit in the L1 cache.
const BLOCK_BYTES: usize = 8 << 10;

/// Scratch memory. A step writes every cell of it that it reads.
pub(super) struct StepBuffers<T> {
    /// The halo above, each share's saved rows, and the halo below. Rows that are adjacent in the
    /// grid are adjacent here, so each boundary row's window is contiguous.
    saved_cells: Vec<T>,
    /// A ring buffer for each share.
    rings: Vec<Vec<T>>,
}

/// The sizes that a step derives from the grid's row length and halo.
#[derive(Clone, Copy)]
struct Geometry {
    columns: usize,
    width: usize,
    /// The number of cells in `width` rows.
    margin: usize,
    /// The number of cells in a block of whole rows.
    block_len: usize,
}

impl<T: Element> Array<T> {
    /// Calls `rule(row, old, new)` to update every row, where `old` shows the grid as it was before
    /// the step. `new` starts with the row's old values, so cells that `rule` does not write keep
    /// them.
    ///
    /// Rows are computed in any order, and most of them while the halo travels. Returns the time
    /// spent computing and not waiting, which is what a [`Balancer`](crate::Balancer) takes.
    ///
    /// The grid is updated in place, with a few rows of extra memory for each worker. If the job
    /// fails during the step, as it does if `rule` panics, only some rows have been updated.
    ///
    /// ```
    /// # ragtag::testing::cluster(&[1, 3], |job| {
    /// let halo = ragtag::Halo::periodic(1);
    /// let mut grid = job.grid(&job.partition(4), 2, halo, |row, _| row).unwrap();
    /// grid.step(|_, old, new| new[0] = old.row(1)[0]).unwrap();
    /// assert_eq!(grid.all_gather().unwrap(), [1, 0, 2, 1, 3, 2, 0, 3]);
    /// # });
    /// ```
    pub fn step(&mut self, rule: impl Fn(usize, Window<T>, &mut [T]) + Sync) -> Result<Duration> {
        let call = self.halo_call();
        let Self { layout, border, store, step_buffers, sweeps_back, .. } = self;
        let (columns, margin) = (layout.columns, border.halo.margin(layout));
        let block_len = (BLOCK_BYTES / size_of::<T>() / columns).max(1) * columns;
        let geometry = Geometry { columns, width: border.halo.width, margin, block_len };
        let get_first_row = |share: &Range<usize>| (layout.local().start + share.start) / columns;
        *sweeps_back = !*sweeps_back;

        layout.group.collective(call, |call| {
            let StepBuffers { saved_cells, rings } = match step_buffers {
                Some(buffers) => buffers,
                None => step_buffers.insert(geometry.allocate_buffers(layout)?),
            };
            let (above, rest) = saved_cells.split_at_mut(margin);
            let (mut unassigned, below) = rest.split_at_mut(rest.len() - margin);
            border.send_halo(call, store.own(), [above, below])?;

            let start_time = Instant::now();
            let buffers = layout.shares.iter().zip(rings).map(|(share, ring)| {
                (take_front(&mut unassigned, geometry.count_saved_cells(share.len())), ring)
            });
            layout.step_with(store.own_mut(), buffers, |share, cells, (saved, ring)| {
                let (head, tail) = saved.split_at_mut(cells.len().min(2 * margin));
                head.copy_from_slice(&cells[..head.len()]);
                tail.copy_from_slice(&cells[cells.len() - tail.len()..]);
                geometry.update_interior(get_first_row(&share), cells, ring, *sweeps_back, &rule);
            });
            let interior_time = start_time.elapsed();
            if margin == 0 {
                return Ok(interior_time);
            }
            border.receive_halo(call, [above, below])?;

            let (start_time, mut offset) = (Instant::now(), 0);
            let sources = layout.shares.iter().map(|share| {
                let saved_len = geometry.count_saved_cells(share.len());
                offset += saved_len;
                &saved_cells[offset - saved_len..offset + 2 * margin]
            });
            layout.step_with(store.own_mut(), sources, |share, cells, source| {
                geometry.update_boundaries(get_first_row(&share), cells, source, &rule);
            });
            Ok(interior_time + start_time.elapsed())
        })
    }
}

impl Geometry {
    /// A share saves two margins at each end, or all its cells if those overlap.
    fn count_saved_cells(self, share_len: usize) -> usize {
        share_len.min(self.margin.saturating_mul(4))
    }

    /// A ring buffer holds the windows of one block. A share with no interior needs none.
    fn count_ring_cells(self, share_len: usize) -> usize {
        match share_len > 2 * self.margin {
            true => share_len.min(self.block_len + 2 * self.margin),
            false => 0,
        }
    }

    fn allocate_buffers<T: Element>(self, layout: &Layout) -> Result<StepBuffers<T>> {
        let share_lens = layout.shares.iter().map(Range::len);
        let saved_len: usize = share_lens.clone().map(|len| self.count_saved_cells(len)).sum();
        let alignment_slack = CACHE_LINE / size_of::<T>();
        let allocate_ring = |len| layout.blank_cells(self.count_ring_cells(len) + alignment_slack);
        Ok(StepBuffers {
            saved_cells: layout.blank_cells(saved_len + 2 * self.margin)?,
            rings: share_lens.map(allocate_ring).collect::<Result<_>>()?,
        })
    }

    /// Updates the interior of a share's `cells`, block by block. The cell at `index` is copied to
    /// `ring[index % ring.len()]` before the first block whose windows cover it is updated.
    fn update_interior<T: Element>(
        self,
        first_row: usize,
        cells: &mut [T],
        ring: &mut [T],
        is_reversed: bool,
        rule: &impl Fn(usize, Window<T>, &mut [T]),
    ) {
        let Self { columns, width, margin, block_len } = self;
        let ring_len = self.count_ring_cells(cells.len());
        let padding = ring.as_ptr().align_offset(CACHE_LINE).min(ring.len() - ring_len);
        let ring = &mut ring[padding..][..ring_len];
        let interior_len = cells.len().saturating_sub(2 * margin);
        let block_count = interior_len.div_ceil(block_len);
        for index in 0..block_count {
            // The block's windows cover `start..end + 2 * margin`. The previous block has loaded
            // two margins of that, and has overwritten one of them in `cells`.
            let start = block_len * if is_reversed { block_count - 1 - index } else { index };
            let end = interior_len.min(start + block_len);
            let missing = match (index, is_reversed) {
                (0, _) => start..end + 2 * margin,
                (_, false) => start + 2 * margin..end + 2 * margin,
                (_, true) => start..end,
            };
            copy_into_ring(ring, missing.start % ring_len, &cells[missing]);
            let window = Window { cells: ring, start: start % ring_len, columns, width };
            let block = &mut cells[start + margin..end + margin];
            update_rows(first_row + start / columns + width, window, block, rule);
        }
    }

    /// Updates the boundary rows of a share's `cells`. `source` is the share's saved cells, with a
    /// margin on each side.
    fn update_boundaries<T: Copy>(
        self,
        first_row: usize,
        cells: &mut [T],
        source: &[T],
        rule: &impl Fn(usize, Window<T>, &mut [T]),
    ) {
        let Self { columns, width, margin, .. } = self;
        let top_len = margin.min(cells.len());
        let bottom_len = margin.min(cells.len() - top_len);
        let window = Window { cells: source, start: 0, columns, width };
        update_rows(first_row, window, &mut cells[..top_len], rule);
        let window = Window { start: source.len() - 2 * margin - bottom_len, ..window };
        let bottom_start = cells.len() - bottom_len;
        update_rows(first_row + bottom_start / columns, window, &mut cells[bottom_start..], rule);
    }
}

/// Copies `source` to `ring`, from index `start` on and wrapping around at the end.
fn copy_into_ring<T: Copy>(ring: &mut [T], start: usize, source: &[T]) {
    let (head, tail) = source.split_at(source.len().min(ring.len() - start));
    ring[start..][..head.len()].copy_from_slice(head);
    ring[..tail.len()].copy_from_slice(tail);
}

/// Calls `rule` for each row of `cells`. `window` is that of the first row.
///
/// It is not inlined, so that `rule` has one call site, and the compiler knows that `cells` does
/// not alias the window.
#[inline(never)]
fn update_rows<T: Copy>(
    first_row: usize,
    mut window: Window<T>,
    cells: &mut [T],
    rule: &impl Fn(usize, Window<T>, &mut [T]),
) {
    for (new, row) in cells.chunks_exact_mut(window.columns).zip(first_row..) {
        rule(row, window, new);
        window.start += window.columns;
    }
}
